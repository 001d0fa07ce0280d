/* A build without CUDA refuses device memory, and takes all other for pageable. Then nothing past
 * the first few functions is ever reached, except with NULL. */
#include <dlfcn.h>

#include "base/error.h"
#include "loader.h"
#include "memory/device.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

static shc_status refuse(void)
{
    return shc_fail(SHC_ERR_UNSUPPORTED,
                    "this build has no CUDA: install its toolkit, and configure with --with-cuda");
}

shc_status shc_gpu_look_up(const void *address, shc_allocation *allocation)
{
    enum { /* of the driver's ABI */
        ATTRIBUTE_MEMORY_TYPE = 2,
        TYPE_DEVICE = 2
    };
    void *library = shc_cuda_library();
    int (*ask)(unsigned count, int *attributes, void **answers, const void *address) =
        library != NULL ? dlsym(library, "cuPointerGetAttributes") : NULL;
    unsigned type = 0;
    *allocation = (shc_allocation){.class = SHC_CLASS_PAGEABLE};
    if (ask != NULL) {
        (void)ask(1, (int[]){ATTRIBUTE_MEMORY_TYPE}, (void *[]){&type}, address);
    }
    return type == TYPE_DEVICE ? refuse() : SHC_OK;
}

shc_device shc_stream_device(shc_stream *stream)
{
    return (shc_device){0};
}

shc_status shc_mark_poll(shc_mark *mark, bool *has_passed)
{
    *has_passed = true;
    return SHC_OK;
}

/* clang-format off */
bool shc_gpu_has_driver(void) { return shc_cuda_library() != NULL; }
bool shc_gpu_find_current(char pci_address[SHC_PCI_ADDRESS_BYTES]) { return false; }
shc_status shc_gpu_find_context(void *stream, const shc_allocation *buffer, void **context) { return refuse(); }
shc_status shc_gpu_check_stream(void *context, void *stream) { return refuse(); }
shc_status shc_gpu_acquire(void *context, shc_gpu **result) { return refuse(); }
void shc_gpu_release(shc_gpu *gpu) {}
void *shc_gpu_context(const shc_gpu *gpu) { return NULL; }
int shc_gpu_ordinal(const shc_gpu *gpu) { return -1; }
shc_status shc_gpu_enter(shc_gpu *gpu) { return refuse(); }
void shc_gpu_leave(shc_gpu *gpu) {}
shc_status shc_gpu_pin(shc_gpu *gpu, void *base, size_t bytes, bool is_read_only) { return refuse(); }
bool shc_gpu_unpin(shc_gpu *gpu, void *base) { return true; }
shc_status shc_gpu_flush_network(shc_gpu *gpu) { return refuse(); }
bool shc_mark_drain(shc_gpu *gpu, shc_mark *mark) { return true; }
shc_status shc_stream_open(shc_gpu *gpu, shc_stream **result) { return refuse(); }
shc_status shc_stream_adopt(shc_gpu *gpu, void *handle, shc_stream **result) { return refuse(); }
shc_status shc_stream_switch(shc_stream *stream, void *handle) { return refuse(); }
void shc_stream_close(shc_stream *stream) {}
void *shc_stream_handle(const shc_stream *stream) { return NULL; }
shc_status shc_stream_status(const shc_stream *stream) { return refuse(); }
shc_status shc_stream_poll(shc_stream *stream, bool *is_idle) { return refuse(); }
bool shc_stream_drain(shc_stream *stream) { return true; }
shc_status shc_stream_mark(shc_stream *stream, shc_mark **mark) { return refuse(); }
void shc_stream_follow(shc_stream *stream, const shc_mark *mark) {}
shc_status shc_mark_place(shc_mark **mark, void *context, void *handle) { return refuse(); }
void shc_mark_free(shc_mark *mark) {}
shc_status shc_gpu_export(shc_gpu *gpu, const shc_allocation *allocation, shc_export *result) { return refuse(); }
shc_status shc_gpu_share(shc_gpu *gpu, size_t bytes, shc_mapping **result) { return refuse(); }
shc_status shc_gpu_export_share(shc_gpu *gpu, const shc_mapping *share, shc_export *result) { return refuse(); }
shc_status shc_gpu_map(shc_gpu *gpu, const shc_export *export, shc_mapping **result) { return refuse(); }
char *shc_mapping_base(const shc_mapping *mapping) { return NULL; }
void shc_gpu_unmap(shc_gpu *gpu, shc_mapping **mapping, bool keeps) {}
void shc_gpu_close_kept(shc_gpu *gpu) {}
/* clang-format on */

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
