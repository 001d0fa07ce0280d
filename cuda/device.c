/* The device that is a stream. */
#include "stream.h"

static void zero(const shc_device *device, void *to, size_t bytes)
{
    shc_stream *stream = device->stream;
    if (bytes > 0 && shc_cuda_begin_work(stream)) {
        SHC_CUDA_QUEUE(stream, cuMemsetD8Async, (uintptr_t)to, 0, bytes, stream->handle);
        shc_cuda_end_work(stream);
    }
}

static shc_status allocate(const shc_device *device, size_t bytes, char **memory)
{
    shc_cuda_visit visit;
    CUdeviceptr address;
    SHC_TRY(SHC_CUDA_ENTER(device->stream->gpu->context, &visit));
    shc_status status = SHC_CUDA(cuMemAlloc, &address, shc_max(bytes, 1));
    shc_cuda_leave(&visit);
    if (status != SHC_OK) {
        return shc_fail(status, "cannot allocate %zu bytes on GPU %d: %s", bytes,
                        device->stream->gpu->ordinal, shc_last_error());
    }
    *memory = shc_cuda_pointer(address);
    zero(device, *memory, bytes);
    return SHC_OK;
}

static void release(const shc_device *device, void *memory, size_t bytes)
{
    (void)bytes;
    shc_cuda_visit visit;
    const shc_gpu *gpu = device->stream->gpu;
    if (!gpu->is_stuck && shc_cuda_enter(gpu->context, &visit) == CUDA_SUCCESS) {
        (void)shc_cuda.cuMemFree((uintptr_t)memory);
        shc_cuda_leave(&visit);
    }
}

static void copy(const shc_device *device, void *to, const void *from, size_t bytes, bool is_far)
{
    (void)is_far;
    shc_stream *stream = device->stream;
    if (bytes > 0 && shc_cuda_begin_work(stream)) {
        SHC_CUDA_QUEUE(stream, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes,
                       stream->handle);
        shc_cuda_end_work(stream);
    }
}

static void stage(const shc_device *device, shc_stager *stager, void *to, void *also,
                  bool also_is_far, const void *from, size_t bytes)
{
    (void)stager;
    copy(device, to, from, bytes, false);
    if (also != NULL) {
        copy(device, also, from, bytes, also_is_far);
    }
}

static void launch(void *context, const shc_launch *launch)
{
    shc_stream *stream = context;
    void *parameters[] = {(void *)launch->parameter};
    if (shc_cuda_begin_work(stream)) {
        SHC_CUDA_QUEUE(stream, cuLaunchKernel, stream->gpu->kernels[launch->kernel], launch->blocks,
                       1, 1, launch->threads, 1, 1, 0, stream->handle, parameters, NULL);
        shc_cuda_end_work(stream);
    }
}

static shc_launcher launcher_of(const shc_device *device)
{
    return (shc_launcher){.launch = launch,
                          .context = device->stream,
                          .multiprocessors = device->stream->gpu->multiprocessors,
                          .workspace = shc_cuda_pointer(device->stream->workspace)};
}

static void copy_rows(const shc_device *device, const shc_rows *rows, bool is_far)
{
    (void)is_far;
    shc_launcher launcher = launcher_of(device);
    shc_launch_copy_rows(&launcher, rows);
}

static void reduce(const shc_device *device, const shc_reduction *reduction)
{
    shc_launcher launcher = launcher_of(device);
    shc_launch_reduce(&launcher, reduction);
}

static void add_squares(const shc_device *device, double *total, shc_kernel_input input,
                        size_t elements)
{
    shc_launcher launcher = launcher_of(device);
    shc_launch_add_squares(&launcher, total, input, elements);
}

shc_device shc_stream_device(shc_stream *stream)
{
    static const shc_device_ops ops = {.allocate = allocate,
                                       .free = release,
                                       .zero = zero,
                                       .copy = copy,
                                       .copy_rows = copy_rows,
                                       .stage = stage,
                                       .reduce = reduce,
                                       .add_squares = add_squares};
    return (shc_device){.ops = &ops, .stream = stream};
}
