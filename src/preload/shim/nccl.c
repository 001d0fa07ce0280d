/* The shim's entry points for NCCL. The first call of any of them loads the module. */
#include <pthread.h>

#include "preload/nccl/module.h"
#include "preload/shim/shim.h"

static const shc_nccl_wrappers *wrappers;

/* NCCL calls some of its own functions through these entry points. */
static _Thread_local bool is_inside;

static void load(void)
{
    shc_nccl_starter *watch = shc_shim_load(SHC_NCCL_MODULE, "shc_nccl_watch");
    wrappers = watch != NULL ? watch() : NULL;
}

static bool enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_inside) {
        return false;
    }
    pthread_once(&once, load);
    is_inside = wrappers != NULL;
    return is_inside;
}

#define FUNCTION(name, parameters, arguments)                                             \
    SHC_EXPORT shc_real_##name name;                                                      \
    ncclResult_t name(ALONE parameters)                                                   \
    {                                                                                     \
        static _Atomic(void *) cache;                                                     \
        const void *caller = __builtin_return_address(0);                                 \
        shc_real_##name *real = shc_shim_next(&cache, #name, caller);                     \
        if (real == NULL || !enter()) {                                                   \
            return real != NULL ? real arguments : ncclSystemError;                       \
        }                                                                                 \
        ncclResult_t code = wrappers->name(caller, real COMMA parameters LIST arguments); \
        is_inside = false;                                                                \
        return code;                                                                      \
    }
#include "preload/nccl/functions.def"
