/* Calls the CUDA driver that the program has loaded. */
#include "preload/nccl/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/error.h"

/* cuda.h turns some of these into the names of later versions. */
#define FUNCTIONS(EACH)       \
    EACH(cuCtxPopCurrent)     \
    EACH(cuCtxPushCurrent)    \
    EACH(cuCtxSetCurrent)     \
    EACH(cuEventCreate)       \
    EACH(cuEventDestroy)      \
    EACH(cuEventQuery)        \
    EACH(cuEventRecord)       \
    EACH(cuStreamGetCtx)      \
    EACH(cuStreamIsCapturing) \
    EACH(cuThreadExchangeStreamCaptureMode)

#define TEXT(name) #name
#define DECLARE(name) __typeof__(name) *(name);
#define FIND(name) driver.name = find(library, TEXT(name));
#define CALL(name, ...) check(#name, driver.name(__VA_ARGS__))

static struct {
    FUNCTIONS(DECLARE)
} driver;
static const char *missing;

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    missing = function == NULL ? name : missing;
    return function;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) {
        FUNCTIONS(FIND)
    } else {
        missing = "libcuda.so.1";
    }
    dlerror(); /* the program must not find our failures there */
}

static shc_status require(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return missing == NULL ? SHC_OK
                           : shc_fail(SHC_ERR_SYSTEM, "the program has not loaded %s", missing);
}

static shc_status check(const char *name, CUresult code)
{
    return code == CUDA_SUCCESS
               ? SHC_OK
               : shc_fail(SHC_ERR_SYSTEM, "%s has failed with CUDA error %d", name, (int)code);
}

shc_status shc_driver_is_capturing(CUstream stream, bool *is_capturing)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    SHC_TRY(require());
    SHC_TRY(CALL(cuStreamIsCapturing, stream, &status));
    *is_capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return SHC_OK;
}

shc_status shc_driver_context(CUstream stream, CUcontext *context)
{
    SHC_TRY(require());
    return CALL(cuStreamGetCtx, stream, context);
}

shc_status shc_driver_mark(CUcontext context, CUstream stream, CUevent *event)
{
    SHC_TRY(CALL(cuCtxPushCurrent, context));
    shc_status status =
        *event == NULL ? CALL(cuEventCreate, event, CU_EVENT_DISABLE_TIMING) : SHC_OK;
    if (status == SHC_OK) {
        status = CALL(cuEventRecord, *event, stream);
    }
    driver.cuCtxPopCurrent(&context);
    return status;
}

void shc_driver_destroy(CUcontext context, const CUevent *events, size_t count)
{
    if (count > 0 && driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {
        for (size_t i = 0; i < count; i++) {
            driver.cuEventDestroy(events[i]);
        }
        driver.cuCtxPopCurrent(&context);
    }
}

shc_status shc_driver_has_passed(CUcontext context, CUevent event, bool *has_passed)
{
    /* In the default mode, a query would ruin any graph that another thread is capturing. */
    static _Thread_local bool is_relaxed;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    SHC_TRY(CALL(cuCtxSetCurrent, context));
    SHC_TRY(is_relaxed ? SHC_OK : CALL(cuThreadExchangeStreamCaptureMode, &mode));
    is_relaxed = true;
    CUresult code = driver.cuEventQuery(event);
    *has_passed = code == CUDA_SUCCESS;
    return code == CUDA_ERROR_NOT_READY ? SHC_OK : check("cuEventQuery", code);
}
