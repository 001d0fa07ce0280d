/* Shares a window's memory within each host. */
#include "engine/panes.h"

#include "engine/comm.h"
#include "engine/exchange.h"

static bool serves_from_gpu(const shc_panes *panes)
{
    return panes->is_on_gpu && panes->comm->spans_hosts && panes->comm->gpu.goes_direct;
}

static bool caches_on_gpu(const shc_panes *panes)
{
    return serves_from_gpu(panes) && panes->comm->gpu.window.is_common;
}

/* In a share, the cache follows the memory. */
static size_t gpu_cache_offset(const shc_panes *panes)
{
    return shc_round_up(shc_max(panes->bytes, 1), SHC_CHUNK_BYTES);
}

static shc_status equip_gpu(const shc_panes *panes, const shc_device *device)
{
    shc_comm *comm = panes->comm;
    shc_gpu *gpu = comm->gpu.gpu;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        if (mate == comm->shm.self ? panes->mirror != NULL : !comm->gpu.window.is_common) {
            SHC_TRY(shc_segment_pin(comm->heap.regions[panes->memory_region][mate], gpu));
        }
        if (comm->spans_hosts && !caches_on_gpu(panes)) {
            SHC_TRY(shc_segment_pin(comm->heap.regions[panes->desk_region][mate], gpu));
        }
    }
    shc_device_zero(device, shc_panes_memory(panes, comm->shm.self), panes->bytes);
    shc_stream *stream;
    SHC_TRY(shc_stream_open(gpu, &stream));
    comm->gpu.window_device = shc_stream_device(stream);
    return SHC_OK;
}

shc_status shc_panes_open(shc_panes *panes, shc_comm *comm, const char *function,
                          const shc_device *device, size_t bytes)
{
    *panes = (shc_panes){.comm = comm, .bytes = bytes, .is_on_gpu = device->stream != NULL};
    size_t gpu_bytes =
        gpu_cache_offset(panes) + (serves_from_gpu(panes) ? comm->settings.read_cache_bytes : 0);
    SHC_TRY(
        shc_shares_exchange(comm, function, &comm->gpu.window, panes->is_on_gpu ? gpu_bytes : 0));

    bool needs_host = !comm->gpu.window.is_common || (comm->spans_hosts && !serves_from_gpu(panes));
    size_t desk_bytes = caches_on_gpu(panes) ? shc_desk_cache_offset(comm) : shc_desk_bytes(comm);
    SHC_TRY(shc_heap_share(comm, function, needs_host ? shc_max(bytes, 1) : 1, SHC_SEGMENT_DATA,
                           &panes->memory_region));
    SHC_TRY(shc_heap_share(comm, function, desk_bytes, SHC_SEGMENT_CONTROL, &panes->desk_region));
    if (panes->is_on_gpu && needs_host) {
        panes->mirror = shc_heap_base(comm, panes->memory_region, comm->shm.self);
    }
    return shc_exchange_agree(comm, function, panes->is_on_gpu ? equip_gpu(panes, device) : SHC_OK);
}

char *shc_panes_memory(const shc_panes *panes, int mate)
{
    const shc_comm *comm = panes->comm;
    bool is_in_place = panes->is_on_gpu && (mate == comm->shm.self || comm->gpu.window.is_common);
    return is_in_place ? shc_share_base(&comm->gpu.window, mate)
                       : shc_heap_base(comm, panes->memory_region, mate);
}

shc_desk *shc_panes_desk(const shc_panes *panes, int mate)
{
    return (shc_desk *)shc_heap_base(panes->comm, panes->desk_region, mate);
}

char *shc_panes_cache(const shc_panes *panes, int mate)
{
    if (!panes->comm->spans_hosts) {
        return NULL;
    }
    return caches_on_gpu(panes)
               ? shc_panes_memory(panes, mate) + gpu_cache_offset(panes)
               : (char *)shc_panes_desk(panes, mate) + shc_desk_cache_offset(panes->comm);
}

shc_status shc_panes_start_relay(const shc_panes *panes, shc_relay **relay)
{
    shc_comm *comm = panes->comm;
    int self = comm->shm.self;
    shc_segment *memory = shc_heap_segment(comm, panes->memory_region);
    shc_relay_memory served = {.base = memory->base, .segment = memory};
    if (serves_from_gpu(panes)) {
        served = (shc_relay_memory){.base = shc_panes_memory(panes, self), .gpu = comm->gpu.gpu};
    }
    shc_relay_memory cache = {.base = shc_panes_cache(panes, self)};
    if (caches_on_gpu(panes)) {
        cache.gpu = comm->gpu.gpu;
    } else {
        cache.segment = shc_heap_segment(comm, panes->desk_region);
    }
    return shc_relay_start(comm, shc_panes_desk(panes, self), served, panes->bytes, cache, relay);
}
