/* The norm, clipping, overflow and the loss scale, on which all ranks must agree. */
#include "model/cases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/toy.h"
#include "support/numbers.h"

static toy *mixed_model(const test_rank *self, shc_comm *comm, shc_model_config config)
{
    config.parameter_persistence_elements = 10;
    toy *net = toy_create(self, comm, config);
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        toy_add(net, toy_add_group(net, 0), dtype, 4099);
        toy_add(net, net->groups - 1, dtype, 3);
    }
    toy_commit(net);
    return net;
}

static void backward(toy *net, uint64_t seed)
{
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_backward(net, group, seed);
    }
}

static shc_gradient_info begin_and_measure(const toy *net)
{
    shc_gradient_info own = SHC_GRADIENT_INFO_INIT;
    shc_gradient_info all[MOST_RANKS];
    expect_ok(shc_model_begin_update(net->model));
    expect_ok(shc_model_measure_gradients(net->model, &own));
    rank_exchange(net->self, &own, all, sizeof own);
    expect(memcmp(all, all + 1, (size_t)(net->self->ranks - 1) * sizeof own) == 0, // NOLINT
           "the ranks have measured differently");
    return own;
}

/* Ends the update, and leaves the values alone. */
static void skip_step(toy *net)
{
    expect_ok(shc_model_end_update(net->model));
    for (int i = 0; i < net->count; i++) {
        net->parameters[i].has_gradient = false;
        memset(net->parameters[i].gradient, 0, sizeof net->parameters[i].gradient);
    }
}

static void expect_scaled(const toy *net, double factor)
{
    for (int p = 0; p < net->count; p++) {
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_parameter_span(net->model, p, &span));
        void *gradient =
            rank_download(span.gradient, span.elements * shc_dtype_size(span.gradient_dtype));
        for (size_t i = 0; i < span.elements; i++) {
            double got = number_load(gradient, i, span.gradient_dtype);
            double wanted = factor * net->parameters[p].gradient[(span.first + i) % TOY_PERIOD];
            expect(fabs(got - wanted) <= 2e-7 * fabs(wanted), "p%d has %.9g for %.9g", p, got,
                   wanted);
        }
        free(gradient);
    }
}

