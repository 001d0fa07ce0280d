/* What each stage shards, accumulation, replicas, and the dtypes of gradients. */
#include "model/cases.h"

#include <stdlib.h>

#include "model/toy.h"

enum {
    GROUPS = 3,
    ELEMENTS = 192 * 64 /* which any number of ranks here divides without padding */
};

#define MODEL_BYTES (GROUPS * ELEMENTS * sizeof(float))

static void backward(toy *net, uint64_t seed)
{
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_read(net, group);
        toy_backward(net, group, seed);
    }
}

static void each_stage_shards_what_it_should(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage <= 3; stage++) {
        shc_model_config config = toy_config();
        config.stage = stage;
        toy *net = toy_stack(self, comm, config, GROUPS, ELEMENTS);
        rank_note("stage %d", stage);
        expect_equal(toy_info(net).shard_bytes, 2 * MODEL_BYTES / (stage == 0 ? 1 : self->ranks));
        expect_equal(toy_info(net).buffer_bytes, stage == 0 || stage == 3 ? 0 : MODEL_BYTES);
        expect_equal(toy_info(net).persistent_parameters, stage == 3 ? 0 : GROUPS);
        backward(net, 0);
        toy_step(net);
        toy_read_all(net);
        expect_equal(toy_counters(net).gathers, stage == 3 ? 2 * GROUPS : 0);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* They do so in the last pass, and not at its end. A step may be shorter or longer than planned. */
static void stages_0_and_1_reduce_once_for_all_passes(const test_rank *self)
{
    static const int passes[] = {4, 1, 5};
    static const int local_turns[] = {1, 1, 2};
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage <= 3; stage++) {
        shc_model_config config = toy_config();
        config.stage = stage;
        config.accumulation_steps = 4;
        config.gradient_op = self->ranks == 4 ? SHC_AVG : SHC_SUM;
        config.overlaps = false;
        toy *net = toy_stack(self, comm, config, GROUPS, ELEMENTS);
        for (size_t step = 0; step < SHC_COUNT_OF(passes); step++) {
            uint64_t before = toy_counters(net).bucket_turns;
            for (int pass = 1; pass <= passes[step]; pass++) {
                backward(net, (uint64_t)pass);
                rank_note("stage %d, pass %d", stage, pass);
                expect_equal(toy_counters(net).bucket_turns - before, stage < 2 ? pass / 4 : pass);
            }
            toy_step(net);
            expect_equal(toy_counters(net).bucket_turns - before,
                         stage < 2 ? local_turns[step] : passes[step]);
        }
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* A model of one parameter gets these gradients, one pass each, and returns their result. */
static double add_up(const test_rank *self, shc_comm *comm, shc_model_config config,
                     shc_dtype dtype, const double *gradients, int passes)
{
    config.accumulation_steps = passes;
    toy *net = toy_create(self, comm, config);
    toy_add(net, toy_add_group(net, 0), dtype, ELEMENTS);
    toy_commit(net);
    for (int pass = 0; pass < passes; pass++) {
        void *gradient = NULL;
        expect_ok(shc_model_gradient(net->model, 0, &gradient));
        toy_fill(gradient, dtype, ELEMENTS, gradients[pass]);
        expect_ok(shc_model_submit_gradients(net->model, 0));
    }
    shc_span span = SHC_SPAN_INIT;
    expect_ok(shc_model_begin_update(net->model));
    expect_ok(shc_model_parameter_span(net->model, 0, &span));
    double result = toy_load(span.gradient, span.elements - 1, span.gradient_dtype);
    expect_ok(shc_model_end_update(net->model));
    toy_destroy(net);
    return result;
}

static void passes_add_up_in_fp32_unless_the_config_says_otherwise(const test_rank *self)
{
    static const double gradients[] = {256, 1, 1, 1, 1};
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage <= 3; stage++) {
        shc_model_config config = SHC_MODEL_CONFIG_INIT;
        config.stage = stage;
        config.gradient_op = SHC_SUM;
        rank_note("stage %d", stage);
        expect_equal(add_up(self, comm, config, SHC_BF16, gradients, 5), 260 * self->ranks);
        config.gradient_dtype = SHC_BF16;
        expect_equal(add_up(self, comm, config, SHC_BF16, gradients, 5), 256 * self->ranks);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* On two hosts of two ranks. bf16 has neither 257 nor 259. */
static void the_communication_dtype_decides_what_is_rounded(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.gradient_op = SHC_SUM;
    double uneven = self->rank == 0 ? 256 : 1;
    expect_equal(add_up(self, comm, config, SHC_F32, &(double){257}, 1), 4 * 257);
    expect(add_up(self, comm, config, SHC_BF16, &uneven, 1) != 259, "bf16 did not travel");
    config.communication_dtype = SHC_F32;
    expect_equal(add_up(self, comm, config, SHC_BF16, &uneven, 1), 259);
    config.communication_dtype = SHC_BF16;
    expect_equal(add_up(self, comm, config, SHC_F32, &(double){257}, 1), 4 * 256);
    expect_equal(add_up(self, comm, config, SHC_F64, &(double){257}, 1), 4 * 257);
    expect_ok(shc_comm_destroy(comm));
}

static void predividing_lets_a_large_gradient_travel_as_f16(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.communication_dtype = SHC_F16;
    double gradient = 0x1p17;
    expect(add_up(self, comm, config, SHC_F32, &gradient, 1) > 1e300, "f16 did not overflow");
    config.predivide_factor = 8;
    expect_equal(add_up(self, comm, config, SHC_F32, &gradient, 1), 0x1p17);
    config.gradient_op = SHC_SUM;
    expect_equal(add_up(self, comm, config, SHC_F16, &(double){30000}, 1), 30000 * self->ranks);
    config.gradient_dtype = SHC_BF16;
    expect_equal(add_up(self, comm, config, SHC_F16, &(double){0x1p15}, 1), 0x1p15 * self->ranks);
    expect_ok(shc_comm_destroy(comm));
}

/* Horovod 1699, over passes. */
static void a_mean_of_f16_neither_overflows_nor_vanishes_at_any_stage(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    double tiny[64];
    for (size_t i = 0; i < SHC_COUNT_OF(tiny); i++) {
        tiny[i] = 0x1p-20;
    }
    for (int stage = 0; stage <= 3; stage++) {
        shc_model_config config = SHC_MODEL_CONFIG_INIT;
        config.stage = stage;
        rank_note("stage %d", stage);
        const double large[] = {30000, 30000, 30000, 30000};
        expect_equal(add_up(self, comm, config, SHC_F16, large, 4), 30000);
        expect(add_up(self, comm, config, SHC_F16, tiny, 64) == 0x1p-20, "a small mean is lost");
    }
    expect_ok(shc_comm_destroy(comm));
}

static void unscaling_never_happens_in_f16(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.gradient_dtype = SHC_F16;
    toy *net = toy_stack(self, comm, config, 1, ELEMENTS);
    expect_error(shc_model_set_loss_scale(net->model, 2), SHC_ERR_STATE, "f16", "loss_scale");
    toy_destroy(net);
    config.loss_scale = 0x1p16;
    expect(add_up(self, comm, config, SHC_F16, &(double){0x1p-12}, 1) == 0x1p-28, "it is lost");
    expect_ok(shc_comm_destroy(comm));
}

static void a_replica_on_each_host_gathers_without_the_network(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.shard_ranks = self->layout->host_sizes[0];
    config.gradient_op = SHC_AVG;
    toy *net = toy_stack(self, comm, config, GROUPS, ELEMENTS);
    expect_equal(toy_info(net).shard_bytes, 2 * MODEL_BYTES / (size_t)config.shard_ranks);
    for (uint64_t step = 0; step < 2; step++) {
        backward(net, step);
        toy_step(net);
    }
    toy_read_all(net);
    expect_equal(toy_counters(net).gathered_bytes, 3 * MODEL_BYTES);
    expect_equal(toy_counters(net).fetched_bytes, 0);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void replicas_that_start_apart_are_refused(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int shard_ranks = 1; shard_ranks <= 2; shard_ranks++) {
        shc_model_config config = toy_config();
        config.shard_ranks = shard_ranks;
        toy *net = toy_create(self, comm, config);
        toy_add(net, toy_add_group(net, 0), SHC_F32, ELEMENTS);
        toy_add(net, toy_add_group(net, 0), shard_ranks == 1 ? SHC_BF16 : SHC_I8, ELEMENTS);
        expect_ok(shc_model_commit(net->model));
        expect_ok(shc_model_begin_update(net->model));
        toy_set_values(net, 0);
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_parameter_span(net->model, 1, &span));
        if (self->rank == self->ranks - 1) {
            char *sixth = (char *)span.data + 5 * shc_dtype_size(span.dtype);
            toy_fill(sixth, span.dtype, 1, -toy_load(sixth, 0, span.dtype));
        }
        expect_error(shc_model_end_update(net->model), SHC_ERR_MISMATCH, "replicas", "g1");
        toy_set_values(net, 0);
        expect_ok(shc_model_end_update(net->model));
        toy_read_all(net);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_rank_that_never_finishes_is_named_in_every_replica(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    shc_model_config config = toy_config();
    config.shard_ranks = 2;
    toy *net = toy_stack(self, comm, config, GROUPS, ELEMENTS);
    int absent = self->ranks - 1;
    expect_ok(shc_comm_destroy(comm));
    backward(net, 0);
    rank_expect_timeout(self, absent,
                        self->rank != absent ? shc_model_begin_update(net->model) : SHC_OK);
    expect(shc_model_destroy(net->model) != SHC_OK, "a model that timed out ended well");
    free(net);
}

const rank_case stage_cases[] = {
    {CASE(each_stage_shards_what_it_should), .on = ON_EACH_TRANSPORT},
    {CASE(stages_0_and_1_reduce_once_for_all_passes), .on = ON_3 | ON_2X2},
    {CASE(passes_add_up_in_fp32_unless_the_config_says_otherwise), .on = ON_2 | ON_2X2},
    {CASE(the_communication_dtype_decides_what_is_rounded), .on = ON_2X2},
    {CASE(predividing_lets_a_large_gradient_travel_as_f16), .on = ON_2 | ON_2X2},
    {CASE(a_mean_of_f16_neither_overflows_nor_vanishes_at_any_stage), .on = ON_2 | ON_2X2},
    {CASE(unscaling_never_happens_in_f16), .on = ON_2 | ON_2X2},
    {CASE(a_replica_on_each_host_gathers_without_the_network), .on = ON_2X2 | ON_4X4,
     .full_on = ON_4X8},
    {CASE(replicas_that_start_apart_are_refused), .on = ON_2X2},
    {CASE(a_rank_that_never_finishes_is_named_in_every_replica), .on = ON_2X2},
    {0},
};
