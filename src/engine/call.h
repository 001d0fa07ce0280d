/* A call as its caller made it, and the checks of its arguments. */
#ifndef SHC_ENGINE_CALL_H
#define SHC_ENGINE_CALL_H

#include "diag/signature.h"
#include "schedule/schedule.h"

typedef struct shc_call {
    shc_call_kind kind;
    shc_buffer buffer;    /* unless it is a _many call; a broadcast sends and receives in one */
    const size_t *counts; /* of a _v call */
    const size_t *recv_counts; /* of an all_to_all_v, whose `counts` are those that it sends */
    const shc_buffer *buffers; /* of a _many call */
    size_t buffer_count;
    shc_dtype dtype;
    shc_op op;
    int root; /* or a message's peer */
    int tag;
    const shc_options *options;
    bool is_internal;
    uint64_t site; /* if it is not the calling thread's */
} shc_call;

/* Where a call's blocks lie in the caller's buffers. It keeps its arrays from call to call. */
typedef struct shc_blocks {
    /* Block b is block b of every part, one after another. Only a _many call has several, and then
     * none is empty. A part's `count` is that of its largest block. A buffer that this rank
     * has no use for is NULL. */
    shc_buffer *parts;
    size_t part_count;
    size_t block_elements; /* of the largest block */
    size_t end;            /* no block reaches past this element: an all-reduce's count */
    bool uneven;
    bool is_in_place; /* in some part */
    size_t *starts;   /* if uneven: where each block starts, and then where the last ends */
    /* Unless 0, the output has blocks of its own, and from this entry on `starts` has those. */
    int output_starts;
    bool is_whole[2]; /* for SHC_INPUT and SHC_OUTPUT: it has all blocks, and not only the own */
    void *stream;     /* the program's, by which the buffers are ordered */

    size_t part_capacity;
    size_t start_capacity;
} shc_blocks;

/* Room in which to look for overlaps. It starts as zeros, and its owner frees `items`. */
typedef struct shc_extents {
    struct shc_extent *items;
    size_t capacity;
} shc_extents;

shc_collective shc_call_collective(shc_call_kind kind);

/* Checks every argument, and fills in `blocks` and all of `signature` but its place among the
 * calls. */
shc_status shc_call_read(const shc_call *call, int rank, int ranks, shc_extents *extents,
                         shc_blocks *blocks, shc_signature *signature);

/* Gives `blocks` as much room as `other` has. */
shc_status shc_blocks_match(shc_blocks *blocks, const shc_blocks *other);
void shc_blocks_free(shc_blocks *blocks);

/* The element at which a block starts, in a buffer of `part` that has them all. */
static inline size_t shc_block_start(const shc_blocks *blocks, const shc_buffer *part, int block)
{
    return blocks->uneven ? blocks->starts[block]
                          : shc_min((size_t)block * part->count, blocks->end);
}

/* The same, for SHC_INPUT or SHC_OUTPUT. */
static inline size_t shc_block_start_in(const shc_blocks *blocks, int value, const shc_buffer *part,
                                        int block)
{
    return shc_block_start(blocks, part,
                           value == SHC_OUTPUT ? block + blocks->output_starts : block);
}

static inline size_t shc_block_elements(const shc_blocks *blocks, int block)
{
    if (blocks->part_count > 1) {
        return blocks->block_elements;
    }
    return shc_block_start(blocks, blocks->parts, block + 1) -
           shc_block_start(blocks, blocks->parts, block);
}

#endif
