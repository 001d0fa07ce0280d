/* Registers the engine's segments and device memory with UCX, once each. */
#include <stdlib.h>

#include "transport/ucx/parts.h"

static ucs_status_t map(shc_ucx_network *ucx, void *base, size_t bytes, ucs_memory_type_t type,
                        ucp_mem_h *registration)
{
    ucp_mem_map_params_t memory = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .address = base,
                                   .length = bytes,
                                   .memory_type = type};
    return shc_ucx.ucp_mem_map(ucx->context, &memory, registration);
}

shc_status shc_ucx_register(shc_network *network, shc_segment *segment)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_region *region = calloc(1, sizeof *region);
    if (region == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a registration");
    }
    shc_ucx_lock(ucx);
    ucs_status_t status =
        map(ucx, segment->base, segment->key.bytes, UCS_MEMORY_TYPE_HOST, &region->registration);
    if (status == UCS_OK) {
        (void)shc_segment_attach(&segment->key, segment->use, &region->segment); /* it is mapped */
        region->users = 1;
        LIST_INSERT_HEAD(&ucx->regions, region, link);
    } else {
        free(region);
    }
    shc_ucx_unlock(ucx);
    return shc_ucx_check(status, "register memory (is `ulimit -l` too low?)");
}

/* Any of them may be freed next. One that is not is registered again when it is next used. */
static void leave_idle_gpu_regions(shc_ucx_network *ucx)
{
    for (shc_ucx_region *region = LIST_FIRST(&ucx->gpu_regions), *next; region != NULL;
         region = next) {
        next = LIST_NEXT(region, link);
        if (region->users == 1) {
            shc_ucx_leave_region(ucx, region);
        }
    }
}

void shc_ucx_unregister(shc_network *network, shc_segment *segment)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    shc_ucx_region *region = LIST_FIRST(&ucx->regions);
    while (region != NULL && region->segment != segment) {
        region = LIST_NEXT(region, link);
    }
    shc_ucx_leave_region(ucx, region);
    leave_idle_gpu_regions(ucx);
    shc_ucx_unlock(ucx);
}

static bool has(const shc_ucx_region *region, const void *data, size_t bytes)
{
    const shc_segment *segment = region->segment;
    return bytes <= segment->key.bytes &&
           (uintptr_t)data - (uintptr_t)segment->base <= segment->key.bytes - bytes;
}

shc_ucx_region *shc_ucx_use_region(shc_ucx_network *ucx, const void *data, size_t bytes)
{
    shc_ucx_region *region = LIST_FIRST(&ucx->regions);
    while (region != NULL && !has(region, data, bytes)) {
        region = LIST_NEXT(region, link);
    }
    if (region != NULL) {
        region->users++;
        LIST_REMOVE(region, link); /* those in use stay in front */
        LIST_INSERT_HEAD(&ucx->regions, region, link);
    }
    return region;
}

/* A NIC may have no room for a whole allocation. UCX then registers each message's part. */
static shc_ucx_region *add_gpu_region(shc_ucx_network *ucx, shc_gpu *gpu,
                                      const shc_allocation *allocation)
{
    shc_ucx_region *region = malloc(sizeof *region);
    if (region == NULL) {
        return NULL;
    }
    *region = (shc_ucx_region){.gpu = gpu, .allocation = allocation->id, .users = 1};
    if (map(ucx, allocation->base, allocation->bytes, UCS_MEMORY_TYPE_CUDA,
            &region->registration) != UCS_OK) {
        region->registration = NULL;
    }
    LIST_INSERT_HEAD(&ucx->gpu_regions, region, link);
    return region;
}

shc_ucx_region *shc_ucx_use_gpu_region(shc_ucx_network *ucx, shc_gpu *gpu, const void *data)
{
    shc_allocation allocation;
    if (shc_gpu_look_up(data, &allocation) != SHC_OK || !allocation.is_exportable) {
        return NULL;
    }
    shc_ucx_region *region = LIST_FIRST(&ucx->gpu_regions);
    while (region != NULL && region->allocation != allocation.id) {
        region = LIST_NEXT(region, link);
    }
    region = region != NULL ? region : add_gpu_region(ucx, gpu, &allocation);
    if (region != NULL) {
        region->users++;
    }
    return region;
}

static void forget(shc_ucx_network *ucx, shc_ucx_region *region)
{
    shc_gpu *entered = shc_cargo_enter(&(shc_cargo){.gpu = region->gpu});
    if (region->registration != NULL) {
        shc_ucx.ucp_mem_unmap(ucx->context, region->registration);
    }
    shc_cargo_leave(entered);
    shc_segment_release(region->segment);
    free(region);
}

void shc_ucx_leave_region(shc_ucx_network *ucx, shc_ucx_region *region)
{
    if (region != NULL && --region->users == 0) {
        LIST_REMOVE(region, link);
        forget(ucx, region);
    }
}

static void forget_all(shc_ucx_network *ucx, struct shc_ucx_regions *list)
{
    for (shc_ucx_region *region = LIST_FIRST(list), *next; region != NULL; region = next) {
        next = LIST_NEXT(region, link);
        forget(ucx, region);
    }
}

void shc_ucx_forget_regions(shc_ucx_network *ucx)
{
    forget_all(ucx, &ucx->regions);
    forget_all(ucx, &ucx->gpu_regions);
}
