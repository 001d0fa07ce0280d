/* Makes random programs, and runs them. */
#include "diag/jobs/program.h"

#include <stdio.h>

#include "support/numbers.h"

/* One rank's side of one step. */
typedef struct call {
    shc_request *request;
    int32_t send[PROGRAM_MOST_RANKS * PROGRAM_MOST_COUNT];
    int32_t recv[PROGRAM_MOST_RANKS * PROGRAM_MOST_COUNT];
} call;

static call calls[PROGRAM_STEPS];
static shc_comm *groups[PROGRAM_GROUPS];

static int draw(program *p, int limit)
{
    return (int)number_draw(&p->draws, (size_t)limit);
}

int program_draw_member(program *p, int group)
{
    int rank;
    do {
        rank = draw(p, self.ranks);
    } while (!program_has_member(p, group, rank));
    return rank;
}

static void generate_step(program *p, int index)
{
    step *s = &p->steps[index];
    s->group = draw(p, PROGRAM_GROUPS);
    s->call = (step_call)draw(p, STEP_CALLS);
    s->manner = (step_manner)draw(p, STEP_MANNERS);
    s->ends_after = index + draw(p, PROGRAM_STEPS - index) % 5;
    s->count = (size_t)draw(p, draw(p, 4) == 0 ? PROGRAM_MOST_COUNT - 1 : 100) + 1;
    s->root = draw(p, __builtin_popcount(p->members[s->group]));
    s->dtype = SHC_I32;
    s->op = SHC_SUM;
    snprintf(s->label, sizeof s->label, "step %d", index);
    for (int rank = 0; rank < self.ranks; rank++) {
        s->delay_ms[rank] = draw(p, 8) == 0 ? draw(p, 15) : 0;
    }
}

program program_generate(int seed)
{
    unsigned all = (1u << self.ranks) - 1;
    program p = {.members = {all}, .draws = number_hash((uint64_t)seed, 0, 0)};
    for (int group = 1; group < PROGRAM_GROUPS; group++) {
        while (__builtin_popcount(p.members[group]) < 3) {
            p.members[group] = (unsigned)draw(&p, (int)all);
        }
    }
    for (int index = 0; index < PROGRAM_STEPS; index++) {
        generate_step(&p, index);
    }
    return p;
}

/* What a member sends. */
static int32_t element(int index, int member, size_t at)
{
    return (int32_t)(number_hash((uint64_t)index, (uint64_t)member, at) % 1000);
}

static int32_t expected_element(const step *s, int index, size_t at)
{
    if (s->call == STEP_BROADCAST) {
        return element(index, s->root, at);
    }
    if (s->call == STEP_ALL_GATHER) {
        return element(index, (int)(at / s->count), at % s->count);
    }
    if (s->call == STEP_REDUCE_SCATTER) {
        at += (size_t)shc_comm_rank(groups[s->group]) * s->count;
    }
    int32_t sum = 0;
    for (int member = 0; member < shc_comm_size(groups[s->group]); member++) {
        sum += element(index, member, at);
    }
    return sum;
}

static void check_result(const step *s, int index)
{
    size_t blocks = s->call == STEP_ALL_GATHER ? (size_t)shc_comm_size(groups[s->group]) : 1;
    const int32_t *result = s->call == STEP_BROADCAST ? calls[index].send : calls[index].recv;
    for (size_t at = 0; s->call != STEP_BARRIER && at < blocks * s->count; at++) {
        int32_t expected = expected_element(s, index, at);
        if (result[at] != expected) {
            give_up("element %zu of %s is %d, and not %d", at, s->label, result[at], expected);
        }
    }
}

static shc_status call_and_block(const step *s, call *c, shc_comm *comm)
{
    const shc_options *options = LABELLED(s->label);
    switch (s->call) {
    case STEP_ALL_REDUCE:
        return shc_all_reduce(c->send, c->recv, s->count, s->dtype, s->op, comm, options);
    case STEP_REDUCE_SCATTER:
        return shc_reduce_scatter(c->send, c->recv, s->count, s->dtype, s->op, comm, options);
    case STEP_ALL_GATHER:
        return shc_all_gather(c->send, c->recv, s->count, s->dtype, comm, options);
    case STEP_BROADCAST:
        return shc_broadcast(c->send, s->count, s->dtype, s->root, comm, options);
    default:
        return shc_barrier(comm, options);
    }
}

static shc_status post(const step *s, call *c, shc_comm *comm)
{
    const shc_options *options = LABELLED(s->label);
    shc_request **request = &c->request;
    switch (s->call) {
    case STEP_ALL_REDUCE:
        return shc_iall_reduce(c->send, c->recv, s->count, s->dtype, s->op, comm, options, request);
    case STEP_REDUCE_SCATTER:
        return shc_ireduce_scatter(c->send, c->recv, s->count, s->dtype, s->op, comm, options,
                                   request);
    case STEP_ALL_GATHER:
        return shc_iall_gather(c->send, c->recv, s->count, s->dtype, comm, options, request);
    case STEP_BROADCAST:
        return shc_ibroadcast(c->send, s->count, s->dtype, s->root, comm, options, request);
    default:
        return shc_ibarrier(comm, options, request);
    }
}

static shc_status begin_step(const step *s, int index)
{
    shc_comm *comm = groups[s->group];
    call *c = &calls[index];
    size_t blocks = s->call == STEP_REDUCE_SCATTER ? (size_t)shc_comm_size(comm) : 1;
    for (size_t at = 0; at < blocks * s->count; at++) {
        c->send[at] = element(index, shc_comm_rank(comm), at);
    }
    if (s->manner != STEP_BLOCKS) {
        return post(s, c, comm);
    }
    TRY(call_and_block(s, c, comm));
    check_result(s, index);
    return SHC_OK;
}

static shc_status end_step(const step *s, int index)
{
    for (int done = 0; s->manner == STEP_IS_POLLED && !done; sleep_ms(!done)) {
        TRY(shc_test(&calls[index].request, &done));
    }
    TRY(shc_wait(&calls[index].request));
    check_result(s, index);
    return SHC_OK;
}

static shc_status end_steps_due(const program *p, int due)
{
    for (int index = 0; index < PROGRAM_STEPS; index++) {
        if (calls[index].request != NULL && p->steps[index].ends_after <= due) {
            TRY(end_step(&p->steps[index], index));
        }
    }
    return SHC_OK;
}

/* The last comes from MPI, and has a twin of the other ranks, which stays idle. */
static void open_groups(const program *p)
{
    static const char *const names[PROGRAM_GROUPS] = {"world", "red", "green", "blue"};
    groups[0] = open_world();
    for (int group = 1; group < PROGRAM_GROUPS; group++) {
        bool is_member = program_has_member(p, group, self.rank);
        groups[group] = group < PROGRAM_GROUPS - 1 ? open_group(groups[0], names[group], is_member)
                                                   : open_from_mpi(names[group], is_member);
    }
}

shc_status program_run(const program *p, int interrupted, void (*interruption)(void))
{
    for (int index = 0; index < PROGRAM_STEPS; index++) {
        calls[index].request = NULL;
    }
    open_groups(p);
    start_together();
    for (int index = 0; index < PROGRAM_STEPS; index++) {
        const step *s = &p->steps[index];
        if (index == interrupted) {
            TRY(end_steps_due(p, PROGRAM_STEPS));
            interruption();
        }
        sleep_ms(s->delay_ms[self.rank]);
        if (!s->is_skipped && program_has_member(p, s->group, self.rank)) {
            TRY(begin_step(s, index));
        }
        TRY(end_steps_due(p, index));
    }
    return SHC_OK;
}
