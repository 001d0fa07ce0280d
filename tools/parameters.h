/* A model's parameters: their names and shapes, in the groups that their names suggest.
 *
 * A name is cut after its first part that is a number, so "h.7.mlp.weight" is in the layer "h.7".
 * A name with no such part loses its last one: "wte.weight" is in "wte". Groups are in the order of
 * their first parameters, except that the layers of one stack ("h") follow each other by number. */
#ifndef SHC_TOOLS_PARAMETERS_H
#define SHC_TOOLS_PARAMETERS_H

#include <stdint.h>

#include "model/checkpoint/tensors.h"

#define PARAMETERS_MAX_TENSORS SHC_MAX_TENSORS
#define PARAMETERS_MAX_ELEMENTS SHC_MAX_TENSOR_ELEMENTS /* of the whole model too */

typedef struct parameter_entry {
    char *name;
    shc_dtype dtype; /* as stored; SHC_DTYPE_DEFAULT if shardcoll has no such dtype */
    int dimensions;
    size_t shape[SHC_MAX_DIMENSIONS];
    size_t elements;
    int group;
} parameter_entry;

/* A group's parameters are consecutive. */
typedef struct parameter_group {
    char *name;
    int first;
    int end;
} parameter_group;

typedef struct parameter_list {
    parameter_entry *entries;
    int count;
    size_t capacity;
    parameter_group *groups;
    int group_count;
    size_t elements;
} parameter_list;

/* `source` is "gpt2", "gpt2-medium", or a path: of a .safetensors file, of the index or the folder
 * of several, or of a JSON file that holds a header. Only headers are read, and optimizer states
 * are left out. After a failure there is nothing to free. */
shc_status parameters_load(const char *source, parameter_list *list);
void parameters_free(parameter_list *list);

/* Adds the tensors that a path has, in their order there. */
shc_status parameters_read_file(const char *path, parameter_list *list);

#endif
