/* Finds the driver in the process, and puts its errors into words. */
#include "driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define TEXT(name) #name
#define FIND(name) shc_cuda.name = find(library, TEXT(name));

shc_cuda_driver shc_cuda;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *missing;
static _Atomic bool is_loaded;           /* publishes `shc_cuda` and `missing` */
static _Atomic uint64_t loads_searched; /* the loader's count when it had no driver */

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    missing = function == NULL ? name : missing;
    return function;
}

static int count_loads(struct dl_phdr_info *library, size_t bytes, void *loads)
{
    (void)bytes;
    *(uint64_t *)loads = library->dlpi_adds;
    return 1;
}

static int is_driver(struct dl_phdr_info *library, size_t bytes, void *unused)
{
    (void)bytes;
    (void)unused;
    return strstr(library->dlpi_name, "libcuda.so") != NULL;
}

/* The handle is never closed, so the functions stay. */
static void search(void)
{
    void *library = dl_iterate_phdr(is_driver, NULL) != 0
                        ? dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    pthread_mutex_lock(&lock);
    if (library != NULL && !is_loaded) {
        SHC_CUDA_FUNCTIONS(FIND)
        dlerror(); /* the program must not find our failures there */
        is_loaded = shc_cuda.cuPointerGetAttributes != NULL && shc_cuda.cuGetErrorName != NULL;
    }
    pthread_mutex_unlock(&lock);
}

/* A program may load the driver at any time, and every call with host buffers comes through here.
 * So the search is repeated only when some library has been loaded since the last. */
bool shc_gpu_has_driver(void)
{
    if (is_loaded) {
        return true;
    }
    uint64_t loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads != loads_searched) {
        search();
        loads_searched = loads;
    }
    return is_loaded;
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
