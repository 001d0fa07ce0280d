/* Case D: sets of parameters, and tensor-parallel slices straight into a fused buffer. */
#include "model/cases.h"

#include <stdlib.h>

#include "model/toy.h"
#include "support/numbers.h"

enum {
    ROWS = 768,
    COLUMNS = 640,
    Q = 0, /* then K and V, each in a group of its own, and a small bias that persists */
    BIAS = 3,
    CUBE = 4
};

static toy *attention(const test_rank *self, shc_comm *comm)
{
    shc_model_config config = toy_config();
    config.parameter_persistence_elements = ROWS;
    toy *net = toy_create(self, comm, config);
    for (int i = 0; i < 3; i++) {
        toy_add_shaped(net, toy_add_group(net, 0), SHC_F32, 2, (size_t[]){ROWS, COLUMNS});
    }
    toy_add(net, 2, SHC_F32, ROWS);
    toy_add_shaped(net, 2, SHC_F32, 3, (size_t[]){7, 30, 11});
    toy_commit(net);
    return net;
}

static void expect_element(const toy *net, float got, int parameter, size_t index)
{
    expect(got == toy_value(net, parameter, index), "element %zu of p%d is wrong", index,
           parameter);
}

/* Each rank takes one half of q, k and v, cut along `dimension` and fused along it too. */
static void fuse(const toy *net, int dimension)
{
    const size_t total = 3 * ROWS * COLUMNS / 2;
    size_t rows = dimension == 0 ? ROWS / 2 : ROWS;
    size_t columns = dimension == 0 ? COLUMNS : COLUMNS / 2;
    size_t pitch = dimension == 0 ? COLUMNS : 3 * columns;
    size_t step = dimension == 0 ? rows * columns : columns;
    size_t count = dimension == 0 ? rows : columns;
    size_t first = (size_t)net->self->rank % 2 * count;
    float *buffer = gpu_allocate(total * sizeof *buffer);
    shc_parameter_slice slices[3];
    for (size_t i = 0; i < 3; i++) {
        slices[i] = (shc_parameter_slice){.parameter = Q + (int)i,
                                          .dimension = dimension,
                                          .first = first,
                                          .count = count,
                                          .destination = buffer + i * step,
                                          .dtype = SHC_F32,
                                          .destination_elements = total - i * step,
                                          .stride_elements = dimension == 0 ? 0 : pitch};
    }
    uint64_t before = toy_counters(net).gathered_bytes;
    expect_ok(shc_model_gather_slices(net->model, slices, 3));
    expect_equal(toy_counters(net).gathered_bytes - before, total * sizeof *buffer);
    float *fused = rank_download(buffer, total * sizeof *buffer);
    for (size_t at = 0; at < total; at++) {
        size_t i = at / (rows * columns);
        size_t row = at / columns % rows;
        size_t column = at % columns;
        expect_element(net, fused[i * step + row * pitch + column], Q + (int)i,
                       row * COLUMNS + column + first * (dimension == 0 ? COLUMNS : 1));
    }
    free(fused);
    gpu_free(buffer);
}

