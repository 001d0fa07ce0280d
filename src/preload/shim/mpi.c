/* The shim's entry points for MPI. Another MPI's handles are not Open MPI's, but each argument has
 * a register or a word of the stack to itself, so its calls pass through unharmed. */
#include <string.h>

#include "preload/mpi/module.h"
#include "preload/shim/shim.h"

#define TEXT(token) #token
#define BUILT_FOR(major) "Open MPI v" TEXT(major) "."
#define CALLER __builtin_return_address(0)

enum {
    MOST_VERSION_BYTES = 1 << 14 /* MPICH's may take 8192 */
};

static _Atomic(const shc_mpi_wrappers *) wrappers; /* it publishes all that the module has set up */

#define PASS_ON(name, arguments, caller)                           \
    static _Atomic(void *) cache;                                  \
    __typeof__(name) *next = shc_shim_next(&cache, #name, caller); \
    int code = next != NULL ? next arguments : MPI_ERR_OTHER

/* Passing on is a function of its own, so that the way to the module is a mere jump. */
#define FUNCTION(name, parameters, arguments)                                                   \
    __attribute__((noinline)) static int pass_##name(const void *caller, LIST parameters)       \
    {                                                                                           \
        PASS_ON(name, arguments, caller);                                                       \
        return code;                                                                            \
    }                                                                                           \
    SHC_EXPORT int name parameters                                                              \
    {                                                                                           \
        const shc_mpi_wrappers *module = atomic_load_explicit(&wrappers, memory_order_acquire); \
        return (module != NULL ? module->name : pass_##name)(CALLER, LIST arguments);           \
    }
#include "preload/mpi/functions.def"

SHC_EXPORT int MPI_Finalize(void)
{
    const shc_mpi_wrappers *module = atomic_load_explicit(&wrappers, memory_order_acquire);
    if (module != NULL) {
        return module->MPI_Finalize(CALLER);
    }
    PASS_ON(MPI_Finalize, (), CALLER);
    return code;
}

/* Open MPI also aborts past every error handler, as version 5 does when a peer's socket closes. All
 * those ways lead here. */
SHC_EXPORT int PMIx_Abort(int status, const char *message, void *processes, size_t count);

int PMIx_Abort(int status, const char *message, void *processes, size_t count)
{
    const shc_mpi_wrappers *module = atomic_load_explicit(&wrappers, memory_order_acquire);
    if (module != NULL) {
        module->before_abort(status);
    }
    PASS_ON(PMIx_Abort, (status, message, processes, count), CALLER);
    return code;
}

/* ---- Starting ---- */

static bool is_our_mpi(const void *caller)
{
    static char version[MOST_VERSION_BYTES] = "an MPI with no version";
    const char *ours = APPLY(BUILT_FOR, OMPI_MAJOR_VERSION);
    __typeof__(MPI_Get_library_version) *ask = shc_shim_find("MPI_Get_library_version", caller);
    if (ask != NULL) {
        ask(version, &(int){0});
    }
    if (strncmp(version, ours, strlen(ours)) == 0) {
        return true;
    }
    for (char *tab; (tab = strchr(version, '\t')) != NULL;) {
        *tab = ' ';
    }
    version[strcspn(version, ",\n")] = '\0';
    shc_shim_say(
        "MPI is not watched: the program uses \"%.80s\", and the plugin was built for Open "
        "MPI %d",
        version, OMPI_MAJOR_VERSION);
    return false;
}

/* One function that starts MPI may call another. */
static void start(bool is_fortran, const void *caller)
{
    static atomic_flag has_started = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&has_started) || !is_our_mpi(caller)) {
        return;
    }
    shc_mpi_starter *watch = shc_shim_load(SHC_MPI_MODULE, "shc_mpi_watch");
    if (watch != NULL) {
        atomic_store_explicit(&wrappers, watch(is_fortran), memory_order_release);
    }
}

SHC_EXPORT int MPI_Init(int *argc, char ***argv)
{
    PASS_ON(MPI_Init, (argc, argv), CALLER);
    if (code == MPI_SUCCESS) {
        start(false, CALLER);
    }
    return code;
}

SHC_EXPORT int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    PASS_ON(MPI_Init_thread, (argc, argv, required, provided), CALLER);
    if (code == MPI_SUCCESS) {
        start(false, CALLER);
    }
    return code;
}

/* Open MPI's Fortran bindings call its PMPI_ names, out of our sight. These exist to say so, and to
 * tell any ranks of the job that are in C. With mpi_f08, `error` may be NULL. */
#define FORTRAN(name, parameters, arguments)                            \
    SHC_EXPORT void name parameters;                                    \
    void name parameters                                                \
    {                                                                   \
        static _Atomic(void *) cache;                                   \
        __typeof__(name) *next = shc_shim_next(&cache, #name, CALLER);  \
        if (next != NULL) {                                             \
            next arguments;                                             \
        }                                                               \
        if (next != NULL && (error == NULL || *error == MPI_SUCCESS)) { \
            start(true, CALLER);                                        \
        }                                                               \
    }
#define FORTRAN_PAIR(init, init_thread)                                                \
    FORTRAN(init, (MPI_Fint * error), (error))                                         \
    FORTRAN(init_thread, (MPI_Fint * required, MPI_Fint * provided, MPI_Fint * error), \
            (required, provided, error))

FORTRAN_PAIR(mpi_init, mpi_init_thread)
FORTRAN_PAIR(mpi_init_, mpi_init_thread_)
FORTRAN_PAIR(mpi_init__, mpi_init_thread__)
FORTRAN_PAIR(mpi_init_f08_, mpi_init_thread_f08_)
FORTRAN_PAIR(MPI_INIT, MPI_INIT_THREAD)
