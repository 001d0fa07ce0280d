/* gpu.h in a build without CUDA, where there is only host memory. */
#include "support/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "support/ranks.h"

bool gpu_is_wanted(void)
{
    return false;
}

void gpu_attach(int rank)
{
    (void)rank;
    const char *name = getenv("CHECK_MEMORY");
    expect(name == NULL || strcmp(name, "host") == 0, "CHECK_MEMORY=%s needs a build with CUDA",
           name);
}

bool gpu_is_attached(void)
{
    return false;
}

void *gpu_stream(void)
{
    return NULL;
}

void gpu_finish(void)
{
}

void *gpu_allocate(size_t bytes)
{
    return rank_allocate_aligned(bytes);
}

void gpu_free(void *buffer)
{
    free(buffer);
}

bool gpu_owns(const void *address)
{
    (void)address;
    return false;
}

void gpu_write(void *to, const void *from, size_t bytes)
{
    if (bytes > 0) {
        memcpy(to, from, bytes);
    }
}

void gpu_read(void *to, const void *from, size_t bytes)
{
    gpu_write(to, from, bytes);
}

void gpu_launch(gpu_kernel *kernel, gpu_arrays arrays, const void *argument, size_t argument_bytes)
{
    (void)argument_bytes;
    kernel(arrays, argument);
}

void gpu_copy_as_network(void *to, const void *from, size_t bytes)
{
    gpu_write(to, from, bytes);
}