static void rows_or_columns_land_in_a_fused_buffer(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = attention(self, comm);
    size_t buffer_bytes = toy_info(net).buffer_bytes;
    fuse(net, 0);
    fuse(net, 1);
    expect_equal(toy_counters(net).gathers, 0);
    expect_equal(toy_info(net).buffer_bytes, buffer_bytes);
    expect_ok(shc_model_acquire(net->model, 1)); /* which is then copied from here */
    fuse(net, 1);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* On two hosts of two ranks. */
static void only_the_owners_of_some_rows_are_asked(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = attention(self, comm);
    uint64_t before = toy_counters(net).fetched_bytes;
    float *row = gpu_allocate(COLUMNS * sizeof *row);
    rank_meet(self);
    if (self->rank == 0) {
        shc_parameter_slice slice = {Q, 0, ROWS - 1, 1, row, SHC_F32, COLUMNS, 0};
        expect_ok(shc_model_gather_slices(net->model, &slice, 1));
        expect_element(net, (float)toy_load(row, COLUMNS - 1, SHC_F32), Q, ROWS * COLUMNS - 1);
    }
    rank_meet(self);
    uint64_t fetched = rank_sum(self, toy_counters(net).fetched_bytes - before);
    expect(fetched > 0 && fetched <= 256 * KIB, "a row took %zu bytes", (size_t)fetched);
    gpu_free(row);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void any_dimension_can_be_sliced_and_gaps_are_left_alone(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = attention(self, comm);
    float middle[7][50];
    float bias[3];
    void *buffers[] = {gpu_allocate(sizeof middle), gpu_allocate(sizeof bias)};
    shc_parameter_slice slices[] = {{CUBE, 1, 13, 4, buffers[0], SHC_F32, 6 * 50 + 44, 50},
                                    {BIAS, 0, ROWS - 2, 2, buffers[1], SHC_F32, 2, 0},
                                    {Q, 1, COLUMNS, 0, NULL, SHC_F32, 0, 0}};
    expect_ok(shc_model_gather_slices(net->model, slices, SHC_COUNT_OF(slices)));
    gpu_read(middle, buffers[0], sizeof middle);
    gpu_read(bias, buffers[1], sizeof bias);
    gpu_free(buffers[0]);
    gpu_free(buffers[1]);
    for (size_t outer = 0; outer < 7; outer++) {
        for (size_t i = 0; i < 44; i++) {
            expect_element(net, middle[outer][i], CUBE, (outer * 30 + 13) * 11 + i);
        }
        expect(middle[outer][44] == 0 && middle[outer][49] == 0, "a gap was written");
    }
    expect_element(net, bias[1], BIAS, ROWS - 1);
    expect_equal(bias[2], 0);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void one_bad_slice_leaves_all_unwritten(const test_rank *self)
{
    static float room[COLUMNS];
    static const struct {
        shc_parameter_slice slice;
        const char *named;
    } bad[] = {
        {{Q, 2, 0, 1, room, SHC_F32, COLUMNS, 0}, "dimension 2"},
        {{Q, 0, ROWS, 1, room, SHC_F32, COLUMNS, 0}, "pass the end"},
        {{Q, 0, 1, SIZE_MAX, room, SHC_F32, COLUMNS, 0}, "pass the end"},
        {{Q, 0, 0, 1, room, SHC_BF16, COLUMNS, 0}, "bf16"},
        {{Q, 0, 0, 1, NULL, SHC_F32, COLUMNS, 0}, "NULL"},
        {{Q, 0, 0, 1, room, SHC_F32, COLUMNS - 1, 0}, "do not fit"},
        {{Q, 1, 0, 1, room, SHC_F32, COLUMNS, SIZE_MAX / 2}, "do not fit"},
        {{Q, 1, 0, 2, room, SHC_F32, COLUMNS, 1}, "overlap"},
    };
    shc_comm *comm = rank_open(self, NULL);
    toy *net = attention(self, comm);
    for (size_t i = 0; i < SHC_COUNT_OF(bad); i++) {
        void *first = gpu_allocate(sizeof(float));
        shc_parameter_slice slices[] = {{BIAS, 0, 0, 1, first, SHC_F32, 1, 0}, bad[i].slice};
        expect_error(shc_model_gather_slices(net->model, slices, 2), SHC_ERR_ARGUMENT, "slice 1",
                     "p0", "[768, 640]", bad[i].named);
        expect_equal(toy_load(first, 0, SHC_F32), 0);
        gpu_free(first);
    }
    expect_error(shc_model_gather_slices(net->model, NULL, 1), SHC_ERR_ARGUMENT, "slices");
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_set_of_parameters_is_held_whole_or_not_at_all(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = attention(self, comm);
    shc_model *model = net->model;
    const void *data = NULL;
    expect_error(shc_model_acquire_parameters(model, (int[]){Q, 9}, 2), SHC_ERR_ARGUMENT, "9");
    expect_error(shc_model_acquire_parameters(model, NULL, 1), SHC_ERR_ARGUMENT, "parameters");
    expect_error(shc_model_data(model, Q, &data), SHC_ERR_STATE, "p0");

    const int set[] = {Q, Q + 1, BIAS, Q};
    expect_ok(shc_model_acquire_parameters(model, set, SHC_COUNT_OF(set)));
    expect_error(shc_model_release_parameters(model, (int[]){Q + 1, Q + 2}, 2), SHC_ERR_STATE,
                 "g2");
    for (size_t i = 0; i < SHC_COUNT_OF(set); i++) {
        toy_expect_values(net, set[i]);
    }
    expect_equal(toy_counters(net).gathers, 2);
    expect_ok(shc_model_release_parameters(model, set, SHC_COUNT_OF(set)));
    expect_equal(toy_counters(net).live_elements, 0);
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case slice_cases[] = {
    {CASE(rows_or_columns_land_in_a_fused_buffer), .on = ON_1 | ON_EACH_TRANSPORT,
     .full_on = ON_ALL},
    {CASE(only_the_owners_of_some_rows_are_asked), .on = ON_2X2},
    {CASE(any_dimension_can_be_sliced_and_gaps_are_left_alone), .on = ON_7 | ON_3_1_2},
    {CASE(one_bad_slice_leaves_all_unwritten), .on = ON_2},
    {CASE(a_set_of_parameters_is_held_whole_or_not_at_all), .on = ON_2 | ON_2X2},
    {0},
};
