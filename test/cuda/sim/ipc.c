/* Legacy IPC. A handle names an extent of the exporter's file, which is opened through /proc. So
 * it is of no use on a host with other process ids. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cuda/sim/state.h"

#define HANDLE_MAGIC 0x53494d43U

typedef struct ticket {
    sim_origin origin;
    char pci[SIM_PCI_BYTES];
    int32_t peer_group;
    int32_t pid;
    int32_t file;
    uint32_t magic;
} ticket;

_Static_assert(sizeof(ticket) == sizeof(CUipcMemHandle), "a ticket fills a handle");

void sim_fail_ipc(bool fails)
{
    sim_lock();
    sim.fails_ipc = fails;
    sim_unlock();
}

/* Whatever the address within it, the handle is of the whole allocation. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(handle);
    SIM_REQUIRE(!sim.fails_ipc, NOT_SUPPORTED, "IPC is turned off");
    const sim_region *region = sim_find_region(sim_pointer(address));
    SIM_REQUIRE(region != NULL && region->memory == SIM_DEVICE, INVALID_VALUE,
                "that memory is not from cuMemAlloc()");
    SIM_REQUIRE(region->context == sim_current(), INVALID_CONTEXT,
                "that memory is not of the current context");
    ticket export = {.origin = region->origin,
                     .peer_group = region->device / sim.peer_group,
                     .pid = getpid(),
                     .file = sim_arena_file,
                     .magic = HANDLE_MAGIC};
    memcpy(export.pci, sim.pci[region->device], SIM_PCI_BYTES);
    memcpy(handle, &export, sizeof(export));
    return CUDA_SUCCESS;
}

/* Sets *same to this context's mapping of the allocation, if it has one. */
static CUresult check_other_mappings(const sim_origin *origin, sim_region **same)
{
    *same = NULL;
    for (size_t i = 0; i < sim_region_count; i++) {
        sim_region *region = sim_regions[i];
        const sim_origin *other = &region->origin;
        if (region->memory != SIM_IMPORTED || region->is_ending ||
            other->process != origin->process || region->device != sim_current()->device) {
            continue;
        }
        SIM_REQUIRE(region->context == sim_current(), INVALID_CONTEXT,
                    "another context of this GPU has opened that process's memory");
        if (other->id == origin->id) {
            *same = region;
            continue;
        }
        SIM_REQUIRE(other->offset >= origin->offset + origin->bytes ||
                        origin->offset >= other->offset + other->bytes,
                    ALREADY_MAPPED, "a stale mapping of the exporter's addresses is still open");
    }
    return CUDA_SUCCESS;
}

/* The pid may be another process's here, so the file's name is checked before it is opened. */
static int open_arena_of(const ticket *export)
{
    char path[64];
    char name[64];
    char target[128] = "";
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", export->pid, export->file);
    sim_name_arena(name, sizeof(name), export->origin.process);
    if (readlink(path, target, sizeof(target) - 1) < 0 || strstr(target, name) == NULL) {
        return -1;
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

static CUresult import(const ticket *export, sim_region **result)
{
    int file = open_arena_of(export);
    SIM_REQUIRE(file >= 0, INVALID_HANDLE, "the exporter has ended, or is on another host");
    sim_region region = {
        .memory = SIM_IMPORTED, .bytes = export->origin.bytes, .origin = export->origin};
    CUresult backing = sim_back_import(&region, file);
    close(file);
    SIM_TRY(backing);
    *result = sim_add_region(region);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    SIM_REQUIRE_POINTER(address);
    SIM_REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE,
                "the flags must be CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS");
    SIM_REQUIRE(!sim.fails_ipc, NOT_SUPPORTED, "IPC is turned off");
    ticket export;
    memcpy(&export, &handle, sizeof(export));
    SIM_REQUIRE(export.magic == HANDLE_MAGIC, INVALID_VALUE, "that is not a handle");
    SIM_REQUIRE(export.origin.process != sim_process, INVALID_CONTEXT,
                "a process cannot open its own handle");
    CUdevice device = sim_current()->device;
    SIM_REQUIRE(strncmp(export.pci, sim.pci[device], SIM_PCI_BYTES) == 0 ||
                    export.peer_group == device / sim.peer_group,
                PEER_ACCESS_UNSUPPORTED, "the two GPUs have no peer access");
    sim_region *region;
    SIM_TRY(check_other_mappings(&export.origin, &region));
    if (region == NULL) {
        SIM_TRY(import(&export, &region));
    }
    region->opens++;
    sim_add(sim_self(), SIM_IPC_OPENS, 1);
    *address = (uintptr_t)region->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    sim_region *region = sim_find_region(sim_pointer(address));
    SIM_REQUIRE(region != NULL && region->memory == SIM_IMPORTED &&
                    region->base == sim_pointer(address),
                INVALID_VALUE, "that is not the base of an open mapping");
    SIM_REQUIRE(region->context == sim_current(), INVALID_CONTEXT, "another context opened it");
    if (--region->opens == 0) {
        sim_end_region(region);
    }
    return CUDA_SUCCESS;
}
