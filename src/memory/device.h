/* All that is ever done to the data in a buffer. The engine and the model only compute addresses
 * and call these, so another kind of memory needs another table, and no other engine.
 *
 * A device works in order. The host's has finished when a call returns. A GPU's has only queued the
 * work on a stream, and keeps its first error for shc_device_poll(): see gpu.h. */
#ifndef SHC_MEMORY_DEVICE_H
#define SHC_MEMORY_DEVICE_H

#include "kernel/kernel.h"
#include "memory/gpu.h"
#include "memory/stager.h"

typedef struct shc_device shc_device;

/* Row i is `bytes` at from + i * from_stride, and lands at to + i * to_stride. */
typedef struct shc_rows {
    char *to;
    size_t to_stride;
    const char *from;
    size_t from_stride;
    size_t bytes;
    size_t count;
} shc_rows;

typedef struct shc_device_ops {
    /* Zeroed in the device's order, and aligned to SHC_VIEW_ALIGNMENT at least. Host memory that is
     * never written takes up no room. */
    shc_status (*allocate)(const shc_device *device, size_t bytes, char **memory);
    void (*free)(const shc_device *device, void *memory, size_t bytes);
    void (*zero)(const shc_device *device, void *to, size_t bytes);
    /* `is_far` says that it is part of more than the cache can hold. */
    void (*copy)(const shc_device *device, void *to, const void *from, size_t bytes, bool is_far);
    void (*copy_rows)(const shc_device *device, const shc_rows *rows, bool is_far);
    /* A copy for a host-mate to read. Unless `also` is NULL, it gets the same bytes. With no
     * stager, `to` is known to be in this core's cache. */
    void (*stage)(const shc_device *device, shc_stager *stager, void *to, void *also,
                  bool also_is_far, const void *from, size_t bytes);
    void (*reduce)(const shc_device *device, const shc_reduction *reduction);
    /* *total += shc_sum_squares(). The device must reach `total`. */
    void (*add_squares)(const shc_device *device, double *total, shc_kernel_input input,
                        size_t elements);
} shc_device_ops;

struct shc_device {
    const shc_device_ops *ops;
    const shc_kernel *kernel; /* the host's */
    shc_stream *stream;       /* NULL for the host */
};

shc_device shc_host_device(const shc_kernel *kernel);
shc_device shc_stream_device(shc_stream *stream);

static inline shc_status shc_device_allocate(const shc_device *device, size_t bytes, char **memory)
{
    return device->ops->allocate(device, bytes, memory);
}

static inline void shc_device_free(const shc_device *device, void *memory, size_t bytes)
{
    if (memory != NULL) {
        device->ops->free(device, memory, bytes);
    }
}

static inline void shc_device_zero(const shc_device *device, void *to, size_t bytes)
{
    device->ops->zero(device, to, bytes);
}

static inline void shc_device_copy(const shc_device *device, void *to, const void *from,
                                   size_t bytes)
{
    device->ops->copy(device, to, from, bytes, false);
}

/* Whether all its work so far has ended. It never blocks. */
static inline shc_status shc_device_poll(const shc_device *device, bool *is_idle)
{
    *is_idle = true;
    return device->stream != NULL ? shc_stream_poll(device->stream, is_idle) : SHC_OK;
}

/* to = from * scale. The two are the very same range, or else apart. */
void shc_device_convert(const shc_device *device, void *to, shc_dtype to_dtype,
                        shc_kernel_input from, size_t elements, double scale);

/* to += from, or to = from if `is_first`. */
void shc_device_add(const shc_device *device, void *to, shc_dtype to_dtype, shc_kernel_input from,
                    size_t elements, bool is_first);

#endif
