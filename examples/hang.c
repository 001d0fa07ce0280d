/* A training loop with one of three bugs, to show what shardcoll says of each.
 *
 *     cc -g hang.c $(pkg-config --cflags --libs shardcoll-mpi) -o hang
 *     mpirun -np 4 ./hang mismatch
 *     mpirun -np 4 ./hang deadlock
 *     mpirun -np 4 -x SHC_WARN_AFTER=2 ./hang straggler */
#include <shardcoll_mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    COUNT = 4096,
    STEPS = 50,
    BAD_STEP = 40
};

static float values[COUNT];

static shc_options labelled(const char *label)
{
    shc_options options = SHC_OPTIONS_INIT;
    options.label = label;
    return options;
}

static shc_status backward(shc_comm *world)
{
    shc_options options = labelled("h.7.mlp");
    return shc_all_reduce(values, values, COUNT, SHC_F32, SHC_AVG, world, &options);
}

static shc_status log_loss(shc_comm *comm)
{
    shc_options options = labelled("loss");
    return shc_all_reduce(values, values, 1, SHC_F32, SHC_AVG, comm, &options);
}

static void save_checkpoint(void)
{
    shc_set_phase("checkpoint");
    sleep(5);
    shc_set_phase(NULL);
}

static shc_status train(const char *bug, shc_comm *world, shc_comm *metrics)
{
    shc_status status = SHC_OK;
    for (int step = 0; step < STEPS && status == SHC_OK; step++) {
        int is_odd = step == BAD_STEP && shc_comm_rank(world) == shc_comm_size(world) / 2;
        if (is_odd && strcmp(bug, "straggler") == 0) {
            save_checkpoint();
        } else if (is_odd) {
            status = log_loss(strcmp(bug, "deadlock") == 0 ? metrics : world);
        }
        status = status == SHC_OK ? backward(world) : status;
    }
    return status;
}

int main(int argc, char **argv)
{
    shc_comm *world = NULL;
    shc_comm *metrics = NULL;
    shc_config config = SHC_CONFIG_INIT;
    config.name = "metrics";
    MPI_Init(&argc, &argv);
    shc_status status = shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &world);
    status = status == SHC_OK ? shc_comm_split(world, 0, 0, &config, &metrics) : status;
    status = status == SHC_OK ? train(argc > 1 ? argv[1] : "mismatch", world, metrics) : status;
    if (status != SHC_OK && shc_comm_rank(world) <= 0) {
        printf("rank 0 got %s: %s\n", shc_status_name(status), shc_last_error());
    }
    shc_comm_destroy(metrics);
    shc_comm_destroy(world);
    MPI_Finalize();
    return status == SHC_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
