/* Brings a declared model to life, and ends it. */
#include <stdlib.h>
#include <string.h>

#include "engine/exchange.h"
#include "model/model.h"
#include "model/persistence.h"

static const char COMMIT[] = "shc_model_commit";

/* Both texts end with the same last line, so they cannot differ only in length. */
static shc_status compare_lines(const char *ours, size_t our_bytes, const char *theirs,
                                size_t their_bytes)
{
    for (size_t at = 0; at < shc_min(our_bytes, their_bytes); at += strlen(ours + at) + 1) {
        if (strcmp(ours + at, theirs + at) != 0) {
            return shc_fail(SHC_ERR_MISMATCH, "mismatch: its model has %s, where rank 0's has %s",
                            ours + at, theirs + at);
        }
    }
    return SHC_OK;
}

static shc_status compare_with_first_rank(shc_comm *comm, const char *ours, size_t our_bytes)
{
    size_t bytes = our_bytes;
    SHC_TRY(shc_exchange_broadcast(comm, COMMIT, &bytes, sizeof bytes, 0));
    char *theirs = malloc(bytes);
    if (theirs == NULL) {
        return shc_exchange_agree(
            comm, COMMIT,
            shc_fail(SHC_ERR_MEMORY, "out of memory for rank 0's list of parameters"));
    }
    memcpy(theirs, ours, shc_min(bytes, our_bytes));
    shc_status status = shc_exchange_agree(comm, COMMIT, SHC_OK);
    if (status == SHC_OK) {
        status = shc_exchange_broadcast(comm, COMMIT, theirs, bytes, 0);
    }
    if (status == SHC_OK) {
        status = shc_exchange_agree(comm, COMMIT, compare_lines(ours, our_bytes, theirs, bytes));
    }
    free(theirs);
    return status;
}

static shc_status check_declarations_agree(const shc_model *model)
{
    char *text;
    size_t bytes = 0;
    shc_status status = shc_exchange_agree(
        model->parent, COMMIT, shc_declaration_write(&model->declaration, &text, &bytes));
    if (status == SHC_OK) {
        status = compare_with_first_rank(model->parent, text, bytes);
    }
    free(text);
    return status;
}

/* All that needs no other rank. */
static shc_status build(shc_model *model)
{
    const shc_declaration *declaration = &model->declaration;
    shc_model_state *state = &model->state;
    shc_layout *layout = &state->layout;
    SHC_TRY(shc_model_open_memory(model));
    state->pool.device = &state->device;
    SHC_TRY(shc_layout_build(layout, declaration, state->comm->spans_hosts));
    shc_layout_announce(layout, declaration->group_count, &state->pool);
    shc_gradients_announce(model);

    size_t parameters = (size_t)declaration->parameter_count;
    state->groups = calloc((size_t)declaration->group_count + 1, sizeof *state->groups);
    state->parameters = calloc(parameters + 1, sizeof *state->parameters);
    state->pieces = calloc((size_t)layout->flat_count + 1, sizeof *state->pieces);
    state->tally = calloc(1, sizeof *state->tally + parameters + (size_t)layout->span_count);
    if (state->groups == NULL || state->parameters == NULL || state->pieces == NULL ||
        state->tally == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the state of %zu parameters",
                        parameters);
    }
    if (layout->persistent_bytes > 0) {
        SHC_TRY(shc_device_allocate(&state->device, layout->persistent_bytes, &state->persistent));
    }
    SHC_TRY(shc_gathers_start(model));
    state->reducer = (shc_reducer){.team = &state->team,
                                   .declaration = declaration,
                                   .layout = layout,
                                   .counters = &state->counters};
    SHC_TRY(shc_reducer_open(&state->reducer, &state->device, state->gpu));
    return shc_turns_start(&state->turns, &state->reducer);
}

