/* Verdicts on waits for messages, and on other calls of MPI's. */
#include <stdio.h>
#include <stdlib.h>

#include "diag/analysis/mock.h"

enum {
    ANY = -1,
    TAGS = 3,
    MOST_RANKS = 5,
    MOST_STEPS = 8,
    SEEDS = 3000
};

static shc_flow *flow_of(int rank, int peer)
{
    shc_state *state = state_of(rank);
    if (state->flows == NULL) {
        state->flow_count = job.survey.count;
        state->flows = calloc(state->flow_count, sizeof *state->flows);
        for (size_t i = 0; i < state->flow_count; i++) {
            state->flows[i].key = i + 1;
        }
    }
    return &state->flows[peer];
}

static uint32_t bins_of(int tag)
{
    return tag == ANY ? (1U << TAGS) - 1 : 1U << tag;
}

/* Adds an alternative to the rank's wait. */
static shc_stall *want(int rank, bool is_send, int peer, int tag)
{
    shc_stall *stall = &entry_of(rank, WORLD)->stall;
    if (stall->epoch == 0) {
        *stall = (shc_stall){.seal = 2,
                             .epoch = 1,
                             .stalled_ns = 2 * SECOND_NS,
                             .waited_ns = 2 * SECOND_NS,
                             .waiting = SHC_WAITING_BLOCKED,
                             .awaited = peer,
                             .stranger_rank = -1,
                             .manner = SHC_WAITS_FOR_ANY_WANT};
        snprintf(stall->activity, sizeof stall->activity, "%s %d",
                 is_send ? "send to" : "receive from", peer);
    }
    stall->wants[stall->want_count++] = (shc_want){peer, bins_of(tag), is_send};
    return stall;
}

static shc_stall *receive(int rank, int peer, int tag)
{
    for (int bin = 0; peer != ANY && bin < TAGS; bin++) {
        flow_of(rank, peer)->expected[bin] += bins_of(tag) >> bin & 1;
    }
    entry_of(rank, WORLD)->tally.open_bins |= peer == ANY ? bins_of(tag) : 0;
    return want(rank, false, peer, tag);
}

/* ---- Cases ---- */

START_TEST(a_message_on_its_way_is_no_deadlock)
{
    start_job(2, 1);
    receive(0, 1, 0);
    receive(1, 0, 0);
    assert_verdict(DEADLOCK, "0 1");
    flow_of(1, 0)->sent[1] = 1;
    assert_verdict(DEADLOCK, "0 1");
    flow_of(1, 0)->sent[0] = 1;
    ck_assert_int_ne(judge(), SHC_VERDICT_DEADLOCK);
}

START_TEST(a_send_that_may_be_behind_a_slow_message_is_no_deadlock)
{
    start_job(2, 1);
    receive(0, 1, 2);
    shc_stall *send = want(1, true, 0, 1);
    flow_of(1, 0)->sent[1] = 1;
    flow_of(0, 1)->expected[0] = 1;
    assert_verdict(DEADLOCK, "0 1");
    flow_of(1, 0)->sent[0] = 1;
    assert_verdict(NONE, "");
    entry_of(1, WORLD)->facts.warn_after_ns = send->waited_ns;
    assert_verdict(SUSPECTED_DEADLOCK, "0 1");
    flow_of(0, 1)->received[0] = 1;
    assert_verdict(DEADLOCK, "0 1");
}

START_TEST(a_rank_that_lacks_a_peers_counts_proves_nothing)
{
    start_job(2, 1);
    want(0, false, 1, 0);
    want(1, false, 0, 0);
    assert_verdict(DEADLOCK, "0 1");
    head_of(1)->lacks_flows = true;
    ck_assert_int_ne(judge(), SHC_VERDICT_DEADLOCK);
}

START_TEST(a_wait_for_any_of_two_needs_both_to_be_stuck)
{
    start_job(3, 3);
    receive(0, 1, 0);
    receive(0, 2, 0);
    receive(1, 0, 0);
    assert_verdict(STRAGGLER, "2");
    receive(2, 0, 0);
    assert_verdict(DEADLOCK, "0");
}

START_TEST(a_wait_for_both_of_two_needs_only_one_to_be_stuck)
{
    start_job(3, 3);
    receive(0, 2, 0);
    receive(0, 1, 0)->manner = SHC_WAITS_FOR_ALL_WANTS;
    receive(1, 0, 0);
    assert_verdict(DEADLOCK, "0 1");
}

START_TEST(a_rank_that_has_finished_is_blamed_only_if_no_other_could_send)
{
    start_job(3, 3);
    receive(0, ANY, 0);
    receive(1, 0, 0);
    head_of(2)->presence.life = SHC_LIFE_FINALIZED;
    assert_verdict(DEADLOCK, "0 1");
    end_calls(1, WORLD);
    head_of(1)->presence.life = SHC_LIFE_FINALIZED;
    assert_verdict(DEADLOCK, "1 2");
}

