/* Public structs that begin with their own size. */
#include "base/sized.h"

#include <string.h>

#include "base/error.h"

/* No struct will grow this far; a larger size was never initialised. */
enum {
    MOST_BYTES = 1024
};

static shc_status read_size(const void *theirs, const char *name, size_t *bytes)
{
    memcpy(bytes, theirs, sizeof *bytes);
    if (*bytes < sizeof *bytes || *bytes > MOST_BYTES || *bytes % sizeof(int) != 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s->size is %zu: start from the struct's _INIT macro, which sets it", name,
                        *bytes);
    }
    return SHC_OK;
}

shc_status shc_sized_read(void *ours, size_t our_bytes, const void *theirs, const char *name)
{
    if (theirs == NULL) {
        return SHC_OK;
    }
    size_t their_bytes;
    SHC_TRY(read_size(theirs, name, &their_bytes));
    for (size_t at = our_bytes; at < their_bytes; at++) {
        if (((const char *)theirs)[at] != 0) {
            return shc_fail(SHC_ERR_UNSUPPORTED,
                            "%s sets a field at byte %zu, which shardcoll %s does not have", name,
                            at, shc_version());
        }
    }
    memcpy(ours, theirs, shc_min(our_bytes, their_bytes));
    return SHC_OK;
}

shc_status shc_sized_write(void *theirs, const void *ours, size_t our_bytes, const char *name)
{
    size_t their_bytes;
    SHC_TRY(read_size(theirs, name, &their_bytes));
    memcpy((char *)theirs + sizeof(size_t), (const char *)ours + sizeof(size_t),
           shc_min(our_bytes, their_bytes) - sizeof(size_t));
    return SHC_OK;
}