static shc_status share_memory(shc_model *model)
{
    shc_model_state *state = &model->state;
    size_t host_copy_bytes = model->declaration.config.host_copy_bytes;
    SHC_TRY(shc_window_create(state->team.shards, COMMIT, &state->device, state->layout.shard_bytes,
                              &state->window));
    return host_copy_bytes == 0
               ? SHC_OK
               : shc_host_copies_open(&state->host_copies, state->team.shards, COMMIT,
                                      host_copy_bytes, model->declaration.group_count);
}

static shc_status start(shc_model *model)
{
    shc_model_state *state = &model->state;
    SHC_TRY(
        shc_team_form(&state->team, model->parent, COMMIT, model->declaration.config.shard_ranks));
    state->comm = state->team.all;
    SHC_TRY(shc_exchange_agree(state->comm, COMMIT, build(model)));
    shc_status status = share_memory(model);
    if (status == SHC_OK) {
        status = shc_model_await_stream(model, COMMIT); /* on which the memory is being zeroed */
    }
    return shc_exchange_agree(state->comm, COMMIT, status);
}

/* The communicators go first: until then, the background thread may use the rest. */
static shc_status dismantle(shc_model_state *state, int groups)
{
    (void)shc_stream_drain(state->device.stream); /* which may be using the shards */
    shc_status status = shc_team_end(&state->team, "shc_model_destroy");
    for (int group = 0; state->groups != NULL && group < groups; group++) {
        shc_mark_free(state->groups[group].read.after);
    }
    shc_turns_free(&state->turns);
    shc_reducer_free(&state->reducer, &state->device);
    shc_host_copies_close(&state->host_copies);
    shc_residents_free(&state->residents);
    shc_pool_clear(&state->pool);
    shc_device_free(&state->device, state->persistent, state->layout.persistent_bytes);
    shc_model_close_memory(state);
    shc_layout_free(&state->layout);
    free(state->groups);
    free(state->parameters);
    free(state->pieces);
    free(state->tally);
    *state = (shc_model_state){0};
    return status;
}

shc_status shc_model_commit(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_DECLARING));
    if (!model->parent->all_progress) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "%s: a model that spans hosts answers other ranks in the background, so "
                        "it needs UCX, or MPI_Init_thread(MPI_THREAD_MULTIPLE) on every rank",
                        __func__);
    }
    shc_persistence_decide(&model->declaration);
    SHC_TRY(check_declarations_agree(model));
    shc_status status = start(model);
    if (status != SHC_OK) {
        char error[SHC_ERROR_BYTES];
        shc_copy_text(error, sizeof error, shc_last_error());
        (void)dismantle(&model->state, model->declaration.group_count);
        model->phase = SHC_MODEL_DECLARING; /* a failed model has a communicator */
        return shc_fail(status, "%s", error);
    }
    model->parent = NULL;
    model->phase = SHC_MODEL_TRAINING;
    atomic_store_explicit(&model->committed_comm, model->state.comm, memory_order_release);
    return SHC_OK;
}

/* Other ranks may have gradients under way. A failure shows in the team's last call. */
static void wind_down(shc_model *model, const char *function)
{
    if (model->phase == SHC_MODEL_TRAINING) {
        shc_model_enter(model);
        shc_status drained = shc_model_drain_reads(&model->state);
        shc_model_leave(model, drained == SHC_OK ? shc_turns_finish(&model->state.turns) : drained);
    }
    if (model->phase != SHC_MODEL_DECLARING) {
        (void)shc_model_await_stream(model, function); /* which may be using its memory */
    }
}

shc_status shc_model_close(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_COMMITTED));
    wind_down(model, __func__);
    SHC_TRY(shc_model_note(model, shc_team_part(&model->state.team, __func__)));
    model->phase = SHC_MODEL_CLOSED;
    return SHC_OK;
}

shc_status shc_model_destroy(shc_model *model)
{
    SHC_NOTE_CALLER();
    if (model == NULL) {
        return SHC_OK;
    }
    SHC_TRY(shc_model_check(model, __func__, ~0U));
    wind_down(model, __func__);
    shc_status status = dismantle(&model->state, model->declaration.group_count);
    shc_declaration_free(&model->declaration);
    free(model);
    return status;
}
