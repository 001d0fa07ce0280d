/* Turns steps on blocks into device calls on addresses. */
#include "engine/slice.h"

#include "base/dtype.h"
#include "engine/comm.h"

/* Elements of one block that are consecutive in every value. */
typedef struct run {
    int position;
    const shc_buffer *part;
    size_t part_offset;
    size_t slice_offset;
    size_t elements;
} run;

/* How many of a block's elements are in the wave that starts at `first`. */
static size_t in_wave(const shc_request *request, size_t first, size_t elements)
{
    return elements > first ? shc_min(request->plan.slice_elements, elements - first) : 0;
}

void shc_slice_next(shc_slice *slice, shc_request *request, shc_view *views)
{
    const shc_blocks *blocks = &request->blocks;
    const shc_schedule *schedule = request->program->schedule;
    size_t most = request->plan.slice_elements;
    size_t first = request->waves_started * most;
    slice->request = request;
    slice->schedule = schedule;
    slice->views = views;
    slice->own_is_delivered = false;
    for (int position = 0; position < schedule->block_count; position++) {
        size_t elements = shc_block_elements(blocks, schedule->order[position]);
        slice->ends[position + 1] = slice->ends[position] + in_wave(request, first, elements);
    }

    slice->part = request->next_part;
    slice->part_offset = request->next_part_offset;
    slice->in_one_part = slice->part + 1 == blocks->part_count ||
                         slice->part_offset + most <= blocks->parts[slice->part].count;
    request->next_part_offset += most;
    while (request->next_part + 1 < blocks->part_count &&
           request->next_part_offset >= blocks->parts[request->next_part].count) {
        request->next_part_offset -= blocks->parts[request->next_part++].count;
    }
}

static shc_dtype dtype_of(const shc_slice *slice, int value)
{
    return slice->request->plan.dtypes[slice->schedule->values[value].form];
}

/* Where what arrives has sizes of its own, it does so one block at a time. */
static size_t elements_of(const shc_slice *slice, int value, shc_range range)
{
    const shc_blocks *blocks = &slice->request->blocks;
    if (blocks->output_starts != 0 && slice->schedule->values[value].is_inbound) {
        int block = blocks->output_starts + slice->schedule->order[range.first];
        return in_wave(slice->request, slice->part_offset, shc_block_elements(blocks, block));
    }
    return slice->ends[range.first + range.count] - slice->ends[range.first];
}

size_t shc_slice_bytes(const shc_slice *slice, int value)
{
    return elements_of(slice, value, slice->schedule->values[value].blocks) *
           shc_dtype_bytes(dtype_of(slice, value));
}

static char *caller_buffer(const shc_buffer *part, int value)
{
    return value == SHC_INPUT ? (char *)part->send : part->recv; /* the input is only read */
}

static char *address(const shc_slice *slice, int value, const run *at)
{
    const shc_blocks *blocks = &slice->request->blocks;
    size_t element_bytes = shc_dtype_bytes(dtype_of(slice, value));
    int block = slice->schedule->order[at->position];
    if (value <= SHC_OUTPUT) {
        size_t start =
            blocks->is_whole[value] ? shc_block_start_in(blocks, value, at->part, block) : 0;
        return caller_buffer(at->part, value) + (start + at->part_offset) * element_bytes;
    }
    const shc_view *view = &slice->views[value];
    if (view->spread) {
        return view->base + shc_block_start(blocks, at->part, block) * element_bytes;
    }
    size_t before =
        slice->ends[at->position] - slice->ends[slice->schedule->values[value].blocks.first];
    return view->base + (before + at->slice_offset) * element_bytes;
}

/* All of a step's reduction but its addresses. */
static shc_reduction describe(const shc_slice *slice, const shc_step *step)
{
    const shc_request *request = slice->request;
    const shc_schedule *schedule = slice->schedule;
    shc_reduction reduction = {.output_dtype = dtype_of(slice, step->value),
                               .op = SHC_SUM,
                               .inputs = request->program->inputs,
                               .input_count = step->input_count,
                               .divisor = 1,
                               .scale = 1};
    if (step->kind != SHC_STEP_REDUCE) {
        return reduction;
    }
    reduction.op = request->signature.op;
    shc_form form = schedule->values[step->value].form;
    if (form == SHC_FORM_HOST_SUM) {
        reduction.scale = request->host_scale;
    } else if (form == SHC_FORM_OUTPUT) {
        bool prescaled =
            schedule->values[schedule->inputs[step->first_input]].form == SHC_FORM_HOST_SUM;
        reduction.scale =
            prescaled ? request->signature.scale / request->host_scale : request->signature.scale;
        reduction.divisor = reduction.op == SHC_AVG ? schedule->placement->ranks : 1;
    }
    return reduction;
}

