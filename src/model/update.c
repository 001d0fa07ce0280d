/* The update: the only time when shards may be written, since no rank can be reading them. */
#include "engine/exchange.h"
#include "model/model.h"

shc_status shc_model_drain_reads(shc_model_state *state)
{
    SHC_TRY(shc_gathers_wait(state, NULL));
    return state->update_end != NULL ? shc_request_wait(&state->update_end) : SHC_OK;
}

static shc_status check_released(const shc_model *model, const char *function)
{
    for (int group = 0; group < model->declaration.group_count; group++) {
        if (model->state.groups[group].acquisitions > 0) {
            return shc_fail(
                SHC_ERR_STATE,
                "%s: group \"%s\" is still acquired, and would go stale: release it first",
                function, model->declaration.groups[group].name);
        }
    }
    return SHC_OK;
}

static shc_status settle_gradients(shc_model *model)
{
    shc_model_state *state = &model->state;
    shc_status status = shc_reducer_settle(&state->reducer, &state->device);
    return status == SHC_OK ? SHC_OK : shc_model_note(model, shc_model_drop_out(state, status));
}

shc_status shc_model_begin_update(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_gradients_check_submitted(model, __func__));
    SHC_TRY(check_released(model, __func__));
    shc_model_state *state = &model->state;
    shc_model_enter(model);
    shc_residents_drop_all(&state->residents);
    SHC_TRY(shc_model_leave(model, shc_model_drain_reads(state)));
    SHC_TRY(shc_gradients_finish(model));
    /* A rank that only finished its gradients has voted just as this one has, and may read on. The
     * tally is the barrier. */
    SHC_TRY(shc_measure_tally(model, __func__));
    SHC_TRY(settle_gradients(model));
    SHC_TRY(shc_measure_scale(model, __func__));
    state->has_submitted = false;
    state->frozen_may_have_changed = false;
    model->phase = SHC_MODEL_UPDATING;
    return SHC_OK;
}

static void refresh(shc_model_state *state, bool is_frozen)
{
    if (state->refreshes[is_frozen].piece_count > 0) {
        shc_window_read(state->window, &state->refreshes[is_frozen]);
    }
}

/* It waits for no rank but the owners of persistent parameters. The lock is held. */
static shc_status publish(shc_model *model, const char *function)
{
    shc_model_state *state = &model->state;
    uint8_t *changed = &state->frozen_may_have_changed;
    shc_options options = {.size = sizeof options, .label = function};
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .buffer = {changed, changed, 1},
                     .dtype = SHC_U8,
                     .op = SHC_MAX,
                     .options = &options,
                     .is_internal = true};
    SHC_TRY(shc_request_post(state->team.shards, &call, &state->update_end));
    shc_window_publish(state->window);
    model->phase = SHC_MODEL_TRAINING;
    refresh(state, false);
    if (state->refreshes[true].piece_count > 0) {
        SHC_TRY(shc_request_wait(&state->update_end));
        if (*changed) {
            refresh(state, true);
        }
    }
    SHC_TRY(shc_gathers_wait(state, NULL));
    shc_residents_rewind(&state->residents);
    shc_residents_look_ahead(&state->residents);
    return SHC_OK;
}

shc_status shc_model_end_update(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    shc_model_state *state = &model->state;
    shc_spans_zero_padding(model);
    if (state->team.replicas != NULL && shc_window_version(state->window) == 0) {
        SHC_TRY(shc_model_note(model, shc_exchange_agree(state->comm, __func__,
                                                         shc_compare_replicas(model, __func__))));
    }
    shc_window_mirror(state->window, &state->device);
    SHC_TRY(shc_model_await_stream(model, __func__));
    shc_gradients_forget(model);
    shc_model_enter(model);
    return shc_model_leave(model, publish(model, __func__));
}
