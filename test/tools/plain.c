/* An MPI job that knows nothing of shardcoll, for `shardcoll run`. The ranks meet in a barrier.
 *
 *   plain well
 *   plain mismatch    the last rank broadcasts instead
 *   plain crash       it is killed
 *   plain late        it sleeps, and never comes */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PATIENCE_SECONDS = 300
};

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    printf("rank %d has pid %d\n", rank, (int)getpid());
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);

    const char *scene = argc == 2 && rank == ranks - 1 ? argv[1] : "well";
    if (strcmp(scene, "mismatch") == 0) {
        MPI_Bcast(&rank, 1, MPI_INT, 0, MPI_COMM_WORLD);
    } else if (strcmp(scene, "crash") == 0) {
        raise(SIGKILL);
    } else if (strcmp(scene, "late") == 0) {
        sleep(PATIENCE_SECONDS);
        return EXIT_FAILURE;
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
