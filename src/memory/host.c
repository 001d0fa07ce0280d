/* The device that is the host's own memory. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "kernel/copy.h"
#include "kernel/squares.h"
#include "memory/device.h"

static shc_status allocate(size_t bytes, char **memory)
{
    void *mapped =
        mmap(NULL, shc_max(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return shc_fail(SHC_ERR_MEMORY, "cannot allocate %zu bytes: %s", bytes, strerror(errno));
    }
    madvise(mapped, bytes, MADV_HUGEPAGE); /* only a hint */
    *memory = mapped;
    return SHC_OK;
}

static void release(void *memory, size_t bytes)
{
    if (memory != NULL) {
        munmap(memory, shc_max(bytes, 1));
    }
}

static void zero(void *to, size_t bytes)
{
    memset(to, 0, bytes);
}

static void stage(shc_stager *stager, void *to, void *also, bool also_is_far, const void *from,
                  size_t bytes)
{
    shc_staging staging = shc_stager_choose(stager, bytes);
    if (also != NULL && !staging.is_timed && !also_is_far) {
        shc_copy_twice(to, staging.streams, also, from, bytes);
        return;
    }
    if (also != NULL && !staging.is_timed && !staging.streams) {
        shc_copy_twice(also, true, to, from, bytes);
        return;
    }
    if (also != NULL) {
        (also_is_far ? shc_copy_streaming : shc_copy)(also, from, bytes);
    }
    uint64_t start_ns = staging.is_timed ? shc_now_ns() : 0;
    (staging.streams ? shc_copy_streaming : shc_copy)(to, from, bytes);
    if (staging.is_timed) {
        shc_stager_report(stager, staging, bytes, shc_now_ns() - start_ns);
    }
}

shc_device shc_host_device(const shc_kernel *kernel)
{
    return (shc_device){.allocate = allocate,
                        .free = release,
                        .zero = zero,
                        .copy = shc_copy,
                        .copy_far = shc_copy_streaming,
                        .stage = stage,
                        .reduce = kernel->reduce,
                        .sum_squares = shc_sum_squares,
                        .kernel = kernel};
}
