/* Gradients are small whole numbers, so their sums are exact in any order and any dtype. */
#include "model/toy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

shc_model_config toy_config(void)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.parameter_persistence_elements = 0;
    config.prefetch_elements = config.max_reuse_elements = 0;
    config.gradient_op = SHC_SUM;
    config.gradient_dtype = SHC_DTYPE_DEFAULT;
    return config;
}

void toy_place(shc_model_config *config)
{
    config->memory = gpu_is_attached() ? SHC_MEMORY_CUDA : SHC_MEMORY_HOST;
    config->stream = gpu_stream();
    config->host_copy_bytes = gpu_is_wanted() ? 0 : config->host_copy_bytes;
}

toy *toy_create(const test_rank *self, shc_comm *comm, shc_model_config config)
{
    toy *net = rank_allocate(sizeof *net);
    toy_place(&config);
    net->self = self;
    net->config = config;
    expect_ok(shc_model_create(comm, &config, &net->model));
    return net;
}

int toy_add_group(toy *net, unsigned flags)
{
    char name[16];
    int group = -1;
    snprintf(name, sizeof name, "g%d", net->groups);
    expect_ok(shc_model_add_group(net->model, name, flags, &group));
    expect_equal(group, net->groups);
    return net->groups++;
}

int toy_add_shaped(toy *net, int group, shc_dtype dtype, int dimensions, const size_t *shape)
{
    char name[16];
    int parameter = -1;
    expect(net->count < TOY_MOST_PARAMETERS, "too many parameters");
    snprintf(name, sizeof name, "p%d", net->count);
    expect_ok(
        shc_model_add_parameter(net->model, group, name, dtype, dimensions, shape, &parameter));
    expect_equal(parameter, net->count);

    toy_parameter *added = &net->parameters[parameter];
    *added = (toy_parameter){.group = group,
                             .dtype = dtype,
                             .elements = 1,
                             .original = parameter,
                             .is_frozen = number_precision(dtype) == 0};
    for (int i = 0; i < dimensions; i++) {
        added->elements *= shape[i];
    }
    return net->count++;
}

int toy_add(toy *net, int group, shc_dtype dtype, size_t elements)
{
    return toy_add_shaped(net, group, dtype, 1, &elements);
}

int toy_tie(toy *net, int group, int original)
{
    char name[16];
    int parameter = -1;
    expect(net->count < TOY_MOST_PARAMETERS, "too many parameters");
    snprintf(name, sizeof name, "p%d", net->count);
    expect_ok(shc_model_add_tied_parameter(net->model, group, name, original, &parameter));
    expect_equal(parameter, net->count);
    net->parameters[parameter] = net->parameters[original];
    net->parameters[parameter].group = group;
    return net->count++;
}

static const toy_parameter *original_of(const toy *net, int parameter)
{
    return &net->parameters[net->parameters[parameter].original];
}

void toy_freeze(toy *net, int parameter)
{
    expect_ok(shc_model_freeze(net->model, parameter));
    net->parameters[net->parameters[parameter].original].is_frozen = true;
}

void toy_commit(toy *net)
{
    expect_ok(shc_model_commit(net->model));
    expect_ok(shc_model_begin_update(net->model));
    toy_set_values(net, 0);
    expect_ok(shc_model_end_update(net->model));
}

toy *toy_stack(const test_rank *self, shc_comm *comm, shc_model_config config, int groups,
               size_t elements)
{
    toy *net = toy_create(self, comm, config);
    for (int i = 0; i < groups; i++) {
        toy_add(net, toy_add_group(net, 0), SHC_F32, elements);
    }
    toy_commit(net);
    return net;
}

void toy_destroy(toy *net)
{
    expect_ok(shc_model_destroy(net->model));
    free(net);
}

shc_model_info toy_info(const toy *net)
{
    shc_model_info info = SHC_MODEL_INFO_INIT;
    expect_ok(shc_model_describe(net->model, &info));
    return info;
}

