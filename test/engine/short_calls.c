/* Short calls on one host, where a blocking one may go the express way and meet others that go
 * through a lane, and where two ranks trade their scratch. */
#include "engine/cases.h"

#include "engine/comm.h"
#include "engine/trial.h"
#include "support/numbers.h"

enum {
    BURST = 60
};

static const trial_kind exchanges[] = {REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE, BARRIER};

/* In f32, either side of what a letter holds, of what is watched, lent, and sent express. */
static const size_t counts[] = {1, 12, 13, 128, 129, 1024, 1025, 8192, 8193};

static void poll_until_done(trial *call)
{
    for (int done = 0; !done; rank_sleep_ms(0)) {
        expect_ok(shc_test(trial_request(call), &done));
    }
}

/* Returns once the letters of all but the last rank are out. That one has yet to make its call. */
static trial *start_all_but(const test_rank *self, shc_comm *comm, trial_spec spec, int last)
{
    spec.non_blocking = self->rank != last;
    trial *call = trial_create(comm, spec);
    rank_meet(self);
    expect_ok(self->rank != last ? trial_start(call) : SHC_OK);
    rank_meet(self);
    return call;
}

/* The last rank finds all letters there. Then the others wait for a letter that is late. */
static void arrive_one_by_one(const test_rank *self, shc_comm *comm, trial_spec spec, int last)
{
    trial *call = start_all_but(self, comm, spec, last);
    expect_ok(self->rank == last ? trial_start(call) : SHC_OK);
    trial_finish(call);

    spec.seed++;
    call = trial_create(comm, spec);
    rank_sleep_ms(self->rank == last ? 1 : 0);
    expect_ok(trial_start(call));
    trial_finish(call);
}

static void the_last_to_come_and_those_that_wait_get_the_same(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (size_t turn = 0; turn < SHC_COUNT_OF(counts) * SHC_COUNT_OF(exchanges); turn++) {
        trial_spec spec = {.kind = exchanges[turn % SHC_COUNT_OF(exchanges)],
                           .count = counts[turn % SHC_COUNT_OF(counts)],
                           .memory = turn % 5 == 0 ? SHARED_ON_ODD_RANKS : PRIVATE_MEMORY,
                           .in_place = turn % 7 < 3,
                           .seed = 2 * turn};
        arrive_one_by_one(self, comm, spec, (int)(turn / 3) % self->ranks);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Whether a lane has been given steps since the last time that this was asked. */
static bool has_used_a_lane(shc_comm *comm)
{
    bool has_used = false;
    pthread_mutex_lock(&comm->engine->lock);
    for (shc_lane *lane = comm->lanes; lane < comm->lanes + SHC_LANES; lane++) {
        has_used |= lane->step != NULL;
        lane->step = NULL;
    }
    pthread_mutex_unlock(&comm->engine->lock);
    return has_used;
}

static void a_rank_that_finds_every_letter_there_needs_no_lane(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(exchanges); i++) {
        (void)has_used_a_lane(comm);
        trial *call = start_all_but(self, comm, (trial_spec){.kind = exchanges[i], .count = 20}, 0);
        expect_ok(self->rank == 0 ? trial_start(call) : SHC_OK);
        trial_finish(call);
        expect_equal(has_used_a_lane(comm), self->rank != 0);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void an_abort_counts_even_if_every_letter_is_there(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *call = start_all_but(self, comm, (trial_spec){.kind = ALL_REDUCE, .count = 3}, 0);
    expect_ok(self->rank == 1 ? shc_comm_abort(comm, "enough") : SHC_OK);
    rank_meet(self);
    expect_error(self->rank == 0 ? trial_start(call) : shc_wait(trial_request(call)),
                 SHC_ERR_ABORTED, "enough");
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "enough");
    trial_drop(call);
}

/* Some are of kinds that trade no scratch, and some take several waves. */
static trial_spec draw_spec(uint64_t *random, int ranks)
{
    trial_spec spec = {.kind = exchanges[number_draw(random, SHC_COUNT_OF(exchanges))]};
    spec.count = counts[number_draw(random, SHC_COUNT_OF(counts))];
    spec.in_place = number_draw(random, 2);
    spec.seed = number_draw(random, 1000);
    switch (number_draw(random, 12)) {
    case 0:
        spec.kind = (trial_kind)number_draw(random, ALL_KINDS);
        spec.root = (int)number_draw(random, (uint64_t)ranks);
        break;
    case 1:
        spec.count = 100003;
        break;
    case 2:
        spec.memory = (trial_memory)number_draw(random, MEMORIES);
        break;
    case 3:
        spec.output_dtype = spec.kind != BARRIER ? SHC_BF16 : SHC_DTYPE_DEFAULT;
        spec.in_place = false;
        break;
    default:
        break;
    }
    return spec;
}

/* Nothing is filled or checked between the calls, so ranks run ahead as far as they can. */
static void run_burst(const test_rank *self, shc_comm *comm, uint64_t seed)
{
    trial *calls[BURST];
    uint64_t common = seed;
    uint64_t own = number_hash(seed, (uint64_t)self->rank, 0);
    for (int i = 0; i < BURST; i++) {
        trial_spec spec = draw_spec(&common, self->ranks);
        spec.non_blocking = number_draw(&own, 4) == 0;
        calls[i] = trial_create(comm, spec);
    }
    rank_meet(self);
    for (int i = 0; i < BURST; i++) {
        expect_ok(trial_start(calls[i]));
        if (*trial_request(calls[i]) != NULL && number_draw(&own, 2) == 0) {
            poll_until_done(calls[i]);
        }
    }
    for (int i = 0; i < BURST; i++) {
        expect_ok(shc_wait(trial_request(calls[i])));
    }
    for (int i = 0; i < BURST; i++) {
        trial_finish(calls[i]);
    }
}

static void a_burst_is_right_however_each_rank_makes_its_calls(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (uint64_t seed = 0; seed < (check_is_full() ? 300 : 6); seed++) {
        rank_name_round("seed", seed);
        run_burst(self, comm, seed);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* The odd rank's letter is there when the last rank comes, and its data has the right size. */
static void a_letter_of_another_call_is_never_used(const test_rank *self)
{
    for (size_t i = 0; i < SHC_COUNT_OF(exchanges); i++) {
        shc_comm *comm = rank_open(self, NULL);
        trial_spec spec = {
            .kind = exchanges[i], .count = counts[i], .label = self->rank == 0 ? "odd" : "usual"};
        trial *call = start_all_but(self, comm, spec, 1);
        shc_status status = self->rank == 1 ? trial_start(call) : shc_wait(trial_request(call));
        expect_error(status, SHC_ERR_MISMATCH, "odd", "usual");
        expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "odd", "usual");
        trial_drop(call);
    }
}

const rank_case short_call_cases[] = {
    {CASE(the_last_to_come_and_those_that_wait_get_the_same), .on = ON_2 | ON_3, .full_on = ON_7},
    {CASE(a_rank_that_finds_every_letter_there_needs_no_lane), .on = ON_2 | ON_3,
     .is_host_only = true},
    {CASE(an_abort_counts_even_if_every_letter_is_there), .on = ON_2},
    {CASE(a_burst_is_right_however_each_rank_makes_its_calls), .on = ON_2 | ON_3, .full_on = ON_7},
    {CASE(a_letter_of_another_call_is_never_used), .on = ON_2},
    {0},
};
