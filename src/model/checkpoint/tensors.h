/* A table of stored tensors: their names, their shapes, and where their bytes lie. */
#ifndef SHC_CHECKPOINT_TENSORS_H
#define SHC_CHECKPOINT_TENSORS_H

#include <stdint.h>
#include <string.h>

#include "model/names.h"
#include "shardcoll_model.h"

#define SHC_MAX_TENSORS 200000
#define SHC_MAX_TENSOR_ELEMENTS (UINT64_C(1) << 48) /* of an extent too */

/* An optimizer's tensor is called PREFIX STATE "/" PARAMETER, and no STATE has a slash. */
#define SHC_STATE_PREFIX "__optimizer__/"
#define SHC_MAX_STATE_NAME_BYTES 64

typedef struct shc_tensor {
    const char *name;
    char dtype_name[16]; /* as safetensors calls it */
    shc_dtype dtype;     /* SHC_DTYPE_DEFAULT if shardcoll has no such dtype */
    int dimensions;
    size_t shape[SHC_MAX_DIMENSIONS];
    size_t elements;
    int file;      /* within its archive */
    size_t offset; /* in bytes, from the end of that file's header */
    size_t bytes;
} shc_tensor;

/* Starts as zeros. */
typedef struct shc_tensors {
    shc_tensor *items;
    int count;
    size_t capacity;
    shc_names names;
} shc_tensors;

/* The name is copied, and `elements` is worked out. */
shc_status shc_tensors_add(shc_tensors *tensors, const shc_tensor *tensor);

/* NULL if there is none. */
const shc_tensor *shc_tensors_find(const shc_tensors *tensors, const char *name);

void shc_tensors_free(shc_tensors *tensors);

void shc_tensor_set_dtype(shc_tensor *tensor, shc_dtype dtype);
void shc_tensor_set_dtype_name(shc_tensor *tensor, const char *name);

/* Of one element. It is 0 for a dtype that safetensors did not have when this was written. */
size_t shc_tensor_bits(const shc_tensor *tensor);

static inline bool shc_is_state_name(const char *name)
{
    return strncmp(name, SHC_STATE_PREFIX, strlen(SHC_STATE_PREFIX)) == 0;
}

/* These are returned by value, so that `shc_brief(name).text` can be an argument. */
typedef struct shc_tensor_name {
    char text[sizeof SHC_STATE_PREFIX + SHC_MAX_STATE_NAME_BYTES + sizeof "/" + SHC_MAX_NAME_BYTES];
} shc_tensor_name;

typedef struct shc_phrase {
    char text[256];
} shc_phrase;

shc_tensor_name shc_state_name(const char *state, const char *parameter);

/* Cuts a name or a path short with "...", so that an error has room for what follows it. */
shc_phrase shc_brief(const char *text);

#endif
