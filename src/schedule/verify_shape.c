/* Checks that a schedule is well formed, and that its values fit their cells and its cells the
 * lane. Nothing here depends on the order of the steps. */
#include <stdlib.h>

#include "base/dtype.h"
#include "schedule/verify_parts.h"

static bool is_index(int index, int count)
{
    return index >= 0 && index < count;
}

static bool covers(shc_range outer, shc_range inner)
{
    return inner.count > 0 && inner.first >= outer.first &&
           inner.first + inner.count <= outer.first + outer.count;
}

static shc_status check_order(const shc_schedule *schedule)
{
    bool *seen = calloc((size_t)schedule->block_count, sizeof *seen);
    if (seen == NULL) {
        return shc_verify_out_of_memory();
    }
    int position = 0;
    while (position < schedule->block_count &&
           is_index(schedule->order[position], schedule->block_count) &&
           !seen[schedule->order[position]]) {
        seen[schedule->order[position++]] = true;
    }
    free(seen);
    if (position < schedule->block_count) {
        return shc_fail(SHC_ERR_INTERNAL, "rank %d's order has a repeated or unknown block, %d",
                        schedule->rank, schedule->order[position]);
    }
    return SHC_OK;
}

/* Each of these returns what is wrong, or NULL. */
static const char *value_fault(const shc_claim *claim, const shc_schedule *schedule, int index,
                               shc_range blocks)
{
    if (!is_index(index, schedule->value_count)) {
        return "names a value that does not exist";
    }
    const shc_value *value = &schedule->values[index];
    if (!covers((shc_range){0, schedule->block_count}, value->blocks) ||
        !covers(value->blocks, blocks)) {
        return "names blocks that its value does not have";
    }
    if (value->place != SHC_PLACE_SCRATCH) {
        return NULL;
    }
    const shc_plan *plan = &claim->plan;
    size_t slice_bytes = plan->slice_elements * shc_dtype_bytes(plan->dtypes[value->form]);
    if (SHC_CELL_HEADER_BYTES + slice_bytes > plan->cell_bytes) {
        return "has a slice that does not fit in a cell";
    }
    if (!covers((shc_range){0, schedule->cells}, (shc_range){value->cell, value->blocks.count}) ||
        (size_t)(value->cell + value->blocks.count) * plan->cell_bytes >
            shc_lane_bytes(claim->placement->ranks,
                           &(shc_settings){.algorithm = claim->plan.algorithm,
                                           .slices = claim->plan.slices})) {
        return "uses cells beyond the lane's scratch memory";
    }
    return NULL;
}

static const char *computation_fault(const shc_claim *claim, const shc_schedule *schedule,
                                     const shc_step *step)
{
    if (!covers((shc_range){0, schedule->input_count},
                (shc_range){step->first_input, step->input_count}) ||
        step->input_count > (step->kind == SHC_STEP_REDUCE ? schedule->most_inputs : 1)) {
        return "has the wrong number of inputs";
    }
    const int *inputs = &schedule->inputs[step->first_input];
    for (int i = 0; i < step->input_count; i++) {
        const char *fault = value_fault(claim, schedule, inputs[i], step->blocks);
        if (fault != NULL) {
            return fault;
        }
    }
    const shc_value *target = &schedule->values[step->value];
    if (step->value != SHC_OUTPUT && target->place != SHC_PLACE_SCRATCH) {
        return "writes memory that may only be read";
    }
    if (step->may_lend && (step->kind != SHC_STEP_STAGE || inputs[0] > SHC_OUTPUT)) {
        return "lends what is not a copy of the caller's buffer";
    }
    return step->may_lend && target->exported ? "lends the caller's buffer to the network" : NULL;
}

static const char *transfer_fault(const shc_schedule *schedule, const shc_step *step)
{
    if (!is_index(step->transfer, schedule->transfer_count) ||
        !is_index(step->peer, schedule->placement->ranks) || step->peer == schedule->rank) {
        return "names a transfer or a peer that does not exist";
    }
    if (step->remote == shc_placement_are_mates(schedule->placement, schedule->rank, step->peer)) {
        return "is wrong about its peer's host";
    }
    if (step->kind != SHC_STEP_AWAIT && step->sending != (step->kind == SHC_STEP_SEND)) {
        return "is wrong about its direction";
    }
    const shc_value *value = &schedule->values[step->value];
    if (value->place != (step->sending || step->remote ? SHC_PLACE_SCRATCH : SHC_PLACE_BORROWED)) {
        return "transfers a value that is in the wrong place";
    }
    return step->sending && step->remote && !value->exported ? "sends what is not exported" : NULL;
}

static const char *step_fault(const shc_claim *claim, const shc_schedule *schedule,
                              const shc_step *step)
{
    const char *fault = value_fault(claim, schedule, step->value, step->blocks);
    if (fault != NULL) {
        return fault;
    }
    if (step->value != SHC_OUTPUT && !covers(step->blocks, schedule->values[step->value].blocks)) {
        return "names only a part of its value";
    }
    bool computes = step->kind == SHC_STEP_COPY || step->kind == SHC_STEP_STAGE ||
                    step->kind == SHC_STEP_REDUCE;
    return computes ? computation_fault(claim, schedule, step) : transfer_fault(schedule, step);
}

shc_status shc_verify_shape(const shc_claim *claim, const shc_schedule *schedule)
{
    SHC_TRY(check_order(schedule));
    for (int step = 0; step < schedule->step_count; step++) {
        const char *fault = step_fault(claim, schedule, &schedule->steps[step]);
        if (fault != NULL) {
            return shc_reject(SHC_ERR_INTERNAL, schedule->rank, step, "%s", fault);
        }
    }
    return SHC_OK;
}
