/* Walks one rank's steps in order, and rejects any use of memory that some timing would spoil. A
 * transfer counts as running from its start until a step of this rank has seen it end.
 *
 * A value that may be lent is followed both ways at once: its cells as if it were copied, and the
 * caller's buffer and the waits as if it were lent. The input is taken to be the output,
 * where it may be. */
#include <stdlib.h>

#include "base/dtype.h"
#include "schedule/verify_parts.h"

enum {
    NONE = -1
};

typedef struct value_state {
    int writer;      /* a step */
    int first_term;  /* in the walker's `contents` */
    int running;     /* transfers that use its cells, or fill it */
    bool is_lent;    /* it may stand for the caller's buffer */
    bool lent_input; /* and that buffer is the input */
    bool released;
} value_state;

typedef struct transfer_state {
    shc_end end; /* its block_count is 0 until it starts */
    bool ended;
} transfer_state;

typedef struct block_state {
    int loans;        /* running sends that may be reading it in the caller's input */
    bool overwritten; /* the output's block was written, and so in place the input's is gone */
} block_state;

typedef struct walker {
    const shc_claim *claim;
    const shc_schedule *schedule;
    shc_terms *terms;
    shc_channels *channels;
    int step;
    int latest_release;  /* a step */
    int latest_cell_use; /* by a step that computes */
    shc_output *outputs; /* by block */

    value_state *values;
    transfer_state *transfers;
    block_state *blocks; /* by position */
    int *cell_holders;   /* values; SHC_INPUT, which has no cell, for none */
    int *latest_sends;   /* by host-mate: a transfer plus one */
    shc_term *contents;
} walker;

#define reject(w, ...) shc_reject(SHC_ERR_INTERNAL, (w)->schedule->rank, (w)->step, __VA_ARGS__)

static shc_term *content(const walker *w, int value, int position)
{
    if (value == SHC_OUTPUT) {
        return &w->outputs[w->schedule->order[position]].term;
    }
    int offset = position - w->schedule->values[value].blocks.first;
    return &w->contents[w->values[value].first_term + offset];
}

static shc_status check_input(const walker *w, shc_range blocks)
{
    const shc_schedule *schedule = w->schedule;
    for (int position = blocks.first; position < blocks.first + blocks.count; position++) {
        int block = schedule->order[position];
        if (!shc_claim_has_input(w->claim, schedule->rank, block)) {
            return reject(w, "reads block %d of the input, which this rank does not have", block);
        }
        if (w->blocks[position].overwritten) {
            return reject(w, "reads block %d of the input, which in place step %d has overwritten",
                          block, w->outputs[block].step);
        }
    }
    return SHC_OK;
}

static shc_status check_output(const walker *w, shc_range blocks)
{
    for (int position = blocks.first; position < blocks.first + blocks.count; position++) {
        if (*content(w, SHC_OUTPUT, position) == 0) {
            return reject(w, "reads block %d of the output before it is written",
                          w->schedule->order[position]);
        }
    }
    return SHC_OK;
}

static shc_status check_readable(const walker *w, int index, shc_range blocks)
{
    if (index <= SHC_OUTPUT) {
        return index == SHC_INPUT ? check_input(w, blocks) : check_output(w, blocks);
    }
    const shc_value *value = &w->schedule->values[index];
    const value_state *state = &w->values[index];
    if (state->writer == NONE) {
        return reject(w, "reads value %d before it is written", index);
    }
    const shc_step *writer = &w->schedule->steps[state->writer];
    if (writer->kind == SHC_STEP_RECEIVE && !w->transfers[writer->transfer].ended) {
        return reject(w, "reads what step %d receives, with no await", state->writer);
    }
    if (state->released) {
        return reject(w, "reads what step %d borrowed, after its release", state->writer);
    }
    for (int i = 0; value->place == SHC_PLACE_SCRATCH && i < blocks.count; i++) {
        int cell = value->cell + blocks.first - value->blocks.first + i;
        if (w->cell_holders[cell] != index) {
            return reject(w, "reads cell %d, which step %d has overwritten", cell,
                          w->values[w->cell_holders[cell]].writer);
        }
    }
    return SHC_OK;
}

