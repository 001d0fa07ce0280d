/* Registers the engine's segments with UCX, once each. */
#include <stdlib.h>

#include "transport/ucx/parts.h"

shc_status shc_ucx_register(shc_network *network, shc_segment *segment)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_region *region = calloc(1, sizeof *region);
    if (region == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a registration");
    }
    ucp_mem_map_params_t memory = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .address = segment->base,
                                   .length = segment->key.bytes,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
    pthread_mutex_lock(&ucx->lock);
    ucs_status_t status = shc_ucx.ucp_mem_map(ucx->context, &memory, &region->registration);
    if (status == UCS_OK) {
        (void)shc_segment_attach(&segment->key, segment->use, &region->segment); /* it is mapped */
        region->users = 1;
        LIST_INSERT_HEAD(&ucx->regions, region, link);
    } else {
        free(region);
    }
    pthread_mutex_unlock(&ucx->lock);
    return shc_ucx_check(status, "register memory (is `ulimit -l` too low?)");
}

void shc_ucx_unregister(shc_network *network, shc_segment *segment)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    pthread_mutex_lock(&ucx->lock);
    shc_ucx_region *region = LIST_FIRST(&ucx->regions);
    while (region != NULL && region->segment != segment) {
        region = LIST_NEXT(region, link);
    }
    shc_ucx_leave_region(ucx, region);
    pthread_mutex_unlock(&ucx->lock);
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

static void forget(shc_ucx_network *ucx, shc_ucx_region *region)
{
    shc_ucx.ucp_mem_unmap(ucx->context, region->registration);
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

void shc_ucx_forget_regions(shc_ucx_network *ucx)
{
    for (shc_ucx_region *region = LIST_FIRST(&ucx->regions), *next; region != NULL; region = next) {
        next = LIST_NEXT(region, link);
        forget(ucx, region);
    }
}