START_TEST(a_cycle_through_a_call_that_need_not_wait_is_only_suspected)
{
    start_job(3, 3);
    shc_stall *broadcast = enter(0, WORLD);
    broadcast->manner = SHC_MAY_WAIT_FOR_CALL;
    broadcast->awaited = -1;
    receive(1, 0, 0);
    assert_verdict(SUSPECTED_DEADLOCK, "0 1");
    broadcast->awaited = 1;
    assert_verdict(DEADLOCK, "0 1");
}

static shc_signature broadcast_of(uint8_t element, uint64_t count, uint64_t bytes)
{
    return (shc_signature){.kind = SHC_FOREIGN_ROOTED,
                           .dtype = element,
                           .output_dtype = element,
                           .count = count,
                           .bytes = bytes,
                           .label_hash = 1,
                           .label = "MPI_Bcast"};
}

START_TEST(packed_data_matches_any_types_of_as_many_bytes)
{
    start_job(3, 3);
    for (int rank = 0; rank < 3; rank++) {
        post(rank, WORLD,
             rank == 0 ? broadcast_of(SHC_ELEMENT_PACKED, 8, 8) : broadcast_of(SHC_F32, 2, 8));
        end_calls(rank, WORLD);
    }
    assert_verdict(NONE, "");
    for (int rank = 0; rank < 3; rank++) {
        post(rank, WORLD, broadcast_of(SHC_F32, rank == 0 ? 3 : 2, rank == 0 ? 12 : 8));
    }
    assert_verdict(MISMATCH, "0");
    assert_says(job.summary, "at call 2 on \"world\": count 3 against 2");
}

START_TEST(in_a_tie_the_rank_that_has_quit_is_to_blame)
{
    start_job(2, 2);
    post(_i, WORLD, (shc_signature){.kind = SHC_FOREIGN_LAST, .label = "MPI_Finalize"});
    post(1 - _i, WORLD, broadcast_of(SHC_F32, 2, 8));
    assert_verdict(MISMATCH, _i == 0 ? "0" : "1");
    assert_says(job.summary, "MPI_Finalize against MPI_Bcast");
}

/* ---- Random programs, on a machine that knows nothing of flows ---- */

typedef struct step {
    bool is_send;
    bool is_buffered;
    int peer;
    int tag;
} step;

typedef struct message {
    int from;
    int to;
    int tag;
    bool is_taken;
} message;

typedef struct machine {
    int ranks;
    int lengths[MOST_RANKS];
    step programs[MOST_RANKS][MOST_STEPS];
    int at[MOST_RANKS];
    bool has_begun[MOST_RANKS]; /* its current step */
    int sending[MOST_RANKS];    /* that step's message */
    message messages[MOST_RANKS * MOST_STEPS];
    int message_count;
} machine;

static uint64_t seed;

static int draw(int bound)
{
    seed = shc_hash_word(seed, 1);
    return (int)(seed % (uint64_t)bound);
}

static void add_step(machine *m, int rank, step next)
{
    if (m->lengths[rank] < MOST_STEPS) {
        m->programs[rank][m->lengths[rank]++] = next;
    }
}

/* Pairs that match, with now and then two steps swapped or a tag changed. */
static machine write_programs(void)
{
    machine m = {.ranks = 2 + draw(MOST_RANKS - 1)};
    for (int pairs = 1 + draw(2 * m.ranks); pairs > 0; pairs--) {
        int from = draw(m.ranks);
        int to = (from + 1 + draw(m.ranks - 1)) % m.ranks;
        int tag = draw(TAGS);
        add_step(&m, from, (step){true, draw(3) == 0, to, draw(20) == 0 ? draw(TAGS) : tag});
        add_step(&m, to, (step){false, false, draw(5) == 0 ? ANY : from, draw(5) == 0 ? ANY : tag});
    }
    int rank = draw(m.ranks);
    if (m.lengths[rank] > 1 && draw(2) == 0) {
        step first = m.programs[rank][0];
        m.programs[rank][0] = m.programs[rank][1];
        m.programs[rank][1] = first;
    }
    return m;
}

static bool take_message(machine *m, int rank, const step *wanted)
{
    for (message *next = m->messages; next < m->messages + m->message_count; next++) {
        if (!next->is_taken && next->to == rank &&
            (wanted->peer == ANY || wanted->peer == next->from) &&
            (wanted->tag == ANY || wanted->tag == next->tag)) {
            return next->is_taken = true;
        }
    }
    return false;
}