static shc_status write_value(walker *w, int index)
{
    const shc_value *value = &w->schedule->values[index];
    if (w->values[index].writer != NONE) {
        return reject(w, "writes value %d again, after step %d", index, w->values[index].writer);
    }
    w->values[index].writer = w->step;
    for (int i = 0; value->place == SHC_PLACE_SCRATCH && i < value->blocks.count; i++) {
        const value_state *holder = &w->values[w->cell_holders[value->cell + i]];
        if (holder->running > 0) {
            return reject(w, "overwrites cell %d while a transfer of step %d's value may use it",
                          value->cell + i, holder->writer);
        }
        w->cell_holders[value->cell + i] = index;
    }
    return SHC_OK;
}

static shc_status write_output(walker *w, const shc_step *step, int position)
{
    const shc_schedule *schedule = w->schedule;
    int block = schedule->order[position];
    if (!shc_claim_has_output(w->claim, schedule->rank, block)) {
        return reject(w, "writes block %d of the output, which this rank does not have", block);
    }
    if (w->outputs[block].term != 0) {
        return reject(w, "writes block %d of the output again, after step %d", block,
                      w->outputs[block].step);
    }
    w->outputs[block].step = w->step;
    if (!shc_collective_works_in_place(schedule->collective) ||
        (step->kind == SHC_STEP_COPY && schedule->inputs[step->first_input] == SHC_INPUT)) {
        return SHC_OK;
    }
    if (w->blocks[position].loans > 0 && !schedule->lends_only_apart) {
        return reject(w, "in place, overwrites block %d while it is lent to a host-mate", block);
    }
    w->blocks[position].overwritten = true;
    return SHC_OK;
}

static bool rounds(const walker *w, const shc_step *step, shc_form form)
{
    const shc_dtype *dtypes = w->claim->plan.dtypes;
    bool selects = w->claim->task.op == SHC_MIN || w->claim->task.op == SHC_MAX;
    bool inexact = step->kind == SHC_STEP_REDUCE &&
                   (form == SHC_FORM_OUTPUT || (step->input_count > 1 && !selects));
    for (int i = 0; i < step->input_count; i++) {
        const shc_value *input = &w->schedule->values[w->schedule->inputs[step->first_input + i]];
        inexact = inexact || dtypes[input->form] != dtypes[form];
    }
    return inexact && shc_dtype_is_half(dtypes[form]);
}

static shc_status derive(walker *w, const shc_step *step, int position)
{
    const int *inputs = &w->schedule->inputs[step->first_input];
    shc_form form = w->schedule->values[step->value].form;
    shc_term *result = content(w, step->value, position);
    if (step->kind != SHC_STEP_REDUCE && w->schedule->values[inputs[0]].form == form) {
        *result = *content(w, inputs[0], position);
        return SHC_OK;
    }
    shc_operation operation = {.rank = w->schedule->rank,
                               .step = w->step,
                               .form = (uint8_t)form,
                               .scales = step->kind == SHC_STEP_REDUCE && form == SHC_FORM_OUTPUT,
                               .rounds = rounds(w, step, form)};
    SHC_TRY(shc_terms_operate(w->terms, operation, result));
    for (int i = 0; i < step->input_count; i++) {
        SHC_TRY(shc_terms_add_operand(w->terms, *content(w, inputs[i], position)));
    }
    return SHC_OK;
}

static void note_use(walker *w, int value)
{
    if (w->schedule->values[value].place == SHC_PLACE_SCRATCH) {
        w->latest_cell_use = w->step;
    }
}

