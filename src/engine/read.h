/* A read of a window, and the parts that it is cut into: for each chunk, one of every owner. The
 * cut is the same on every rank.
 *
 * Host-mates may share a read into shared memory. Its parts then form stripes, each of which falls
 * to the first rank that gets to it. So ranks that wait for the data work on it together, and one
 * that is alone does it all. */
#ifndef SHC_ENGINE_READ_H
#define SHC_ENGINE_READ_H

#include <stdatomic.h>

#include "engine/relay.h"
#include "memory/runs.h"

/* Every rank's `bytes` from `offset`, end to end in rank order, and the runs of that to copy. */
typedef struct shc_piece {
    size_t offset;
    size_t bytes;
    shc_runs wanted;
} shc_piece;

enum {
    SHC_STRIPES = 32 /* as many as a set of them has bits */
};

/* Starts as zeros. */
typedef struct shc_shared_read {
    _Atomic int32_t takers[SHC_STRIPES]; /* 1 + a mate, or 0. They publish nothing. */
    /* The stripes that have been copied. It publishes their data, and is sequentially consistent,
     * for the bells. */
    _Atomic uint32_t landed;
} shc_shared_read;

typedef struct shc_read {
    const shc_piece *pieces; /* at least one; in ascending order, and close together */
    size_t piece_count;
    const char *name;        /* of what is read, for errors */
    shc_shared_read *shared; /* or NULL; only in host memory */
    shc_mark *after;         /* the program's stream may use the destinations until it is there */

    /* The window's. */
    bool is_pending;
    bool is_held;
    int owners;
    int mate;
    size_t chunks;
    size_t parts_left; /* of those that this rank has taken */
    uint32_t wanted_stripes;
    uint32_t taken_stripes;
    struct shc_read *next;
} shc_read;

/* Makes it ready, for a window of so many owners, and for this host-mate. */
void shc_read_begin(shc_read *read, int owners, int mate);

/* Of each owner's memory. */
size_t shc_read_bytes(const shc_read *read);

/* It has no version. */
shc_chunk shc_read_chunk(const shc_read *read, size_t index, int owner);

/* Whether this rank is to copy that part. It may take a stripe for it. */
bool shc_read_takes(shc_read *read, size_t index, int owner);

/* Copies a chunk, which is at `data`, to wherever the pieces want its bytes, and returns how many.
 * `is_large` says that the whole read outgrows the cache. */
size_t shc_read_land(const shc_read *read, const shc_device *device, bool is_large,
                     const shc_chunk *chunk, const char *data);

/* Counts parts as copied. Returns whether that is news to host-mates. */
bool shc_read_count_landed(shc_read *read, size_t parts);

bool shc_read_is_whole(const shc_read *read);

/* A mate that has taken a stripe and has yet to copy it, or -1. */
int shc_read_awaited_mate(const shc_read *read);

#endif
