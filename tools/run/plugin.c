/* Finds the plugin beside libshardcoll.so, which holds in a build tree and in any prefix. */
#include "run/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "run/text.h"

#define PLUGIN_NAME "libshardcoll-preload.so"
#define ASSIGNMENT "LD_PRELOAD="
#define SEPARATORS " :" /* ld.so has no way to quote them */

/* Links in an absolute path stay: where they lead may differ from host to host. */
static shc_status find_path(char **path)
{
    Dl_info library;
    /* The address of a function could be that of a stub in this program. A text's cannot. */
    if (dladdr(shc_version(), &library) == 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot tell where libshardcoll.so was loaded from");
    }
    char resolved[PATH_MAX];
    const char *file = library.dli_fname;
    if (file[0] != '/' && (file = realpath(file, resolved)) == NULL) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot find %s: %s", library.dli_fname, strerror(errno));
    }
    *path = format_text("%.*s/" PLUGIN_NAME, (int)(strrchr(file, '/') - file), file);
    return SHC_OK;
}

static shc_status check_path(const char *path)
{
    if (access(path, R_OK) != 0) {
        return shc_fail(SHC_ERR_SYSTEM,
                        "cannot read the plugin, which belongs beside libshardcoll.so: %s: %s",
                        path, strerror(errno));
    }
    if (strpbrk(path, SEPARATORS) != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "LD_PRELOAD cannot hold a path with a space or a colon, and the plugin is "
                        "\"%s\": install shardcoll elsewhere",
                        path);
    }
    return SHC_OK;
}

static char *put_first(const char *path, const char *list)
{
    size_t length = strcspn(list, SEPARATORS);
    if (length == strlen(path) && starts_with(list, path)) {
        return format_text("%s", list);
    }
    return format_text("%s%s%s", path, list[0] != '\0' ? ":" : "", list);
}

static void preload(const char *path, char **command)
{
    const char *earlier = getenv("LD_PRELOAD");
    char *list = put_first(path, earlier != NULL ? earlier : "");
    set_variable("LD_PRELOAD", "%s", list);
    free(list);
    /* mpirun would give the ranks such a value in place of ours. */
    for (char **word = command + 1; *word != NULL; word++) {
        if (strcmp(word[-1], "-x") == 0 && starts_with(*word, ASSIGNMENT)) {
            list = put_first(path, *word + strlen(ASSIGNMENT));
            *word = format_text(ASSIGNMENT "%s", list);
            free(list);
        }
    }
}

shc_status plugin_preload(char **command)
{
    char *path;
    SHC_TRY(find_path(&path));
    shc_status status = check_path(path);
    if (status == SHC_OK) {
        preload(path, command);
    }
    free(path);
    return status;
}