static shc_status compute(walker *w, const shc_step *step)
{
    const int *inputs = &w->schedule->inputs[step->first_input];
    note_use(w, step->value);
    for (int i = 0; i < step->input_count; i++) {
        note_use(w, inputs[i]);
        SHC_TRY(check_readable(w, inputs[i], step->blocks));
        if (w->values[inputs[i]].is_lent) {
            return reject(w, "reads value %d, whose copy is skipped when it is lent", inputs[i]);
        }
    }
    if (step->value != SHC_OUTPUT) {
        SHC_TRY(write_value(w, step->value));
        for (int i = 0; i < step->input_count; i++) { /* the result must not have displaced one */
            SHC_TRY(check_readable(w, inputs[i], step->blocks));
        }
        w->values[step->value].is_lent = step->may_lend;
        w->values[step->value].lent_input = step->may_lend && inputs[0] == SHC_INPUT;
    }
    for (int i = 0; i < step->blocks.count; i++) {
        if (step->value == SHC_OUTPUT) {
            SHC_TRY(write_output(w, step, step->blocks.first + i));
        }
        SHC_TRY(derive(w, step, step->blocks.first + i));
    }
    return SHC_OK;
}

static void change_loans(walker *w, const shc_step *send, int change)
{
    for (int i = 0; w->values[send->value].lent_input && i < send->blocks.count; i++) {
        w->blocks[send->blocks.first + i].loans += change;
    }
}

/* The current step waits for a transfer to end. Only the first such wait can block. */
static shc_status wait_for(walker *w, transfer_state *transfer, bool only_if_lent)
{
    const shc_step *start = &w->schedule->steps[transfer->end.step];
    value_state *value = &w->values[start->value];
    if (only_if_lent && !value->is_lent) {
        return SHC_OK;
    }
    if (transfer->end.wait == NONE) {
        SHC_TRY(shc_channels_wait(w->channels, w->step, start->peer, &transfer->end.wait));
        change_loans(w, start, -1);
    }
    if (!only_if_lent && !transfer->ended) {
        transfer->ended = true;
        value->running--;
    }
    return SHC_OK;
}

static shc_status start_transfer(walker *w, const shc_step *step)
{
    shc_end *end = &w->transfers[step->transfer].end;
    if (end->block_count > 0) {
        return reject(w, "starts transfer %d again, after step %d", step->transfer, end->step);
    }
    *end = (shc_end){.rank = w->schedule->rank,
                     .step = w->step,
                     .answer_step = w->step,
                     .wait = NONE,
                     .block_count = step->blocks.count,
                     .form = (uint8_t)w->schedule->values[step->value].form,
                     .sending = step->sending};
    w->values[step->value].running++;
    return SHC_OK;
}

static shc_status send(walker *w, const shc_step *step)
{
    SHC_TRY(check_readable(w, step->value, step->blocks));
    if (w->values[step->value].lent_input) {
        SHC_TRY(check_input(w, step->blocks));
    }
    if (!step->remote) {
        int *latest = &w->latest_sends[step->peer];
        if (*latest > 0) {
            SHC_TRY(wait_for(w, &w->transfers[*latest - 1], false));
        }
        *latest = step->transfer + 1;
    }
    change_loans(w, step, 1);
    return start_transfer(w, step);
}

static shc_status receive(walker *w, const shc_step *step)
{
    SHC_TRY(write_value(w, step->value));
    for (int i = 0; i < step->blocks.count; i++) {
        SHC_TRY(shc_terms_expect(w->terms, content(w, step->value, step->blocks.first + i)));
    }
    return start_transfer(w, step);
}

/* An AWAIT or a RELEASE. */
static shc_status follow_up(walker *w, const shc_step *step)
{
    transfer_state *transfer = &w->transfers[step->transfer];
    const shc_step *start = &w->schedule->steps[transfer->end.step];
    if (transfer->end.block_count == 0 || start->value != step->value ||
        start->peer != step->peer || start->sending != step->sending) {
        return reject(w, "refers to transfer %d, which has not started that way", step->transfer);
    }
    if (step->kind == SHC_STEP_AWAIT) {
        return wait_for(w, transfer, step->only_if_lent);
    }
    if (step->remote || !transfer->ended || w->values[step->value].released) {
        return reject(w, "releases value %d, which it does not hold", step->value);
    }
    w->values[step->value].released = true;
    w->latest_release = w->step;
    transfer->end.answer_step = w->step;
    return SHC_OK;
}

