/* Finds the program's contexts, and loads the kernels into them. */
#include "context.h"

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static shc_gpu *gpus;

/* ---- Finding ---- */

/* A driver that was never initialised answers with an error, and has none. */
static CUcontext current_context(CUdevice *device)
{
    CUcontext context = NULL;
    bool has_one = shc_cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != NULL &&
                   shc_cuda.cuCtxGetDevice(device) == CUDA_SUCCESS;
    return has_one ? context : NULL;
}

bool shc_gpu_find_current(char pci_address[SHC_PCI_ADDRESS_BYTES])
{
    CUdevice device;
    return shc_gpu_has_driver() && shc_cuda_require() == SHC_OK &&
           current_context(&device) != NULL &&
           shc_cuda.cuDeviceGetPCIBusId(pci_address, SHC_PCI_ADDRESS_BYTES, device) == CUDA_SUCCESS;
}

/* Retaining one that is not active would create it. */
static shc_status find_primary(CUdevice device, CUcontext *context)
{
    unsigned flags;
    int is_active = 0;
    *context = NULL;
    SHC_TRY(SHC_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &is_active));
    if (is_active) {
        SHC_TRY(SHC_CUDA(cuDevicePrimaryCtxRetain, context, device));
        SHC_TRY(SHC_CUDA(cuDevicePrimaryCtxRelease, device));
    }
    return SHC_OK;
}

/* A default stream is one in every context. It is taken to be that of the buffer's GPU. */
static shc_status find_default(const shc_allocation *buffer, CUcontext *context)
{
    CUdevice current;
    *context = current_context(&current);
    if (buffer == NULL || (buffer->class != SHC_CLASS_DEVICE && *context != NULL)) {
        return SHC_OK;
    }
    if (buffer->context != NULL) {
        *context = buffer->context;
        return SHC_OK;
    }
    CUdevice device;
    SHC_TRY(SHC_CUDA(cuDeviceGet, &device, buffer->ordinal));
    return *context != NULL && current == device ? SHC_OK : find_primary(device, context);
}

shc_status shc_gpu_check_stream(void *context, void *stream)
{
    shc_cuda_visit visit;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    SHC_TRY(SHC_CUDA_ENTER(context, &visit));
    CUresult result = shc_cuda.cuStreamIsCapturing(stream, &capture);
    shc_cuda_leave(&visit);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "the stream is being captured, and a CUDA graph cannot replay what the "
                        "host does for this call: make it outside the capture");
    }
    return shc_cuda_check("cuStreamIsCapturing", result);
}

shc_status shc_gpu_find_context(void *stream, const shc_allocation *buffer, void **context)
{
    SHC_TRY(shc_cuda_require());
    CUcontext found = NULL;
    bool is_default =
        stream == NULL || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    SHC_TRY(is_default ? find_default(buffer, &found) : SHC_CUDA(cuStreamGetCtx, stream, &found));
    *context = found;
    return found != NULL ? shc_gpu_check_stream(found, stream) : SHC_OK;
}

/* ---- Loading ---- */

static shc_status load(shc_gpu *gpu)
{
    CUdevice device;
    int shares_addresses = 0;
    SHC_TRY(SHC_CUDA(cuCtxGetDevice, &device));
    gpu->ordinal = device;
    SHC_TRY(SHC_CUDA(cuDeviceGetAttribute, &gpu->multiprocessors,
                     CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    SHC_TRY(SHC_CUDA(cuDeviceGetAttribute, &shares_addresses,
                     CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device));
    if (!shares_addresses) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "GPU %d cannot reach pinned memory at the host's addresses", gpu->ordinal);
    }
    SHC_TRY(SHC_CUDA(cuModuleLoadData, &gpu->module, shc_cuda_image()));
    const char *const *names = shc_cuda_kernel_names();
    for (int i = 0; names[i] != NULL; i++) {
        SHC_TRY(SHC_CUDA(cuModuleGetFunction, &gpu->kernels[i], gpu->module, names[i]));
    }
    return SHC_OK;
}

static void close_gpu(shc_gpu *gpu)
{
    shc_cuda_visit visit;
    if (shc_cuda_enter(gpu->context, &visit) == CUDA_SUCCESS) {
        shc_cuda_close_mappings(gpu);
        if (gpu->module != NULL && !gpu->is_stuck) {
            (void)shc_cuda.cuModuleUnload(gpu->module);
        }
        shc_cuda_leave(&visit);
    }
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}

static shc_status open_gpu(CUcontext context, shc_gpu **result)
{
    shc_gpu *gpu = malloc(sizeof *gpu);
    if (gpu == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the state of a GPU");
    }
    *gpu = (shc_gpu){.context = context, .next = gpus, .lock = PTHREAD_MUTEX_INITIALIZER};
    shc_cuda_visit visit;
    shc_status status = SHC_CUDA_ENTER(context, &visit);
    if (status == SHC_OK) {
        status = load(gpu);
        shc_cuda_leave(&visit);
    }
    if (status != SHC_OK) {
        close_gpu(gpu);
        return status;
    }
    *result = gpus = gpu;
    return SHC_OK;
}

shc_status shc_gpu_acquire(void *context, shc_gpu **result)
{
    pthread_mutex_lock(&lock);
    shc_gpu *gpu = gpus;
    while (gpu != NULL && gpu->context != context) {
        gpu = gpu->next;
    }
    shc_status status = gpu == NULL ? open_gpu(context, &gpu) : SHC_OK;
    if (status == SHC_OK) {
        gpu->users++;
        *result = gpu;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void shc_gpu_release(shc_gpu *gpu)
{
    if (gpu == NULL) {
        return;
    }
    pthread_mutex_lock(&lock);
    if (--gpu->users == 0) {
        shc_gpu **link = &gpus;
        while (*link != gpu) {
            link = &(*link)->next;
        }
        *link = gpu->next;
        close_gpu(gpu);
    }
    pthread_mutex_unlock(&lock);
}

void *shc_gpu_context(const shc_gpu *gpu)
{
    return gpu->context;
}

int shc_gpu_ordinal(const shc_gpu *gpu)
{
    return gpu->ordinal;
}

/* Of visits within each other, only the outermost has a capture mode to restore. */
static _Thread_local shc_cuda_visit outermost;
static _Thread_local int depth;

shc_status shc_gpu_enter(shc_gpu *gpu)
{
    shc_cuda_visit inner;
    SHC_TRY(SHC_CUDA_ENTER(gpu->context, depth == 0 ? &outermost : &inner));
    depth++;
    return SHC_OK;
}

void shc_gpu_leave(shc_gpu *gpu)
{
    (void)gpu;
    shc_cuda_leave(--depth == 0 ? &outermost : &(shc_cuda_visit){0});
}
