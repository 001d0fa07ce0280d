/* Trains a sharded model: declare, then forward, backward and update in a loop.
 *
 * Each layer multiplies its input by a weight, elementwise. Every rank has a sample of its own, and
 * the network learns to double it. The program fails unless the loss over all ranks vanishes.
 *
 *     cc training.c -o training $(pkg-config --cflags --libs shardcoll-mpi)
 *     mpirun -np 2 ./training */
#include <stdio.h>
#include <stdlib.h>

#include <shardcoll_model.h>
#include <shardcoll_mpi.h>

enum {
    LAYERS = 3,
    WIDTH = 4096,
    STEPS = 30
};

static const float learning_rate = 0.1F;

/* Row l is the input of layer l, and the last row is the network's output. */
static float activations[LAYERS + 1][WIDTH];
/* The gradient of the loss, on its way back through the layers. */
static float delta[WIDTH];

static void require(shc_status status)
{
    if (status != SHC_OK) {
        fprintf(stderr, "%s: %s\n", shc_status_name(status), shc_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

/* Groups and parameters are numbered in declared order, so both have their layer's number. */
static shc_model *declare(shc_comm *comm)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.parameter_persistence_elements = 0; /* or weights this small would always be resident */
    shc_model *model;
    require(shc_model_create(comm, &config, &model));
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[32];
        const size_t shape[] = {WIDTH};
        snprintf(name, sizeof name, "h.%d", layer);
        require(shc_model_add_group(model, name, 0, NULL));
        snprintf(name, sizeof name, "h.%d.weight", layer);
        require(shc_model_add_parameter(model, layer, name, SHC_F32, 1, shape, NULL));
    }
    require(shc_model_commit(model));
    return model;
}

/* Each rank sets only the part of a parameter that it owns. */
static void initialise(shc_model *model)
{
    require(shc_model_begin_update(model));
    for (int layer = 0; layer < LAYERS; layer++) {
        shc_span span = SHC_SPAN_INIT;
        require(shc_model_parameter_span(model, layer, &span));
        float *weight = span.data;
        for (size_t i = 0; i < span.elements; i++) {
            weight[i] = 1 + 0.25F * (float)(span.first + i) / WIDTH;
        }
    }
    require(shc_model_end_update(model));
}

/* Gathers a layer, and has the next one arrive while this one computes. */
static const float *gather(shc_model *model, int layer, int next)
{
    const void *weight;
    require(shc_model_acquire(model, layer));
    if (next >= 0 && next < LAYERS) {
        require(shc_model_prefetch(model, next));
    }
    require(shc_model_data(model, layer, &weight));
    return weight;
}

/* Returns this rank's mean squared error. */
static double forward(shc_model *model)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        const float *weight = gather(model, layer, layer + 1);
        for (int i = 0; i < WIDTH; i++) {
            activations[layer + 1][i] = weight[i] * activations[layer][i];
        }
        require(shc_model_release(model, layer));
    }
    double loss = 0;
    for (int i = 0; i < WIDTH; i++) {
        delta[i] = activations[LAYERS][i] - 2 * activations[0][i];
        loss += delta[i] * delta[i] / WIDTH;
    }
    return loss;
}

static void backward(shc_model *model)
{
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        const float *weight = gather(model, layer, layer - 1);
        void *gradient;
        require(shc_model_gradient(model, layer, &gradient));
        for (int i = 0; i < WIDTH; i++) {
            ((float *)gradient)[i] = delta[i] * activations[layer][i];
            delta[i] *= weight[i];
        }
        require(shc_model_submit_gradients(model, layer));
        require(shc_model_release(model, layer));
    }
}

/* Plain gradient descent on this rank's shards, whose gradients are the mean over all ranks. */
static void update(shc_model *model)
{
    shc_model_info info = SHC_MODEL_INFO_INIT;
    require(shc_model_describe(model, &info));
    require(shc_model_begin_update(model));
    for (int index = 0; index < info.spans; index++) {
        shc_span span = SHC_SPAN_INIT;
        require(shc_model_span(model, index, &span));
        float *weight = span.data;
        const float *gradient = span.gradient;
        for (size_t i = 0; i < span.elements; i++) {
            weight[i] -= learning_rate * gradient[i];
        }
    }
    require(shc_model_end_update(model));
}

int main(int argc, char **argv)
{
    int thread_level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &thread_level);
    shc_comm *comm;
    require(shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &comm));
    int rank = shc_comm_rank(comm);
    for (int i = 0; i < WIDTH; i++) {
        activations[0][i] = 1 - 0.1F * (float)((rank + i) % 3);
    }

    shc_model *model = declare(comm);
    initialise(model);
    double loss = 0;
    for (int step = 0; step <= STEPS; step++) {
        loss = forward(model);
        backward(model);
        update(model);
        require(shc_all_reduce(&loss, &loss, 1, SHC_F64, SHC_AVG, comm, NULL));
        if (rank == 0 && step % 10 == 0) {
            printf("step %2d: loss %.2g\n", step, loss);
        }
    }

    require(shc_model_destroy(model));
    require(shc_comm_destroy(comm));
    MPI_Finalize();
    return loss < 1e-10 ? EXIT_SUCCESS : EXIT_FAILURE;
}
