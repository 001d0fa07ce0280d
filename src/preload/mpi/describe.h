/* Each of these gives a collective the signature that all its ranks must have, from the arguments
 * that count on this one, and says whom it is certain to wait for. They take bad arguments calmly,
 * and leave those to MPI. */
#ifndef SHC_PRELOAD_DESCRIBE_H
#define SHC_PRELOAD_DESCRIBE_H

#include "preload/mpi/collective.h"

void describe_barrier(collective *call);
void describe_neighbors(collective *call);

/* Also a broadcast. */
void describe_scatter(collective *call, int send_count, MPI_Datatype send_type, int recv_count,
                      MPI_Datatype recv_type, int root);
void describe_gather(collective *call, int send_count, MPI_Datatype send_type, int recv_count,
                     MPI_Datatype recv_type, int root);
void describe_scatterv(collective *call, const int *send_counts, MPI_Datatype send_type,
                       int recv_count, MPI_Datatype recv_type, int root);
void describe_gatherv(collective *call, int send_count, MPI_Datatype send_type,
                      const int *recv_counts, MPI_Datatype recv_type, int root);

/* Every rank gets an equal block from every rank. */
void describe_exchange(collective *call, const void *send, int send_count, MPI_Datatype send_type,
                       int recv_count, MPI_Datatype recv_type);
void describe_allgatherv(collective *call, const void *send, int send_count, MPI_Datatype send_type,
                         const int *recv_counts, MPI_Datatype recv_type);
void describe_alltoallv(collective *call, const void *send, const int *send_counts,
                        MPI_Datatype send_type, const int *recv_counts, MPI_Datatype recv_type);
void describe_alltoallw(collective *call, const void *send, const int *send_counts,
                        const MPI_Datatype *send_types, const int *recv_counts,
                        const MPI_Datatype *recv_types);

void describe_scan(collective *call, int count, MPI_Datatype type, MPI_Op op);
void describe_reduce(collective *call, int count, MPI_Datatype type, MPI_Op op, int root);
/* Also a reduce-scatter of equal blocks. */
void describe_allreduce(collective *call, int count, MPI_Datatype type, MPI_Op op);
void describe_reduce_scatter(collective *call, const int *counts, MPI_Datatype type, MPI_Op op);

#endif
