/* Where the simulated driver meets the kernels' own source, which is compiled for the host. */
#ifndef SHC_TEST_SIM_KERNELS_H
#define SHC_TEST_SIM_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The driver's: what a running kernel may touch. */
typedef struct sim_bus {
    /* Finds a range of memory that holds those bytes: its first `address` and its `bytes`, and
     * `host`, where the CPU reaches it. Returns false if the GPU cannot, or cannot write. */
    bool (*find)(void *context, const void *address, size_t bytes, bool writes,
                 const char **range_address, size_t *range_bytes, char **host);
    void *context;
} sim_bus;

typedef enum sim_outcome {
    SIM_KERNEL_DONE,
    SIM_KERNEL_ILLEGAL_ADDRESS,
    SIM_KERNEL_MISALIGNED_ADDRESS
} sim_outcome;

typedef struct sim_kernel {
    const char *name;
    size_t parameter_bytes; /* of its one parameter */
    /* Runs every thread of every block. Several threads may each run a kernel at once. */
    sim_outcome (*run)(unsigned blocks, unsigned threads, const void *parameter,
                       const sim_bus *bus);
} sim_kernel;

/* NULL if there is none of that name. */
const sim_kernel *sim_find_kernel(const char *name);

#ifdef __cplusplus
}
#endif

#endif
