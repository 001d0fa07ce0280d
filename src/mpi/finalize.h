/* Notices MPI_Finalize(), after which a rank makes no more calls and MPI must be left alone. */
#ifndef SHC_MPI_FINALIZE_H
#define SHC_MPI_FINALIZE_H

#include <stdbool.h>

/* MPI is running. Only the first call does anything. */
void shc_mpi_watch_finalize(void);

/* As MPI_Finalized(), but it costs one load until the program has called MPI_Finalize(). */
bool shc_mpi_is_finalized(void);

#endif
