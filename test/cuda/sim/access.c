/* What running work may touch, and the fault when it touches anything else. Memory is looked up
 * when the work runs, and not when it is queued, so it must have lasted until then. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/state.h"

sim_access sim_begin_access(const sim_work *work)
{
    return (sim_access){.work = work, .context = work->stream->object.context};
}

static void fault(sim_access *access, const void *address, const char *reason)
{
    if (access->fault == CUDA_SUCCESS) {
        access->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        access->address = address;
        access->reason = reason;
    }
}

void sim_end_access(sim_access *access)
{
    for (size_t i = 0; i < access->region_count; i++) {
        sim_region *region = access->regions[i];
        if (region->is_ending || sim_owner_has_freed(region)) {
            fault(access, region->base, "its memory was taken away while it ran");
        }
        sim_leave_region(region);
    }
    free(access->regions);
    sim_add(access->work->author, SIM_BYTES_FROM_HOST, access->bytes_from_host);
    sim_add(access->work->author, SIM_BYTES_TO_HOST, access->bytes_to_host);
    if (access->fault != CUDA_SUCCESS && access->context->fault == CUDA_SUCCESS) {
        access->context->fault = access->fault;
        fprintf(stderr, "simulated CUDA: %s faulted at %p: %s\n", access->work->job.name,
                access->address, access->reason);
    }
}

/* The work keeps a region until it ends, so only the first touch takes the lock. */
static const sim_region *keep(sim_access *access, const void *address)
{
    for (size_t i = access->region_count; i-- > 0;) {
        if (sim_holds(access->regions[i], address, 1)) {
            return access->regions[i];
        }
    }
    sim_lock();
    sim_region *region = sim_find_region(address);
    if (region != NULL) {
        region->users++;
        access->regions = sim_grow(access->regions, access->region_count, sizeof(region));
        access->regions[access->region_count++] = region;
    }
    sim_unlock();
    return region;
}

static bool is_mapped_in(const sim_region *region, CUcontext context)
{
    switch (region->memory) {
    case SIM_DEVICE:
    case SIM_IMPORTED:
        return region->context == context;
    case SIM_POOL:
        return region->device == context->device;
    case SIM_REGISTERED:
        return region->context == context || (region->flags & CU_MEMHOSTREGISTER_PORTABLE);
    default:
        return true;
    }
}

/* NULL if there is no objection. */
static const char *object_to(const sim_access *access, const sim_region *region,
                             const void *address, size_t bytes, bool writes)
{
    if (region == NULL) {
        return sim_is_in_arena(address) ? "that device memory is freed, unmapped or out of bounds"
                                        : "that host memory is not pinned, or no longer";
    }
    if (region->id > access->work->newest_id) {
        return "that memory was allocated, mapped or registered after the work was queued";
    }
    if (!sim_holds(region, address, bytes)) {
        return "it runs past the end of its memory";
    }
    if (writes && (region->flags & CU_MEMHOSTREGISTER_READ_ONLY)) {
        return "that memory is registered as read-only";
    }
    return sim_owner_has_freed(region) ? "the exporter has freed that memory" : NULL;
}

const sim_region *sim_reach(sim_access *access, const void *address, size_t bytes, bool writes,
                            bool is_kernel)
{
    const sim_region *region = keep(access, address);
    const char *reason = object_to(access, region, address, bytes, writes);
    if (reason == NULL && is_kernel && !is_mapped_in(region, access->context)) {
        reason = "that memory is of another context";
    }
    if (reason != NULL) {
        fault(access, address, reason);
        return NULL;
    }
    return region;
}

char *sim_host_address(const sim_region *region, const void *address, size_t bytes)
{
    if (!sim_is_on_device(region)) {
        return (char *)address;
    }
    sim_window window = sim_open_window(region, address, bytes);
    return window.host + ((const char *)address - window.address);
}

bool sim_network_copy(void *to, const void *from, size_t bytes)
{
    char *ends[2] = {to, (char *)from};
    sim_region *regions[2] = {NULL, NULL};
    bool is_reachable = true;
    if (bytes == 0) {
        return true;
    }
    sim_lock();
    for (int i = 0; i < 2; i++) {
        if (sim_is_in_arena(ends[i])) {
            regions[i] = sim_find_region(ends[i]);
            is_reachable &= regions[i] != NULL && sim_holds(regions[i], ends[i], bytes) &&
                            !sim_owner_has_freed(regions[i]);
        }
    }
    for (int i = 0; i < 2 && is_reachable; i++) {
        if (regions[i] != NULL) {
            regions[i]->users++;
            ends[i] = sim_host_address(regions[i], ends[i], bytes);
            sim_add(sim_self(), SIM_BYTES_BY_NETWORK, (int64_t)bytes);
        }
    }
    sim_unlock();
    if (!is_reachable) {
        return false;
    }
    memcpy(ends[0], ends[1], bytes);
    sim_lock();
    for (int i = 0; i < 2; i++) {
        if (regions[i] != NULL) {
            sim_leave_region(regions[i]);
        }
    }
    sim_unlock();
    return true;
}