/* Returns whether the rank could move. */
static bool advance(machine *m, int rank)
{
    if (m->at[rank] == m->lengths[rank]) {
        return false;
    }
    const step *now = &m->programs[rank][m->at[rank]];
    if (!m->has_begun[rank]) {
        m->sending[rank] = m->message_count;
        if (now->is_send) {
            m->messages[m->message_count++] = (message){rank, now->peer, now->tag, false};
        }
        return m->has_begun[rank] = true;
    }
    bool ends = now->is_send ? now->is_buffered || m->messages[m->sending[rank]].is_taken
                             : take_message(m, rank, now);
    m->at[rank] += ends;
    m->has_begun[rank] = !ends;
    return ends;
}

static void run_to_rest(machine *m)
{
    for (bool moves = true; moves;) {
        moves = false;
        for (int rank = 0; rank < m->ranks; rank++) {
            moves |= advance(m, rank);
        }
    }
}

/* Whether the rank's send has been taken, but lies in one bin with an earlier one that never was.
 */
static bool is_ambiguous(const machine *m, int rank)
{
    const message *own = &m->messages[m->sending[rank]];
    bool is = false;
    for (const message *other = m->messages; own->is_taken && other < own; other++) {
        is |= !other->is_taken && other->from == rank && other->to == own->to &&
              other->tag == own->tag;
    }
    return is;
}

/* Any step that has begun may seem stalled, however soon it could end. */
static void take_survey(const machine *m)
{
    start_job(m->ranks, m->ranks);
    for (const message *next = m->messages; next < m->messages + m->message_count; next++) {
        flow_of(next->from, next->to)->sent[next->tag]++;
        flow_of(next->to, next->from)->received[next->tag] += next->is_taken;
    }
    for (int rank = 0; rank < m->ranks; rank++) {
        const step *now = &m->programs[rank][m->at[rank] % MOST_STEPS];
        if (m->at[rank] == m->lengths[rank]) {
            head_of(rank)->presence.life = SHC_LIFE_FINALIZED;
        } else if (m->has_begun[rank] && !now->is_send) {
            receive(rank, now->peer, now->tag);
        } else if (m->has_begun[rank] && !now->is_buffered) {
            ck_assert(!is_ambiguous(m, rank)); /* messages of one tag do not overtake each other */
            want(rank, true, now->peer, now->tag);
        }
    }
}

START_TEST(a_deadlock_is_never_claimed_of_ranks_that_can_go_on)
{
    int deadlocks = 0;
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        for (int moves = draw(12 * m.ranks); moves > 0; moves--) {
            advance(&m, draw(m.ranks));
        }
        take_survey(&m);
        if (judge() != SHC_VERDICT_DEADLOCK) {
            continue;
        }
        deadlocks++;
        machine later = m;
        run_to_rest(&later);
        for (size_t p = 0; p < job.finding.party_count; p++) {
            const shc_ranks *ranks = &job.finding.parties[p].ranks;
            for (size_t i = 0; i < ranks->count; i++) {
                ck_assert_msg(later.at[ranks->items[i]] == m.at[ranks->items[i]], "seed %d: %s",
                              round, job.summary);
            }
        }
    }
    ck_assert_int_gt(deadlocks, SEEDS / 20);
}

START_TEST(programs_that_have_come_to_rest_too_early_are_deadlocked)
{
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        run_to_rest(&m);
        take_survey(&m);
        bool is_stuck = memcmp(m.at, m.lengths, sizeof m.at) != 0;
        ck_assert_msg(judge() == (is_stuck ? SHC_VERDICT_DEADLOCK : SHC_VERDICT_NONE),
                      "seed %d: %s", round, job.summary);
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_message_on_its_way_is_no_deadlock);
    tcase_add_test(tests, a_send_that_may_be_behind_a_slow_message_is_no_deadlock);
    tcase_add_test(tests, a_rank_that_lacks_a_peers_counts_proves_nothing);
    tcase_add_test(tests, a_wait_for_any_of_two_needs_both_to_be_stuck);
    tcase_add_test(tests, a_wait_for_both_of_two_needs_only_one_to_be_stuck);
    tcase_add_test(tests, a_rank_that_has_finished_is_blamed_only_if_no_other_could_send);
    tcase_add_test(tests, a_cycle_through_a_call_that_need_not_wait_is_only_suspected);
    tcase_add_test(tests, packed_data_matches_any_types_of_as_many_bytes);
    tcase_add_loop_test(tests, in_a_tie_the_rank_that_has_quit_is_to_blame, 0, 2);
    tcase_add_test(tests, a_deadlock_is_never_claimed_of_ranks_that_can_go_on);
    tcase_add_test(tests, programs_that_have_come_to_rest_too_early_are_deadlocked);
}
