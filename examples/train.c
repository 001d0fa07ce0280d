/* Trains a small network with Adam, on a sharded model.
 *
 * Each layer is tanh(weight * LayerNorm(x)), and the network learns to multiply each input by the
 * next. The ranks divide one batch between them, so the losses are the same on any number of ranks
 * and at any stage, up to rounding. A run resumes from its checkpoint, if that exists, and saves it
 * at the end.
 *
 *     cc train.c -o train $(pkg-config --cflags --libs shardcoll-mpi) -lm
 *     mpirun -np 4 ./train 3 20 run.safetensors          ZeRO stage 3, up to step 20
 *     mpirun -np 3 ./train ds.json 40 run.safetensors    on to step 40, as a DeepSpeed file says */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <shardcoll_model.h>
#include <shardcoll_mpi.h>

#define LAYERS 3
#define WIDTH 48
#define BATCH 64 /* samples, on all ranks together */

/* A layer's parameters. Layer l is group l, and its parameters are numbered from l * KINDS. */
enum {
    GAIN,
    SHIFT,
    WEIGHT,
    KINDS
};

/* ---- The arithmetic, for one sample. It knows nothing of ranks. ---- */

typedef struct sample {
    float x[LAYERS + 1][WIDTH];  /* each layer's input, and then the network's output */
    float normal[LAYERS][WIDTH]; /* that input, brought to mean 0 and variance 1 */
    float deviation[LAYERS];     /* by which it was divided */
    float delta[WIDTH];          /* the loss's gradient, on its way back through the layers */
} sample;

static void layer_forward(int layer, const float *value[KINDS], sample *s)
{
    float *x = s->x[layer], *normal = s->normal[layer], sum[WIDTH] = {0}, mean = 0, square = 0;
    for (int i = 0; i < WIDTH; i++) {
        mean += x[i] / WIDTH;
        square += x[i] * x[i] / WIDTH;
    }
    s->deviation[layer] = sqrtf(square - mean * mean + 1e-5F);
    for (int i = 0; i < WIDTH; i++) {
        normal[i] = (x[i] - mean) / s->deviation[layer];
        for (int j = 0; j < WIDTH; j++) {
            sum[j] += (value[GAIN][i] * normal[i] + value[SHIFT][i]) * value[WEIGHT][i * WIDTH + j];
        }
    }
    for (int j = 0; j < WIDTH; j++) {
        s->x[layer + 1][j] = tanhf(sum[j]);
    }
}

/* Adds to the gradients, and takes `delta` from the layer's output back to its input. */
static void layer_backward(int layer, const float *value[KINDS], float *gradient[KINDS], sample *s)
{
    const float *normal = s->normal[layer], *output = s->x[layer + 1];
    float back[WIDTH] = {0}, mean = 0, along_normal = 0;
    for (int i = 0; i < WIDTH; i++) {
        for (int j = 0; j < WIDTH; j++) {
            float slope = s->delta[j] * (1 - output[j] * output[j]);
            gradient[WEIGHT][i * WIDTH + j] +=
                slope * (value[GAIN][i] * normal[i] + value[SHIFT][i]);
            back[i] += slope * value[WEIGHT][i * WIDTH + j];
        }
        gradient[GAIN][i] += back[i] * normal[i];
        gradient[SHIFT][i] += back[i];
        back[i] *= value[GAIN][i];
        mean += back[i] / WIDTH;
        along_normal += back[i] * normal[i] / WIDTH;
    }
    for (int i = 0; i < WIDTH; i++) {
        s->delta[i] = (back[i] - mean - along_normal * normal[i]) / s->deviation[layer];
    }
}

/* Returns the sample's part of the batch's mean squared error, and starts `delta`. */
static float compare(sample *s)
{
    float loss = 0;
    for (int i = 0; i < WIDTH; i++) {
        float error = s->x[LAYERS][i] - s->x[0][i] * s->x[0][(i + 1) % WIDTH];
        loss += error * error / (BATCH * WIDTH);
        s->delta[i] = 2 * error / (BATCH * WIDTH);
    }
    return loss;
}

/* From -1 to 1. Any rank can work out any element, without those before it. */
static float noise(size_t index)
{
    return (float)sin((double)index * (double)index);
}

/* ---- The sharded model ---- */

