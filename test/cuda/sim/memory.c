/* The calls that allocate, register and free memory, and that ask what an address is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/sim/state.h"

#define BIT(memory) (1U << (memory))

/* ---- Allocating ---- */

static CUresult allocate(sim_memory memory, size_t bytes, char **base)
{
    SIM_REQUIRE(bytes > 0, INVALID_VALUE, "the size is 0");
    sim_region region = {.memory = memory, .bytes = bytes};
    if (sim_is_on_device(&region)) {
        SIM_TRY(sim_back_allocation(&region));
    } else {
        region.base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        SIM_REQUIRE(region.base != MAP_FAILED, OUT_OF_MEMORY, "mmap() failed");
        memset(region.base, SIM_POISON, bytes);
    }
    *base = sim_add_region(region)->base;
    return CUDA_SUCCESS;
}

static CUresult allocate_for_device(sim_memory memory, size_t bytes, CUdeviceptr *address)
{
    SIM_REQUIRE_POINTER(address);
    char *base;
    SIM_TRY(allocate(memory, bytes, &base));
    *address = (uintptr_t)base;
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(size_t bytes, void **address)
{
    SIM_REQUIRE_POINTER(address);
    char *base;
    SIM_TRY(allocate(SIM_PINNED, bytes, &base));
    *address = base;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return allocate_for_device(SIM_DEVICE, bytes, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    SIM_REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE,
                "the flags must say what it is attached to");
    return allocate_for_device(SIM_MANAGED, bytes, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream handle)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    return allocate_for_device(SIM_POOL, bytes, address);
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return allocate_pinned(bytes, address);
}

/* With unified addressing, it is portable and mapped whatever the flags. */
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    SIM_REQUIRE((flags & ~known) == 0, INVALID_VALUE, "unknown flags");
    return allocate_pinned(bytes, address);
}

/* ---- Freeing ---- */

static CUresult find_allocation(const void *base, unsigned memories, sim_region **region)
{
    *region = sim_find_region(base);
    SIM_REQUIRE(*region != NULL && (*region)->base == base && (BIT((*region)->memory) & memories),
                INVALID_VALUE, "that is not the base of a live allocation of this kind");
    return CUDA_SUCCESS;
}

static CUresult free_now(const void *base, unsigned memories)
{
    if (base == NULL) {
        return CUDA_SUCCESS;
    }
    sim_region *region;
    SIM_TRY(find_allocation(base, memories, &region));
    if (region->memory != SIM_POOL) {
        sim_await_context(region->context);
        SIM_TRY(find_allocation(base, memories, &region));
    }
    sim_end_region(region);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return free_now(sim_pointer(address), BIT(SIM_DEVICE) | BIT(SIM_POOL) | BIT(SIM_MANAGED));
}

CUresult cuMemFreeHost(void *address)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return free_now(address, BIT(SIM_PINNED));
}

static void free_in_turn(sim_access *access, const void *argument)
{
    const char *base = *(char *const *)argument;
    sim_lock();
    sim_region *region = sim_find_region(base);
    bool is_live = region != NULL && region->id <= access->work->newest_id;
    if (is_live) {
        sim_end_region(region);
    }
    sim_unlock();
    if (!is_live) {
        sim_reach(access, base, 1, false, false); /* faults, and says why */
    }
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    sim_region *region;
    SIM_TRY(find_allocation(sim_pointer(address), BIT(SIM_DEVICE) | BIT(SIM_POOL), &region));
    char **base = sim_allocate(sizeof(*base));
    *base = region->base;
    sim_enqueue(stream, (sim_job){.name = "a free", .run = free_in_turn}, base, NULL);
    return CUDA_SUCCESS;
}

/* ---- Registering ---- */

/* A real driver pins the pages, for writing unless it is told otherwise. */
static bool can_pin(const void *base, size_t bytes, bool writes)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return false;
    }
    uintptr_t next = (uintptr_t)base;
    uintptr_t end = next + bytes;
    char *line = NULL;
    size_t capacity = 0;
    while (next < end && getline(&line, &capacity, maps) > 0) {
        char *rest;
        uintptr_t low = strtoul(line, &rest, 16);
        uintptr_t high = strtoul(rest + 1, &rest, 16);
        if (low <= next && next < high && rest[1] == 'r' && (!writes || rest[2] == 'w')) {
            next = high;
        }
    }
    free(line);
    fclose(maps);
    return next >= end;
}

CUresult cuMemHostRegister(void *base, size_t bytes, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    SIM_REQUIRE((flags & ~known) == 0, INVALID_VALUE, "the simulator lacks that flag");
    SIM_REQUIRE(base != NULL && (uintptr_t)base + bytes > (uintptr_t)base, INVALID_VALUE,
                "the range is empty, or wraps");
    const sim_region *other = sim_find_overlap(base, bytes);
    SIM_REQUIRE(other == NULL || other->memory != SIM_REGISTERED, HOST_MEMORY_ALREADY_REGISTERED,
                "it overlaps a registered range");
    SIM_REQUIRE(other == NULL, INVALID_VALUE, "it overlaps memory that the driver allocated");
    SIM_REQUIRE(can_pin(base, bytes, !(flags & CU_MEMHOSTREGISTER_READ_ONLY)), INVALID_VALUE,
                "it is not all mapped, or is read-only without the flag for that");
    sim_add_region(
        (sim_region){.memory = SIM_REGISTERED, .base = base, .bytes = bytes, .flags = flags});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *base)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    sim_region *region = sim_find_region(base);
    SIM_REQUIRE(region != NULL && region->memory == SIM_REGISTERED, HOST_MEMORY_NOT_REGISTERED,
                "that address is not registered");
    SIM_REQUIRE(region->base == base, INVALID_VALUE, "that is not the base of the range");
    sim_end_region(region);
    return CUDA_SUCCESS;
}

/* ---- Asking ---- */

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(address);
    const sim_region *region = sim_find_region(host);
    SIM_REQUIRE(flags == 0 && region != NULL && sim_is_on_host(region), INVALID_VALUE,
                "it needs pinned memory, and no flags");
    *address = (uintptr_t)host;
    return CUDA_SUCCESS;
}

static CUmemorytype type_of(const sim_region *region)
{
    return sim_is_on_host(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* Pageable memory has no region. A boolean takes four bytes. */
static CUresult describe(const sim_region *region, CUdeviceptr address,
                         CUpointer_attribute attribute, void *value)
{
    SIM_REQUIRE_POINTER(value);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = region != NULL ? region->context : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = region != NULL ? type_of(region) : 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = region != NULL ? address : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(void **)value = region != NULL && !sim_is_on_device(region) ? sim_pointer(address) : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = region != NULL ? region->id : 0;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = region != NULL && region->memory == SIM_MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = region != NULL ? region->device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)value = region != NULL && region->memory == SIM_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = region != NULL ? (uintptr_t)region->base : 0;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = region != NULL ? region->bytes : 0;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        *(unsigned *)value = region != NULL;
        break;
    default:
        sim_explain(CUDA_ERROR_INVALID_VALUE, "the simulator lacks that attribute");
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    SIM_ENTER(0);
    SIM_REQUIRE(count > 0 && attributes != NULL && values != NULL, INVALID_VALUE,
                "it asks for nothing");
    const sim_region *region = sim_find_region(sim_pointer(address));
    for (unsigned i = 0; i < count; i++) {
        SIM_TRY(describe(region, address, attributes[i], values[i]));
    }
    return CUDA_SUCCESS;
}