static void gradients_are_unscaled_and_then_clipped(const test_rank *self)
{
    static const double limits[] = {0, 1.5, 1e9};
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage <= 3; stage += 3) {
        for (size_t i = 0; i < SHC_COUNT_OF(limits); i++) {
            shc_model_config config = toy_config();
            config.stage = stage;
            config.gradient_dtype = SHC_F32;
            config.loss_scale = 1024;
            config.max_gradient_norm = limits[i];
            toy *net = mixed_model(self, comm, config);
            backward(net, 0);
            shc_gradient_info info = begin_and_measure(net);
            double norm = toy_norm(net);
            double factor = limits[i] > 0 ? 1 / fmax(1, (norm + 1e-6) / limits[i]) : 1;
            expect((factor < 1) == (i == 1), "the test's limits are off");
            expect(fabs(info.norm / norm - 1) < 1e-12, "the norm is %g, not %g", info.norm, norm);
            expect(fabs(info.clip_factor / factor - 1) < 1e-12, "the factor is %g",
                   info.clip_factor);
            expect_scaled(net, factor);
            skip_step(net);
            toy_destroy(net);
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

/* One rank adds a value to the last element of a gradient of three. */
static void spoil(const toy *net, int rank, int parameter, double value)
{
    if (net->self->rank == rank) {
        shc_dtype dtype = net->parameters[parameter].dtype;
        char *gradient = gpu_allocate(3 * shc_dtype_size(dtype));
        toy_fill(gradient + 2 * shc_dtype_size(dtype), dtype, 1, value);
        expect_ok(shc_model_add_gradient(net->model, parameter, gradient, dtype, 1, &(size_t){3}));
        expect_ok(shc_model_submit_gradients(net->model, net->parameters[parameter].group));
        gpu_free(gradient);
    }
}

static void one_ranks_overflow_is_seen_by_all_and_lasts_one_step(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.shard_ranks = self->ranks == 6 ? 2 : 0;
    config.max_gradient_norm = 1e9;
    toy *net = mixed_model(self, comm, config);
    for (int parameter = 1; parameter < net->count; parameter += 2) {
        backward(net, 0);
        spoil(net, parameter % self->ranks, parameter, parameter % 4 == 1 ? NAN : -INFINITY);
        shc_gradient_info info = begin_and_measure(net);
        expect(info.has_overflow && !isfinite(info.norm) && info.clip_factor == 1,
               "the overflow of p%d is missed", parameter);
        skip_step(net);
        backward(net, 1);
        expect_equal(begin_and_measure(net).has_overflow, false);
        toy_expect_gradients(net);
        toy_descend(net);
    }
    spoil(net, 0, 1, 0x1p127);
    expect(begin_and_measure(net).norm == 0x1p127, "a finite gradient has overflowed");
    skip_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_dynamic_loss_scale_follows_the_overflows(const test_rank *self)
{
    /* x overflows, o does not, and - is an update with no gradients. */
    static const char steps[] = "xoxxxo-ooxxoo";
    static const double after[] = {8, 8, 4, 2, 2, 2, 2, 4, 4, 4, 2, 2, 4};
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.loss_scale = 8;
    config.min_loss_scale = 2;
    config.loss_scale_window = config.loss_scale_hysteresis = 2;
    toy *net = mixed_model(self, comm, config);
    for (size_t step = 0; steps[step] != '\0'; step++) {
        if (steps[step] == 'o') {
            backward(net, step);
            toy_step(net);
        } else {
            spoil(net, steps[step] == 'x' ? 1 : -1, 1, INFINITY);
            expect_ok(shc_model_begin_update(net->model));
            skip_step(net);
        }
        rank_note("step %zu", step);
        expect_equal(toy_info(net).loss_scale, after[step]);
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void the_loss_scale_changes_only_between_steps_and_on_all_ranks(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.gradient_dtype = SHC_F32;
    toy *net = mixed_model(self, comm, config);
    expect_error(shc_model_set_loss_scale(net->model, 0), SHC_ERR_ARGUMENT, "scale");
    expect_ok(shc_model_set_loss_scale(net->model, self->rank == 1 ? 32 : 16));
    toy_submit(net, 0, 7, 0); /* which the reference never sees */
    expect_error(shc_model_begin_update(net->model), SHC_ERR_MISMATCH, "loss scale");

    expect_ok(shc_model_set_loss_scale(net->model, 16));
    backward(net, 0);
    expect_error(shc_model_set_loss_scale(net->model, 4), SHC_ERR_STATE, "16");
    expect_ok(shc_model_begin_update(net->model));
    expect_ok(shc_model_set_loss_scale(net->model, 4));
    toy_expect_gradients(net);
    toy_descend(net);
    backward(net, 1);
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* PyTorch 158719 */
static void a_parameter_that_no_rank_used_has_no_gradient(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = mixed_model(self, comm, toy_config());
    backward(net, 0);
    toy_step(net);
    int user = self->ranks - 1;
    toy_account(net, user, 2, 1, 1 << 5);
    toy_submit(net, 2, 1, self->rank == user ? 1 << 5 : UINT64_MAX);
    expect_equal(begin_and_measure(net).unused_parameters, net->count - 1);
    toy_expect_gradients(net);
    for (int index = 0; index < toy_info(net).spans; index++) {
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_span(net->model, index, &span));
        expect_equal(span.has_gradient, index == 4);
    }
    toy_descend(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case scaling_cases[] = {
    {CASE(gradients_are_unscaled_and_then_clipped), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(one_ranks_overflow_is_seen_by_all_and_lasts_one_step), .on = ON_EACH_TRANSPORT},
    {CASE(a_dynamic_loss_scale_follows_the_overflows), .on = ON_2 | ON_2X2},
    {CASE(the_loss_scale_changes_only_between_steps_and_on_all_ranks), .on = ON_3},
    {CASE(a_parameter_that_no_rank_used_has_no_gradient), .on = ON_EACH_TRANSPORT},
    {0},
};
