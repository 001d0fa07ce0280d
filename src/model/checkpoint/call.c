/* Checks the arguments of a save or a load, on each rank and between them. */
#include "model/checkpoint/call.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "base/sized.h"
#include "diag/recorder/program.h"
#include "engine/exchange.h"
#include "model/checkpoint/header.h"

enum {
    MOST_STATES = 64
};

/* One rank's call, as the others see it. */
typedef struct call_summary {
    shc_checkpoint_terms terms;
    uint64_t state_digest;
    uint64_t extra_digest;
    shc_phrase states;
    char path[PATH_MAX];
} call_summary;

static shc_status check_spans(shc_model *model, const shc_optimizer_state *state)
{
    for (int i = 0; i < model->state.layout.span_count; i++) {
        shc_span span = SHC_SPAN_INIT;
        SHC_TRY(shc_model_span(model, i, &span));
        if (span.elements > 0 && (state->spans == NULL || state->spans[i] == NULL)) {
            return shc_fail(SHC_ERR_ARGUMENT, "optimizer state \"%s\" has no array for span %d",
                            state->name, i);
        }
        SHC_TRY(span.elements > 0
                    ? shc_model_check_reach(model, state->spans[i], "an optimizer state")
                    : SHC_OK);
    }
    return SHC_OK;
}

static shc_status check_state(const shc_checkpoint_call *call, size_t index)
{
    const shc_optimizer_state *states = call->checkpoint.states;
    const char *name = states[index].name;
    if (name == NULL || name[0] == '\0' || strlen(name) > SHC_MAX_STATE_NAME_BYTES ||
        strchr(name, '/') != NULL || !shc_is_utf8(name)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "optimizer state %zu needs a name of 1 to %d bytes of UTF-8, with no slash",
                        index, SHC_MAX_STATE_NAME_BYTES);
    }
    for (size_t i = 0; i < index; i++) {
        if (strcmp(states[i].name, name) == 0) {
            return shc_fail(SHC_ERR_ARGUMENT, "optimizer state \"%s\" is given twice", name);
        }
    }
    if (shc_dtype_bytes(states[index].dtype) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "optimizer state \"%s\" needs a dtype, and %d is none",
                        name, (int)states[index].dtype);
    }
    return check_spans(call->model, &states[index]);
}

static shc_status check_states(const shc_checkpoint_call *call)
{
    size_t count = call->checkpoint.state_count;
    if (count > MOST_STATES) {
        return shc_fail(SHC_ERR_ARGUMENT, "there are %zu optimizer states, and the limit is %d",
                        count, MOST_STATES);
    }
    if (count > 0 && call->checkpoint.states == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "checkpoint->states is NULL");
    }
    for (size_t i = 0; i < count; i++) {
        SHC_TRY(check_state(call, i));
    }
    return SHC_OK;
}

static shc_status check_extra(const shc_checkpoint_call *call, const shc_extra_tensor *extra)
{
    if (extra->name == NULL || !shc_is_utf8(extra->name) ||
        strcmp(extra->name, SHC_METADATA_NAME) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "an extra tensor needs a name in UTF-8, other than " SHC_METADATA_NAME);
    }
    shc_phrase name = shc_brief(extra->name);
    if (shc_dtype_bytes(extra->dtype) == 0 || extra->dimensions < 0 ||
        extra->dimensions > SHC_MAX_DIMENSIONS) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "extra tensor \"%s\" needs a dtype, and a shape of 0 to %d dimensions",
                        name.text, SHC_MAX_DIMENSIONS);
    }
    for (int i = 0; i < extra->dimensions; i++) {
        if (extra->shape[i] == 0) {
            return SHC_OK;
        }
    }
    return extra->data == NULL
               ? shc_fail(SHC_ERR_ARGUMENT, "the data of extra tensor \"%s\" is NULL", name.text)
               : shc_model_check_reach(call->model, extra->data, "an extra tensor");
}

static shc_status check_extras(const shc_checkpoint_call *call)
{
    if (call->checkpoint.extra_count > 0 && call->checkpoint.extras == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "checkpoint->extras is NULL");
    }
    for (size_t i = 0; i < call->checkpoint.extra_count; i++) {
        SHC_TRY(check_extra(call, &call->checkpoint.extras[i]));
    }
    return SHC_OK;
}

shc_status shc_checkpoint_begin(shc_checkpoint_call *call, const shc_checkpoint *given)
{
    shc_program_begin_chore(call->function);
    if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) {
        return shc_fail(SHC_ERR_UNSUPPORTED, "safetensors is little-endian, and this CPU is not");
    }
    if (call->path == NULL || call->path[0] == '\0' || strlen(call->path) >= PATH_MAX - 1) {
        return shc_fail(SHC_ERR_ARGUMENT, "it needs a path of 1 to %d bytes", PATH_MAX - 2);
    }
    SHC_TRY(shc_sized_read(&call->checkpoint, sizeof call->checkpoint, given, "checkpoint"));
    SHC_TRY(check_states(call));
    return check_extras(call);
}

