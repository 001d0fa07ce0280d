/* SHC_ACCELERATE: runs collectives on shardcoll. Whether a call does depends only on what its
 * signature and those before it have, so all ranks that agree on those make the same choice. */
#ifndef SHC_PRELOAD_ACCELERATE_H
#define SHC_PRELOAD_ACCELERATE_H

#include "preload/mpi/collective.h"

/* Collective. Gives the communicator an engine, or leaves it to MPI for good. The world is first.
 */
void accelerate_start(watched_comm *comm);

/* It waits for no other rank: a program's MPI_Comm_free never has to. */
void accelerate_stop(watched_comm *comm);

uint64_t accelerate_count(void);

/* Each is for a blocking call that has been described. If it returns true, it has made the call and
 * set its `code`. */
bool accelerate_allreduce(collective *call, const void *send, void *recv, int count,
                          MPI_Datatype type);
bool accelerate_reduce_scatter_block(collective *call, const void *send, void *recv, int count,
                                     MPI_Datatype type);
bool accelerate_reduce_scatter(collective *call, const void *send, void *recv, const int *counts,
                               MPI_Datatype type);
bool accelerate_allgather(collective *call, const void *send, int send_count,
                          MPI_Datatype send_type, void *recv, int recv_count,
                          MPI_Datatype recv_type);
bool accelerate_allgatherv(collective *call, const void *send, int send_count,
                           MPI_Datatype send_type, void *recv, const int *recv_counts,
                           const int *recv_offsets, MPI_Datatype recv_type);

#endif
