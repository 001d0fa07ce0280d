/* Several threads of each rank, each with communicators of its own. They share the rank's engine.
 */
#include "engine/cases.h"

#include <pthread.h>
#include <stdio.h>

#include "engine/trial.h"
#include "support/census.h"

#define THREADED "SHC_THREADED=1"

/* Strands make different calls on different data, so that one's cannot pass for another's. */
static void make_calls(const test_rank *self, shc_comm *comm)
{
    size_t strand = (size_t)self->strand;
    trial *pending = trial_create(
        comm,
        (trial_spec){.kind = ALL_REDUCE, .count = 70001, .seed = strand, .non_blocking = true});
    expect_ok(trial_start(pending));
    for (size_t i = 0; i < KINDS; i++) {
        trial_run(comm, (trial_spec){.kind = (trial_kind)((i + strand) % KINDS),
                                     .count = 1 + 300 * i * i,
                                     .seed = strand,
                                     .memory = (trial_memory)(i % MEMORIES),
                                     .non_blocking = i % 2});
    }
    trial_finish(pending);
}

/* Splits `parent` in the strand's own way, uses both, and destroys both. */
static void use_up(const test_rank *self, shc_comm *parent, bool child_ends_first)
{
    shc_comm *child = NULL;
    expect_ok(shc_comm_split(parent, self->rank % (self->strand + 1), -self->rank, NULL, &child));
    make_calls(self, child);
    make_calls(self, parent);
    expect_ok(shc_comm_destroy(child_ends_first ? child : parent));
    trial_run(child_ends_first ? parent : child, (trial_spec){.count = 1000});
    expect_ok(shc_comm_destroy(child_ends_first ? parent : child));
}

static void live_whole_lives(const test_rank *self, void *unused)
{
    static const char *const algorithms[] = {"SHC_ALGORITHM=auto", "SHC_ALGORITHM=ring",
                                             "SHC_ALGORITHM=log"};
    (void)unused;
    for (int round = 0; round < (check_is_full() ? 12 : 2); round++) {
        const char *algorithm = algorithms[(round + self->strand) % SHC_COUNT_OF(algorithms)];
        use_up(self, rank_open(self, SETTINGS(THREADED, algorithm)), round % 2 == 0);
    }
}

static void threads_create_split_use_and_destroy_communicators_at_once(const test_rank *self)
{
    rank_run_strands(self, live_whole_lives, NULL);
}

static void come_and_go(const test_rank *self, void *unused)
{
    (void)unused;
    for (int round = 0; round < (check_is_full() ? 100 : 8); round++) {
        shc_comm *comm = rank_open(self, SETTINGS(THREADED));
        trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 5, .seed = self->strand});
        expect_ok(shc_comm_destroy(comm));
        rank_sleep_ms((unsigned)((round + self->rank) % 4 * self->strand));
    }
}

/* So one thread's creation meets another's end of the engine, on some ranks and not on others. */
static void threads_that_hold_communicators_briefly_leave_nothing_behind(const test_rank *self)
{
    census before = census_take(self);
    rank_run_strands(self, come_and_go, NULL);
    census_expect_as_before(self, before);
}

static void split_for_strands(const test_rank *self, shc_comm *comms[STRANDS])
{
    comms[0] = rank_open(self, SETTINGS(THREADED));
    for (int strand = 1; strand < STRANDS; strand++) {
        expect_ok(shc_comm_split(comms[0], 0, strand % 2 * -self->rank, NULL, &comms[strand]));
    }
}

static void use_up_own(const test_rank *self, void *comms)
{
    use_up(self, ((shc_comm **)comms)[self->strand], self->strand % 2 == 0);
}

/* Relatives share a network and its tags as well. */
static void threads_split_use_and_destroy_relatives_at_once(const test_rank *self)
{
    shc_comm *comms[STRANDS];
    split_for_strands(self, comms);
    rank_run_strands(self, use_up_own, comms);
}

typedef struct relay_race {
    shc_comm *comms[STRANDS];
    trial *calls[STRANDS];
    pthread_barrier_t handover;
} relay_race;

