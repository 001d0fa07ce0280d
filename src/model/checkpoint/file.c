/* Whole reads and writes, and the way to a file's JSON. */
#include "model/checkpoint/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "model/checkpoint/header.h"

shc_status shc_file_open(const char *path, int *descriptor, struct stat *facts)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*descriptor < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot open it: %s", strerror(errno));
    }
    if (fstat(*descriptor, facts) != 0 || !S_ISREG(facts->st_mode)) {
        close(*descriptor);
        *descriptor = -1;
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a regular file");
    }
    return SHC_OK;
}

shc_status shc_file_read(int descriptor, void *to, size_t bytes, size_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got > 0) {
            done += (size_t)got;
        } else if (got == 0 || errno != EINTR) {
            return shc_fail(SHC_ERR_SYSTEM, "cannot read it: %s",
                            got < 0 ? strerror(errno) : "it ends early");
        }
    }
    return SHC_OK;
}

shc_status shc_file_write(int descriptor, const void *from, size_t bytes, size_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(descriptor, (const char *)from + done, bytes - done, (off_t)(offset + done));
        if (put > 0) {
            done += (size_t)put;
        } else if (put == 0 || errno != EINTR) {
            return shc_fail(SHC_ERR_SYSTEM, "cannot write it: %s",
                            strerror(put < 0 ? errno : ENOSPC));
        }
    }
    return SHC_OK;
}

static shc_status locate_text(int descriptor, const char *path, size_t file_bytes,
                              shc_file_text *json)
{
    unsigned char start[SHC_LENGTH_BYTES] = {0};
    size_t start_bytes = shc_min(file_bytes, sizeof start);
    SHC_TRY(shc_file_read(descriptor, start, start_bytes, 0));

    /* What a clone of a model's repository holds, where Git LFS is not installed. */
    if (memcmp(start, "version ", sizeof start) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "it is a Git LFS pointer, and not the file itself: run `git lfs pull`");
    }
    /* JSON never has a NUL, and the length of a header always does. */
    if (memchr(start, 0, start_bytes) == NULL && !shc_has_suffix(path, SHC_SAFETENSORS_SUFFIX)) {
        json->bytes = file_bytes;
        return SHC_OK;
    }
    json->offset = SHC_LENGTH_BYTES;
    for (int i = SHC_LENGTH_BYTES - 1; i >= 0; i--) {
        json->bytes = json->bytes << 8 | start[i];
    }
    if (json->offset > file_bytes || json->bytes > file_bytes - json->offset) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "it is cut short, or is not a safetensors file: it has %zu bytes, and "
                        "announces a header of %zu",
                        file_bytes, json->bytes);
    }
    return SHC_OK;
}

shc_status shc_file_read_text(int descriptor, const char *path, size_t file_bytes,
                              shc_file_text *json)
{
    *json = (shc_file_text){0};
    SHC_TRY(locate_text(descriptor, path, file_bytes, json));
    if (json->bytes > SHC_MAX_HEADER_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "its JSON has %zu bytes, and the limit is %d MiB",
                        json->bytes, SHC_MAX_HEADER_BYTES >> 20);
    }
    json->text = calloc(json->bytes + 1, 1);
    if (json->text == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %zu bytes of JSON", json->bytes);
    }
    return shc_file_read(descriptor, json->text, json->bytes, json->offset);
}
