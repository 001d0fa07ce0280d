/* Turns a piece of work into launches of the kernels. It is pure: the caller makes them. */
#ifndef SHC_CUDA_LAUNCH_H
#define SHC_CUDA_LAUNCH_H

#include "memory/device.h"

/* The kernels for every architecture, as cuModuleLoadData() takes them. */
const void *shc_cuda_image(void);

/* The names of its kernels, NULL-terminated. There are at most SHC_MOST_KERNELS. */
#define SHC_MOST_KERNELS 64
const char *const *shc_cuda_kernel_names(void);

/* Every kernel has one parameter, and a grid of one dimension. */
typedef struct shc_launch {
    int kernel; /* in that list */
    unsigned blocks;
    unsigned threads;
    const void *parameter;
} shc_launch;

#define SHC_WORKSPACE_BYTES ((size_t)64 << 10)

typedef struct shc_launcher {
    /* Queues it after those before, and copies the parameter. */
    void (*launch)(void *context, const shc_launch *launch);
    void *context;
    int multiprocessors;
    void *workspace; /* SHC_WORKSPACE_BYTES on the device, for these launches alone */
} shc_launcher;

/* Each does what the host's device does, to the bit. The GPU must reach all the memory. */
void shc_launch_reduce(const shc_launcher *launcher, const shc_reduction *reduction);
void shc_launch_copy_rows(const shc_launcher *launcher, const shc_rows *rows);
void shc_launch_add_squares(const shc_launcher *launcher, double *total, shc_kernel_input input,
                            size_t elements);

#endif
