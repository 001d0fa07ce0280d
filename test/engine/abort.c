/* shc_comm_abort(), mostly from a second thread. A rank that stays away keeps the calls pending, so
 * the outcome is the same however early or late the abort comes. */
#include "engine/cases.h"

#include <stdio.h>

#include "engine/trial.h"
#include "support/census.h"
#include "support/numbers.h"

#define REASON "the loss is NaN"

enum {
    TIME_TO_BLOCK_MS = 20
};

typedef struct scene {
    shc_comm *comm;
    int aborter; /* a rank */
    unsigned delay_ms;
    void (*act)(const test_rank *self, struct scene *on); /* the first thread's part */
    trial_spec spec;
    shc_comm *bystander; /* if set, a third thread uses it all the while */
} scene;

static int absent_rank(const test_rank *self)
{
    return self->ranks - 1;
}

static void expect_aborted(const scene *on, shc_status status)
{
    char name[16];
    snprintf(name, sizeof name, "rank %d", on->aborter);
    expect_error(status, SHC_ERR_ABORTED, name, REASON);
}

static void use_bystander(shc_comm *comm)
{
    for (size_t i = 0; i < 2 * (size_t)KINDS; i++) {
        trial_run(comm, (trial_spec){.kind = (trial_kind)(i % KINDS),
                                     .count = 1 + 100 * i * i,
                                     .non_blocking = i % 2});
    }
}

static void take_part(const test_rank *self, void *argument)
{
    scene *on = argument;
    if (self->strand == 0) {
        on->act(self, on);
    } else if (self->strand == 1 && self->rank == on->aborter) {
        rank_sleep_ms(on->delay_ms);
        expect_ok(shc_comm_abort(on->comm, REASON));
    } else if (self->strand == 2 && on->bystander != NULL) {
        use_bystander(on->bystander);
    }
}

static void play(const test_rank *self, scene *on)
{
    rank_meet(self);
    rank_run_strands(self, take_part, on);
    expect_aborted(on, shc_barrier(on->comm, NULL));
    expect_aborted(on, shc_comm_destroy(on->comm));
}

/* The others go on for a while, and must leave this rank's buffers alone. */
static void take_back(const test_rank *self, const scene *on, trial *call)
{
    trial_check_bounds(call);
    trial_reclaim(call);
    rank_meet(self);
    expect_aborted(on, shc_barrier(on->comm, NULL));
    rank_meet(self);
    trial_check_reclaimed(call);
    trial_drop(call);
}

static void call_in_vain(const test_rank *self, scene *on)
{
    trial *call = trial_create(on->comm, on->spec);
    if (self->rank != absent_rank(self)) {
        expect_aborted(on, trial_call(call));
    }
    take_back(self, on, call);
}

static void an_abort_ends_the_call_that_each_rank_is_in(const test_rank *self)
{
    static const trial_kind kinds[] = {ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, BARRIER};
    for (size_t i = 0; i < 2 * SHC_COUNT_OF(kinds); i++) {
        scene on = {.comm = rank_open(self, NULL),
                    .aborter = (int)i % absent_rank(self),
                    .delay_ms = TIME_TO_BLOCK_MS,
                    .act = call_in_vain,
                    .spec = {.kind = kinds[i / 2],
                             .root = absent_rank(self),
                             .count = i % 4 < 2 ? 100003 : 3,
                             .non_blocking = i % 2}};
        play(self, &on);
    }
}

static void split_in_vain(const test_rank *self, scene *on)
{
    shc_comm *child = NULL;
    if (self->rank != absent_rank(self)) {
        expect_aborted(on, shc_comm_split(on->comm, 0, 0, NULL, &child));
    }
    expect(child == NULL, "a split that was aborted gave a communicator");
    rank_meet(self);
}

static void allocate_in_vain(const test_rank *self, scene *on)
{
    void *memory = NULL;
    if (self->rank != absent_rank(self)) {
        expect_aborted(on, shc_mem_alloc(on->comm, MIB, &memory));
    }
    expect(memory == NULL, "an allocation that was aborted gave memory");
    rank_meet(self);
}