static shc_status take_step(walker *w, const shc_step *step)
{
    switch (step->kind) {
    case SHC_STEP_SEND:
        return send(w, step);
    case SHC_STEP_RECEIVE:
        return receive(w, step);
    case SHC_STEP_AWAIT:
    case SHC_STEP_RELEASE:
        return follow_up(w, step);
    default:
        return compute(w, step);
    }
}

/* After the last step, only a host-mate's read of scratch may be running: the lane waits for it. */
static shc_status close_transfer(walker *w, const shc_step *start)
{
    const transfer_state *transfer = &w->transfers[start->transfer];
    const value_state *value = &w->values[start->value];
    if (start->remote && !transfer->ended) {
        return reject(w, "starts a transfer over the network that is never awaited");
    }
    if (!start->remote && !start->sending && !value->released) {
        return reject(w, "borrows a value that is never released");
    }
    if (value->is_lent && transfer->end.wait == NONE) {
        return reject(w, "may lend the caller's buffer, and the wave ends before it is back");
    }
    return shc_channels_connect(w->channels, w->terms, &transfer->end, start->peer,
                                &w->schedule->order[start->blocks.first],
                                content(w, start->value, start->blocks.first));
}

static shc_status walk(walker *w)
{
    const shc_schedule *schedule = w->schedule;
    for (int position = 0; position < schedule->block_count; position++) {
        *content(w, SHC_INPUT, position) = shc_term_of_input(schedule->rank);
    }
    for (w->step = 0; w->step < schedule->step_count; w->step++) {
        SHC_TRY(take_step(w, &schedule->steps[w->step]));
    }
    for (w->step = 0; w->step < schedule->step_count; w->step++) {
        const shc_step *step = &schedule->steps[w->step];
        if (step->kind == SHC_STEP_SEND || step->kind == SHC_STEP_RECEIVE) {
            SHC_TRY(close_transfer(w, step));
        }
    }
    w->step = w->latest_cell_use;
    if (w->claim->plan.trades_scratch && w->latest_cell_use > w->latest_release) {
        return reject(w, "uses a cell after its last release, when the scratch may be its mate's");
    }
    return SHC_OK;
}

static bool allocate(walker *w)
{
    const shc_schedule *schedule = w->schedule;
    w->values = calloc((size_t)schedule->value_count, sizeof *w->values);
    int terms = 0;
    for (int value = 0; w->values != NULL && value < schedule->value_count; value++) {
        w->values[value] = (value_state){.writer = NONE, .first_term = terms};
        terms += schedule->values[value].blocks.count;
    }
    w->contents = calloc((size_t)terms + 1, sizeof *w->contents);
    w->transfers = calloc((size_t)schedule->transfer_count + 1, sizeof *w->transfers);
    w->blocks = calloc((size_t)schedule->block_count, sizeof *w->blocks);
    w->cell_holders = calloc((size_t)schedule->cells + 1, sizeof *w->cell_holders);
    w->latest_sends = calloc((size_t)schedule->placement->ranks, sizeof *w->latest_sends);
    return w->values != NULL && w->contents != NULL && w->transfers != NULL && w->blocks != NULL &&
           w->cell_holders != NULL && w->latest_sends != NULL;
}

shc_status shc_verify_walk(const shc_claim *claim, const shc_schedule *schedule, shc_terms *terms,
                           shc_channels *channels)
{
    walker w = {.claim = claim,
                .schedule = schedule,
                .terms = terms,
                .channels = channels,
                .latest_release = NONE,
                .latest_cell_use = NONE,
                .outputs = &terms->outputs[(size_t)schedule->rank * (size_t)terms->blocks]};
    shc_status status = allocate(&w) ? walk(&w) : shc_verify_out_of_memory();
    free(w.values);
    free(w.contents);
    free(w.transfers);
    free(w.blocks);
    free(w.cell_holders);
    free(w.latest_sends);
    return status;
}