static _Noreturn void stop(const char *reason)
{
    fprintf(stderr, "train: %s\n", reason);
    exit(EXIT_FAILURE); /* mpirun then ends the other ranks */
}

static void require(shc_status status)
{
    if (status != SHC_OK) {
        stop(shc_last_error());
    }
}

/* `choice` is a stage, or the path of a DeepSpeed configuration. */
static shc_model *declare(shc_comm *comm, const char *choice)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    if (strlen(choice) == 1 && isdigit((unsigned char)choice[0])) {
        config.stage = choice[0] - '0';
        config.parameter_persistence_elements = WIDTH; /* or matrices this small would persist */
    } else {
        require(shc_model_config_read(&config, choice, WIDTH));
        config.gradient_dtype = SHC_F32; /* whatever the file says, we compute in floats, */
        config.loss_scale = 1;           /* which need no loss scale */
        config.loss_scale_window = 0;
    }
    config.gradient_op = SHC_SUM; /* the loss is already divided by the size of the batch */

    const char *const kind_names[KINDS] = {"norm.weight", "norm.bias", "weight"};
    const size_t shape[] = {WIDTH, WIDTH};
    char name[32];
    shc_model *model;
    require(shc_model_create(comm, &config, &model));
    for (int layer = 0; layer < LAYERS; layer++) {
        snprintf(name, sizeof name, "h.%d", layer);
        require(shc_model_add_group(model, name, 0, NULL));
        for (int kind = 0; kind < KINDS; kind++) {
            int dimensions = kind == WEIGHT ? 2 : 1;
            snprintf(name, sizeof name, "h.%d.%s", layer, kind_names[kind]);
            require(shc_model_add_parameter(model, layer, name, SHC_F32, dimensions, shape, NULL));
        }
    }
    require(shc_model_commit(model));
    return model;
}

/* Each rank sets only the part of a parameter that it owns. */
static void initialise(shc_model *model)
{
    for (int parameter = 0; parameter < LAYERS * KINDS; parameter++) {
        shc_span span = SHC_SPAN_INIT;
        require(shc_model_parameter_span(model, parameter, &span));
        int layer = parameter / KINDS, kind = parameter % KINDS;
        size_t first = (size_t)(BATCH + layer * WIDTH) * WIDTH + span.first; /* past the inputs */
        float *value = span.data;
        for (size_t i = 0; i < span.elements; i++) {
            value[i] = kind == WEIGHT ? noise(first + i) / sqrtf(WIDTH) : kind == GAIN ? 1.0F : 0;
        }
    }
}

/* From the second step on, the model knows the order of the layers, and gathers them ahead. */
static void acquire(shc_model *model, int layer, const float *value[KINDS])
{
    require(shc_model_acquire(model, layer));
    for (int kind = 0; kind < KINDS; kind++) {
        const void *data;
        require(shc_model_data(model, layer * KINDS + kind, &data));
        value[kind] = data;
    }
}

/* Takes this rank's samples forward and backward, and returns their part of the loss. */
static double pass(shc_model *model, int rank, int ranks)
{
    static sample samples[BATCH];
    const int first = BATCH * rank / ranks, end = BATCH * (rank + 1) / ranks;
    for (int i = first * WIDTH; i < end * WIDTH; i++) {
        samples[i / WIDTH].x[0][i % WIDTH] = noise(i);
    }
    const float *value[KINDS];
    for (int layer = 0; layer < LAYERS; layer++) {
        acquire(model, layer, value);
        for (int i = first; i < end; i++) {
            layer_forward(layer, value, &samples[i]);
        }
        require(shc_model_release(model, layer));
    }
    double loss = 0;
    for (int i = first; i < end; i++) {
        loss += compare(&samples[i]);
    }
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        float *gradient[KINDS];
        acquire(model, layer, value);
        for (int kind = 0; kind < KINDS; kind++) {
            void *room;
            require(shc_model_gradient(model, layer * KINDS + kind, &room));
            gradient[kind] = memset(room, 0, sizeof(float) * WIDTH * (kind == WEIGHT ? WIDTH : 1));
        }
        for (int i = first; i < end; i++) {
            layer_backward(layer, value, gradient, &samples[i]);
        }
        require(shc_model_submit_gradients(model, layer));
        require(shc_model_release(model, layer));
    }
    return loss;
}

/* ---- Adam. A rank has moments only for the spans that it owns. ---- */

