/* Reads one tensor of a checkpoint, with no model. */
#include "base/error.h"
#include "model/checkpoint/archive.h"

static shc_status read_tensor(shc_archive *archive, const char *path, const char *name, void *data,
                              size_t capacity_bytes, size_t *bytes)
{
    SHC_TRY(shc_archive_open(archive, path, SHC_ARCHIVE_DATA));
    const shc_tensor *tensor = shc_tensors_find(&archive->tensors, name);
    if (tensor == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "it has no tensor \"%s\"", shc_brief(name).text);
    }
    *bytes = tensor->bytes;
    return data != NULL && tensor->bytes <= capacity_bytes
               ? shc_archive_read(archive, tensor, 0, tensor->bytes, data)
               : SHC_OK;
}

shc_status shc_checkpoint_read(const char *path, const char *name, void *data,
                               size_t capacity_bytes, size_t *bytes)
{
    SHC_REQUIRE(bytes);
    *bytes = 0;
    SHC_REQUIRE(path);
    SHC_REQUIRE(name);
    shc_archive archive = {0};
    shc_status status = read_tensor(&archive, path, name, data, capacity_bytes, bytes);
    shc_archive_close(&archive);
    return status == SHC_OK
               ? SHC_OK
               : shc_fail(status, "cannot read \"%s\": %s", shc_brief(path).text, shc_last_error());
}
