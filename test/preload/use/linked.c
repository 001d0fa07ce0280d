/* A program that calls both MPI and shardcoll. Rank 1 goes astray if there is an argument:
 *
 *     mpi         it takes a maximum in MPI's sum
 *     shardcoll   it does so in shardcoll's
 *     order       it makes the two calls in the other order */
#include <shardcoll_mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    COUNT = 1 << 14,
    FAULT_STATUS = 86
};

static int values[COUNT] = {1};

/* The library's own calls return their errors. The job has one status, whoever ends it first. */
static void require(shc_status status)
{
    if (status != SHC_OK) {
        fprintf(stderr, "linked: %s\n", shc_last_error());
        MPI_Abort(MPI_COMM_WORLD, FAULT_STATUS);
    }
}

static void reduce_with_mpi(bool is_odd)
{
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, is_odd ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    shc_comm *world;
    MPI_Init(&argc, &argv);
    require(shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &world));
    int rank = shc_comm_rank(world);
    const char *fault = argc > 1 && rank == 1 ? argv[1] : "";
    bool is_mpi_first = strcmp(fault, "order") == 0;
    if (is_mpi_first) {
        reduce_with_mpi(false);
    }
    shc_op op = strcmp(fault, "shardcoll") == 0 ? SHC_MAX : SHC_SUM;
    require(shc_all_reduce(values, values, COUNT, SHC_I32, op, world, NULL));
    if (!is_mpi_first) {
        reduce_with_mpi(strcmp(fault, "mpi") == 0);
    }
    if (rank == 0) {
        printf("the sum of sums is %d\n", values[0]);
    }
    require(shc_comm_destroy(world));
    return MPI_Finalize();
}
