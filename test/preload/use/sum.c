/* A small program for any MPI, with calls of few arguments and of many. Rank 0 prints "right on N
 * ranks". With an argument, rank 1 takes a maximum where the others take a sum. */
#include <mpi.h>
#include <stdio.h>

enum {
    COUNT = 1 << 14
};

static int values[COUNT];

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Comm copy;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_rank(copy, &rank);
    MPI_Comm_size(copy, &ranks);

    int previous = (rank + ranks - 1) % ranks;
    int received = -1;
    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % ranks, 7, &received, 1, MPI_INT, MPI_ANY_SOURCE,
                 MPI_ANY_TAG, copy, &status);
    int faults = received != previous || status.MPI_SOURCE != previous || status.MPI_TAG != 7;

    for (int i = 0; i < COUNT; i++) {
        values[i] = i + rank;
    }
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, argc > 1 && rank == 1 ? MPI_MAX : MPI_SUM,
                  MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        faults += values[i] != i * ranks + ranks * (ranks - 1) / 2;
    }

    int all_faults = -1;
    MPI_Request request;
    MPI_Ireduce(&faults, &all_faults, 1, MPI_INT, MPI_SUM, 0, copy, &request);
    MPI_Wait(&request, &status);
    if (rank == 0) {
        printf("%s on %d ranks\n", all_faults == 0 ? "right" : "wrong", ranks);
    }
    MPI_Comm_free(&copy);
    return MPI_Finalize();
}
