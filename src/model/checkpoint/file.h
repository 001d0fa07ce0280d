/* Reads and writes the bytes of one file. Errors call the file "it", for the caller to name. */
#ifndef SHC_CHECKPOINT_FILE_H
#define SHC_CHECKPOINT_FILE_H

#include <string.h>
#include <sys/stat.h>

#include "base/util.h"

#define SHC_SAFETENSORS_SUFFIX ".safetensors"

/* The JSON of a file: the header of a safetensors file, or all of any other. */
typedef struct shc_file_text {
    char *text; /* with a NUL after its `bytes` */
    size_t bytes;
    size_t offset; /* 0 if it is all of the file */
} shc_file_text;

/* Opens a regular file for reading. `descriptor` is -1 after a failure. */
shc_status shc_file_open(const char *path, int *descriptor, struct stat *facts);

/* The caller frees the text, also after a failure. */
shc_status shc_file_read_text(int descriptor, const char *path, size_t file_bytes,
                              shc_file_text *json);

shc_status shc_file_read(int descriptor, void *to, size_t bytes, size_t offset);
shc_status shc_file_write(int descriptor, const void *from, size_t bytes, size_t offset);

static inline bool shc_has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

#endif