static void run_race(const test_rank *self, void (*body)(const test_rank *self, void *race))
{
    relay_race race;
    split_for_strands(self, race.comms);
    pthread_barrier_init(&race.handover, NULL, STRANDS);
    rank_run_strands(self, body, &race);
    pthread_barrier_destroy(&race.handover);
    for (int strand = 0; strand < STRANDS; strand++) {
        expect_ok(shc_comm_destroy(race.comms[strand]));
    }
}

/* On rank 0 the other strands wait all through strand 0's work; elsewhere they come after it. */
static void work_or_wait(const test_rank *self, void *argument)
{
    relay_race *race = argument;
    if (self->strand == 0) {
        use_up(self, rank_open(self, SETTINGS(THREADED)), true);
    }
    if (self->rank != 0) {
        pthread_barrier_wait(&race->handover);
    }
    trial_run(race->comms[self->strand],
              (trial_spec){.kind = ALL_REDUCE, .count = 1000, .non_blocking = self->strand % 2});
}

static void a_thread_that_waits_holds_up_no_other(const test_rank *self)
{
    run_race(self, work_or_wait);
}

static void start_and_pass_on(const test_rank *self, void *argument)
{
    relay_race *race = argument;
    for (int leg = 0; leg < STRANDS; leg++) {
        int own = (self->strand + leg) % STRANDS;
        trial_spec spec = {.count = 100003, .seed = leg * STRANDS + own, .non_blocking = true};
        race->calls[own] = trial_create(race->comms[own], spec);
        expect_ok(trial_start(race->calls[own]));
        pthread_barrier_wait(&race->handover);
        trial_finish(race->calls[(own + 1) % STRANDS]);
    }
}

static void a_communicator_and_its_requests_may_pass_between_threads(const test_rank *self)
{
    run_race(self, start_and_pass_on);
}

static void fail_in_own_words(const test_rank *self, void *argument)
{
    relay_race *race = argument;
    char root[16];
    float value = 0;
    snprintf(root, sizeof root, "%d", 1000 + self->strand);
    shc_status status =
        shc_broadcast(&value, 1, SHC_F32, 1000 + self->strand, race->comms[self->strand], NULL);
    pthread_barrier_wait(&race->handover);
    expect_error(status, SHC_ERR_ARGUMENT, root);
}

static void each_thread_has_its_own_last_error(const test_rank *self)
{
    run_race(self, fail_in_own_words);
}

/* The last rank never comes to the other strands' calls. */
static void disagree_or_wait(const test_rank *self, void *comms)
{
    shc_comm *comm = ((shc_comm **)comms)[self->strand];
    shc_options options = SHC_OPTIONS_INIT;
    options.label = self->strand == 0 && self->rank == 0 ? "odd" : "usual";
    if (self->strand == 0 || self->rank != self->ranks - 1) {
        expect_error(shc_barrier(comm, &options), SHC_ERR_MISMATCH, "odd");
    }
}

static void a_mismatch_in_one_thread_ends_the_waits_of_the_others(const test_rank *self)
{
    shc_comm *comms[STRANDS];
    split_for_strands(self, comms);
    rank_meet(self);
    rank_run_strands(self, disagree_or_wait, comms);
    for (int strand = 0; strand < STRANDS; strand++) {
        expect_error(shc_comm_destroy(comms[strand]), SHC_ERR_MISMATCH, "odd");
    }
}

const rank_case strand_cases[] = {
    {CASE(threads_create_split_use_and_destroy_communicators_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL | ON_4X4},
    {CASE(threads_that_hold_communicators_briefly_leave_nothing_behind), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {CASE(threads_split_use_and_destroy_relatives_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL | ON_4X4},
    {CASE(a_thread_that_waits_holds_up_no_other), .on = ON_2 | ON_2X2},
    {CASE(a_communicator_and_its_requests_may_pass_between_threads), .on = ON_2 | ON_2X2},
    {CASE(each_thread_has_its_own_last_error), .on = ON_2},
    {CASE(a_mismatch_in_one_thread_ends_the_waits_of_the_others), .on = ON_EACH_TRANSPORT},
    {0},
};
