/* MPI and NCCL in one process. NCCL's ranks are in the reverse of MPI's order.
 *
 *     with_mpi correct | nccl_mismatch | mpi_deadlock */
#include <cuda.h>
#include <mpi.h>
#include <nccl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    setenv("RANK", "0", 1); /* MPI's word must count for more */

    ncclUniqueId id;
    ncclComm_t comm;
    CUstream stream;
    if (rank == 0) {
        ncclGetUniqueId(&id);
    }
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclCommInitRank(&comm, ranks, id, ranks - 1 - rank);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    bool is_odd = rank == 1 && strcmp(argv[1], "nccl_mismatch") == 0;
    ncclAllReduce(NULL, NULL, is_odd ? 7 : 8, ncclFloat32, ncclSum, comm, stream);
    MPI_Barrier(MPI_COMM_WORLD);

    if (strcmp(argv[1], "mpi_deadlock") == 0) {
        ncclCommDestroy(comm);
        MPI_Recv(NULL, 0, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    cuStreamSynchronize(stream);
    if (rank % 2 == 0) {
        ncclCommDestroy(comm);
    }
    MPI_Finalize();
    if (rank % 2 != 0) {
        ncclCommDestroy(comm);
    }
    return 0;
}
