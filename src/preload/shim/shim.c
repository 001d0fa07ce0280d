/* Finds the program's own libraries, and our modules. */
#include "preload/shim/shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char anchor; /* an address in the shim */

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char text[2 * PATH_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    for (char *next = text; *next != '\0'; next++) {
        *next = (char)(*next >= ' ' && *next <= '~' ? *next : '?');
    }
    dprintf(STDERR_FILENO, "shardcoll: warning: %s\n", text);
}

__attribute__((format(printf, 1, 2))) static void say_on_any_rank(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void shc_shim_say(const char *format, ...)
{
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                                        "SLURM_PROCID"};
    const char *rank = NULL;
    for (size_t i = 0; rank == NULL && i < sizeof names / sizeof *names; i++) {
        rank = getenv(names[i]);
    }
    if (rank == NULL || strcmp(rank, "0") == 0) {
        va_list arguments;
        va_start(arguments, format);
        say(format, arguments);
        va_end(arguments);
    }
}

static bool is_ours(const void *address)
{
    Dl_info theirs;
    Dl_info ours;
    return dladdr(address, &theirs) && dladdr(&anchor, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/* Searches that file and what it depends on. The one that has it is then kept loaded. */
static void *find_under(const char *file, const char *name)
{
    void *library = file != NULL && file[0] != '\0' ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *function = library != NULL ? dlsym(library, name) : NULL;
    if (library != NULL && (function == NULL || is_ours(function))) {
        dlclose(library);
        return NULL;
    }
    return function;
}

typedef struct nth_file {
    size_t to_skip;
    char path[PATH_MAX];
} nth_file;

static int copy_nth(struct dl_phdr_info *file, size_t bytes, void *argument)
{
    (void)bytes;
    nth_file *wanted = argument;
    if (wanted->to_skip-- > 0) {
        return 0;
    }
    snprintf(wanted->path, sizeof wanted->path, "%s", file->dlpi_name);
    return 1;
}

/* One file at a time, since dlopen() inside the iteration could deadlock with another thread's. */
static void *find_anywhere(const char *name)
{
    void *function = NULL;
    for (size_t i = 0; function == NULL; i++) {
        nth_file file = {.to_skip = i};
        if (dl_iterate_phdr(copy_nth, &file) == 0) {
            break;
        }
        function = find_under(file.path, name);
    }
    return function;
}

void *shc_shim_find(const char *name, const void *caller)
{
    Dl_info calling;
    void *function = dlsym(RTLD_NEXT, name);
    if (function == NULL && dladdr(caller, &calling)) {
        function = find_under(calling.dli_fname, name);
    }
    function = function != NULL ? function : find_anywhere(name);
    dlerror(); /* the program must not find our failures there */
    return function;
}

void *shc_shim_next(_Atomic(void *) *cache, const char *name, const void *caller)
{
    void *function = atomic_load_explicit(cache, memory_order_relaxed); /* it publishes nothing */
    if (function == NULL) {
        function = shc_shim_find(name, caller);
        atomic_store_explicit(cache, function, memory_order_relaxed);
    }
    if (function == NULL) {
        say_on_any_rank("%s was called, but the program has loaded no library that has it", name);
    }
    return function;
}

/* The loader made the shim's folder absolute, so the program's chdir() does no harm. */
static bool find_own_folder(char folder[PATH_MAX])
{
    Dl_info shim;
    void *library = dladdr(&anchor, &shim) ? dlopen(shim.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library != NULL && dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
}

void *shc_shim_load(const char *file, const char *symbol)
{
    char folder[PATH_MAX];
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", find_own_folder(folder) ? folder : "", file);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *found = module != NULL ? dlsym(module, symbol) : NULL;
    if (found == NULL) {
        say_on_any_rank("this process is not watched: %s", dlerror());
    }
    return found;
}
