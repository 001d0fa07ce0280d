/* Shares and frees regions of the heap. */
#include "engine/heap.h"

#include <stdlib.h>

#include "engine/comm.h"
#include "engine/exchange.h"

char *shc_heap_base(const shc_comm *comm, int region, int mate)
{
    const shc_segment *segment = comm->heap.regions[region][mate];
    return segment != NULL ? segment->base : NULL;
}

shc_segment *shc_heap_segment(const shc_comm *comm, int region)
{
    return comm->heap.regions[region][comm->shm.self];
}

int shc_heap_find(const shc_comm *comm, const void *data, size_t bytes)
{
    for (size_t region = 0; region < comm->heap.region_count; region++) {
        shc_segment *const *segments = comm->heap.regions[region];
        const shc_segment *own = segments != NULL ? segments[comm->shm.self] : NULL;
        if (own != NULL && bytes <= own->key.bytes &&
            (uintptr_t)data - (uintptr_t)own->base <= own->key.bytes - bytes) {
            return (int)region;
        }
    }
    return -1;
}

static void release(const shc_comm *comm, shc_segment **segments)
{
    for (int mate = 0; segments != NULL && mate < comm->shm.size; mate++) {
        shc_segment_release(segments[mate]);
    }
    free(segments);
}

void shc_heap_close(shc_comm *comm)
{
    for (size_t region = 0; region < comm->heap.region_count; region++) {
        release(comm, comm->heap.regions[region]);
    }
    free(comm->heap.regions);
}

/* Lists the segments under the lowest free number, which is the same on all ranks. */
static shc_status add_region(shc_comm *comm, shc_segment **segments, int *result)
{
    shc_heap *heap = &comm->heap;
    size_t region = 0;
    while (region < heap->region_count && heap->regions[region] != NULL) {
        region++;
    }
    shc_engine_enter(comm->engine);
    shc_status status =
        shc_reserve(&heap->regions, &heap->region_capacity, region + 1, sizeof *heap->regions);
    if (status == SHC_OK) {
        heap->regions[region] = segments;
        heap->region_count = shc_max(heap->region_count, region + 1);
        *result = (int)region;
    }
    shc_engine_leave(comm->engine);
    return status;
}

static shc_segment **remove_region(shc_comm *comm, int region)
{
    shc_engine_enter(comm->engine);
    shc_segment **segments = comm->heap.regions[region];
    comm->heap.regions[region] = NULL;
    shc_engine_leave(comm->engine);
    return segments;
}

static shc_status attach_mates(shc_comm *comm, const shc_segment_key *keys, shc_segment_use use,
                               shc_segment **segments, int *region)
{
    bool empty = true;
    for (int rank = 0; rank < comm->ranks; rank++) {
        empty &= keys[rank].bytes == 0;
        if (keys[rank].bytes > 0 && rank != comm->rank &&
            shc_placement_are_mates(comm->placement, comm->rank, rank)) {
            SHC_TRY(shc_segment_attach(&keys[rank], use, &segments[shc_comm_mate(comm, rank)]));
        }
    }
    return empty ? SHC_OK : add_region(comm, segments, region);
}

static shc_status share(shc_comm *comm, const char *function, size_t bytes, shc_segment_use use,
                        shc_segment_key *keys, shc_segment **segments, int *region)
{
    shc_segment **own = &segments[comm->shm.self];
    int node = comm->placement->locations[comm->rank].memory_node;
    SHC_TRY(shc_exchange_agree(comm, function,
                               bytes > 0 ? shc_segment_create(bytes, use, node, own) : SHC_OK));
    if (*own != NULL) {
        keys[comm->rank] = (*own)->key;
    }
    SHC_TRY(shc_exchange_gather(comm, function, &keys[comm->rank], keys, sizeof *keys));
    SHC_TRY(shc_exchange_agree(comm, function, attach_mates(comm, keys, use, segments, region)));
    if (*own != NULL) {
        shc_segment_seal(*own);
    }
    return SHC_OK;
}

shc_status shc_heap_share(shc_comm *comm, const char *function, size_t bytes, shc_segment_use use,
                          int *region)
{
    *region = -1;
    shc_segment_key *keys = calloc((size_t)comm->ranks, sizeof *keys);
    shc_segment **segments = calloc((size_t)comm->shm.size, sizeof *segments);
    shc_status status =
        keys != NULL && segments != NULL
            ? share(comm, function, bytes, use, keys, segments, region)
            : shc_exchange_agree(comm, function, shc_fail(SHC_ERR_MEMORY, "out of memory"));
    if (status != SHC_OK && *region >= 0) {
        remove_region(comm, *region);
        *region = -1;
    }
    if (*region < 0) {
        release(comm, segments);
    }
    free(keys);
    return status;
}

shc_status shc_mem_alloc(shc_comm *comm, size_t bytes, void **memory)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(memory);
    *memory = NULL;
    SHC_REQUIRE(comm);
    SHC_TRY(shc_comm_check_caller(comm));
    int region;
    SHC_TRY(shc_heap_share(comm, __func__, bytes, SHC_SEGMENT_DATA, &region));
    if (region >= 0) {
        *memory = shc_heap_base(comm, region, comm->shm.self);
    }
    return SHC_OK;
}

shc_status shc_mem_free(shc_comm *comm, void *memory)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(comm);
    SHC_TRY(shc_comm_check_caller(comm));
    int own = memory != NULL ? shc_heap_find(comm, memory, 1) : -1;
    if (memory != NULL && (own < 0 || shc_heap_base(comm, own, comm->shm.self) != memory)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s: memory is not from shc_mem_alloc() on \"%s\", or is freed already",
                        __func__, comm->name);
    }

    SHC_TRY(own >= 0 ? shc_messages_vacate(comm, memory, shc_heap_segment(comm, own)->key.bytes)
                     : SHC_OK);

    /* A rank that got NULL learns the region from the others. Collectives end in order, so after
     * this one, no earlier one still reads the memory. */
    int32_t region = own;
    SHC_TRY(shc_exchange_reduce(comm, __func__, &region, 1, SHC_I32, SHC_MAX));
    shc_status status = SHC_OK;
    if (region >= 0 && shc_heap_base(comm, region, comm->shm.self) != memory) {
        status = shc_fail(SHC_ERR_MISMATCH,
                          "%s: memory is from another call of shc_mem_alloc() than other ranks', "
                          "so nothing was freed",
                          __func__);
    }
    SHC_TRY(shc_exchange_agree(comm, __func__, status));
    if (region >= 0) {
        release(comm, remove_region(comm, region));
    }
    return SHC_OK;
}
