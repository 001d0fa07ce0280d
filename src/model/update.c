/* The update: the only time when shards may be written, since no rank can be reading them. */
#include <string.h>

#include "base/dtype.h"
#include "base/hash.h"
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

enum {
    COMPARED_AT_ONCE = 512
};

/* Gives `count` if all ranks have the same. The greatest complement is that of the least value. */
static shc_status find_difference(shc_comm *comm, const char *label, bool is_internal,
                                  const int64_t *values, size_t count, size_t *first)
{
    int64_t most[COMPARED_AT_ONCE][2];
    for (size_t i = 0; i < count; i++) {
        most[i][0] = values[i];
        most[i][1] = ~values[i];
    }
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .buffer = {most, most, 2 * count},
                     .dtype = SHC_I64,
                     .op = SHC_MAX,
                     .options = &(shc_options){.size = sizeof(shc_options), .label = label},
                     .is_internal = is_internal};
    SHC_TRY(shc_exchange(comm, &call));
    for (*first = 0; *first < count && most[*first][0] == ~most[*first][1];) {
        ++*first;
    }
    return SHC_OK;
}

shc_status shc_model_compare(shc_model *model, const char *label, const int64_t *values,
                             size_t count, size_t *first_difference)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    if (count > 0) {
        SHC_REQUIRE(values);
    }
    SHC_REQUIRE(first_difference);
    /* The last batch is never full, so a rank with another count makes another call. */
    size_t done = 0;
    size_t found = 0;
    do {
        size_t batch = shc_min(count - done, COMPARED_AT_ONCE);
        const int64_t *next = batch > 0 ? values + done : NULL;
        SHC_TRY(shc_model_note(
            model, find_difference(model->state.comm, label, false, next, batch, &found)));
        done += found;
    } while (found == COMPARED_AT_ONCE);
    *first_difference = done;
    return SHC_OK;
}

/* A shard is a whole number of words. */
static shc_status fingerprint(shc_model *model, const char *function, const shc_flat *flat,
                              int64_t *result)
{
    size_t shard_bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
    uint64_t hash = 0;
    for (size_t done = 0; done < shard_bytes; done += SHC_BOUNCE_BYTES) {
        const char *data = shc_window_memory(model->state.window) + flat->shard_offset + done;
        size_t bytes = shc_min(shard_bytes - done, SHC_BOUNCE_BYTES);
        SHC_TRY(shc_model_fetch(model, function, &data, bytes));
        for (size_t at = 0; at < bytes; at += sizeof hash) {
            uint64_t word;
            memcpy(&word, data + at, sizeof word);
            hash = shc_hash_word(hash, word);
        }
    }
    *result = (int64_t)(hash >> 1);
    return SHC_OK;
}

/* Replicas that start apart, as from a seed for each rank, would stay so without a word. */
static shc_status compare_replicas(shc_model *model, const char *function)
{
    const shc_model_state *state = &model->state;
    const shc_flat *flats = state->layout.flats;
    for (size_t first = 0; first < (size_t)state->layout.flat_count; first += COMPARED_AT_ONCE) {
        size_t count = shc_min(COMPARED_AT_ONCE, (size_t)state->layout.flat_count - first);
        int64_t prints[COMPARED_AT_ONCE];
        for (size_t i = 0; i < count; i++) {
            SHC_TRY(fingerprint(model, function, &flats[first + i], &prints[i]));
        }
        size_t found = count;
        SHC_TRY(find_difference(state->team.replicas, function, true, prints, count, &found));
        if (found < count) {
            return shc_fail(SHC_ERR_MISMATCH,
                            "%s: the replicas have different first values in group \"%s\": let "
                            "each element depend on its index alone, or use shc_model_scatter()",
                            function, model->declaration.groups[flats[first + found].group].name);
        }
    }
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
        SHC_TRY(shc_model_note(
            model, shc_exchange_agree(state->comm, __func__, compare_replicas(model, __func__))));
    }
    shc_window_mirror(state->window, &state->device);
    SHC_TRY(shc_model_await_stream(model, __func__));
    shc_gradients_forget(model);
    shc_model_enter(model);
    return shc_model_leave(model, publish(model, __func__));
}
