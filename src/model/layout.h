/* Where everything lies, for a declaration whose persistence has been decided. Pure.
 *
 * A flat is the parameters of one group and dtype, end to end, each on a view boundary. Those that
 * persist have flats of their own, and so have the frozen ones. A flat is cut into equal shards,
 * and appears in these places:
 *
 *     the shards             this rank's shard of every flat; those that persist come first
 *     a gathered copy        whole: in its group's block, or in the one that persists
 *     gradient blocks        whole: one holds all of a group's gradients in one of their forms
 *     the results            this rank's shard of one bucket's gradients, as they are reduced
 *     the gradient shards    its shard of all gradients, by bucket and then by dtype */
#ifndef SHC_MODEL_LAYOUT_H
#define SHC_MODEL_LAYOUT_H

#include "memory/pool.h"
#include "model/declaration.h"

/* What a gradient goes through, in this order. It skips a form that it has no need of. */
typedef enum shc_gradient_form {
    SHC_GRADIENT_VIEW, /* as the caller writes it */
    SHC_GRADIENT_SUM,  /* of this rank's passes */
    SHC_GRADIENT_SENT,
    SHC_GRADIENT_BLOCK_FORMS,
    SHC_GRADIENT_RESULT = SHC_GRADIENT_BLOCK_FORMS,
    SHC_GRADIENT_SHARD,
    SHC_GRADIENT_FORMS
} shc_gradient_form;

/* Offsets are in bytes. */
typedef struct shc_flat {
    int group;
    shc_dtype dtype;
    bool persists;
    int span; /* its number among those that have gradients; -1 if it is frozen */
    size_t shard_elements;
    size_t shard_offset;
    size_t gathered_offset;
    struct {
        shc_dtype dtype;
        size_t offset;
        double factor; /* by which it is multiplied on entering this form */
    } gradient[SHC_GRADIENT_FORMS];
} shc_flat;

/* A parameter's place in its flat, in elements. From its end to `padded_end` are zeros. A tied one
 * has its original's. */
typedef struct shc_slot {
    int flat;
    size_t start;
    size_t padded_end;
} shc_slot;

typedef struct shc_group_layout {
    int first_flat;
    int flat_count;
    size_t gathered_bytes;    /* 0 if all of it persists */
    size_t gathered_elements; /* without padding */
    size_t gradient_bytes[SHC_GRADIENT_BLOCK_FORMS];
    bool is_converted; /* its gradients need a block of their own to be sent from */
    int bucket;        /* -1 if it has no gradient */
} shc_group_layout;

/* Consecutive groups. Bucket 0 has the last, whose gradients come first. */
typedef struct shc_bucket {
    int first_group;
    int end_group;
    int members;  /* those of them that have gradients */
    size_t bytes; /* as they are sent */
    size_t elements;
} shc_bucket;

typedef struct shc_layout {
    shc_flat *flats;
    shc_slot *slots; /* by parameter */
    shc_group_layout *groups;
    shc_bucket *buckets;
    int *span_flats; /* by span */
    int flat_count;
    int bucket_count;
    int span_count;
    int persistent_parameters;
    size_t persistent_elements;
    size_t shard_ranks;
    shc_gradient_form unsent; /* the form before SHC_GRADIENT_SENT */
    size_t persistent_bytes;  /* 0 for one shard, which is the whole, at the same offsets */
    size_t shard_bytes;
    size_t result_bytes;
    size_t gradient_shard_bytes;
} shc_layout;

/* `layout` starts as zeros, and is to be freed even if this fails. */
SHC_PRIVATE shc_status shc_layout_build(shc_layout *layout, const shc_declaration *declaration,
                                        bool spans_hosts);
SHC_PRIVATE void shc_layout_free(shc_layout *layout);

/* Tells a pool the size of every block that the groups can need. */
void shc_layout_announce(const shc_layout *layout, int groups, shc_pool *pool);

static inline const shc_flat *shc_flat_of(const shc_layout *layout, int parameter)
{
    return &layout->flats[layout->slots[parameter].flat];
}

typedef struct shc_flats {
    const shc_flat *begin;
    const shc_flat *end;
} shc_flats;

static inline shc_flats shc_group_flats(const shc_layout *layout, int group)
{
    const shc_flat *begin = &layout->flats[layout->groups[group].first_flat];
    return (shc_flats){begin, begin + layout->groups[group].flat_count};
}

static inline shc_flats shc_bucket_flats(const shc_layout *layout, int bucket)
{
    return (shc_flats){shc_group_flats(layout, layout->buckets[bucket].first_group).begin,
                       shc_group_flats(layout, layout->buckets[bucket].end_group - 1).end};
}

/* Whether a flat's gradient is rounded to be sent. */
static inline bool shc_flat_is_converted(const shc_layout *layout, const shc_flat *flat)
{
    return flat->gradient[SHC_GRADIENT_SENT].dtype != flat->gradient[layout->unsent].dtype;
}

#endif
