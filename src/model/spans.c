/* The caller's ways to this rank's shards, in an update. */
#include <stdio.h>

#include "base/dtype.h"
#include "base/sized.h"
#include "engine/exchange.h"
#include "model/model.h"

/* This rank's part of elements [start, end) of a flat. `first` counts from `start`. */
static shc_span find_span(const shc_model_state *state, const shc_flat *flat, size_t start,
                          size_t end)
{
    size_t own_start = (size_t)state->team.shards->rank * flat->shard_elements;
    size_t own_end = own_start + flat->shard_elements;
    size_t from = shc_min(shc_max(start, own_start), own_end);
    size_t to = shc_min(shc_max(end, own_start), own_end);
    shc_span span = {
        .size = sizeof span,
        .data = shc_window_memory(state->window) + flat->shard_offset +
                (from - own_start) * shc_dtype_bytes(flat->dtype),
        .dtype = flat->dtype,
        .gradient_dtype = flat->gradient[SHC_GRADIENT_SHARD].dtype,
        .first = from < to ? from - start : 0,
        .elements = to - from,
        .flat_index = flat->span,
        .flat_first = from - own_start,
    };
    if (flat->span >= 0) {
        span.gradient = state->reducer.shards + flat->gradient[SHC_GRADIENT_SHARD].offset +
                        span.flat_first * shc_dtype_bytes(span.gradient_dtype);
    }
    return span;
}

/* The same within a parameter, tied or not. */
static shc_span find_part(const shc_model_state *state, int parameter, size_t start, size_t end)
{
    size_t offset = state->layout.slots[parameter].start;
    return find_span(state, shc_flat_of(&state->layout, parameter), offset + start, offset + end);
}

shc_status shc_model_span(shc_model *model, int index, shc_span *span)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    SHC_REQUIRE(span);
    const shc_layout *layout = &model->state.layout;
    if (index < 0 || index >= layout->span_count) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: index is %d, but the model has %d spans", __func__,
                        index, layout->span_count);
    }
    shc_span answer =
        find_span(&model->state, &layout->flats[layout->span_flats[index]], 0, SIZE_MAX);
    answer.has_gradient =
        model->state.tally->has_gradient[model->declaration.parameter_count + index];
    return shc_sized_write(span, &answer, sizeof answer, "span");
}

shc_span shc_model_own_span(const shc_model *model, int parameter)
{
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    size_t elements = shc_is_tied(&model->declaration, parameter) ? 0 : declared->elements;
    shc_span span = find_part(&model->state, parameter, 0, elements);
    span.has_gradient = model->state.tally->has_gradient[declared->original];
    return span;
}

/* Frozen parameters that persist are refreshed only if some rank may have written one. */
static void note_writer(shc_model *model, int parameter)
{
    const shc_parameter *original = shc_original_of(&model->declaration, parameter);
    model->state.frozen_may_have_changed |= original->is_frozen && original->persists;
}

shc_status shc_model_parameter_span(shc_model *model, int parameter, shc_span *span)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    SHC_REQUIRE(span);
    note_writer(model, parameter);
    shc_span answer = shc_model_own_span(model, parameter);
    return shc_sized_write(span, &answer, sizeof answer, "span");
}

void shc_spans_zero_padding(const shc_model *model)
{
    const shc_model_state *state = &model->state;
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        const shc_slot *slot = &state->layout.slots[p];
        shc_span padding = find_part(state, p, model->declaration.parameters[p].elements,
                                     slot->padded_end - slot->start);
        shc_device_zero(&state->device, padding.data,
                        padding.elements * shc_dtype_bytes(padding.dtype));
    }
}

/* ---- From one rank ---- */

typedef struct scattering {
    int parameter;
    const char *data;
    shc_dtype dtype;
    size_t first;
    size_t elements;
    int root;
} scattering;

static shc_status check_scattering(const shc_model *model, const scattering *s)
{
    const shc_comm *comm = model->state.comm;
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, s->parameter));
    const shc_parameter *declared = &model->declaration.parameters[s->parameter];
    if (s->root < 0 || s->root >= comm->ranks) {
        return shc_fail(SHC_ERR_ARGUMENT, "root is %d, but the model has %d ranks", s->root,
                        comm->ranks);
    }
    if (s->first > declared->elements || s->elements > declared->elements - s->first ||
        !shc_dtypes_convert(s->dtype, declared->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "parameter \"%s\" is %s %s, and cannot take %zu of %s from element %zu on",
                        declared->name, shc_dtype_name(declared->dtype),
                        shc_format_shape(declared->dimensions, declared->shape).text, s->elements,
                        shc_dtype_name(s->dtype), s->first);
    }
    if (s->data == NULL && s->elements > 0 && comm->rank == s->root) {
        return shc_fail(SHC_ERR_ARGUMENT, "the root's data for parameter \"%s\" is NULL",
                        declared->name);
    }
    bool is_read = comm->rank == s->root && s->elements > 0 && model->state.gpu == NULL;
    return is_read ? shc_model_check_reach(model, s->data, "the root's data") : SHC_OK;
}

/* It travels in host memory. The label makes ranks that mean different things mismatch. */
static shc_status scatter(shc_model *model, const char *function, const scattering *s)
{
    const shc_model_state *state = &model->state;
    char label[SHC_MAX_NAME_BYTES + 64];
    snprintf(label, sizeof label, "%s: %zu %s from %zu on",
             model->declaration.parameters[s->parameter].name, s->elements,
             shc_dtype_name(s->dtype), s->first);
    size_t bytes = shc_dtype_size(s->dtype);
    for (size_t done = 0; done < s->elements; done += SHC_BOUNCE_BYTES / bytes) {
        size_t count = shc_min(SHC_BOUNCE_BYTES / bytes, s->elements - done);
        const char *data = state->bounce;
        if (state->comm->rank == s->root) {
            data = s->data + done * bytes;
            SHC_TRY(shc_model_fetch(model, function, &data, count * bytes));
        }
        SHC_TRY(shc_exchange_broadcast(state->comm, label, (char *)data, count * bytes, s->root));
        shc_span own = find_part(state, s->parameter, s->first + done, s->first + done + count);
        shc_device_convert(&state->device, own.data, own.dtype,
                           (shc_kernel_input){data + own.first * bytes, s->dtype}, own.elements, 1);
        SHC_TRY(shc_model_await_stream(model, function));
    }
    note_writer(model, s->parameter);
    return SHC_OK;
}

shc_status shc_model_scatter(shc_model *model, int parameter, const void *data, shc_dtype dtype,
                             size_t first, size_t elements, int root)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    const shc_model_state *state = &model->state;
    scattering s = {parameter, data, dtype, first, elements, root};
    shc_status status = shc_exchange_agree(state->comm, __func__, check_scattering(model, &s));
    if (status == SHC_OK) {
        status = scatter(model, __func__, &s);
    }
    return shc_model_note(model, status);
}
