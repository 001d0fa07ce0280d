/* The wrappers that are written by hand: watch_Recv() for MPI_Recv, and so on. */
#ifndef SHC_PRELOAD_WRAPPERS_H
#define SHC_PRELOAD_WRAPPERS_H

#include "preload/mpi/module.h"

#define CALL(name, parameters, arguments) int watch_##name(const void *caller, LIST parameters);
#define SEND(...)
#define COLLECTIVE(...)
#define CONSTRUCTOR(...)
#include "preload/mpi/calls.def"

int watch_Finalize(const void *caller);

/* Those, and the ones that are made from the table. */
extern const shc_mpi_wrappers wrappers;

#endif
