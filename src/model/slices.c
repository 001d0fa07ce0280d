/* Copies slices of parameters to the caller's buffers. */
#include <stdlib.h>

#include "base/dtype.h"
#include "model/model.h"

typedef struct errand {
    shc_piece piece;
    shc_read read;
} errand;

static size_t product(const size_t *extents, int count)
{
    size_t elements = 1;
    for (int i = 0; i < count; i++) {
        elements *= extents[i];
    }
    return elements;
}

static shc_status check_range(const shc_parameter *parameter, const shc_parameter_slice *slice)
{
    if (slice->dimension < 0 || slice->dimension >= parameter->dimensions) {
        return shc_fail(SHC_ERR_ARGUMENT, "it has no dimension %d", slice->dimension);
    }
    size_t extent = parameter->shape[slice->dimension];
    if (slice->first > extent || slice->count > extent - slice->first) {
        return shc_fail(SHC_ERR_ARGUMENT, "%zu from index %zu on pass the end of dimension %d",
                        slice->count, slice->first, slice->dimension);
    }
    if (slice->dtype != parameter->dtype) {
        return shc_fail(SHC_ERR_ARGUMENT, "the destination is %s", shc_dtype_name(slice->dtype));
    }
    return SHC_OK;
}

/* The runs count from the parameter's start. */
static shc_status find_runs(const shc_parameter *parameter, const shc_parameter_slice *slice,
                            shc_runs *runs)
{
    SHC_TRY(check_range(parameter, slice));
    if (parameter->elements == 0 || slice->count == 0) {
        *runs = (shc_runs){0};
        return SHC_OK;
    }
    int after = slice->dimension + 1;
    size_t count = product(parameter->shape, slice->dimension);
    size_t inner = product(parameter->shape + after, parameter->dimensions - after);
    size_t run = slice->count * inner;
    size_t stride = slice->stride_elements != 0 ? slice->stride_elements : run;
    size_t before_last;
    if (stride < run) {
        return shc_fail(SHC_ERR_ARGUMENT, "runs of %zu elements would overlap at a stride of %zu",
                        run, stride);
    }
    if (slice->destination == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "the destination is NULL");
    }
    if (__builtin_mul_overflow(count - 1, stride, &before_last) ||
        run > slice->destination_elements || before_last > slice->destination_elements - run) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%zu runs of %zu elements, %zu apart, do not fit a destination of %zu",
                        count, run, stride, slice->destination_elements);
    }
    size_t bytes = shc_dtype_bytes(parameter->dtype);
    *runs = (shc_runs){.count = count,
                       .bytes = run * bytes,
                       .first = slice->first * inner * bytes,
                       .stride = parameter->shape[slice->dimension] * inner * bytes,
                       .destination = slice->destination,
                       .destination_stride = stride * bytes};
    return SHC_OK;
}

static shc_status prepare(const shc_model *model, const shc_parameter_slice *slice, size_t index,
                          errand *e)
{
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, slice->parameter));
    const shc_parameter *parameter = &model->declaration.parameters[slice->parameter];
    const shc_layout *layout = &model->state.layout;
    e->piece = shc_piece_of(layout, shc_flat_of(layout, slice->parameter));
    e->read = (shc_read){.pieces = &e->piece, .piece_count = 1, .name = parameter->name};
    shc_status status = find_runs(parameter, slice, &e->piece.wanted);
    if (status == SHC_OK && e->piece.wanted.count > 0) {
        status = shc_model_check_reach(model, slice->destination, "the destination");
    }
    return status == SHC_OK
               ? SHC_OK
               : shc_fail(status, "slice %zu, of parameter \"%s\" %s %s: %s", index,
                          parameter->name, shc_dtype_name(parameter->dtype),
                          shc_format_shape(parameter->dimensions, parameter->shape).text,
                          shc_last_error());
}

/* The lock is held. */
static void start(shc_model *model, int parameter, errand *e)
{
    shc_model_state *state = &model->state;
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    size_t element_bytes = shc_dtype_bytes(declared->dtype);
    const char *resident = shc_model_find_data(model, parameter);
    if (resident != NULL) {
        state->counters.gathered_bytes +=
            shc_runs_copy(&e->piece.wanted, &state->device, false, resident, 0,
                          declared->elements * element_bytes);
    } else {
        e->piece.wanted.first += state->layout.slots[parameter].start * element_bytes;
        e->read.after = state->mark;
        shc_window_read(state->window, &e->read);
    }
}

static shc_status gather(shc_model *model, const shc_parameter_slice *slices, size_t count,
                         errand *errands)
{
    for (size_t i = 0; i < count; i++) {
        SHC_TRY(prepare(model, &slices[i], i, &errands[i]));
    }
    shc_model_enter(model);
    shc_status status = shc_fault_status(model->state.team.shards);
    status = status == SHC_OK ? shc_model_mark(&model->state, &model->state.mark) : status;
    const shc_read *last = NULL;
    for (size_t i = 0; i < count && status == SHC_OK; i++) {
        if (errands[i].piece.wanted.count > 0) {
            start(model, slices[i].parameter, &errands[i]);
            last = errands[i].read.is_pending ? &errands[i].read : last;
        }
    }
    if (status == SHC_OK && model->state.gpu != NULL) {
        status = shc_stream_status(model->state.device.stream);
        status = status == SHC_OK ? SHC_OK : shc_fault_drop_out(model->state.team.shards, status);
    }
    /* The wait ends early only if the window has failed, and that never looks at a read again. */
    return shc_model_leave(model, last != NULL ? shc_gathers_wait(&model->state, last) : status);
}

shc_status shc_model_gather_slices(shc_model *model, const shc_parameter_slice *slices,
                                   size_t count)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    if (count == 0) {
        return SHC_OK;
    }
    SHC_REQUIRE(slices);
    errand *errands = calloc(count, sizeof *errands);
    if (errands == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %zu slices", count);
    }
    shc_status status = gather(model, slices, count, errands);
    free(errands);
    return status;
}
