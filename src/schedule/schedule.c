/* Records the steps that an algorithm asks for. */
#include "schedule/schedule.h"

#include <stdlib.h>

#include "base/error.h"

static bool make_room(shc_schedule *schedule, void *array, size_t *capacity, int needed,
                      size_t element_bytes)
{
    if (schedule->status == SHC_OK) {
        schedule->status = shc_reserve(array, capacity, (size_t)needed, element_bytes);
    }
    return schedule->status == SHC_OK;
}

/* A failed schedule gets SHC_INPUT for every new value, so that algorithms need not check. */
static int add_value(shc_schedule *schedule, shc_place place, shc_form form, shc_range blocks)
{
    if (!make_room(schedule, &schedule->values, &schedule->value_capacity,
                   schedule->value_count + 1, sizeof(shc_value))) {
        return SHC_INPUT;
    }
    schedule->values[schedule->value_count] =
        (shc_value){.place = place, .form = form, .blocks = blocks};
    return schedule->value_count++;
}

int *shc_schedule_integers(shc_schedule *schedule, int count)
{
    int *integers = calloc((size_t)count, sizeof *integers);
    if (integers == NULL) {
        schedule->status = shc_fail(SHC_ERR_MEMORY, "out of memory for a schedule of %d ranks",
                                    schedule->placement->ranks);
    }
    return integers;
}

shc_status shc_schedule_create(const shc_placement *placement, shc_collective collective, int rank,
                               int root, shc_schedule **result)
{
    shc_schedule *schedule = malloc(sizeof *schedule);
    if (schedule == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a schedule");
    }
    int blocks = shc_collective_blocks(collective, placement->ranks);
    *schedule = (shc_schedule){.placement = placement,
                               .collective = collective,
                               .rank = rank,
                               .root = root,
                               .block_count = blocks,
                               .own = shc_block_at(blocks == 1 ? 0 : rank)};
    schedule->order = shc_schedule_integers(schedule, schedule->block_count);
    for (int i = 0; schedule->order != NULL && i < schedule->block_count; i++) {
        schedule->order[i] = i;
    }
    shc_range all = {.first = 0, .count = schedule->block_count};
    add_value(schedule, SHC_PLACE_INPUT, SHC_FORM_INPUT, all);
    add_value(schedule, SHC_PLACE_OUTPUT, SHC_FORM_OUTPUT, all);

    shc_status status = schedule->status;
    if (status != SHC_OK) {
        shc_schedule_free(schedule);
        return status;
    }
    schedule->values[SHC_OUTPUT].is_inbound = true;
    *result = schedule;
    return SHC_OK;
}

void shc_schedule_free(shc_schedule *schedule)
{
    if (schedule != NULL) {
        free(schedule->order);
        free(schedule->steps);
        free(schedule->values);
        free(schedule->inputs);
        free(schedule);
    }
}

size_t shc_schedule_bytes(const shc_schedule *schedule)
{
    return sizeof *schedule + schedule->step_capacity * sizeof(shc_step) +
           schedule->value_capacity * sizeof(shc_value) +
           ((size_t)schedule->block_count + schedule->input_capacity) * sizeof(int);
}

void shc_schedule_append(shc_schedule *schedule, shc_step step)
{
    if (make_room(schedule, &schedule->steps, &schedule->step_capacity, schedule->step_count + 1,
                  sizeof step)) {
        schedule->steps[schedule->step_count++] = step;
    }
}

static void add_computation(shc_schedule *schedule, shc_step_kind kind, int target,
                            const int *inputs, int input_count, shc_range blocks)
{
    if (!make_room(schedule, &schedule->inputs, &schedule->input_capacity,
                   schedule->input_count + input_count, sizeof *inputs)) {
        return;
    }
    shc_schedule_append(schedule, (shc_step){.kind = kind,
                                             .value = target,
                                             .blocks = blocks,
                                             .first_input = schedule->input_count,
                                             .input_count = input_count});
    for (int i = 0; i < input_count; i++) {
        schedule->inputs[schedule->input_count++] = inputs[i];
    }
    if (input_count > schedule->most_inputs) {
        schedule->most_inputs = input_count;
    }
}

static bool is_remote(const shc_schedule *schedule, int peer)
{
    return !shc_placement_are_mates(schedule->placement, schedule->rank, peer);
}

static void add_transfer(shc_schedule *schedule, shc_step_kind kind, int peer, int value)
{
    shc_schedule_append(schedule, (shc_step){.kind = kind,
                                             .value = value,
                                             .blocks = schedule->values[value].blocks,
                                             .peer = peer,
                                             .transfer = schedule->transfer_count++,
                                             .remote = is_remote(schedule, peer),
                                             .sending = kind == SHC_STEP_SEND});
}

int shc_schedule_scratch(shc_schedule *schedule, shc_form form, shc_range blocks)
{
    return add_value(schedule, SHC_PLACE_SCRATCH, form, blocks);
}

int shc_schedule_receive(shc_schedule *schedule, int peer, shc_form form, shc_range blocks)
{
    shc_place place = is_remote(schedule, peer) ? SHC_PLACE_SCRATCH : SHC_PLACE_BORROWED;
    int value = add_value(schedule, place, form, blocks);
    schedule->values[value].is_inbound = true;
    add_transfer(schedule, SHC_STEP_RECEIVE, peer, value);
    return value;
}

static bool same_range(shc_range a, shc_range b)
{
    return a.first == b.first && a.count == b.count;
}

/* A scratch value that holds just those blocks of `value`. */
static int stage(shc_schedule *schedule, int value, shc_range blocks)
{
    shc_value source = schedule->values[value];
    if (source.place == SHC_PLACE_SCRATCH && same_range(source.blocks, blocks)) {
        return value;
    }
    if (schedule->staged_from == value && schedule->staged != SHC_INPUT &&
        same_range(schedule->values[schedule->staged].blocks, blocks)) {
        return schedule->staged;
    }
    /* What is never reduced is converted once, at its source. */
    bool reduces = shc_collective_reduces(schedule->collective);
    schedule->staged =
        shc_schedule_scratch(schedule, reduces ? source.form : SHC_FORM_OUTPUT, blocks);
    schedule->staged_from = value;
    add_computation(schedule, SHC_STEP_STAGE, schedule->staged, &value, 1, blocks);
    return schedule->staged;
}

void shc_schedule_send(shc_schedule *schedule, int peer, int value, shc_range blocks)
{
    int staged = stage(schedule, value, blocks);
    schedule->values[staged].exported |= is_remote(schedule, peer);
    add_transfer(schedule, SHC_STEP_SEND, peer, staged);
}

void shc_schedule_reduce(shc_schedule *schedule, int target, const int *inputs, int input_count,
                         shc_range blocks)
{
    add_computation(schedule, SHC_STEP_REDUCE, target, inputs, input_count, blocks);
}

void shc_schedule_deliver(shc_schedule *schedule, int value, shc_range blocks)
{
    if (value != SHC_OUTPUT && blocks.count > 0) {
        add_computation(schedule, SHC_STEP_COPY, SHC_OUTPUT, &value, 1, blocks);
    }
}
