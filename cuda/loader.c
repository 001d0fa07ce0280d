/* A program may load the driver at any time, and every call with host buffers asks. So the search
 * is repeated only when some library has been loaded since the last. */
#include "loader.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

static _Atomic(void *) handle;
static _Atomic uint64_t loads_searched; /* stored after `handle`, and read before it */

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

void *shc_cuda_library(void)
{
    uint64_t loads = 0;
    if (handle == NULL && dl_iterate_phdr(count_loads, &loads) != 0 && loads != loads_searched) {
        if (dl_iterate_phdr(is_driver, NULL) != 0) {
            handle = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
            dlerror(); /* the program must not find our failures there */
        }
        loads_searched = loads;
    }
    return handle;
}
