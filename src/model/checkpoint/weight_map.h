/* Hugging Face's index of a checkpoint in several files. Pure.
 *
 *     {"metadata": {"total_size": 12}, "weight_map": {"a": "model-00001-of-00002.safetensors"}} */
#ifndef SHC_CHECKPOINT_WEIGHT_MAP_H
#define SHC_CHECKPOINT_WEIGHT_MAP_H

#include "model/names.h"

#define SHC_WEIGHT_MAP_KEY "weight_map"
#define SHC_MAX_FILES 10000

typedef struct shc_weight_map_entry {
    const char *tensor;
    const char *file;
} shc_weight_map_entry;

/* Starts as zeros, and is to be freed even after a failure. */
typedef struct shc_weight_map {
    shc_weight_map_entry *entries; /* as `tensor_names` numbers them */
    const char **files;            /* each once, sorted; none leads out of the index's folder */
    shc_names tensor_names;
    shc_names file_names;
    size_t entry_capacity;
    size_t file_capacity;
} shc_weight_map;

/* `text` has a NUL after its `bytes`. */
shc_status shc_weight_map_parse(shc_weight_map *index, const char *text, size_t bytes);

bool shc_weight_map_puts(const shc_weight_map *index, const char *tensor, const char *file);

void shc_weight_map_free(shc_weight_map *index);

#endif
