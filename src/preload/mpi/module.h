/* What the shim knows of libshardcoll-watch-mpi. */
#ifndef SHC_PRELOAD_MPI_MODULE_H
#define SHC_PRELOAD_MPI_MODULE_H

#include <mpi.h>

#include <mpi-ext.h>
#include <stdbool.h>

/* ---- For calls.def ---- */

#define LIST(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__) /* after its arguments have been expanded */

#define SEND_PARAMETERS \
    const void *send, int count, MPI_Datatype type, int target, int tag, MPI_Comm comm
#define SEND_ARGUMENTS send, count, type, target, tag, comm

/* Open MPI 5 has much of MPI 4, but does not claim to. Open MPI 4 has persistent collectives as an
 * extension. */
#define HAS_MPI_4 (OMPI_MAJOR_VERSION >= 5)
#if HAS_MPI_4
#define PERSISTENT(name) MPI_##name##_init
#define IF_PERSISTENT(...) __VA_ARGS__
#elif defined(OMPI_HAVE_MPI_EXT_PCOLLREQ)
#define PERSISTENT(name) MPIX_##name##_init
#define IF_PERSISTENT(...) __VA_ARGS__
#else
#define IF_PERSISTENT(...)
#endif

/* ---- The module ---- */

/* Each takes the address to which the program's call returns, and then MPI's own arguments. */
typedef struct shc_mpi_wrappers {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here
#define FUNCTION(name, parameters, arguments) int (*name)(const void *caller, LIST parameters);
#include "preload/mpi/functions.def"
    int (*MPI_Finalize)(const void *caller);
    void (*before_abort)(int exit_status);
} shc_mpi_wrappers;

#define SHC_MPI_MODULE "libshardcoll-watch-mpi.so.0"

/* Every rank calls it, once MPI has started. NULL means that the job is not to be watched. */
typedef const shc_mpi_wrappers *shc_mpi_starter(bool is_fortran);
__attribute__((visibility("default"))) shc_mpi_starter shc_mpi_watch;

#endif
