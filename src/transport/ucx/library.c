/* Finds libucp and its functions. It is never unloaded. */
#include "transport/ucx/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "config.h"
#include "transport/ucx/environment.h"

#define SONAME "libucp.so.0"
#define BASE_SONAME "libucs.so.0"

enum {
    LEAST_MINOR_VERSION = 13
};

shc_ucx_functions shc_ucx;

/* UCX reads these as it is loaded. If the program had loaded it, they stay as it chose. */
static const char *const manners[] = {
    /* The program's signals stay its own. */
    "UCX_HANDLE_ERRORS=none",
    "UCX_DEBUG_SIGNO=0",
    /* Hooks in mmap() keep a cache of registrations valid. We need none, since only our own memory
     * is sent, and we register that ourselves. */
    "UCX_MEM_EVENTS=no",
    "UCX_MEMTYPE_CACHE=no",
    "UCX_VFS_ENABLE=no",
    /* This transport is for kernels that send. It creates CUDA contexts to probe its devices. */
    "UCX_MODULES=^gda*",
    /* Some of those that we set are for transports that may not be in use. */
    "UCX_WARN_UNUSED_ENV_VARS=no",
    NULL,
};

/* Where the process has UCX's base library from, or "". Open MPI may have loaded only that one. */
static void find_loaded_release(char folder[PATH_MAX])
{
    void *base = dlopen(BASE_SONAME, RTLD_NOW | RTLD_NOLOAD);
    const struct link_map *map = NULL;
    if (base == NULL || dlinfo(base, RTLD_DI_LINKMAP, (void *)&map) != 0 ||
        realpath(map->l_name, folder) == NULL) {
        folder[0] = '\0';
        return;
    }
    *strrchr(folder, '/') = '\0';
}

static bool lies_outside(const char *path, const char *folder)
{
    char real[PATH_MAX];
    if (strchr(path, '/') == NULL || realpath(path, real) == NULL) {
        return false; /* dlopen() will find it, or say why not */
    }
    *strrchr(real, '/') = '\0';
    return strcmp(real, folder) != 0;
}

/* The parts of two releases would bind to each other, so a release that is there comes first. */
static shc_status open_library(const char *path, void **library)
{
    const int mode = RTLD_NOW | RTLD_LOCAL;
    char loaded[PATH_MAX];
    find_loaded_release(loaded);
    if (path[0] != '\0' && loaded[0] != '\0' && lies_outside(path, loaded)) {
        return shc_fail(SHC_ERR_SYSTEM,
                        "cannot load UCX: SHC_UCX_LIBRARY is %s, but the process already has the "
                        "UCX of %s",
                        path, loaded);
    }
    if (path[0] != '\0') {
        *library = dlopen(path, mode);
    } else {
        char beside[PATH_MAX + sizeof SONAME];
        snprintf(beside, sizeof beside, "%s/" SONAME, loaded[0] != '\0' ? loaded : UCX_LIBDIR);
        *library = dlopen(beside, mode);
        *library = *library != NULL || loaded[0] != '\0' ? *library : dlopen(SONAME, mode);
    }
    return *library != NULL ? SHC_OK
                            : shc_fail(path[0] != '\0' ? SHC_ERR_SYSTEM : SHC_ERR_UNSUPPORTED,
                                       "cannot load UCX: %s", dlerror());
}

static shc_status find(void *library, const char *name, void **function)
{
    *function = dlsym(library, name);
    return *function != NULL ? SHC_OK
                             : shc_fail(SHC_ERR_SYSTEM, "the library is not UCX 1.%d or later: %s",
                                        LEAST_MINOR_VERSION, dlerror());
}

static shc_status find_all(void *library, shc_ucx_functions *found)
{
#define ROW(name) {#name, (void **)&found->name},
    const struct {
        const char *name;
        void **function;
    } rows[] = {SHC_UCX_FUNCTIONS(ROW)};
#undef ROW
    for (size_t i = 0; i < SHC_COUNT_OF(rows); i++) {
        SHC_TRY(find(library, rows[i].name, rows[i].function));
    }
    unsigned major;
    unsigned minor;
    unsigned release;
    found->ucp_get_version(&major, &minor, &release);
    return major > 1 || minor >= LEAST_MINOR_VERSION
               ? SHC_OK
               : shc_fail(SHC_ERR_SYSTEM, "UCX is %u.%u.%u, and must be 1.%d or later", major,
                          minor, release, LEAST_MINOR_VERSION);
}

shc_status shc_ucx_load(const char *path)
{
    if (shc_ucx.ucp_init_version != NULL) {
        return SHC_OK;
    }
    SHC_TRY(shc_environment_overlay(manners));
    void *library = NULL;
    shc_status status = open_library(path, &library);
    shc_environment_restore();
    SHC_TRY(status);
    shc_ucx_functions found;
    SHC_TRY(find_all(library, &found));
    shc_ucx = found;
    return SHC_OK;
}

shc_status shc_ucx_check(ucs_status_t status, const char *task)
{
    if (status == UCS_OK) {
        return SHC_OK;
    }
    return shc_fail(status == UCS_ERR_NO_MEMORY ? SHC_ERR_MEMORY : SHC_ERR_SYSTEM,
                    "UCX cannot %s: %s", task, shc_ucx.ucs_status_string(status));
}
