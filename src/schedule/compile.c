/* Finds a schedule's hazards, and guards each with an AWAIT. */
#include "schedule/compile.h"

#include <stdlib.h>

#include "base/error.h"

enum {
    NONE = -1
};

/* Steps are named by their index in the source. */
typedef struct value_facts {
    int writer;
    int last_use;
    int latest_send; /* the head of a list, through `earlier_send`, of sends not yet awaited */
    bool arrived;
} value_facts;

typedef struct compiler {
    shc_schedule *schedule;
    shc_step *source;
    int source_count;
    value_facts *facts;
    int *earlier_send; /* by step */
    int *lent;         /* values that may stand for the caller's buffers, and are still out */
    int lent_count;
    int cell_limit;
    int oldest; /* values before this one have given up their cells */
} compiler;

static const int *inputs_of(const compiler *c, const shc_step *step)
{
    return &c->schedule->inputs[step->first_input];
}

static void follow_up(compiler *c, int transfer_step, shc_step_kind kind, bool only_if_lent)
{
    shc_step step = c->source[transfer_step];
    step.kind = kind;
    step.only_if_lent = only_if_lent;
    shc_schedule_append(c->schedule, step);
}

static void find_lifetimes(compiler *c)
{
    for (int value = 0; value < c->schedule->value_count; value++) {
        c->facts[value] = (value_facts){.writer = NONE, .last_use = NONE, .latest_send = NONE};
    }
    for (int i = 0; i < c->source_count; i++) {
        shc_step *step = &c->source[i];
        c->facts[step->value].last_use = i;
        if (step->kind != SHC_STEP_SEND) {
            c->facts[step->value].writer = i;
        }
        for (int k = 0; k < step->input_count; k++) {
            c->facts[inputs_of(c, step)[k]].last_use = i;
        }
        /* A network may go on reading after a failure, so it is never given the caller's memory. */
        step->may_lend = step->kind == SHC_STEP_STAGE && inputs_of(c, step)[0] <= SHC_OUTPUT &&
                         !c->schedule->values[step->value].exported;
    }
}

static void await_arrival(compiler *c, int value)
{
    value_facts *facts = &c->facts[value];
    if (facts->writer != NONE && c->source[facts->writer].kind == SHC_STEP_RECEIVE &&
        !facts->arrived) {
        follow_up(c, facts->writer, SHC_STEP_AWAIT, false);
        facts->arrived = true;
    }
}

static void await_sends(compiler *c, int value, bool only_if_lent)
{
    for (int send = c->facts[value].latest_send; send != NONE; send = c->earlier_send[send]) {
        follow_up(c, send, SHC_STEP_AWAIT, only_if_lent);
    }
    if (!only_if_lent) {
        c->facts[value].latest_send = NONE;
    }
}

/* The input may be the output, so lent blocks of either must be back before they are written. */
static void recall_lent(compiler *c, shc_range blocks)
{
    int kept = 0;
    for (int i = 0; i < c->lent_count; i++) {
        shc_range lent = c->schedule->values[c->lent[i]].blocks;
        if (lent.first < blocks.first + blocks.count && blocks.first < lent.first + lent.count) {
            await_sends(c, c->lent[i], true);
        } else {
            c->lent[kept++] = c->lent[i];
        }
    }
    c->lent_count = kept;
}

static shc_status place_in_cells(compiler *c, int step)
{
    shc_schedule *schedule = c->schedule;
    shc_value *value = &schedule->values[c->source[step].value];
    if (schedule->cells + value->blocks.count <= c->cell_limit) {
        value->cell = schedule->cells;
        schedule->cells += value->blocks.count;
        return SHC_OK;
    }
    while (schedule->values[c->oldest].place != SHC_PLACE_SCRATCH) {
        c->oldest++;
    }
    const shc_value *old = &schedule->values[c->oldest];
    if (c->facts[c->oldest].last_use >= step || old->blocks.count < value->blocks.count) {
        return shc_fail(SHC_ERR_INTERNAL, "rank %d's schedule does not fit in its %d cells",
                        schedule->rank, c->cell_limit);
    }
    await_sends(c, c->oldest++, false);
    value->cell = old->cell;
    return SHC_OK;
}

static shc_status compile_step(compiler *c, int index)
{
    const shc_step *step = &c->source[index];
    const shc_value *values = c->schedule->values;
    for (int k = 0; k < step->input_count; k++) {
        await_arrival(c, inputs_of(c, step)[k]);
    }
    if (step->kind == SHC_STEP_SEND) {
        await_arrival(c, step->value);
        c->earlier_send[index] = c->facts[step->value].latest_send;
        c->facts[step->value].latest_send = index;
    } else if (values[step->value].place == SHC_PLACE_SCRATCH) {
        SHC_TRY(place_in_cells(c, index));
    } else if (step->value == SHC_OUTPUT && !c->schedule->lends_only_apart &&
               shc_collective_works_in_place(c->schedule->collective) &&
               !(step->kind == SHC_STEP_COPY && inputs_of(c, step)[0] == SHC_INPUT)) {
        recall_lent(c, step->blocks);
    }

    shc_schedule_append(c->schedule, *step);

    if (step->may_lend) {
        c->lent[c->lent_count++] = step->value;
    }
    for (int k = 0; k < step->input_count; k++) {
        int input = inputs_of(c, step)[k];
        if (values[input].place == SHC_PLACE_BORROWED && c->facts[input].last_use == index) {
            follow_up(c, c->facts[input].writer, SHC_STEP_RELEASE, false);
        }
    }
    return SHC_OK;
}

/* When a wave ends, the caller may reuse its buffers and stop driving the network. Only what mates
 * read from scratch may still be out: the lane waits for that, and the caller does not. */
static void end_wave(compiler *c)
{
    recall_lent(c, c->schedule->values[SHC_OUTPUT].blocks);
    for (int value = 0; value < c->schedule->value_count; value++) {
        for (int send = c->facts[value].latest_send; send != NONE; send = c->earlier_send[send]) {
            if (c->source[send].remote) {
                follow_up(c, send, SHC_STEP_AWAIT, false);
            }
        }
    }
}

static shc_status compile_all(compiler *c)
{
    if (c->facts == NULL || c->earlier_send == NULL || c->lent == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a schedule of %d steps",
                        c->source_count);
    }
    find_lifetimes(c);
    for (int i = 0; i < c->source_count; i++) {
        SHC_TRY(compile_step(c, i));
    }
    end_wave(c);
    return c->schedule->status;
}

shc_status shc_schedule_compile(shc_schedule *schedule, int cell_limit)
{
    SHC_TRY(schedule->status);
    compiler c = {
        .schedule = schedule,
        .source = schedule->steps,
        .source_count = schedule->step_count,
        .facts = calloc((size_t)schedule->value_count, sizeof(value_facts)),
        .earlier_send = calloc((size_t)schedule->step_count + 1, sizeof(int)),
        .lent = calloc((size_t)schedule->value_count, sizeof(int)),
        .cell_limit = cell_limit,
    };
    schedule->steps = NULL;
    schedule->step_count = 0;
    schedule->step_capacity = 0;
    shc_status status = compile_all(&c);
    free(c.source);
    free(c.facts);
    free(c.earlier_send);
    free(c.lent);
    return status;
}
