/* The model that checkpoints are tested on. */
#include "model/checkpoint/specimen.h"

#include <stdlib.h>

#include "model/toy.h"
#include "support/numbers.h"

enum {
    VALUES = -1 /* in place of a state's index */
};

specimen_form specimen_usual(void)
{
    specimen_form form = {
        .config = SHC_MODEL_CONFIG_INIT,
        .parameters =
            {
                [EMBEDDING] = {"base.embedding", SHC_F32, 2, .shape = {41, 17}},
                [EMPTY] = {"base.empty", SHC_F32, 2, .shape = {0, 8}},
                [SCALAR] = {"base.scalar", SHC_F32, 0, .shape = {0}},
                [WEIGHT] = {"base.weight", SHC_BF16, 2, .shape = {23, 19}},
                [BIAS] = {"base.bias", SHC_BF16, 1, .shape = {3}},
                [GAIN] = {"base.gain", SHC_F16, 1, .shape = {150}},
                [EXACT] = {"base.exact", SHC_F64, 1, .shape = {70}},
                [FROZEN] = {"base.frozen", SHC_F32, 1, .shape = {200}, .is_frozen = true},
                [POSITIONS] = {"base.positions", SHC_I64, 2, .shape = {2, 20}, .is_frozen = true},
                [COUNTS] = {"base.counts", SHC_I32, 1, .shape = {5}, .is_frozen = true},
                [SIGNS] = {"base.signs", SHC_I8, 1, .shape = {9}, .is_frozen = true},
                [CODES] = {"base.codes", SHC_U8, 1, .shape = {777}, .is_frozen = true},
                [ODD_NAME] = {"base.\"%s\\/\n\x1b\xc3\xa9\xf0\x9f\x98\x80", SHC_F32, 1,
                              .shape = {2}},
                [HEAD] = {"head", .is_tied = true},
            },
        .states = {{"exp_avg", SHC_F32, NULL}, {"exp_avg_sq", SHC_BF16, NULL}},
    };
    form.config.parameter_persistence_elements = 100;
    form.config.loss_scale_window = 1000000; /* dynamic, though no test lasts until it changes */
    return form;
}

/* Every dtype holds these exactly. */
static double value_of(int parameter, int state, uint64_t step, size_t index, shc_dtype dtype)
{
    double whole = (double)((7 * index + 13 * (size_t)parameter + 29 * (size_t)(state + 1) +
                             5 * (step % 101)) %
                            101);
    return number_precision(dtype) > 0 ? (whole - 50) / 4 : whole;
}

/* Elements `first` to `first + count` of a parameter, or of one of its states. */
typedef struct stretch {
    int parameter;
    int state;
    uint64_t step;
    shc_dtype dtype;
    size_t first;
    size_t count;
} stretch;

static void write_values(gpu_arrays arrays, const void *argument)
{
    const stretch *of = argument;
    for (size_t i = 0; i < of->count; i++) {
        number_store(arrays.output, i, of->dtype,
                     value_of(of->parameter, of->state, of->step, of->first + i, of->dtype));
    }
}

static void check_values(gpu_arrays arrays, const void *argument)
{
    const stretch *of = argument;
    for (size_t i = 0; i < of->count; i++) {
        double wanted = value_of(of->parameter, of->state, of->step, of->first + i, of->dtype);
        double got = number_load(arrays.input, i, of->dtype);
        expect(got == wanted, "element %zu of parameter %d, state %d, is %g, and not %g",
               of->first + i, of->parameter, of->state, got, wanted);
    }
}

static void write_stretch(void *data, stretch of)
{
    gpu_arrays arrays = {.output = data, .output_bytes = of.count * shc_dtype_size(of.dtype)};
    gpu_launch(write_values, arrays, &of, sizeof of);
}

static void expect_stretch(const void *data, stretch of)
{
    gpu_arrays arrays = {.input = data, .input_bytes = of.count * shc_dtype_size(of.dtype)};
    gpu_launch(check_values, arrays, &of, sizeof of);
}

static void declare(specimen *net)
{
    int groups[3];
    expect_ok(shc_model_add_group(net->model, "first", 0, &groups[0]));
    expect_ok(shc_model_add_group(net->model, "middle", 0, &groups[1]));
    expect_ok(shc_model_add_group(net->model, "last", 0, &groups[2]));
    for (int p = 0; p < SPECIMEN_PARAMETERS; p++) {
        const specimen_parameter *row = &net->form.parameters[p];
        int group = groups[(p >= WEIGHT) + (p >= ODD_NAME)];
        if (row->name != NULL && row->is_tied) {
            expect_ok(shc_model_add_tied_parameter(net->model, group, row->name,
                                                   net->numbers[EMBEDDING], &net->numbers[p]));
        } else if (row->name != NULL) {
            expect_ok(shc_model_add_parameter(net->model, group, row->name, row->dtype,
                                              row->dimensions, row->shape, &net->numbers[p]));
            expect_ok(row->is_frozen ? shc_model_freeze(net->model, net->numbers[p]) : SHC_OK);
        }
    }
}

static shc_model_info info_of(const specimen *net)
{
    shc_model_info info = SHC_MODEL_INFO_INIT;
    expect_ok(shc_model_describe(net->model, &info));
    return info;
}

