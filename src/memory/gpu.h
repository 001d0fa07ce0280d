/* What the library needs of a GPU. The folder cuda/ defines all this, with the driver that the
 * program has loaded, if it has. Nothing here creates a context, synchronises the device or waits
 * for a stream, unless it says so. Any thread may call, whatever its current context. */
#ifndef SHC_MEMORY_GPU_H
#define SHC_MEMORY_GPU_H

#include <stdint.h>

#include "base/util.h"

/* ---- What the program has ---- */

typedef enum shc_memory_class {
    SHC_CLASS_PAGEABLE, /* only the CPU can reach it */
    SHC_CLASS_PINNED,
    SHC_CLASS_MANAGED,
    SHC_CLASS_DEVICE
} shc_memory_class;

typedef struct shc_allocation {
    shc_memory_class class;
    void *context; /* NULL for memory of a pool, or that the program has mapped itself */
    int ordinal;   /* of the GPU */
    /* The rest hold only if IPC can export it. */
    bool is_exportable;
    char *base;
    size_t bytes;
    uint64_t id; /* never used twice in a process, as addresses are */
} shc_allocation;

/* Whether it is device memory that work in `context` would fault on. That may be NULL for unknown.
 */
static inline bool shc_is_of_other_context(const shc_allocation *allocation, const void *context)
{
    return allocation->class == SHC_CLASS_DEVICE && allocation->context != NULL &&
           context != NULL && allocation->context != context;
}

/* Whether the program has loaded a driver. While it has not, all memory is pageable. */
bool shc_gpu_has_driver(void);

SHC_PRIVATE shc_status shc_gpu_look_up(const void *address, shc_allocation *allocation);

/* The context in which work on `buffer`, which may be NULL, is ordered by the program's `stream`.
 * It is NULL if the program has none. A stream that is being captured is refused. */
shc_status shc_gpu_find_context(void *stream, const shc_allocation *buffer, void **context);

/* Only that last check. */
shc_status shc_gpu_check_stream(void *context, void *stream);

#define SHC_PCI_ADDRESS_BYTES 16

/* The GPU of the calling thread's context, such as "0000:3b:00.0". Returns false if it has none. */
bool shc_gpu_find_current(char pci_address[SHC_PCI_ADDRESS_BYTES]);

/* ---- A context of the program's, with our kernels in it. All its users share one. ---- */

typedef struct shc_gpu shc_gpu;

shc_status shc_gpu_acquire(void *context, shc_gpu **result);
void shc_gpu_release(shc_gpu *gpu); /* NULL is allowed */
void *shc_gpu_context(const shc_gpu *gpu);
int shc_gpu_ordinal(const shc_gpu *gpu);

/* Go round a call of another library that uses the GPU. */
shc_status shc_gpu_enter(shc_gpu *gpu);
void shc_gpu_leave(shc_gpu *gpu);

/* Lets every GPU reach host memory, at the same addresses. Not all can if it is read-only. */
shc_status shc_gpu_pin(shc_gpu *gpu, void *base, size_t bytes, bool is_read_only);

/* Returns false if the GPU is stuck, and then the memory must stay mapped. */
bool shc_gpu_unpin(shc_gpu *gpu, void *base);

/* Lets other GPUs see what a NIC has written to this one's memory. */
shc_status shc_gpu_flush_network(shc_gpu *gpu);

/* ---- Streams: see device.h for their work. One thread at a time may use each. ---- */

typedef struct shc_stream shc_stream;

/* One of our own, which waits for no other. */
shc_status shc_stream_open(shc_gpu *gpu, shc_stream **result);

/* One that queues its work on the program's `handle`. */
shc_status shc_stream_adopt(shc_gpu *gpu, void *handle, shc_stream **result);

/* Goes on with another of the program's, which then waits for all that the last has. */
shc_status shc_stream_switch(shc_stream *stream, void *handle);

/* This waits for the whole device, as freeing any device memory does. */
void shc_stream_close(shc_stream *stream); /* NULL is allowed */
void *shc_stream_handle(const shc_stream *stream);

/* The first error of any of its work that is known so far. */
shc_status shc_stream_status(const shc_stream *stream);

/* Whether all that we have queued on it has ended. */
shc_status shc_stream_poll(shc_stream *stream, bool *is_idle);

/* Waits for all that it has, as shc_mark_drain() does. NULL is allowed. */
bool shc_stream_drain(shc_stream *stream);

/* ---- Marks: places in a stream. NULL is one that every stream has passed. ---- */

typedef struct shc_mark shc_mark;

/* Puts *mark at the end of any stream of `context`, and makes it first if need be. */
shc_status shc_mark_place(shc_mark **mark, void *context, void *handle);
shc_status shc_mark_poll(shc_mark *mark, bool *has_passed);
void shc_mark_free(shc_mark *mark);

/* Waits until it has been passed, for at most SHC_DRAIN_SECONDS. If it has not, this warns and
 * returns false. From then on nothing of that GPU's is freed, which would wait for the same work.
 * It is for failures, so it leaves the error text alone. */
#define SHC_DRAIN_SECONDS 10
bool shc_mark_drain(shc_gpu *gpu, shc_mark *mark);

/* As shc_mark_place(), unless the stream has failed. */
shc_status shc_stream_mark(shc_stream *stream, shc_mark **mark);

/* The stream's later work waits for the mark, as that is placed now. */
void shc_stream_follow(shc_stream *stream, const shc_mark *mark);

/* ---- Between the processes of a host ---- */

/* Plain data, by which a host-mate maps a whole allocation. */
typedef struct shc_export {
    unsigned char handle[64];
    uint64_t id;
    uint64_t base; /* in the owner's process */
    uint64_t bytes;
    int64_t pid;
} shc_export;

static inline char *shc_export_base(const shc_export *export)
{
    return (char *)(uintptr_t) export->base; /* NOLINT(performance-no-int-to-ptr) */
}

typedef struct shc_mapping shc_mapping;

shc_status shc_gpu_export(shc_gpu *gpu, const shc_allocation *allocation, shc_export *result);

/* Allocates memory that lasts until its last user in this process has unmapped it. Ranks that are
 * threads can map only such memory, and only within one context. */
shc_status shc_gpu_share(shc_gpu *gpu, size_t bytes, shc_mapping **result);
shc_status shc_gpu_export_share(shc_gpu *gpu, const shc_mapping *share, shc_export *result);

/* Mappings are kept after their last use, since making one takes far longer than a collective. One
 * is closed once its owner has reused the address, or too many others are kept. */
shc_status shc_gpu_map(shc_gpu *gpu, const shc_export *export, shc_mapping **result);
char *shc_mapping_base(const shc_mapping *mapping);

/* Ends a use of *mapping, if there is one, and sets it to NULL. A share is never kept. */
void shc_gpu_unmap(shc_gpu *gpu, shc_mapping **mapping, bool keeps);

/* Closes the mappings that are only kept. */
void shc_gpu_close_kept(shc_gpu *gpu);

#endif
