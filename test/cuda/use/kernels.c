/* Runs the kernels' cases through the driver, on the image that the library holds. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/kernel_cases.h"
#include "cuda/use/program.h"
#include "kernel/compare.h"

static CUstream stream;
static CUfunction functions[SHC_MOST_KERNELS];

/* A real driver takes far longer to allocate than a case does, so buffers are cut from one block.
 * With CHECK_OWN_ALLOCATIONS each has its own, whose end compute-sanitizer then knows. */
#define BLOCK_BYTES (64 * MIB)
static char *block;
static size_t block_used;
static void *owned[RIG_MOST_BUFFERS];
static size_t owned_count;

static char *allocate(size_t bytes, size_t offset)
{
    size_t room = shc_round_up(offset + bytes + 1, RIG_ALIGNMENT);
    if (block != NULL && room <= BLOCK_BYTES - block_used) {
        block_used += room;
        return block + block_used - room + offset;
    }
    expect(owned_count < RIG_MOST_BUFFERS, "there are too many buffers");
    owned[owned_count] = device_allocate(shc_max(offset + bytes, 1));
    return (char *)owned[owned_count++] + offset;
}

static void free_all(void)
{
    block_used = 0;
    while (owned_count > 0) {
        device_free(owned[--owned_count]);
    }
}

static void upload(char *to, const void *from, size_t bytes)
{
    if (bytes > 0) {
        device_write(stream, to, from, bytes);
    }
}

static void download(void *to, const char *from, size_t bytes)
{
    if (bytes > 0) {
        device_read(stream, to, from, bytes);
    }
}

static void launch(const shc_launch *what)
{
    void *parameters[] = {(void *)what->parameter};
    rank_note("after a launch of %s", shc_cuda_kernel_names()[what->kernel]);
    expect_cuda(cuLaunchKernel(functions[what->kernel], what->blocks, 1, 1, what->threads, 1, 1, 0,
                               stream, parameters, NULL));
}

int main(void)
{
    CUmodule module;
    program_start();
    stream = program_stream();
    block = getenv("CHECK_OWN_ALLOCATIONS") == NULL ? device_allocate(BLOCK_BYTES) : NULL;
    expect_cuda(cuModuleLoadData(&module, shc_cuda_image()));
    const char *const *names = shc_cuda_kernel_names();
    for (size_t i = 0; names[i] != NULL; i++) {
        expect_cuda(cuModuleGetFunction(&functions[i], module, names[i]));
    }
    run_kernel_cases(&(kernel_rig){sim_is_present() ? "the simulated GPU" : "the GPU", allocate,
                                   free_all, upload, download, launch});
    return compare_finish();
}
