/* Gives each rank a CUDA context, a stream, and buffers of the kind that CHECK_MEMORY names:
 *
 *   host      malloc(), the default. No driver is loaded, and all work is done at once.
 *   device    cuMemAlloc()
 *   pinned    cuMemHostAlloc()
 *   managed   cuMemAllocManaged()
 *   pool      cuMemAllocAsync(), which IPC cannot export
 *   mixed     each of those on some ranks
 *
 * The driver is whichever libcuda.so.1 the loader finds. Work on a buffer is only queued on the
 * rank's stream, so a library that does not follow that stream gives wrong answers. */
#ifndef SHC_TEST_GPU_H
#define SHC_TEST_GPU_H

#include <stdbool.h>
#include <stddef.h>

#include "shardcoll.h"

/* Whether any rank has other than host memory. */
bool gpu_is_wanted(void);

/* From here on the thread works for `rank`, in the primary context of GPU rank % count. A rank's
 * threads share its stream. A thread that never calls this has host memory. */
void gpu_attach(int rank);

/* Whether this rank has a context. */
bool gpu_is_attached(void);

/* Every third rank has the default stream, which is NULL. */
void *gpu_stream(void);

/* Waits for the stream. */
void gpu_finish(void);

/* Zeroed in the stream's order, aligned to 256 bytes, and never NULL. */
void *gpu_allocate(size_t bytes);
void gpu_free(void *buffer); /* NULL is allowed */

/* Whether only a GPU can reach that address. */
bool gpu_owns(const void *address);

/* ---- Work, on a buffer from here or on a model's memory ---- */

/* `from` may be reused at once. */
void gpu_write(void *to, const void *from, size_t bytes);

/* This one then waits for the stream. */
void gpu_read(void *to, const void *from, size_t bytes);

typedef struct gpu_arrays {
    void *output; /* which may be read too */
    size_t output_bytes;
    const void *input;
    size_t input_bytes;
} gpu_arrays;

/* It stands for a program's kernel. It runs in the stream's order, on another thread, with copies
 * of the arrays and of the argument. It may fail an expectation, but must not call the driver. */
typedef void gpu_kernel(gpu_arrays arrays, const void *argument);

void gpu_launch(gpu_kernel *kernel, gpu_arrays arrays, const void *argument, size_t argument_bytes);

/* ---- For a simulated network ---- */

/* Copies at once, as a NIC does. Only the simulated driver lets either side be device memory. */
void gpu_copy_as_network(void *to, const void *from, size_t bytes);

/* ---- Shorthands ---- */

/* A new buffer with those contents. */
static inline void *gpu_upload(const void *from, size_t bytes)
{
    void *buffer = gpu_allocate(bytes);
    gpu_write(buffer, from, bytes);
    return buffer;
}

/* The options that name the rank's stream, and nothing else. */
#define GPU_OPTIONS (&(shc_options){.size = sizeof(shc_options), .stream = gpu_stream()})

#endif