shc_model_counters toy_counters(const toy *net)
{
    shc_model_counters counters = SHC_MODEL_COUNTERS_INIT;
    expect_ok(shc_model_read_counters(net->model, &counters));
    return counters;
}

shc_parameter_info toy_parameter_info(const toy *net, int parameter)
{
    shc_parameter_info info = SHC_PARAMETER_INFO_INIT;
    expect_ok(shc_model_describe_parameter(net->model, parameter, &info));
    return info;
}

typedef struct repetition {
    shc_dtype dtype;
    size_t first;
    size_t count;
    double slack;
    double period[TOY_PERIOD];
} repetition;

static void write_repetition(gpu_arrays arrays, const void *argument)
{
    const repetition *of = argument;
    char *data = arrays.output;
    size_t bytes = shc_dtype_size(of->dtype);
    for (size_t i = 0; i < shc_min(of->count, TOY_PERIOD); i++) {
        number_store(data, i, of->dtype, of->period[(of->first + i) % TOY_PERIOD]);
    }
    for (size_t i = TOY_PERIOD; i < of->count; i += TOY_PERIOD) {
        memcpy(data + i * bytes, data, shc_min(TOY_PERIOD, of->count - i) * bytes);
    }
}

static void check_repetition(gpu_arrays arrays, const void *argument)
{
    const repetition *of = argument;
    const char *data = arrays.input;
    size_t bytes = shc_dtype_size(of->dtype);
    for (size_t start = 0; start < of->count; start += TOY_PERIOD) {
        size_t run = shc_min(TOY_PERIOD, of->count - start);
        if (start > 0 && memcmp(data + start * bytes, data, run * bytes) == 0) {
            continue;
        }
        for (size_t i = start; i < start + run; i++) {
            double got = number_load(data, i, of->dtype);
            double wanted = of->period[(of->first + i) % TOY_PERIOD];
            expect(fabs(got - wanted) <= of->slack, "element %zu is %.9g, and not %.9g",
                   of->first + i, got, wanted);
        }
    }
}

void toy_write(void *data, shc_dtype dtype, size_t first, size_t count,
               const double period[TOY_PERIOD])
{
    repetition of = {.dtype = dtype, .first = first, .count = count};
    gpu_arrays arrays = {.output = data, .output_bytes = count * shc_dtype_size(dtype)};
    memcpy(of.period, period, sizeof of.period);
    gpu_launch(write_repetition, arrays, &of, sizeof of);
}

void toy_expect(const void *data, shc_dtype dtype, size_t first, size_t count,
                const double period[TOY_PERIOD], double slack)
{
    repetition of = {.dtype = dtype, .first = first, .count = count, .slack = slack};
    gpu_arrays arrays = {.input = data, .input_bytes = count * shc_dtype_size(dtype)};
    memcpy(of.period, period, sizeof of.period);
    gpu_launch(check_repetition, arrays, &of, sizeof of);
}

void toy_fill(void *data, shc_dtype dtype, size_t count, double value)
{
    double period[TOY_PERIOD];
    for (size_t at = 0; at < TOY_PERIOD; at++) {
        period[at] = value;
    }
    toy_write(data, dtype, 0, count, period);
}

double toy_load(const void *data, size_t index, shc_dtype dtype)
{
    double room;
    gpu_read(&room, (const char *)data + index * shc_dtype_size(dtype), shc_dtype_size(dtype));
    return number_load(&room, 0, dtype);
}

static shc_span owned_part(const toy *net, int parameter)
{
    shc_span span = SHC_SPAN_INIT;
    expect_ok(shc_model_parameter_span(net->model, parameter, &span));
    expect_equal(span.dtype, net->parameters[parameter].dtype);
    expect(span.elements == 0 || span.first + span.elements <= net->parameters[parameter].elements,
           "the span of p%d passes its end", parameter);
    return span;
}