shc_status shc_checkpoint_end(shc_checkpoint_call *call, shc_status status)
{
    shc_program_end_chore();
    return shc_model_note(call->model, status);
}

shc_status shc_checkpoint_agree(const shc_checkpoint_call *call, shc_status status)
{
    if (status != SHC_OK) {
        shc_set_error("cannot %s \"%s\": %s", call->verb,
                      shc_brief(call->path != NULL ? call->path : "").text, shc_last_error());
    }
    return shc_exchange_agree(call->model->state.comm, call->function, status);
}

static uint64_t digest_extras(const shc_checkpoint *checkpoint)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < checkpoint->extra_count; i++) {
        const shc_extra_tensor *extra = &checkpoint->extras[i];
        digest = shc_hash_text(shc_hash_word(digest, extra->dtype), extra->name);
        for (int dimension = 0; dimension < extra->dimensions; dimension++) {
            digest = shc_hash_word(digest, extra->shape[dimension]);
        }
    }
    return digest;
}

static void summarise(const shc_checkpoint_call *call, call_summary *summary)
{
    summary->extra_digest = digest_extras(&call->checkpoint);
    shc_copy_text(summary->path, sizeof summary->path, call->path);
    char *list = summary->states.text;
    for (size_t i = 0; i < call->checkpoint.state_count; i++) {
        const shc_optimizer_state *state = &call->checkpoint.states[i];
        summary->state_digest =
            shc_hash_text(shc_hash_word(summary->state_digest, state->dtype), state->name);
        size_t used = strlen(list);
        snprintf(list + used, sizeof summary->states.text - used, "%s%s \"%s\"", i > 0 ? ", " : "",
                 shc_dtype_name(state->dtype), state->name);
    }
}

static shc_status find_difference(const call_summary *own, const call_summary *first, int rank)
{
    if (strcmp(own->path, first->path) != 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "rank %d gave another path, \"%s\"", rank,
                        shc_brief(first->path).text);
    }
    if (own->state_digest != first->state_digest) {
        return shc_fail(SHC_ERR_ARGUMENT, "the optimizer states are [%s] here, but [%s] on rank %d",
                        own->states.text, first->states.text, rank);
    }
    if (own->extra_digest != first->extra_digest) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "the extra tensors have other names, dtypes or shapes than on rank %d",
                        rank);
    }
    if (own->terms.resumes != first->terms.resumes) {
        return shc_fail(SHC_ERR_ARGUMENT, "checkpoint is %s here, but %s on rank %d",
                        own->terms.resumes ? "given" : "NULL",
                        first->terms.resumes ? "given" : "NULL", rank);
    }
    if (own->terms.step != first->terms.step) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "the step is %" PRIu64 " here, but %" PRIu64 " on rank %d", own->terms.step,
                        first->terms.step, rank);
    }
    if (own->terms.loss_scale != first->terms.loss_scale) {
        return shc_fail(SHC_ERR_ARGUMENT, "the loss scale is %g here, but %g on rank %d",
                        own->terms.loss_scale, first->terms.loss_scale, rank);
    }
    if (own->terms.digest != first->terms.digest) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is another checkpoint here than on rank %d", rank);
    }
    return SHC_OK;
}

/* If the first rank has failed, its summary is empty, but it is also the one whose error counts. */
shc_status shc_checkpoint_compare(const shc_checkpoint_call *call, shc_checkpoint_terms terms,
                                  shc_status status)
{
    shc_comm *comm = call->model->state.comm;
    call_summary own = {.terms = terms};
    if (status == SHC_OK) {
        summarise(call, &own);
    }
    call_summary first = own;
    SHC_TRY(shc_exchange_broadcast(comm, call->function, &first, sizeof first, 0));
    if (status == SHC_OK) {
        status = find_difference(&own, &first, comm->job_ranks[0]);
    }
    return shc_checkpoint_agree(call, status);
}

shc_tensor_part shc_values_part(const shc_span *span)
{
    return (shc_tensor_part){span->data, span->dtype, span->first, span->elements};
}

shc_tensor_part shc_state_part(const shc_span *span, const shc_optimizer_state *state)
{
    shc_tensor_part part = {NULL, state->dtype, span->first, span->elements};
    if (span->elements > 0) {
        part.data = (char *)state->spans[span->flat_index] +
                    span->flat_first * shc_dtype_bytes(state->dtype);
    }
    return part;
}
