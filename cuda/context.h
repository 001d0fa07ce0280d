/* What the files of this folder share about a context. */
#ifndef SHC_CUDA_CONTEXT_H
#define SHC_CUDA_CONTEXT_H

#include <pthread.h>

#include "driver.h"
#include "launch.h"

struct shc_gpu {
    CUcontext context;
    int ordinal;
    int multiprocessors;
    CUmodule module;
    CUfunction kernels[SHC_MOST_KERNELS];
    _Atomic bool is_stuck; /* as shc_mark_drain() has found; it publishes nothing */

    int users; /* guarded by the list of contexts */
    shc_gpu *next;

    pthread_mutex_t lock;  /* guards the next */
    shc_mapping *mappings; /* the latest used first */
};

/* Closes those that are kept. The context is current. */
void shc_cuda_close_mappings(shc_gpu *gpu);

#endif
