/* One data-parallel step with a sharded optimizer, on plain collectives: reduce-scatter the
 * gradients, update this rank's block of the weights, and all-gather the weights.
 *
 *     cc collectives.c -o collectives $(pkg-config --cflags --libs shardcoll-mpi)
 *     mpirun -np 2 ./collectives */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <shardcoll_mpi.h>

enum {
    BLOCK_ELEMENTS = 100000 /* for each rank */
};

static void require(shc_status status)
{
    if (status != SHC_OK) {
        fprintf(stderr, "%s: %s\n", shc_status_name(status), shc_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

/* Returns how many weights are wrong on this rank. */
static int64_t step(shc_comm *comm, float *weights, float *gradients)
{
    int rank = shc_comm_rank(comm);
    int ranks = shc_comm_size(comm);
    size_t elements = (size_t)ranks * BLOCK_ELEMENTS;
    for (size_t i = 0; i < elements; i++) {
        gradients[i] = (float)(i % 7) + (float)rank;
    }

    /* In place, the result lands in this rank's own block. Ranks must agree on the label. */
    float *own_gradients = gradients + (size_t)rank * BLOCK_ELEMENTS;
    shc_options options = SHC_OPTIONS_INIT;
    options.label = "gradients";
    require(shc_reduce_scatter(gradients, own_gradients, BLOCK_ELEMENTS, SHC_F32, SHC_SUM, comm,
                               &options));

    float *own_weights = weights + (size_t)rank * BLOCK_ELEMENTS;
    for (size_t i = 0; i < BLOCK_ELEMENTS; i++) {
        own_weights[i] -= 0.5F * own_gradients[i];
    }

    /* Between these two calls a program can compute: the gather goes on in the background. */
    shc_request *request;
    options.label = "weights";
    require(
        shc_iall_gather(own_weights, weights, BLOCK_ELEMENTS, SHC_F32, comm, &options, &request));
    require(shc_wait(&request));

    int64_t wrong = 0;
    for (size_t i = 0; i < elements; i++) {
        int sum = (int)(i % 7) * ranks + ranks * (ranks - 1) / 2;
        wrong += weights[i] != -0.5F * (float)sum;
    }
    return wrong;
}

int main(int argc, char **argv)
{
    int thread_level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &thread_level);
    shc_comm *comm;
    require(shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &comm));

    /* Any memory will do, but the ranks of a host read this kind without a copy. It is zeroed. */
    size_t bytes = (size_t)shc_comm_size(comm) * BLOCK_ELEMENTS * sizeof(float);
    void *weights;
    void *gradients;
    require(shc_mem_alloc(comm, bytes, &weights));
    require(shc_mem_alloc(comm, bytes, &gradients));

    int64_t wrong = step(comm, weights, gradients);
    require(shc_all_reduce(&wrong, &wrong, 1, SHC_I64, SHC_SUM, comm, NULL));
    if (shc_comm_rank(comm) == 0) {
        printf("%d ranks: %lld wrong weights\n", shc_comm_size(comm), (long long)wrong);
    }

    require(shc_mem_free(comm, gradients));
    require(shc_mem_free(comm, weights));
    require(shc_comm_destroy(comm));
    MPI_Finalize();
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
