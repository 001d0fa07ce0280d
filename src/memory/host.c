/* The device that is the host's own memory. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "kernel/copy.h"
#include "kernel/squares.h"
#include "memory/device.h"

static shc_status allocate(const shc_device *device, size_t bytes, char **memory)
{
    (void)device;
    void *mapped =
        mmap(NULL, shc_max(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return shc_fail(SHC_ERR_MEMORY, "cannot allocate %zu bytes: %s", bytes, strerror(errno));
    }
    madvise(mapped, bytes, MADV_HUGEPAGE); /* only a hint */
    *memory = mapped;
    return SHC_OK;
}

static void release(const shc_device *device, void *memory, size_t bytes)
{
    (void)device;
    munmap(memory, shc_max(bytes, 1));
}

static void zero(const shc_device *device, void *to, size_t bytes)
{
    (void)device;
    memset(to, 0, bytes);
}

static void copy(const shc_device *device, void *to, const void *from, size_t bytes, bool is_far)
{
    (void)device;
    (is_far ? shc_copy_streaming : shc_copy)(to, from, bytes);
}

static void copy_rows(const shc_device *device, const shc_rows *rows, bool is_far)
{
    for (size_t row = 0; row < rows->count; row++) {
        copy(device, rows->to + row * rows->to_stride, rows->from + row * rows->from_stride,
             rows->bytes, is_far);
    }
}

static void stage(const shc_device *device, shc_stager *stager, void *to, void *also,
                  bool also_is_far, const void *from, size_t bytes)
{
    shc_staging staging = stager != NULL ? shc_stager_choose(stager, bytes) : (shc_staging){0};
    /* One pass pays only where it streams. A loop's plain stores first read each line, which
     * memcpy()'s do not, and that takes three times as long if a distant core has the line. */
    if (also != NULL && !also_is_far && staging.streams && !staging.is_timed) {
        shc_copy_twice(to, also, from, bytes);
        return;
    }
    if (also != NULL) {
        copy(device, also, from, bytes, also_is_far);
    }
    uint64_t start_ns = staging.is_timed ? shc_now_ns() : 0;
    copy(device, to, from, bytes, staging.streams);
    if (staging.is_timed) {
        shc_stager_report(stager, staging, bytes, shc_now_ns() - start_ns);
    }
}

static void reduce(const shc_device *device, const shc_reduction *reduction)
{
    device->kernel->reduce(reduction);
}

static void add_squares(const shc_device *device, double *total, shc_kernel_input input,
                        size_t elements)
{
    *total += shc_sum_squares(device->kernel, input.data, input.dtype, elements);
}

shc_device shc_host_device(const shc_kernel *kernel)
{
    static const shc_device_ops ops = {.allocate = allocate,
                                       .free = release,
                                       .zero = zero,
                                       .copy = copy,
                                       .copy_rows = copy_rows,
                                       .stage = stage,
                                       .reduce = reduce,
                                       .add_squares = add_squares};
    return (shc_device){.ops = &ops, .kernel = kernel};
}
