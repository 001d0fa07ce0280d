/* The checks of cuda/launch.c and the kernels, for anything that can run them. */
#ifndef SHC_TEST_CUDA_KERNEL_CASES_H
#define SHC_TEST_CUDA_KERNEL_CASES_H

#include "cuda/launch.h"

enum {
    RIG_ALIGNMENT = 64,
    RIG_MOST_BUFFERS = 256
};

/* A function that fails, as after a kernel's fault, prints "Bail out!" and exits. */
typedef struct kernel_rig {
    const char *name;
    /* Returns device memory that starts `offset` bytes past a multiple of RIG_ALIGNMENT. */
    char *(*allocate)(size_t bytes, size_t offset);
    void (*free_all)(void);
    /* These two come after all launches so far, and have ended when they return. */
    void (*upload)(char *to, const void *from, size_t bytes);
    void (*download)(void *to, const char *from, size_t bytes);
    void (*launch)(const shc_launch *launch);
} kernel_rig;

/* Prints TAP. The caller ends it with compare_finish(). */
void run_kernel_cases(const kernel_rig *given);

#endif
