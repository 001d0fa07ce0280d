/* Compiles the kernels' own source for the host, and runs it over a grid. */
#include "cuda/sim/kernels.h"

#include <fenv.h>

#include "cuda/sim/block.hpp"

/* A GPU's arithmetic does not depend on the mode of the thread that launches it. */
static sim_outcome run_grid(void (*run_block)(thread_block &, const void *), unsigned blocks,
                            unsigned threads, const void *parameter, const sim_bus *bus)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    thread_block block(threads, bus);
    for (; block.index < blocks && block.outcome == SIM_KERNEL_DONE; block.index++) {
        run_block(block, parameter);
    }
    fesetenv(&callers);
    return block.outcome;
}

/* A block above the kernel's launch bounds, which a GPU would refuse, counts as a fault. */
#define KERNEL(name, parameter_type, most_threads, ...)                                       \
    __attribute__((flatten)) static void name##_block(thread_block &block, const void *bytes) \
    {                                                                                         \
        __VA_ARGS__(block, *static_cast<const parameter_type *>(bytes));                      \
    }                                                                                         \
    static sim_outcome name##_grid(unsigned blocks, unsigned threads, const void *bytes,      \
                                   const sim_bus *bus)                                        \
    {                                                                                         \
        parameter_type parameter;                                                             \
        memcpy(&parameter, bytes, sizeof parameter);                                          \
        return threads > (most_threads)                                                       \
                   ? SIM_KERNEL_ILLEGAL_ADDRESS                                               \
                   : run_grid(name##_block, blocks, threads, &parameter, bus);                \
    }                                                                                         \
    static const sim_kernel name = {#name, sizeof(parameter_type), name##_grid};

#include "cuda/kernels.cu"

const sim_kernel *sim_find_kernel(const char *name)
{
#define ADDRESS_OF(kernel, ...) &(kernel),
    static const sim_kernel *const kernels[] = {SHC_CUDA_KERNELS(ADDRESS_OF)};
    for (const sim_kernel *kernel : kernels) {
        if (strcmp(kernel->name, name) == 0) {
            return kernel;
        }
    }
    return nullptr;
}
