/* The device that is the host's own memory. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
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

static void copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

shc_device shc_host_device(const shc_kernel *kernel)
{
    return (shc_device){.allocate = allocate,
                        .free = release,
                        .zero = zero,
                        .copy = copy,
                        .reduce = kernel->reduce};
}
