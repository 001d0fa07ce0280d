/* The few functions of the CUDA driver that shardcoll uses. They come from the copy that the
 * program has loaded, so the library links nothing of CUDA's. */
#ifndef SHC_CUDA_DRIVER_H
#define SHC_CUDA_DRIVER_H

#include <cuda.h>

#include "base/error.h"
#include "memory/gpu.h"

/* cuda.h turns some of these into the names of later versions. */
#define SHC_CUDA_FUNCTIONS(EACH)     \
    EACH(cuCtxGetCurrent)            \
    EACH(cuCtxGetDevice)             \
    EACH(cuCtxPopCurrent)            \
    EACH(cuCtxPushCurrent)           \
    EACH(cuDeviceGet)                \
    EACH(cuDeviceGetAttribute)       \
    EACH(cuDeviceGetPCIBusId)        \
    EACH(cuDevicePrimaryCtxGetState) \
    EACH(cuDevicePrimaryCtxRelease)  \
    EACH(cuDevicePrimaryCtxRetain)   \
    EACH(cuEventCreate)              \
    EACH(cuEventDestroy)             \
    EACH(cuEventQuery)               \
    EACH(cuEventRecord)              \
    EACH(cuFlushGPUDirectRDMAWrites) \
    EACH(cuGetErrorName)             \
    EACH(cuIpcCloseMemHandle)        \
    EACH(cuIpcGetMemHandle)          \
    EACH(cuIpcOpenMemHandle)         \
    EACH(cuLaunchKernel)             \
    EACH(cuMemAlloc)                 \
    EACH(cuMemFree)                  \
    EACH(cuMemHostRegister)          \
    EACH(cuMemHostUnregister)        \
    EACH(cuMemcpyAsync)              \
    EACH(cuMemsetD8Async)            \
    EACH(cuModuleGetFunction)        \
    EACH(cuModuleLoadData)           \
    EACH(cuModuleUnload)             \
    EACH(cuPointerGetAttributes)     \
    EACH(cuStreamCreateWithPriority) \
    EACH(cuStreamDestroy)            \
    EACH(cuStreamGetCtx)             \
    EACH(cuStreamIsCapturing)        \
    EACH(cuStreamWaitEvent)          \
    EACH(cuThreadExchangeStreamCaptureMode)

#define SHC_CUDA_DECLARE(name) __typeof__(name) *(name);

typedef struct shc_cuda_driver {
    SHC_CUDA_FUNCTIONS(SHC_CUDA_DECLARE)
} shc_cuda_driver;

/* Filled in once shc_gpu_has_driver() has returned true. */
extern shc_cuda_driver shc_cuda;

/* Fails unless the program has loaded a driver, and that has them all. */
shc_status shc_cuda_require(void);

static inline char *shc_cuda_pointer(CUdeviceptr address)
{
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Calls the driver. An error's text has the names of the function and of the result. */
#define SHC_CUDA(name, ...) shc_cuda_check(#name, shc_cuda.name(__VA_ARGS__))
shc_status shc_cuda_check(const char *function, CUresult result);

/* Makes a context current, and lets the thread make calls while another captures a graph. */
typedef struct shc_cuda_visit {
    CUstreamCaptureMode mode;
    bool has_mode;
} shc_cuda_visit;

#define SHC_CUDA_ENTER(context, visit) \
    shc_cuda_check("cuCtxPushCurrent", shc_cuda_enter(context, visit))
CUresult shc_cuda_enter(CUcontext context, shc_cuda_visit *visit);
void shc_cuda_leave(shc_cuda_visit *visit);

#endif
