/* Finds libucp and its functions. It is never unloaded. */
#include "transport/ucx/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "config.h"
#include "transport/ucx/environment.h"

#define SONAME "libucp.so.0"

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
    /* Some of those that we set are for transports that may not be in use. */
    "UCX_WARN_UNUSED_ENV_VARS=no",
    NULL,
};

/* Two releases in one process would share their plug-ins, so one that is there comes first. */
static void *open_library(const char *path)
{
    const int mode = RTLD_NOW | RTLD_LOCAL;
    if (path[0] != '\0') {
        return dlopen(path, mode);
    }
    void *library = dlopen(SONAME, mode | RTLD_NOLOAD);
    library = library != NULL ? library : dlopen(UCX_LIBDIR "/" SONAME, mode);
    return library != NULL ? library : dlopen(SONAME, mode);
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
    void *library = open_library(path);
    shc_environment_restore();
    if (library == NULL) {
        return shc_fail(path[0] != '\0' ? SHC_ERR_SYSTEM : SHC_ERR_UNSUPPORTED,
                        "cannot load UCX: %s", dlerror());
    }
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
