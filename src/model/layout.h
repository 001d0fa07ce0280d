/* Where everything lies, for a declaration and a number of ranks. Pure.
 *
 * A flat is the parameters of one group and dtype, end to end, each on a view boundary. A group's
 * persistent parameters have flats of their own. A flat is cut into equal shards, and appears in
 * four places:
 *
 *     the shards             this rank's shard of every flat; those that persist come first
 *     the gradient shards    the same, for floating-point flats
 *     a gathered copy        whole: in its group's block, or in the one that persists
 *     a gradient block       whole: one block holds all of a group's floating-point flats */
#ifndef SHC_MODEL_LAYOUT_H
#define SHC_MODEL_LAYOUT_H

#include "model/declaration.h"

/* Offsets are in bytes. */
typedef struct shc_flat {
    int group;
    shc_dtype dtype;
    shc_dtype gradient_dtype; /* of its gradient shard; SHC_DTYPE_DEFAULT if it has none */
    bool persists;
    size_t shard_elements;
    size_t shard_offset;
    size_t gradient_shard_offset;
    size_t gathered_offset;
    size_t gradient_offset;
} shc_flat;

/* A parameter's place in its flat, in elements. From its end to `padded_end` are zeros. */
typedef struct shc_slot {
    int flat;
    size_t start;
    size_t padded_end;
} shc_slot;

typedef struct shc_group_layout {
    int first_flat;
    int flat_count;
    size_t gathered_bytes; /* 0 if all of it persists */
    size_t gradient_bytes;
    int bucket; /* -1 if it has no gradient */
} shc_group_layout;

/* Consecutive groups. Bucket 0 has the last, whose gradients come first. */
typedef struct shc_bucket {
    int first_group;
    int end_group;
    int members; /* those of them that have gradients */
    size_t bytes;
} shc_bucket;

typedef struct shc_layout {
    shc_flat *flats;
    shc_slot *slots; /* by parameter */
    shc_group_layout *groups;
    shc_bucket *buckets;
    int flat_count;
    int bucket_count;
    int persistent_parameters;
    size_t persistent_elements;
    size_t persistent_bytes;
    size_t shard_bytes;
    size_t gradient_shard_bytes;
} shc_layout;

/* `layout` starts as zeros, and is to be freed even if this fails. */
shc_status shc_layout_build(shc_layout *layout, const shc_declaration *declaration, int ranks);
void shc_layout_free(shc_layout *layout);

#endif
