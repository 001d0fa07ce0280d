/* Starts shardcoll from an MPI communicator. Link with `pkg-config --libs shardcoll-mpi`. */
#ifndef SHARDCOLL_MPI_H
#define SHARDCOLL_MPI_H

#include <mpi.h>

#include "shardcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Collective over the intracommunicator `mpi`, whose ranks the new communicator keeps. `config`
 * may be NULL. Ranks of one host meet in shared memory. Hosts meet over UCX, or else over a private
 * duplicate of `mpi`, so the caller may go on using or free its own. Destroy the result before
 * MPI_Finalize().
 *
 * With MPI_THREAD_SERIALIZED, each shardcoll call counts as an MPI call. The MPI transport wants
 * MPI_THREAD_MULTIPLE. Without that, its calls advance only inside the library and it cannot carry
 * a sharded model; below MPI_THREAD_SERIALIZED it also refuses other threads than the main one. */
SHC_API shc_status shc_comm_create_mpi(MPI_Comm mpi, const shc_config *config, shc_comm **comm);

#ifdef __cplusplus
}
#endif

#endif
