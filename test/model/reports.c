/* Failures that users of other libraries reported, each from its configuration to its steps. */
#include "model/cases.h"

#include <stdlib.h>
#include <string.h>

#include "model/toy.h"
#include "support/numbers.h"

static shc_model_config parse(const char *text)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.gradient_op = SHC_SUM; /* a mean is exact only for some numbers of ranks */
    expect_ok(shc_model_config_parse(&config, text, strlen(text), NULL, 0));
    return config;
}

static const char *address_of(const toy *net, int parameter)
{
    const void *data = NULL;
    expect_ok(shc_model_data(net->model, parameter, &data));
    return data;
}

/* DeepSpeed 6719: a compiler traces LayerNorm's backward at any moment, outside every hook. */
static void a_layer_norm_is_there_with_its_shape_at_every_moment(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(
        self, comm, parse("{\"zero_optimization\": {\"stage\": 3, \"overlap_comm\": false},}"));
    int linear = toy_add_shaped(net, toy_add_group(net, 0), SHC_F32, 2, (size_t[]){512, 256});
    int norm = toy_add(net, 0, SHC_F32, 512);
    expect_ok(shc_model_commit(net->model));
    const char *first = address_of(net, norm);
    for (int moment = 0; moment < 9; moment++) {
        toy_expect_values(net, norm);
        expect(address_of(net, norm) == first, "the weight has moved");
        expect_equal(toy_parameter_info(net, norm).shape[0], 512);
        expect_equal(toy_parameter_info(net, linear).shape[1], 256);
        if (moment % 3 == 0) {
            toy_read(net, 0);
        } else if (moment % 3 == 1) {
            toy_backward(net, 0, (uint64_t)moment);
        } else {
            toy_step(net);
        }
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* ColossalAI 1092: cuDNN wants a GRU's weights in one buffer, from forward through backward. */
static void a_gru_is_held_in_one_buffer_and_refuses_an_empty_gradient(const test_rank *self)
{
    static const size_t shapes[4][2] = {{768, 512}, {768, 256}, {768}, {768}};
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.gradient_op = SHC_SUM;
    config.bucket_bytes = 25 * MIB;
    config.communication_dtype = SHC_F32;
    config.predivide_factor = 2;
    toy *net = toy_create(self, comm, config);
    int gru = toy_add_group(net, SHC_GROUP_CONTIGUOUS);
    for (int i = 0; i < 8; i++) { /* both directions */
        toy_add_shaped(net, gru, SHC_F16, i % 4 < 2 ? 2 : 1, shapes[i % 4]);
    }
    int head = toy_add_group(net, 0);
    toy_add(net, head, SHC_F16, 200000);
    toy_commit(net);
    for (uint64_t step = 0; step < 2; step++) {
        expect_ok(shc_model_acquire(net->model, gru));
        const char *next = address_of(net, 0);
        toy_read(net, head);
        toy_backward(net, head, step);
        for (int i = 0; i < 8; i++) {
            toy_expect_values(net, i);
            expect(address_of(net, i) == next, "p%d does not follow the one before", i);
            next += 2 * net->parameters[i].elements;
        }
        expect_error(shc_model_add_gradient(net->model, 0, next, SHC_F16, 1, (size_t[]){0}),
                     SHC_ERR_ARGUMENT, "p0", "[768, 512]", "[0]");
        expect_error(shc_model_add_gradient(net->model, 0, next, SHC_F16, 2, (size_t[]){512, 768}),
                     SHC_ERR_ARGUMENT, "p0", "[768, 512]", "[512, 768]");
        toy_backward(net, gru, step);
        expect_ok(shc_model_release(net->model, gru));
        toy_step(net);
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* A recurrent layer gives one gradient for each time step. */
static void gradients_that_are_handed_in_add_up(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add_shaped(net, toy_add_group(net, 0), SHC_BF16, 2, (size_t[]){2, 3});
    toy_commit(net);
    const float values[] = {1, 2, 3, 4, 5, 6};
    void *gradient = gpu_upload(values, sizeof values);
    expect_error(shc_model_add_gradient(net->model, 0, gradient, SHC_I32, 2, (size_t[]){2, 3}),
                 SHC_ERR_ARGUMENT, "p0", "i32");
    expect_error(shc_model_add_gradient(net->model, 0, NULL, SHC_F32, 2, (size_t[]){2, 3}),
                 SHC_ERR_ARGUMENT, "gradient");
    for (int time = 0; time < 3; time++) {
        expect_ok(shc_model_add_gradient(net->model, 0, gradient, SHC_F32, 2, (size_t[]){2, 3}));
    }
    expect_ok(shc_model_submit_gradients(net->model, 0));
    net->parameters[0].has_gradient = true;
    for (size_t i = 0; i < SHC_COUNT_OF(values); i++) {
        net->parameters[0].gradient[i] = 3.0 * values[i] * self->ranks;
    }
    toy_step(net);
    gpu_free(gradient);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* DeepSpeed 2700. toy.c checks the address of every view that it touches. */
static void three_elements_shift_nothing_that_follows(const test_rank *self)
{
    static const size_t sizes[] = {3, 64 * 64, 1, 130};
    shc_comm *comm = rank_open(self, NULL);
    toy *net =
        toy_create(self, comm,
                   parse("{\"bf16\": {\"enabled\": true}, \"zero_optimization\": {\"stage\": "
                         "2}, \"data_types\": {\"grad_accum_dtype\": \"bf16\"}, "
                         "\"communication_data_type\": \"bfp16\"}"));
    toy_add_group(net, 0);
    for (size_t i = 0; i < SHC_COUNT_OF(sizes); i++) {
        toy_parameter *added = &net->parameters[toy_add(net, 0, SHC_DTYPE_DEFAULT, sizes[i])];
        added->dtype = SHC_BF16;
        added->is_frozen = false;
    }
    toy_commit(net);
    toy_backward(net, 0, 0);
    toy_step(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case report_cases[] = {
    {CASE(a_layer_norm_is_there_with_its_shape_at_every_moment), .on = ON_EACH_TRANSPORT},
    {CASE(a_gru_is_held_in_one_buffer_and_refuses_an_empty_gradient), .on = ON_EACH_TRANSPORT},
    {CASE(gradients_that_are_handed_in_add_up), .on = ON_3},
    {CASE(three_elements_shift_nothing_that_follows), .on = ON_1 | ON_7 | ON_3_1_2},
    {0},
};
