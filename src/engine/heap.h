/* A communicator's shared heap. A region is one segment for each rank, mapped by all its
 * host-mates, and has the same number on every rank. */
#ifndef SHC_ENGINE_HEAP_H
#define SHC_ENGINE_HEAP_H

#include "memory/segment.h"

typedef struct shc_heap {
    /* By region and mate. A region is NULL while its number is free, and a segment if it is empty.
     * Only the thread that uses the communicator changes them, and it holds the engine's lock. */
    shc_segment ***regions;
    size_t region_count;
    size_t region_capacity;
} shc_heap;

/* Collective, as part of `function`. The region is -1 if no rank asked for anything. */
shc_status shc_heap_share(shc_comm *comm, const char *function, size_t bytes, shc_segment_use use,
                          int *region);

/* Where a mate's part of a region is mapped; NULL if it is empty. */
char *shc_heap_base(const shc_comm *comm, int region, int mate);

/* This rank's part of a region; NULL if it is empty. */
shc_segment *shc_heap_segment(const shc_comm *comm, int region);

/* The region in whose part of this rank those bytes lie, or -1. */
int shc_heap_find(const shc_comm *comm, const void *data, size_t bytes);

void shc_heap_close(shc_comm *comm);

#endif
