/* Modules and launches. An image is only checked: what runs is the source of the same name, which
 * is compiled for the host. */
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/kernels.h"
#include "cuda/sim/state.h"

#define FATBIN_MAGIC 0xba55ed50U
#define MOST_THREADS 1024
#define MOST_FUNCTIONS 128

struct CUfunc_st {
    const sim_kernel *kernel;
};

struct CUmod_st {
    sim_object object;
    CUmodule next;
    struct CUfunc_st functions[MOST_FUNCTIONS];
};

static CUmodule modules;

static void destroy(sim_object *object)
{
    CUmodule *link = &modules;
    while (&(*link)->object != object) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
    free(object);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    SIM_REQUIRE_POINTER(module);
    SIM_REQUIRE_POINTER(image);
    uint32_t magic;
    memcpy(&magic, image, sizeof(magic));
    SIM_REQUIRE(magic == FATBIN_MAGIC, INVALID_IMAGE, "that is not a fatbin");
    *module = sim_allocate(sizeof(**module));
    (*module)->next = modules;
    modules = *module;
    sim_add_object(&(*module)->object, SIM_LIVE_MODULES, destroy);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    SIM_TRY(sim_check_own_object(module, SIM_LIVE_MODULES));
    sim_await_context(sim_current());
    SIM_TRY(sim_check_own_object(module, SIM_LIVE_MODULES));
    sim_destroy_object(&module->object);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(function);
    SIM_REQUIRE_POINTER(name);
    SIM_TRY(sim_check_own_object(module, SIM_LIVE_MODULES));
    const sim_kernel *kernel = sim_find_kernel(name);
    SIM_REQUIRE(kernel != NULL, NOT_FOUND, "there is no kernel of that name");
    for (int i = 0; i < MOST_FUNCTIONS; i++) {
        if (module->functions[i].kernel == NULL || module->functions[i].kernel == kernel) {
            module->functions[i].kernel = kernel;
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    sim_die("a module may have only %d kernels", MOST_FUNCTIONS);
}

static CUresult check_function(CUfunction function)
{
    CUmodule module = modules;
    while (module != NULL &&
           (uintptr_t)function - (uintptr_t)module->functions >= sizeof(module->functions)) {
        module = module->next;
    }
    SIM_REQUIRE(module != NULL && function->kernel != NULL, INVALID_HANDLE,
                "that is not a function of a loaded module");
    return sim_check_own_object(module, SIM_LIVE_MODULES);
}

typedef struct launch {
    const sim_kernel *kernel;
    unsigned blocks;
    unsigned threads;
    _Alignas(max_align_t) char parameter[];
} launch;

/* Of host memory it gives only the bytes that were asked for, so that each is counted. */
static bool find(void *context, const void *address, size_t bytes, bool writes,
                 const char **range_address, size_t *range_bytes, char **host)
{
    sim_access *access = context;
    const sim_region *region = sim_reach(access, address, bytes, writes, true);
    if (region == NULL) {
        return false;
    }
    sim_window window = {region->base, region->bytes, region->base};
    if (sim_is_on_device(region)) {
        window = sim_open_window(region, address, bytes);
    } else if (sim_is_on_host(region)) {
        window = (sim_window){address, bytes, (char *)address};
        *(writes ? &access->bytes_to_host : &access->bytes_from_host) += (int64_t)bytes;
    }
    *range_address = window.address;
    *range_bytes = window.bytes;
    *host = window.host;
    return true;
}

static void run_kernel(sim_access *access, const void *argument)
{
    const launch *grid = argument;
    sim_bus bus = {find, access};
    sim_outcome outcome = grid->kernel->run(grid->blocks, grid->threads, grid->parameter, &bus);
    if (outcome != SIM_KERNEL_DONE && access->fault == CUDA_SUCCESS) {
        bool is_misaligned = outcome == SIM_KERNEL_MISALIGNED_ADDRESS;
        access->fault = is_misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_ILLEGAL_ADDRESS;
        access->reason = is_misaligned ? "an address is misaligned" : "an address is illegal";
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream handle, void **parameters, void **extra)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_TRY(check_function(function));
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    SIM_REQUIRE(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= MOST_THREADS,
                INVALID_VALUE, "the grid or the block is empty, or too large");
    SIM_REQUIRE(blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 &&
                    shared_bytes == 0 && extra == NULL,
                NOT_SUPPORTED, "the simulator has one dimension, and no dynamic shared memory");
    SIM_REQUIRE(parameters != NULL && parameters[0] != NULL, INVALID_VALUE, "it has no parameter");
    const sim_kernel *kernel = function->kernel;
    launch *grid = sim_allocate(sizeof(*grid) + kernel->parameter_bytes);
    *grid = (launch){kernel, blocks, threads};
    memcpy(grid->parameter, parameters[0], kernel->parameter_bytes);
    sim_add(sim_self(), SIM_LAUNCHES, 1);
    sim_enqueue(stream, (sim_job){.name = kernel->name, .run = run_kernel}, grid, NULL);
    return CUDA_SUCCESS;
}
