/* The simulated machine, which cuInit() reads from the environment, and questions about its GPUs.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/state.h"

#define PCI_EXAMPLE "0000:3b:00.0"

sim_machine sim;

static long long read_number(const char *name, long long least, long long most, long long usual)
{
    const char *text = getenv(name);
    if (text == NULL || text[0] == '\0') {
        return usual;
    }
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno != 0 || *end != '\0' || value < least || value > most) {
        sim_die("%s must be a number from %lld to %lld", name, least, most);
    }
    return value;
}

/* A real driver prints capitals, which sysfs and hwloc do not. */
static void set_pci_address(int gpu, const unsigned long part[4])
{
    snprintf(sim.pci[gpu], SIM_PCI_BYTES, "%04lX:%02lX:%02lX.%lX", part[0] & 0xffff, part[1] & 0xff,
             part[2] & 0xff, part[3] & 0xf);
}

/* Returns how many there are. */
static int read_pci_addresses(const char *text)
{
    static const unsigned long most[4] = {0xffff, 0xff, 0x1f, 7};
    int count = 0;
    while (text != NULL && text[0] != '\0') {
        unsigned long part[4];
        for (int i = 0; i < 4; i++) {
            char *end;
            part[i] = strtoul(text, &end, 16);
            bool is_last = i == 3 && *end == '\0';
            if (end == text || part[i] > most[i] || (*end != "::.,"[i] && !is_last) ||
                count == SIM_MOST_GPUS) {
                sim_die("SIM_CUDA_PCI must be up to %d addresses like " PCI_EXAMPLE ", with commas",
                        SIM_MOST_GPUS);
            }
            text = is_last ? end : end + 1;
        }
        set_pci_address(count++, part);
    }
    return count;
}

static void read_machine(void)
{
    for (int gpu = 0; gpu < SIM_MOST_GPUS; gpu++) {
        set_pci_address(gpu, (const unsigned long[]){0, 0x3bUL + (unsigned)gpu, 0, 0});
    }
    int listed = read_pci_addresses(getenv("SIM_CUDA_PCI"));
    sim.gpus = (int)read_number("SIM_CUDA_GPUS", 0, SIM_MOST_GPUS, listed > 0 ? listed : 1);
    sim.peer_group = (int)read_number("SIM_CUDA_PEER_GROUP", 1, SIM_MOST_GPUS, SIM_MOST_GPUS);
    sim.seed = (uint64_t)read_number("SIM_CUDA_SEED", 0, INT64_MAX, 1);
    sim.delay_ns = read_number("SIM_CUDA_DELAY_MS", 1, 3600000, 50) * 1000000;
    sim.fails_ipc |= read_number("SIM_CUDA_NO_IPC", 0, 1, 0) != 0;
    sim.explains = read_number("SIM_CUDA_EXPLAIN", 0, 1, 0) != 0;
}

CUresult cuInit(unsigned flags)
{
    SIM_ENTER(SIM_BEFORE_INIT);
    SIM_REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
    if (!sim.is_initialised) {
        read_machine();
        SIM_REQUIRE(sim.gpus > 0, NO_DEVICE, "SIM_CUDA_GPUS is 0");
        SIM_TRY(sim_open_arena());
        sim_start_clock();
        sim.is_initialised = true;
    }
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    SIM_ENTER(SIM_BEFORE_INIT);
    SIM_REQUIRE_POINTER(version);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult sim_check_device(CUdevice device)
{
    SIM_REQUIRE(device >= 0 && device < sim.gpus, INVALID_DEVICE, "there is no such GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(count);
    *count = sim.gpus;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(device);
    SIM_TRY(sim_check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

static CUresult give_text(char *to, int capacity, const char *text)
{
    SIM_REQUIRE(to != NULL && capacity > 0, INVALID_VALUE, "there is no room for the text");
    snprintf(to, (size_t)capacity, "%s", text);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    SIM_ENTER(0);
    SIM_TRY(sim_check_device(device));
    return give_text(name, capacity, "Simulated GPU");
}

CUresult cuDeviceGetPCIBusId(char *address, int capacity, CUdevice device)
{
    SIM_ENTER(0);
    SIM_TRY(sim_check_device(device));
    return give_text(address, capacity, sim.pci[device]);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(can);
    SIM_TRY(sim_check_device(device));
    SIM_TRY(sim_check_device(peer));
    *can = device != peer && device / sim.peer_group == peer / sim.peer_group;
    return CUDA_SUCCESS;
}

/* Few multiprocessors keep grids small, since each of their threads runs in turn. */
static const struct {
    CUdevice_attribute attribute;
    int value;
} attributes[] = {
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
    {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0},
    {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 0},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(value);
    SIM_TRY(sim_check_device(device));
    for (size_t i = 0; i < sizeof(attributes) / sizeof(attributes[0]); i++) {
        if (attributes[i].attribute == attribute) {
            *value = attributes[i].value;
            return CUDA_SUCCESS;
        }
    }
    sim_explain(CUDA_ERROR_INVALID_VALUE, "the simulator lacks that attribute");
    return CUDA_ERROR_INVALID_VALUE;
}