static void an_abort_ends_a_split_and_an_allocation(const test_rank *self)
{
    scene on = {.comm = rank_open(self, NULL), .delay_ms = TIME_TO_BLOCK_MS, .act = split_in_vain};
    play(self, &on);
    on.comm = rank_open(self, NULL);
    on.act = allocate_in_vain;
    play(self, &on);
}

static shc_status poll_until_done(trial *call)
{
    shc_status status = SHC_OK;
    for (int done = 0; status == SHC_OK && !done; rank_sleep_ms(1)) {
        status = shc_test(trial_request(call), &done);
    }
    return status;
}

/* There are more requests than lanes, so some have not begun. */
static void an_abort_ends_all_pending_requests(const test_rank *self)
{
    scene on = {.comm = rank_open(self, NULL)};
    trial *calls[12];
    size_t count = self->rank == absent_rank(self) ? 0 : SHC_COUNT_OF(calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = trial_create(
            on.comm, (trial_spec){.kind = ALL_REDUCE, .count = 1 + 9000 * i, .non_blocking = true});
        expect_ok(trial_start(calls[i]));
    }
    rank_meet(self);
    if (self->rank == on.aborter) {
        expect_ok(shc_comm_abort(on.comm, REASON));
    }
    while (count-- > 0) {
        trial *call = calls[count];
        expect_aborted(&on, count % 2 == 1 ? poll_until_done(call) : shc_wait(trial_request(call)));
        expect(*trial_request(call) == NULL, "a request that was aborted has not ended");
        trial_check_bounds(call);
        trial_drop(call);
    }
    expect_aborted(&on, shc_comm_destroy(on.comm));
}

/* The aborter makes no call until all the others have heard, so its library must tell them. */
static void wait_for_aborter(const test_rank *self, scene *on)
{
    if (self->rank != on->aborter) {
        expect_aborted(on, shc_barrier(on->comm, NULL));
    }
    rank_meet(self);
}

static void a_rank_that_makes_no_call_can_abort(const test_rank *self)
{
    scene on = {.comm = rank_open(self, NULL),
                .aborter = absent_rank(self),
                .delay_ms = TIME_TO_BLOCK_MS,
                .act = wait_for_aborter};
    play(self, &on);
}

static void call_until_aborted(const test_rank *self, scene *on)
{
    trial *call = trial_create(on->comm, on->spec);
    shc_status status;
    while ((status = trial_call(call)) == SHC_OK) {
        trial_check(call);
        trial_fill(call);
    }
    expect_aborted(on, status);
    take_back(self, on, call);
}

static scene busy_scene(const test_rank *self, shc_comm *comm, uint64_t random)
{
    scene on = {.comm = comm, .act = call_until_aborted};
    on.aborter = (int)number_draw(&random, (size_t)self->ranks);
    on.delay_ms = (unsigned)number_draw(&random, 30);
    on.spec.kind = (trial_kind)number_draw(&random, KINDS);
    on.spec.count = 1 + number_draw(&random, (size_t)8 << number_draw(&random, 16));
    on.spec.non_blocking = number_draw(&random, 2);
    return on;
}

static void a_call_that_meets_an_abort_is_right_or_aborted(const test_rank *self)
{
    static const char *const algorithms[] = {"SHC_ALGORITHM=direct", "SHC_ALGORITHM=ring",
                                             "SHC_ALGORITHM=hier", "SHC_ALGORITHM=log"};
    for (uint64_t round = 0; round < (check_is_full() ? 200 : 8); round++) {
        shc_comm *comm = rank_open(self, SETTINGS(algorithms[round % SHC_COUNT_OF(algorithms)]));
        scene on = busy_scene(self, comm, number_hash(round, self->layout->mask, 0));
        play(self, &on);
    }
}

