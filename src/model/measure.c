/* What all ranks must know alike about a step's gradients: who has any, their norm, and their
 * scale. Each comes from one all-reduce, which gives every rank the same bits. */
#include <math.h>
#include <string.h>

#include "base/sized.h"
#include "engine/exchange.h"
#include "model/choices.h"
#include "model/model.h"

static shc_status combine(shc_model *model, const char *function, void *data, size_t count,
                          shc_dtype dtype, shc_op op)
{
    return shc_model_note(model,
                          shc_exchange_reduce(model->state.comm, function, data, count, dtype, op));
}

shc_status shc_measure_tally(shc_model *model, const char *function)
{
    shc_model_state *state = &model->state;
    shc_step_tally *tally = state->tally;
    int parameters = model->declaration.parameter_count;
    memcpy(tally->loss_scale, &model->loss_scale.value, sizeof tally->loss_scale);
    for (size_t i = 0; i < sizeof tally->loss_scale; i++) {
        tally->inverted_loss_scale[i] = (uint8_t)~tally->loss_scale[i];
    }
    SHC_TRY(combine(model, function, tally, sizeof *tally + (size_t)parameters, SHC_U8, SHC_MAX));
    for (size_t i = 0; i < sizeof tally->loss_scale; i++) {
        if (tally->inverted_loss_scale[i] + tally->loss_scale[i] != UINT8_MAX) {
            shc_gradients_forget(model);
            return shc_fail(SHC_ERR_MISMATCH,
                            "%s: the loss scale is %g on rank %d, but not on every rank, so this "
                            "step's gradients mean nothing and have been dropped",
                            function, model->loss_scale.value, state->comm->engine->job_rank);
        }
    }
    for (int p = 0; p < parameters; p++) {
        if (tally->has_gradient[p]) {
            tally->has_gradient[parameters + shc_flat_of(&state->layout, p)->span] = 1;
        }
    }
    return SHC_OK;
}

static shc_kernel_input shard_of(const shc_model_state *state, const shc_flat *flat)
{
    return (shc_kernel_input){state->reducer.shards + flat->gradient[SHC_GRADIENT_SHARD].offset,
                              flat->gradient[SHC_GRADIENT_SHARD].dtype};
}

/* Replicas have the same gradients, so each takes a part of every shard. */
static shc_status sum_own_squares(shc_model *model, const char *function, double *result)
{
    const shc_model_state *state = &model->state;
    const shc_comm *replicas = state->team.replicas;
    size_t parts = replicas != NULL ? (size_t)replicas->ranks : 1;
    size_t part = replicas != NULL ? (size_t)replicas->rank : 0;
    double *sum = state->gpu != NULL ? (double *)state->bounce : result;
    *sum = 0;
    for (int span = 0; span < state->layout.span_count; span++) {
        const shc_flat *flat = &state->layout.flats[state->layout.span_flats[span]];
        shc_kernel_input shard = shard_of(state, flat);
        size_t each = shc_divide_up(flat->shard_elements, parts);
        size_t first = shc_min(part * each, flat->shard_elements);
        shard.data = (const char *)shard.data + first * shc_dtype_size(shard.dtype);
        state->device.ops->add_squares(&state->device, sum, shard,
                                       shc_min(each, flat->shard_elements - first));
    }
    SHC_TRY(shc_model_await_stream(model, function));
    *result = *sum;
    return SHC_OK;
}

static int count_unused(const shc_model *model)
{
    int unused = 0;
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        unused += !shc_is_tied(&model->declaration, p) &&
                  !model->declaration.parameters[p].is_frozen &&
                  !model->state.tally->has_gradient[p];
    }
    return unused;
}

/* The shards are still multiplied by `scale`. */
static shc_status measure(shc_model *model, const char *function, double scale)
{
    double squares;
    SHC_TRY(sum_own_squares(model, function, &squares));
    SHC_TRY(combine(model, function, &squares, 1, SHC_F64, SHC_SUM));
    double norm = sqrt(squares) / scale;
    model->state.measures = (shc_gradient_info){
        .size = sizeof(shc_gradient_info),
        .norm = norm,
        .clip_factor = isfinite(norm) ? shc_clip_factor(&model->declaration.config, norm) : 1,
        .has_overflow = !isfinite(norm),
        .unused_parameters = count_unused(model),
    };
    return SHC_OK;
}

shc_status shc_measure_scale(shc_model *model, const char *function)
{
    const shc_model_config *config = &model->declaration.config;
    shc_model_state *state = &model->state;
    double scale = model->loss_scale.value;
    bool has_any =
        memchr(state->tally->has_gradient, 1, (size_t)model->declaration.parameter_count) != NULL;
    state->measures = (shc_gradient_info){0};
    if (!has_any ||
        (scale == 1 && config->max_gradient_norm == 0 && config->loss_scale_window == 0)) {
        return SHC_OK;
    }
    SHC_TRY(measure(model, function, scale));
    for (int span = 0; span < state->layout.span_count; span++) {
        const shc_flat *flat = &state->layout.flats[state->layout.span_flats[span]];
        shc_kernel_input shard = shard_of(state, flat);
        shc_device_convert(&state->device, (void *)shard.data, shard.dtype, shard,
                           flat->shard_elements, state->measures.clip_factor / scale);
    }
    model->loss_scale =
        shc_next_loss_scale(config, model->loss_scale, state->measures.has_overflow);
    return SHC_OK;
}

shc_status shc_model_measure_gradients(shc_model *model, shc_gradient_info *info)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    SHC_REQUIRE(info);
    const shc_gradient_info *measures = &model->state.measures;
    SHC_TRY(measures->size == 0 ? measure(model, __func__, 1) : SHC_OK);
    return shc_sized_write(info, measures, sizeof *measures, "info");
}

static bool has_f16_shards(const shc_layout *layout)
{
    for (int span = 0; span < layout->span_count; span++) {
        if (layout->flats[layout->span_flats[span]].gradient[SHC_GRADIENT_SHARD].dtype == SHC_F16) {
            return true;
        }
    }
    return false;
}

shc_status shc_model_set_loss_scale(shc_model *model, double scale)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_COMMITTED));
    SHC_TRY(shc_check_factor("scale", scale));
    if (scale != 1 && has_f16_shards(&model->state.layout)) {
        return shc_fail(SHC_ERR_STATE,
                        "%s: the optimizer gets f16 gradients, and small ones would vanish when "
                        "unscaled: set config->loss_scale, or config->gradient_dtype to SHC_F32",
                        __func__);
    }
    if (model->state.has_submitted && scale != model->loss_scale.value) {
        return shc_fail(SHC_ERR_STATE,
                        "%s: gradients have been submitted at a scale of %g: change it in an "
                        "update, or right after one",
                        __func__, model->loss_scale.value);
    }
    model->loss_scale.value = scale;
    return SHC_OK;
}
