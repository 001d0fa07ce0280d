/* The header of a safetensors file, to and from text. Pure. shardcoll-checkpoint(5) has the format.
 *
 *     {"__metadata__": {"format": "pt"},
 *      "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}} */
#ifndef SHC_CHECKPOINT_HEADER_H
#define SHC_CHECKPOINT_HEADER_H

#include "model/checkpoint/tensors.h"

#define SHC_LENGTH_BYTES 8 /* a file starts with its header's length, little-endian */
#define SHC_MAX_HEADER_BYTES (32 << 20)

#define SHC_METADATA_NAME "__metadata__"
#define SHC_VERSION_KEY "shardcoll.version"
#define SHC_STEP_KEY "shardcoll.step"
#define SHC_LOSS_SCALE_KEY "shardcoll.loss_scale"
#define SHC_CLEAN_STEPS_KEY "shardcoll.clean_steps"
#define SHC_OVERFLOWS_KEY "shardcoll.overflows"
#define SHC_CHECKPOINT_VERSION 1

/* Each is 0 where a file does not say. */
typedef struct shc_metadata {
    uint64_t version;
    uint64_t step;
    double loss_scale;
    uint64_t clean_steps; /* these two as in shc_loss_scale */
    uint64_t overflows;
} shc_metadata;

/* Starts as zeros. Its tensors are to be freed even after a failure. */
typedef struct shc_header {
    shc_tensors tensors;
    shc_metadata metadata;
} shc_header;

/* `text` has a NUL after its `bytes`. Offsets are optional here, and are not checked. */
shc_status shc_header_parse(shc_header *header, const char *text, size_t bytes);

/* Checks that each tensor has as many bytes as its shape needs, and that together they cover the
 * `data_bytes` after the header exactly once. */
shc_status shc_header_check_data(const shc_header *header, size_t data_bytes);

/* Gives each tensor its place, and returns the bytes of all. */
size_t shc_header_place(shc_header *header);

/* All of a file that comes before its data. The caller frees `start`, also after a failure. */
shc_status shc_header_compose(const shc_header *header, char **start, size_t *bytes);

#endif
