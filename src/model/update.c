/* The update: the only time when shards may be written, since no rank can be reading them. */
#include "base/dtype.h"
#include "base/sized.h"
#include "model/model.h"

static shc_status post_barrier(shc_comm *comm, const char *function, shc_request **request)
{
    shc_options options = {.size = sizeof options, .label = function};
    return shc_request_post(
        comm,
        &(shc_call){
            .kind = SHC_CALL_BARRIER, .dtype = SHC_U8, .options = &options, .is_internal = true},
        request);
}

shc_status shc_model_drain(shc_model *model)
{
    shc_model_state *state = &model->state;
    SHC_TRY(shc_window_wait(state->window, NULL));
    SHC_TRY(shc_turns_finish(&state->turns));
    return state->update_end != NULL ? shc_request_wait(&state->update_end) : SHC_OK;
}

static shc_status begin(shc_model *model, const char *function)
{
    shc_model_state *state = &model->state;
    SHC_TRY(shc_model_drain(model));
    for (int group = 0; group < model->declaration.group_count; group++) {
        shc_pool_give(&state->groups[group].gathered);
    }
    /* A rank that only finished its gradients has voted just as this one has, and may read on. */
    shc_request *barrier;
    SHC_TRY(post_barrier(state->comm, function, &barrier));
    SHC_TRY(shc_request_wait(&barrier));
    model->phase = SHC_MODEL_UPDATING;
    return SHC_OK;
}

shc_status shc_model_begin_update(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_model_check_submitted(model, __func__));
    for (int group = 0; group < model->declaration.group_count; group++) {
        if (model->state.groups[group].holds > 0) {
            return shc_fail(
                SHC_ERR_STATE,
                "%s: group \"%s\" is still acquired, and would go stale: release it first",
                __func__, model->declaration.groups[group].name);
        }
    }
    shc_model_enter(model);
    return shc_model_leave(model, begin(model, __func__));
}

/* This rank's part of elements [start, end) of a flat. `first` counts from `start`. */
static shc_span find_span(const shc_model_state *state, const shc_flat *flat, size_t start,
                          size_t end)
{
    size_t own_start = (size_t)state->comm->rank * flat->shard_elements;
    size_t own_end = own_start + flat->shard_elements;
    size_t from = shc_min(shc_max(start, own_start), own_end);
    size_t to = shc_min(shc_max(end, own_start), own_end);
    shc_span span = {
        .data = shc_window_memory(state->window) + flat->shard_offset +
                (from - own_start) * shc_dtype_bytes(flat->dtype),
        .dtype = flat->dtype,
        .gradient_dtype = flat->gradient_dtype,
        .first = from < to ? from - start : 0,
        .elements = to - from,
    };
    if (flat->gradient_dtype != SHC_DTYPE_DEFAULT) {
        span.gradient = state->turns.gradient_shards + flat->gradient_shard_offset +
                        (from - own_start) * shc_dtype_bytes(flat->gradient_dtype);
    }
    return span;
}

shc_status shc_model_span(shc_model *model, int index, shc_span *span)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    SHC_REQUIRE(span);
    const shc_layout *layout = &model->state.layout;
    if (index < 0 || index >= layout->flat_count) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: index is %d, but the model has %d spans", __func__,
                        index, layout->flat_count);
    }
    shc_span answer = find_span(&model->state, &layout->flats[index], 0, SIZE_MAX);
    return shc_sized_write(span, &answer, sizeof answer, "span");
}

shc_status shc_model_parameter_span(shc_model *model, int parameter, shc_span *span)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    SHC_REQUIRE(span);
    const shc_layout *layout = &model->state.layout;
    const shc_slot *slot = &layout->slots[parameter];
    shc_span answer = find_span(&model->state, &layout->flats[slot->flat], slot->start,
                                slot->start + model->declaration.parameters[parameter].elements);
    return shc_sized_write(span, &answer, sizeof answer, "span");
}

/* An optimizer that works on flat spans may have written anything there. */
static void zero_padding(const shc_model *model)
{
    const shc_model_state *state = &model->state;
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        const shc_slot *slot = &state->layout.slots[p];
        shc_span padding =
            find_span(state, &state->layout.flats[slot->flat],
                      slot->start + model->declaration.parameters[p].elements, slot->padded_end);
        state->device.zero(padding.data, padding.elements * shc_dtype_bytes(padding.dtype));
    }
}

/* It waits for no rank but the owners of persistent parameters. */
static shc_status end(shc_model *model, const char *function)
{
    shc_model_state *state = &model->state;
    SHC_TRY(post_barrier(state->comm, function, &state->update_end));
    shc_turns_reset(&state->turns);
    shc_window_publish(state->window);
    model->phase = SHC_MODEL_TRAINING;
    if (state->refresh.piece_count > 0) {
        shc_window_read(state->window, &state->refresh);
    }
    return shc_window_wait(state->window, NULL);
}

shc_status shc_model_end_update(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    zero_padding(model);
    shc_model_enter(model);
    return shc_model_leave(model, end(model, __func__));
}
