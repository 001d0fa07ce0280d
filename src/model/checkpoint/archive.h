/* The tensors of a checkpoint, whether it is one safetensors file or several. Errors leave it to
 * the caller to name the path that it gave. */
#ifndef SHC_CHECKPOINT_ARCHIVE_H
#define SHC_CHECKPOINT_ARCHIVE_H

#include "model/checkpoint/header.h"

typedef enum shc_archive_use {
    SHC_ARCHIVE_HEADERS, /* the data may be absent, and a JSON file may stand for a header */
    SHC_ARCHIVE_DATA
} shc_archive_use;

typedef struct shc_archive {
    shc_tensors tensors; /* file by file, each in its own order */
    shc_metadata metadata;
    uint64_t digest; /* of all the JSON that was read */

    shc_archive_use use;
    struct shc_archive_file *files;
    int file_count;
    size_t file_capacity;
    bool has_open_file; /* one at a time, since there may be thousands */
    int open_file;
    int descriptor;
} shc_archive;

/* `path` is a file, an index or a folder. The archive is to be closed even if this fails. One
 * that is all zeros may be closed too. */
SHC_PRIVATE shc_status shc_archive_open(shc_archive *archive, const char *path,
                                        shc_archive_use use);
SHC_PRIVATE void shc_archive_close(shc_archive *archive);

/* Reads `bytes` of a tensor, from its byte `first` on. */
shc_status shc_archive_read(shc_archive *archive, const shc_tensor *tensor, size_t first,
                            size_t bytes, void *to);

#endif