/* The bystander is the parent of the one that is aborted, its child, and then no relative. */
static void other_communicators_go_on_through_an_abort(const test_rank *self)
{
    shc_comm *comms[4] = {rank_open(self, SETTINGS("SHC_THREADED=1"))};
    expect_ok(shc_comm_split(comms[0], 0, self->rank, NULL, &comms[1]));
    expect_ok(shc_comm_split(comms[0], 0, self->rank, NULL, &comms[2]));
    comms[3] = rank_open(self, SETTINGS("SHC_THREADED=1"));
    static const int order[] = {1, 0, 2, 3};
    for (uint64_t i = 0; i < 3; i++) {
        scene on = busy_scene(self, comms[order[i]], number_hash(i, 0, 1));
        on.bystander = comms[order[i + 1]];
        play(self, &on);
        trial_run(on.bystander, (trial_spec){.kind = ALL_REDUCE, .count = 1000});
    }
    expect_ok(shc_comm_destroy(comms[3]));
}

static void abort_in_own_words(const test_rank *self, void *comm)
{
    expect_ok(shc_comm_abort(comm, self->strand == 0 ? NULL : "first"));
}

static void all_may_abort_at_once_and_the_first_error_stays(const test_rank *self)
{
    char first[SHC_ERROR_BYTES];
    shc_comm *comm = rank_open(self, NULL);
    rank_meet(self);
    rank_run_strands(self, abort_in_own_words, comm);
    expect_error(shc_barrier(comm, NULL), SHC_ERR_ABORTED, "aborted");
    snprintf(first, sizeof first, "%s", shc_last_error());
    expect_ok(shc_comm_abort(comm, "second"));
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, first);
    expect(!mentions(shc_last_error(), "second"), "the error is now: %s", shc_last_error());
    expect_error(shc_comm_abort(NULL, REASON), SHC_ERR_ARGUMENT, "comm");
}

/* The others may still be inside their creation when the aborter has gone. */
static void a_rank_may_abort_and_leave_as_soon_as_it_has_a_communicator(const test_rank *self)
{
    for (int round = 0; round < self->ranks; round++) {
        scene on = {.comm = rank_open(self, NULL), .aborter = round};
        if (self->rank == on.aborter) {
            expect_ok(shc_comm_abort(on.comm, REASON));
        } else {
            expect_aborted(&on, shc_barrier(on.comm, NULL));
        }
        expect_aborted(&on, shc_comm_destroy(on.comm));
    }
}

/* Host-mates read each other's shared memory in place, and destroy must free it unasked. */
static void an_abort_leaves_nothing_behind(const test_rank *self)
{
    expect_ok(shc_comm_destroy(rank_open(self, NULL))); /* whatever is loaded only once */
    census before = census_take(self);
    shc_comm *comm = rank_open(self, NULL);
    trial *call = trial_create(
        comm, (trial_spec){.kind = ALL_REDUCE, .count = 300007, .memory = SHARED_MEMORY});
    rank_meet(self);
    scene on = {.comm = comm};
    if (self->rank == on.aborter) {
        rank_sleep_ms(TIME_TO_BLOCK_MS);
        expect_ok(shc_comm_abort(comm, REASON));
    }
    expect_aborted(&on, trial_call(call));
    take_back(self, &on, call);
    expect_aborted(&on, shc_comm_destroy(comm));
    census_expect_as_before(self, before);
}

const rank_case abort_cases[] = {
    {CASE(an_abort_ends_the_call_that_each_rank_is_in), .on = ON_EACH_TRANSPORT | ON_FUNNELED,
     .full_on = ON_2X1 | ON_4X4},
    {CASE(an_abort_ends_a_split_and_an_allocation), .on = ON_EACH_TRANSPORT},
    {CASE(an_abort_ends_all_pending_requests), .on = ON_EACH_TRANSPORT | ON_FUNNELED},
    {CASE(a_rank_that_makes_no_call_can_abort), .on = ON_EACH_TRANSPORT, .full_on = ON_LARGE},
    {CASE(a_call_that_meets_an_abort_is_right_or_aborted), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {CASE(other_communicators_go_on_through_an_abort), .on = ON_EACH_TRANSPORT},
    {CASE(all_may_abort_at_once_and_the_first_error_stays), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(a_rank_may_abort_and_leave_as_soon_as_it_has_a_communicator), .on = ON_EACH_TRANSPORT},
    {CASE(an_abort_leaves_nothing_behind), .on = ON_3},
    {0},
};
