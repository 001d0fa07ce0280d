/* All that is ever done to the data in a buffer. The engine and the model only compute addresses
 * and call these, so another kind of memory needs another table, and no other engine. */
#ifndef SHC_MEMORY_DEVICE_H
#define SHC_MEMORY_DEVICE_H

#include "kernel/kernel.h"
#include "memory/stager.h"

/* Row i is `bytes` at from + i * from_stride, and lands at to + i * to_stride. */
typedef struct shc_rows {
    char *to;
    size_t to_stride;
    const char *from;
    size_t from_stride;
    size_t bytes;
    size_t count;
} shc_rows;

typedef struct shc_device {
    /* Zeroed and page-aligned. Memory that is never written takes up no room. */
    shc_status (*allocate)(size_t bytes, char **memory);
    void (*free)(void *memory, size_t bytes);
    void (*zero)(void *to, size_t bytes);
    void (*copy)(void *to, const void *from, size_t bytes);
    /* A copy that is part of more than the cache can hold: see shc_outgrows_cache(). */
    void (*copy_far)(void *to, const void *from, size_t bytes);
    /* A copy for a host-mate to read. Unless `also` is NULL, it gets the same bytes, as from copy()
     * or copy_far(). */
    void (*stage)(shc_stager *stager, void *to, void *also, bool also_is_far, const void *from,
                  size_t bytes);
    void (*reduce)(const shc_reduction *reduction);
    /* As shc_sum_squares(). */
    double (*sum_squares)(const shc_kernel *kernel, const void *data, shc_dtype dtype,
                          size_t elements);
    const shc_kernel *kernel;
} shc_device;

/* to = from * scale. The two are the very same range, or else apart. */
void shc_device_convert(const shc_device *device, void *to, shc_dtype to_dtype,
                        shc_kernel_input from, size_t elements, double scale);

/* to += from, or to = from if `is_first`. */
void shc_device_add(const shc_device *device, void *to, shc_dtype to_dtype, shc_kernel_input from,
                    size_t elements, bool is_first);

/* Whether a result of that size, on each of a host's ranks, would leave the cache before it is
 * used. The limit is the last-level cache of a typical server. */
static inline bool shc_outgrows_cache(size_t bytes, int local_ranks)
{
    return bytes >= ((size_t)32 << 20) / (size_t)local_ranks;
}

shc_device shc_host_device(const shc_kernel *kernel);

#endif