void toy_set_values(toy *net, uint64_t seed)
{
    for (int i = 0; i < net->count; i++) {
        toy_parameter *parameter = &net->parameters[i];
        for (size_t at = 0; at < TOY_PERIOD; at++) {
            parameter->values[at] = (double)(1 + number_hash(seed, (uint64_t)i, at) % 100);
        }
        shc_span span = owned_part(net, i);
        toy_write(span.data, span.dtype, span.first, span.elements, parameter->values);
    }
}

double toy_value(const toy *net, int parameter, size_t index)
{
    return original_of(net, parameter)->values[index % TOY_PERIOD];
}

void toy_expect_values(const toy *net, int parameter)
{
    const toy_parameter *wanted = original_of(net, parameter);
    const void *data = NULL;
    rank_note("the values of p%d, in g%d", parameter, wanted->group);
    expect_ok(shc_model_data(net->model, parameter, &data));
    expect_equal((uintptr_t)data % SHC_VIEW_ALIGNMENT, 0);
    toy_expect(data, wanted->dtype, 0, wanted->elements, wanted->values, 0);
}

void toy_read(const toy *net, int group)
{
    expect_ok(shc_model_acquire(net->model, group));
    for (int i = 0; i < net->count; i++) {
        if (net->parameters[i].group == group) {
            toy_expect_values(net, i);
        }
    }
    expect_ok(shc_model_release(net->model, group));
}

void toy_read_all(const toy *net)
{
    for (int group = 0; group < net->groups; group++) {
        toy_read(net, group);
    }
}

/* Writes what `rank` submits for a parameter, and returns false if it submits nothing. */
static bool make_gradient(const toy *net, int rank, int group, int parameter, uint64_t seed,
                          uint64_t skipped, double *period)
{
    const toy_parameter *about = &net->parameters[parameter];
    if (about->group != group || original_of(net, parameter)->is_frozen ||
        skipped >> parameter & 1) {
        return false;
    }
    uint64_t stream = number_hash(seed, (uint64_t)rank, (uint64_t)parameter);
    for (size_t at = 0; at < shc_min(about->elements, TOY_PERIOD); at++) {
        period[at] = number_within(number_hash(stream, at, 0), 2);
    }
    return true;
}

static void give_gradient(const toy *net, int parameter, const double *period)
{
    shc_parameter_info about = toy_parameter_info(net, parameter);
    void *gradient = NULL;
    if (net->adds_gradients) {
        shc_dtype dtype = about.dtype == SHC_F64 ? SHC_F64 : SHC_F32;
        gradient = gpu_allocate(about.elements * shc_dtype_size(dtype));
        toy_write(gradient, dtype, 0, about.elements, period);
        expect_ok(shc_model_add_gradient(net->model, parameter, gradient, dtype, about.dimensions,
                                         about.shape));
        gpu_free(gradient);
    } else {
        expect_ok(shc_model_gradient(net->model, parameter, &gradient));
        expect_equal((uintptr_t)gradient % SHC_VIEW_ALIGNMENT, 0);
        toy_write(gradient, about.dtype, 0, about.elements, period);
    }
}

void toy_submit(const toy *net, int group, uint64_t seed, uint64_t skipped)
{
    double loss_scale = toy_info(net).loss_scale;
    for (int i = 0; i < net->count; i++) {
        double period[TOY_PERIOD] = {0};
        if (make_gradient(net, net->self->rank, group, i, seed, skipped, period)) {
            for (size_t at = 0; at < shc_min(net->parameters[i].elements, TOY_PERIOD); at++) {
                period[at] *= loss_scale;
            }
            give_gradient(net, i, period);
        }
    }
    expect_ok(shc_model_submit_gradients(net->model, group));
}

