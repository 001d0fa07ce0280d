/* Finds the driver in the process, and puts its errors into words. */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "loader.h"

#define TEXT(name) #name
#define FIND(name) shc_cuda.name = find(library, TEXT(name));

shc_cuda_driver shc_cuda;

static const char *missing;

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    missing = function == NULL ? name : missing;
    return function;
}

static void find_functions(void)
{
    void *library = shc_cuda_library();
    SHC_CUDA_FUNCTIONS(FIND)
    dlerror(); /* the program must not find our failures there */
}

bool shc_gpu_has_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return shc_cuda_library() != NULL && pthread_once(&once, find_functions) == 0 &&
           shc_cuda.cuPointerGetAttributes != NULL && shc_cuda.cuGetErrorName != NULL;
}

shc_status shc_cuda_require(void)
{
    if (!shc_gpu_has_driver()) {
        return shc_fail(SHC_ERR_STATE, "the program has not loaded the CUDA driver");
    }
    return missing == NULL
               ? SHC_OK
               : shc_fail(SHC_ERR_UNSUPPORTED, "the CUDA driver is too old: it has no %s", missing);
}

shc_status shc_cuda_check(const char *function, CUresult result)
{
    if (result == CUDA_SUCCESS) {
        return SHC_OK;
    }
    const char *name = NULL;
    (void)shc_cuda.cuGetErrorName(result, &name);
    return shc_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? SHC_ERR_MEMORY : SHC_ERR_SYSTEM,
                    "%s: %s (%d)", function, name != NULL ? name : "an unknown CUDA error",
                    (int)result);
}

CUresult shc_cuda_enter(CUcontext context, shc_cuda_visit *visit)
{
    visit->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult result = shc_cuda.cuCtxPushCurrent(context);
    visit->has_mode = result == CUDA_SUCCESS &&
                      shc_cuda.cuThreadExchangeStreamCaptureMode(&visit->mode) == CUDA_SUCCESS;
    return result;
}

void shc_cuda_leave(shc_cuda_visit *visit)
{
    CUcontext context;
    if (visit->has_mode) {
        (void)shc_cuda.cuThreadExchangeStreamCaptureMode(&visit->mode);
    }
    (void)shc_cuda.cuCtxPopCurrent(&context);
}