static int spans;
static void **means, **squares; /* an array of floats for each span */

static void *zeros(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size); /* a span may be empty */
    if (memory == NULL) {
        stop("out of memory");
    }
    return memory;
}

static void adam_start(shc_model *model)
{
    shc_model_info info = SHC_MODEL_INFO_INIT;
    require(shc_model_describe(model, &info));
    spans = info.spans;
    means = zeros(spans, sizeof *means);
    squares = zeros(spans, sizeof *squares);
    for (int index = 0; index < spans; index++) {
        shc_span span = SHC_SPAN_INIT;
        require(shc_model_span(model, index, &span));
        means[index] = zeros(span.elements, sizeof(float));
        squares[index] = zeros(span.elements, sizeof(float));
    }
}

static void adam_step(shc_model *model, int step)
{
    const double rate = 0.003, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
    const double unbias1 = 1 / (1 - pow(beta1, step)), unbias2 = 1 / (1 - pow(beta2, step));
    for (int index = 0; index < spans; index++) {
        shc_span span = SHC_SPAN_INIT;
        require(shc_model_span(model, index, &span));
        float *value = span.data, *mean = means[index], *square = squares[index];
        const float *gradient = span.gradient;
        for (size_t i = 0; i < span.elements; i++) {
            mean[i] = (float)(beta1 * mean[i] + (1 - beta1) * gradient[i]);
            square[i] = (float)(beta2 * square[i] + (1 - beta2) * gradient[i] * gradient[i]);
            value[i] -= (float)(rate * unbias1 * mean[i] / (sqrt(unbias2 * square[i]) + epsilon));
        }
    }
}

/* ---- The program. Spans, loads and saves belong between begin_update and end_update. ---- */

static void train(shc_model *model, shc_comm *comm, int step)
{
    double loss = pass(model, shc_comm_rank(comm), shc_comm_size(comm));

    shc_gradient_info gradients = SHC_GRADIENT_INFO_INIT;
    require(shc_model_begin_update(model));
    require(shc_model_measure_gradients(model, &gradients));
    adam_step(model, step);
    require(shc_model_end_update(model));

    shc_model_counters counters = SHC_MODEL_COUNTERS_INIT;
    require(shc_model_read_counters(model, &counters));
    require(shc_all_reduce(&loss, &loss, 1, SHC_F64, SHC_SUM, comm, NULL));
    if (shc_comm_rank(comm) == 0) {
        printf("step %2d: loss %.6e, gradient norm %.6e, %lu gathers so far\n", step, loss,
               gradients.norm, (unsigned long)counters.gathers);
    }
}

int main(int argc, char **argv)
{
    char *rest;
    long last_step = argc == 3 || argc == 4 ? strtol(argv[2], &rest, 10) : 0;
    if (last_step < 1 || *rest != '\0') {
        stop("usage: train STAGE|CONFIG LAST_STEP [CHECKPOINT]");
    }
    const char *path = argv[3]; /* may be NULL */

    int thread_level;
    shc_comm *comm;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &thread_level);
    require(shc_comm_create_mpi(MPI_COMM_WORLD, NULL, &comm));
    shc_model *model = declare(comm, argv[1]);

    require(shc_model_begin_update(model));
    adam_start(model);
    shc_optimizer_state states[] = {{"exp_avg", SHC_F32, means}, {"exp_avg_sq", SHC_F32, squares}};
    shc_checkpoint checkpoint = SHC_CHECKPOINT_INIT;
    checkpoint.states = states;
    checkpoint.state_count = 2;
    if (path != NULL && access(path, F_OK) == 0) {
        require(shc_model_load(model, path, &checkpoint));
        if (shc_comm_rank(comm) == 0) {
            printf("resuming after step %lu\n", (unsigned long)checkpoint.step);
        }
    } else {
        initialise(model);
    }
    require(shc_model_end_update(model));

    while (checkpoint.step < (uint64_t)last_step) {
        train(model, comm, (int)++checkpoint.step);
    }

    if (path != NULL) {
        require(shc_model_begin_update(model));
        require(shc_model_save(model, path, &checkpoint));
        require(shc_model_end_update(model));
    }
    require(shc_model_destroy(model));
    require(shc_comm_destroy(comm));
    MPI_Finalize();
    return EXIT_SUCCESS;
}