void toy_account(toy *net, int rank, int group, uint64_t seed, uint64_t skipped)
{
    double divisor =
        net->config.gradient_op == SHC_AVG ? net->self->ranks * net->config.accumulation_steps : 1;
    for (int i = 0; i < net->count; i++) {
        double period[TOY_PERIOD];
        if (make_gradient(net, rank, group, i, seed, skipped, period)) {
            toy_parameter *original = &net->parameters[net->parameters[i].original];
            original->has_gradient = true;
            for (size_t at = 0; at < shc_min(original->elements, TOY_PERIOD); at++) {
                original->gradient[at] += period[at] / divisor;
            }
        }
    }
}

void toy_backward(toy *net, int group, uint64_t seed)
{
    toy_submit(net, group, seed, 0);
    for (int rank = 0; rank < net->self->ranks; rank++) {
        toy_account(net, rank, group, seed, 0);
    }
}

void toy_expect_gradients(const toy *net)
{
    int ranks = net->self->ranks;
    bool exact = net->config.gradient_op == SHC_SUM || (ranks & (ranks - 1)) == 0;
    for (int i = 0; i < net->count; i++) {
        shc_span span = owned_part(net, i);
        int precision = number_precision(span.dtype);
        rank_note("the gradient of p%d, in g%d", i, net->parameters[i].group);
        expect_equal(span.has_gradient, original_of(net, i)->has_gradient);
        expect(net->parameters[i].original == i || span.elements == 0, "a tied one has a shard");
        if (original_of(net, i)->is_frozen) {
            expect(span.gradient == NULL, "a frozen parameter has a gradient");
            continue;
        }
        bool keeps_own = net->config.gradient_dtype == SHC_DTYPE_DEFAULT || span.dtype == SHC_F64;
        shc_dtype chosen = keeps_own ? span.dtype : net->config.gradient_dtype;
        bool scales = net->config.loss_scale != 1 || net->config.loss_scale_window != 0;
        expect_equal(span.gradient_dtype, chosen == SHC_F16 && scales ? SHC_F32 : chosen);
        /* One inexact mean is at most 2 in size, and the reference rounds at every rank. */
        toy_expect(span.gradient, span.gradient_dtype, span.first, span.elements,
                   net->parameters[i].gradient, exact ? 0 : ldexp(16, -precision));
    }
}

double toy_norm(const toy *net)
{
    long double squares = 0;
    for (const toy_parameter *p = net->parameters; p < net->parameters + net->count; p++) {
        for (size_t at = 0; at < shc_min(p->elements, TOY_PERIOD); at++) {
            size_t repeats = shc_divide_up(p->elements - at, TOY_PERIOD);
            squares += (long double)repeats * p->gradient[at] * p->gradient[at];
        }
    }
    return sqrt((double)squares);
}

static void subtract(gpu_arrays arrays, const void *argument)
{
    const shc_span *span = argument;
    for (size_t i = 0; i < span->elements; i++) {
        number_store(arrays.output, i, span->dtype,
                     number_load(arrays.output, i, span->dtype) -
                         number_load(arrays.input, i, span->gradient_dtype));
    }
}

static void descend(shc_span span)
{
    gpu_arrays arrays = {span.data, span.elements * shc_dtype_size(span.dtype), span.gradient,
                         span.elements * shc_dtype_size(span.gradient_dtype)};
    if (span.has_gradient) {
        gpu_launch(subtract, arrays, &span, sizeof span);
    }
}

void toy_descend(toy *net)
{
    for (int i = 0; i < toy_info(net).spans; i++) {
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_span(net->model, i, &span));
        descend(span);
    }
    expect_ok(shc_model_end_update(net->model));

    for (int i = 0; i < net->count; i++) {
        toy_parameter *parameter = &net->parameters[i];
        parameter->has_gradient = false;
        for (size_t at = 0; at < TOY_PERIOD; at++) {
            parameter->values[at] =
                number_round(parameter->dtype, parameter->values[at] - parameter->gradient[at]);
            parameter->gradient[at] = 0;
        }
    }
}

void toy_step(toy *net)
{
    expect_ok(shc_model_begin_update(net->model));
    toy_expect_gradients(net);
    toy_descend(net);
}