/* `delivers` says that the run goes to the output as well. */
static void copy_run(const shc_slice *slice, const shc_step *step, bool delivers, const run *at)
{
    shc_comm *comm = slice->request->comm;
    const shc_device *device = slice->device;
    char *to = address(slice, step->value, at);
    const char *from = address(slice, slice->schedule->inputs[step->first_input], at);
    size_t bytes = at->elements * shc_dtype_bytes(dtype_of(slice, step->value));
    if (step->kind == SHC_STEP_STAGE && !slice->schedule->values[step->value].exported) {
        char *also = delivers ? address(slice, SHC_OUTPUT, at) : NULL;
        shc_stager *stager = slice->request->plan.trades_scratch ? NULL : &comm->engine->stager;
        device->ops->stage(device, stager, to, also != from ? also : NULL,
                           slice->request->outgrows_cache, from, bytes);
    } else if (to != from) {
        bool is_far = step->value == SHC_OUTPUT && slice->request->outgrows_cache;
        device->ops->copy(device, to, from, bytes, is_far);
    }
}

/* Whether a sum that is written to the output is neither read nor cached again in this call. */
static bool is_done_with_output(const shc_request *request)
{
    bool is_sent_on =
        request->program->schedule->collective == SHC_ALL_REDUCE && !request->plan.is_one_hop;
    return request->outgrows_cache && !is_sent_on && !request->blocks.is_in_place;
}

static void reduce_run(const shc_slice *slice, const shc_step *step, shc_reduction *reduction,
                       const run *at)
{
    shc_kernel_input *inputs = slice->request->program->inputs;
    for (int i = 0; i < step->input_count; i++) {
        int value = slice->schedule->inputs[step->first_input + i];
        inputs[i] =
            (shc_kernel_input){.data = address(slice, value, at), .dtype = dtype_of(slice, value)};
    }
    reduction->output = address(slice, step->value, at);
    reduction->elements = at->elements;
    reduction->is_far = step->value == SHC_OUTPUT && is_done_with_output(slice->request);
    slice->device->ops->reduce(slice->device, reduction);
}

/* An all-gather copies its input twice: for its host-mates, and to its own output. One pass can do
 * both, and nothing reads that block of the output before the second copy is due. */
static bool can_deliver_too(const shc_slice *slice, const shc_step *step)
{
    return step->may_lend && slice->schedule->collective == SHC_ALL_GATHER;
}

void shc_slice_compute(shc_slice *slice, const shc_step *step)
{
    int source = slice->schedule->inputs[step->first_input];
    bool copies =
        step->kind != SHC_STEP_REDUCE && dtype_of(slice, source) == dtype_of(slice, step->value);
    bool delivers = copies && source == SHC_INPUT && !slice->own_is_delivered &&
                    (step->value == SHC_OUTPUT || can_deliver_too(slice, step));
    if (copies && source == SHC_INPUT && step->value == SHC_OUTPUT && !delivers) {
        return;
    }
    slice->own_is_delivered |= delivers;

    shc_reduction reduction = describe(slice, step);
    for (int position = step->blocks.first; position < step->blocks.first + step->blocks.count;
         position++) {
        size_t elements = elements_of(slice, step->value, shc_block_at(position));
        run at = {.position = position,
                  .part = &slice->request->blocks.parts[slice->part],
                  .part_offset = slice->part_offset};
        for (; at.slice_offset < elements;
             at.slice_offset += at.elements, at.part++, at.part_offset = 0) {
            at.elements = shc_min(elements - at.slice_offset, at.part->count - at.part_offset);
            if (copies) {
                copy_run(slice, step, delivers, &at);
            } else {
                reduce_run(slice, step, &reduction, &at);
            }
        }
    }
}

bool shc_slice_view_source(const shc_slice *slice, const shc_step *step, shc_view *view,
                           size_t *bytes)
{
    const shc_blocks *blocks = &slice->request->blocks;
    const shc_buffer *part = &blocks->parts[slice->part];
    int source = slice->schedule->inputs[step->first_input];
    if (!slice->in_one_part || dtype_of(slice, source) != dtype_of(slice, step->value)) {
        return false;
    }
    size_t element_bytes = shc_dtype_bytes(dtype_of(slice, source));
    view->base = caller_buffer(part, source) + slice->part_offset * element_bytes;
    view->spread = blocks->is_whole[source];
    if (slice->schedule->collective == SHC_ALL_TO_ALL) { /* its reader knows it as another block */
        int block = slice->schedule->order[step->blocks.first];
        view->base += shc_block_start(blocks, part, block) * element_bytes;
        view->spread = false;
    }
    *bytes =
        view->spread
            ? (shc_block_start(blocks, part, slice->schedule->block_count) - slice->part_offset) *
                  element_bytes
            : shc_slice_bytes(slice, step->value);
    return true;
}
