/* Shares device memory between the processes of a host, and keeps what it has mapped. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "context.h"

/* A mapping keeps its memory from being reused, even after the owner has freed it. */
enum {
    MOST_KEPT = 128
};

_Static_assert(sizeof(CUipcMemHandle) == sizeof((shc_export){0}.handle), "a handle has changed");

struct shc_mapping {
    shc_export source;
    CUdeviceptr base;
    bool is_own; /* this process has allocated it, and its last user frees it */
    int users;
    shc_mapping *next;
};

static shc_export describe(const shc_allocation *allocation)
{
    return (shc_export){.id = allocation->id,
                        .base = (uintptr_t)allocation->base,
                        .bytes = allocation->bytes,
                        .pid = getpid()};
}

shc_status shc_gpu_export(shc_gpu *gpu, const shc_allocation *allocation, shc_export *result)
{
    shc_cuda_visit visit;
    CUipcMemHandle handle;
    SHC_TRY(SHC_CUDA_ENTER(gpu->context, &visit));
    shc_status status = SHC_CUDA(cuIpcGetMemHandle, &handle, (uintptr_t)allocation->base);
    shc_cuda_leave(&visit);
    if (status == SHC_OK) {
        *result = describe(allocation);
        memcpy(result->handle, &handle, sizeof handle);
    }
    return status;
}

/* In the next five, the lock is held and the context is current. */

static void close_mapping(const shc_gpu *gpu, shc_mapping **link)
{
    shc_mapping *mapping = *link;
    if (!gpu->is_stuck) {
        (void)(mapping->is_own ? shc_cuda.cuMemFree : shc_cuda.cuIpcCloseMemHandle)(mapping->base);
    }
    *link = mapping->next;
    free(mapping);
}

void shc_cuda_close_mappings(shc_gpu *gpu)
{
    while (gpu->mappings != NULL) {
        close_mapping(gpu, &gpu->mappings);
    }
}

/* The driver refuses to map an address of another process twice. `suspects_all` is for when it has
 * refused all the same, since small allocations share their pages. */
static void make_room(shc_gpu *gpu, const shc_export *fresh, bool suspects_all)
{
    size_t kept = 0;
    for (shc_mapping **link = &gpu->mappings; *link != NULL;) {
        const shc_export *old = &(*link)->source;
        bool is_stale =
            old->pid == fresh->pid && (suspects_all || (old->base < fresh->base + fresh->bytes &&
                                                        fresh->base < old->base + old->bytes));
        if ((*link)->users == 0 && (is_stale || ++kept >= MOST_KEPT)) {
            close_mapping(gpu, link);
        } else {
            link = &(*link)->next;
        }
    }
}

static shc_status open_mapping(shc_gpu *gpu, shc_mapping *mapping)
{
    CUipcMemHandle handle;
    memcpy(&handle, mapping->source.handle, sizeof handle);
    CUresult result = CUDA_ERROR_ALREADY_MAPPED;
    for (int attempt = 0; attempt < 2 && result == CUDA_ERROR_ALREADY_MAPPED; attempt++) {
        make_room(gpu, &mapping->source, attempt > 0);
        result =
            shc_cuda.cuIpcOpenMemHandle(&mapping->base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    }
    return shc_cuda_check("cuIpcOpenMemHandle", result);
}

static shc_status allocate(shc_mapping *mapping)
{
    shc_allocation allocation;
    SHC_TRY(SHC_CUDA(cuMemAlloc, &mapping->base, mapping->source.bytes));
    shc_status status = shc_gpu_look_up(shc_mapping_base(mapping), &allocation);
    if (status != SHC_OK) {
        (void)shc_cuda.cuMemFree(mapping->base);
        return status;
    }
    mapping->source = describe(&allocation);
    return SHC_OK;
}

/* The lock is held. */
static shc_status add(shc_gpu *gpu, shc_mapping fresh, shc_mapping **result)
{
    shc_mapping *mapping = malloc(sizeof *mapping);
    if (mapping == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a mapping of device memory");
    }
    shc_cuda_visit visit;
    shc_status status = SHC_CUDA_ENTER(gpu->context, &visit);
    if (status == SHC_OK) {
        status = fresh.is_own ? allocate(&fresh) : open_mapping(gpu, &fresh);
        shc_cuda_leave(&visit);
    }
    if (status != SHC_OK) {
        free(mapping);
        return status;
    }
    fresh.users = 1;
    fresh.next = gpu->mappings;
    *mapping = fresh;
    *result = gpu->mappings = mapping;
    return SHC_OK;
}

shc_status shc_gpu_share(shc_gpu *gpu, size_t bytes, shc_mapping **result)
{
    pthread_mutex_lock(&gpu->lock);
    shc_status status = add(gpu, (shc_mapping){.source.bytes = bytes, .is_own = true}, result);
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

shc_status shc_gpu_export_share(shc_gpu *gpu, const shc_mapping *share, shc_export *result)
{
    shc_allocation allocation = {
        .base = shc_mapping_base(share), .bytes = share->source.bytes, .id = share->source.id};
    return shc_gpu_export(gpu, &allocation, result);
}

/* A process id can come again, but hardly with the same handle. */
static bool is_same(const shc_mapping *mapping, const shc_export *export)
{
    return mapping->source.id == export->id && mapping->source.pid == export->pid &&
           (mapping->is_own ||
            memcmp(mapping->source.handle, export->handle, sizeof export->handle) == 0);
}

shc_status shc_gpu_map(shc_gpu *gpu, const shc_export *export, shc_mapping **result)
{
    pthread_mutex_lock(&gpu->lock);
    shc_mapping **link = &gpu->mappings;
    while (*link != NULL && !is_same(*link, export)) {
        link = &(*link)->next;
    }
    shc_mapping *found = *link;
    shc_status status = SHC_OK;
    if (found != NULL) {
        *link = found->next;
        found->next = gpu->mappings;
        found->users++;
        *result = gpu->mappings = found;
    } else if (export->pid == getpid()) {
        status = shc_fail(SHC_ERR_UNSUPPORTED, "IPC does not join two contexts of one process");
    } else {
        status = add(gpu, (shc_mapping){.source = *export}, result);
    }
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

char *shc_mapping_base(const shc_mapping *mapping)
{
    return shc_cuda_pointer(mapping->base);
}

void shc_gpu_unmap(shc_gpu *gpu, shc_mapping **mapping, bool keeps)
{
    if (*mapping == NULL) {
        return;
    }
    pthread_mutex_lock(&gpu->lock);
    shc_cuda_visit visit;
    if (--(*mapping)->users == 0 && !keeps &&
        shc_cuda_enter(gpu->context, &visit) == CUDA_SUCCESS) {
        shc_mapping **link = &gpu->mappings;
        while (*link != *mapping) {
            link = &(*link)->next;
        }
        close_mapping(gpu, link);
        shc_cuda_leave(&visit);
    }
    pthread_mutex_unlock(&gpu->lock);
    *mapping = NULL;
}

void shc_gpu_close_kept(shc_gpu *gpu)
{
    shc_cuda_visit visit;
    if (shc_cuda_enter(gpu->context, &visit) != CUDA_SUCCESS) {
        return;
    }
    pthread_mutex_lock(&gpu->lock);
    for (shc_mapping **link = &gpu->mappings; *link != NULL;) {
        if ((*link)->users == 0) {
            close_mapping(gpu, link);
        } else {
            link = &(*link)->next;
        }
    }
    pthread_mutex_unlock(&gpu->lock);
    shc_cuda_leave(&visit);
}
