/* Brings a declared model to life, and ends it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "engine/exchange.h"
#include "engine/open.h"
#include "model/model.h"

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

static shc_piece piece_of(const shc_flat *flat)
{
    return (shc_piece){.offset = flat->shard_offset,
                       .bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype)};
}

static void plan_reads(shc_model *model)
{
    shc_model_state *state = &model->state;
    const shc_flat *flats = state->layout.flats;
    shc_piece *next = state->pieces;
    state->refresh = (shc_read){.pieces = next, .name = "the persistent parameters"};
    for (const shc_flat *flat = flats; flat < flats + state->layout.flat_count; flat++) {
        if (flat->persists) {
            *next = piece_of(flat);
            next++->destination = state->persistent + flat->gathered_offset;
            state->refresh.piece_count++;
        }
    }
    for (const shc_flat *flat = flats; flat < flats + state->layout.flat_count; flat++) {
        shc_group_state *group = &state->groups[flat->group];
        if (!flat->persists) {
            if (group->pieces == NULL) {
                group->pieces = next;
                group->read =
                    (shc_read){.pieces = next, .name = model->declaration.groups[flat->group].name};
            }
            *next++ = piece_of(flat);
            group->read.piece_count++;
        }
    }
}

/* All that needs no other rank. */
static shc_status build(shc_model *model)
{
    const shc_declaration *declaration = &model->declaration;
    shc_model_state *state = &model->state;
    state->device = state->comm->device;
    state->pool.device = &state->device;
    SHC_TRY(shc_layout_build(&state->layout, declaration, state->comm->ranks));
    state->groups = calloc((size_t)declaration->group_count + 1, sizeof *state->groups);
    state->has_gradient =
        calloc((size_t)declaration->parameter_count + 1, sizeof *state->has_gradient);
    state->pieces = calloc((size_t)state->layout.flat_count + 1, sizeof *state->pieces);
    if (state->groups == NULL || state->has_gradient == NULL || state->pieces == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the state of %d parameters",
                        declaration->parameter_count);
    }
    SHC_TRY(state->device.allocate(state->layout.persistent_bytes, &state->persistent));
    for (int group = 0; group < declaration->group_count; group++) {
        shc_pool_expect(&state->pool, state->layout.groups[group].gathered_bytes);
        shc_pool_expect(&state->pool, state->layout.groups[group].gradient_bytes);
    }
    plan_reads(model);
    return shc_turns_start(&state->turns, state->comm, declaration, &state->layout);
}

/* The communicator goes first: until then, the background thread may use the rest. */
static shc_status dismantle(shc_model_state *state)
{
    shc_status status = shc_comm_end(state->comm, "shc_model_destroy");
    shc_turns_free(&state->turns, &state->device);
    shc_pool_clear(&state->pool);
    if (state->persistent != NULL) {
        state->device.free(state->persistent, state->layout.persistent_bytes);
    }
    shc_layout_free(&state->layout);
    free(state->groups);
    free(state->has_gradient);
    free(state->pieces);
    *state = (shc_model_state){0};
    return status;
}

static shc_status start(shc_model *model)
{
    shc_model_state *state = &model->state;
    char name[2 * SHC_COMM_NAME_BYTES];
    snprintf(name, sizeof name, "%s/model", model->parent->name);
    shc_config config = {.size = sizeof config, .name = name};
    SHC_TRY(shc_comm_split_within(model->parent, COMMIT, 0, 0, &config, &state->comm));
    SHC_TRY(shc_exchange_agree(state->comm, COMMIT, build(model)));
    return shc_window_create(state->comm, COMMIT, state->layout.shard_bytes, &state->window);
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
    SHC_TRY(check_declarations_agree(model));
    shc_status status = start(model);
    if (status != SHC_OK) {
        char error[SHC_ERROR_BYTES];
        shc_copy_text(error, sizeof error, shc_last_error());
        (void)dismantle(&model->state);
        return shc_fail(status, "%s", error);
    }
    model->parent = NULL;
    model->phase = SHC_MODEL_TRAINING;
    atomic_store_explicit(&model->committed_comm, model->state.comm, memory_order_release);
    return SHC_OK;
}

shc_status shc_model_destroy(shc_model *model)
{
    SHC_NOTE_CALLER();
    if (model == NULL) {
        return SHC_OK;
    }
    SHC_TRY(shc_model_check(model, __func__, ~0U));
    if (model->phase == SHC_MODEL_TRAINING) {
        /* Other ranks may have gradients under way. A failure shows in the communicator's end. */
        shc_model_enter(model);
        shc_model_leave(model, shc_model_drain(model));
    }
    shc_status status = dismantle(&model->state);
    shc_declaration_free(&model->declaration);
    free(model);
    return status;
}