specimen *specimen_create(shc_comm *comm, specimen_form form)
{
    specimen *net = rank_allocate(sizeof *net);
    toy_place(&form.config);
    net->form = form;
    expect_ok(shc_model_create(comm, &form.config, &net->model));
    declare(net);
    expect_ok(shc_model_commit(net->model));
    expect_ok(shc_model_begin_update(net->model));
    net->spans = info_of(net).spans;
    for (int s = 0; s < SPECIMEN_STATES; s++) {
        void **arrays = rank_allocate((size_t)net->spans * sizeof *arrays);
        for (int i = 0; i < net->spans; i++) {
            shc_span span = SHC_SPAN_INIT;
            expect_ok(shc_model_span(net->model, i, &span));
            arrays[i] = gpu_allocate(span.elements * shc_dtype_size(form.states[s].dtype));
        }
        net->form.states[s].spans = arrays;
    }
    net->checkpoint = (shc_checkpoint)SHC_CHECKPOINT_INIT;
    net->checkpoint.states = net->form.states;
    net->checkpoint.state_count = SPECIMEN_STATES;
    return net;
}

void specimen_destroy(specimen *net)
{
    expect_ok(shc_model_end_update(net->model));
    expect_ok(shc_model_destroy(net->model));
    for (int s = 0; s < SPECIMEN_STATES; s++) {
        for (int i = 0; i < net->spans; i++) {
            gpu_free(net->form.states[s].spans[i]);
        }
        free((void *)net->form.states[s].spans);
    }
    free(net);
}

/* Empty for one that is left out. */
static shc_span span_of(const specimen *net, int parameter)
{
    shc_span span = SHC_SPAN_INIT;
    if (net->form.parameters[parameter].name != NULL) {
        expect_ok(shc_model_parameter_span(net->model, net->numbers[parameter], &span));
    }
    return span;
}

static void *part_of(const shc_optimizer_state *state, const shc_span *span)
{
    return (char *)state->spans[span->flat_index] + span->flat_first * shc_dtype_size(state->dtype);
}

void specimen_set(specimen *net, uint64_t step)
{
    for (int p = 0; p < SPECIMEN_PARAMETERS; p++) {
        shc_span span = span_of(net, p);
        write_stretch(span.data, (stretch){p, VALUES, step, span.dtype, span.first, span.elements});
        for (int s = 0; s < SPECIMEN_STATES && span.elements > 0 && span.flat_index >= 0; s++) {
            const shc_optimizer_state *state = &net->form.states[s];
            write_stretch(part_of(state, &span),
                          (stretch){p, s, step, state->dtype, span.first, span.elements});
        }
    }
    net->checkpoint.step = step;
    expect_ok(shc_model_set_loss_scale(net->model, (double)(step % 101) + 0.1));
}

static void expect_parameter(const specimen *net, int parameter, uint64_t step)
{
    shc_parameter_info info = SHC_PARAMETER_INFO_INIT;
    const void *data;
    expect_ok(shc_model_describe_parameter(net->model, net->numbers[parameter], &info));
    expect_ok(shc_model_acquire(net->model, info.group));
    expect_ok(shc_model_data(net->model, net->numbers[parameter], &data));
    int original = net->form.parameters[parameter].is_tied ? EMBEDDING : parameter;
    expect_stretch(data, (stretch){original, VALUES, step, info.dtype, 0, info.elements});
    expect_ok(shc_model_release(net->model, info.group));
}

void specimen_expect_values(const specimen *net, uint64_t step)
{
    expect_ok(shc_model_end_update(net->model));
    for (int p = 0; p < SPECIMEN_PARAMETERS; p++) {
        if (net->form.parameters[p].name != NULL) {
            expect_parameter(net, p, step);
        }
    }
    expect_ok(shc_model_begin_update(net->model));
}

void specimen_expect_loss_scale(const specimen *net, uint64_t step)
{
    double scale = info_of(net).loss_scale;
    expect(scale == (double)(step % 101) + 0.1, "the loss scale is %.17g", scale);
}

void specimen_expect_states(const specimen *net, uint64_t step)
{
    for (int p = 0; p < SPECIMEN_PARAMETERS; p++) {
        shc_span span = net->form.parameters[p].is_frozen ? (shc_span){0} : span_of(net, p);
        for (int s = 0; s < SPECIMEN_STATES && span.elements > 0; s++) {
            const shc_optimizer_state *state = &net->form.states[s];
            expect_stretch(part_of(state, &span),
                           (stretch){p, s, step, state->dtype, span.first, span.elements});
        }
    }
    specimen_expect_loss_scale(net, step);
}

void specimen_save(shc_comm *comm, specimen_form form, const char *path, uint64_t step)
{
    specimen *net = specimen_create(comm, form);
    specimen_set(net, step);
    expect_ok(shc_model_save(net->model, path, &net->checkpoint));
    specimen_destroy(net);
}

uint64_t specimen_load(shc_comm *comm, specimen_form form, const char *path)
{
    specimen *net = specimen_create(comm, form);
    /* So that even what is frozen has been gathered with other values. */
    specimen_set(net, 100);
    specimen_expect_values(net, 100);
    expect_ok(shc_model_load(net->model, path, &net->checkpoint));
    uint64_t step = net->checkpoint.step;
    specimen_expect_states(net, step);
    specimen_expect_values(net, step);
    specimen_destroy(net);
    return step;
}
