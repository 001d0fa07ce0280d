/* Seeded random jobs. Programs are run to see what can happen to them, which shares nothing with
 * the analysis, and it must reach the same answer from one survey. */
#include "diag/analysis/mock.h"
#include "support/numbers.h"

enum {
    SEEDS = 3000,
    MOST_RANKS = 8,
    COMMS = 5,
    STEPS = 14,
    NO_RANK = -1
};

typedef struct step {
    int comm;
    uint64_t count;
} step;

/* Each rank makes blocking calls, and one ends once all members have posted it. */
typedef struct machine {
    int ranks;
    bool is_member[COMMS][MOST_RANKS];
    step program[MOST_RANKS][STEPS];
    int length[MOST_RANKS];
    int at[MOST_RANKS];
    bool is_inside[MOST_RANKS];
    int posted[MOST_RANKS][COMMS];
    uint64_t counts[MOST_RANKS][COMMS][STEPS];
} machine;

static uint64_t seed;

static int draw(int limit)
{
    return (int)number_draw(&seed, (size_t)limit);
}

/* All ranks follow one order of calls, so the programs are correct. */
static machine write_programs(void)
{
    machine m = {.ranks = 2 + draw(MOST_RANKS - 1)};
    for (int comm = 0; comm < COMMS; comm++) {
        int first = draw(m.ranks);
        int second = (first + 1 + draw(m.ranks - 1)) % m.ranks;
        for (int rank = 0; rank < m.ranks; rank++) {
            m.is_member[comm][rank] = comm == 0 || rank == first || rank == second || draw(3) == 0;
        }
    }
    for (int i = 0; i < STEPS; i++) {
        int comm = i == 0 ? 0 : draw(COMMS);
        for (int rank = 0; rank < m.ranks; rank++) {
            if (m.is_member[comm][rank]) {
                m.program[rank][m.length[rank]++] = (step){comm, 100};
            }
        }
    }
    return m;
}

static bool move(machine *m, int rank)
{
    if (m->at[rank] == m->length[rank]) {
        return false;
    }
    step next = m->program[rank][m->at[rank]];
    if (!m->is_inside[rank]) {
        m->counts[rank][next.comm][m->posted[rank][next.comm]++] = next.count;
        return m->is_inside[rank] = true;
    }
    int call = m->posted[rank][next.comm] - 1;
    for (int other = 0; other < m->ranks; other++) {
        if (m->is_member[next.comm][other] && (m->posted[other][next.comm] <= call ||
                                               m->counts[other][next.comm][call] != next.count)) {
            return false;
        }
    }
    m->is_inside[rank] = false;
    m->at[rank]++;
    return true;
}

/* Until nothing moves, with `late` never going past step `until`. */
static void run(machine *m, int late, int until)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < m->ranks; rank++) {
            moved |= (rank != late || m->at[rank] < until) && move(m, rank);
        }
    }
}

static void run_a_while(machine *m)
{
    for (int moves = draw(2 * STEPS * m->ranks); moves > 0; moves--) {
        move(m, draw(m->ranks));
    }
}

static void take_survey(const machine *m)
{
    start_job(m->ranks, 1 + draw(3));
    for (int comm = 1; comm < COMMS; comm++) {
        int members[MOST_RANKS];
        int count = 0;
        for (int rank = 0; rank < m->ranks; rank++) {
            members[count] = rank;
            count += m->is_member[comm][rank];
        }
        add_comm_of("part", members, count);
    }
    for (int rank = 0; rank < m->ranks; rank++) {
        for (int i = 0; i < m->at[rank] + m->is_inside[rank]; i++) {
            uint64_t comm = WORLD + (uint64_t)m->program[rank][i].comm;
            post(rank, comm, call_of(SHC_CALL_ALL_REDUCE, m->program[rank][i].count, ""));
            if (i < m->at[rank]) {
                end_calls(rank, comm);
            } else {
                block(rank, comm)->awaited = draw(m->ranks);
            }
        }
        keep_calls(rank, (size_t)draw(STEPS));
        if (m->at[rank] == m->length[rank]) {
            head_of(rank)->presence.life = SHC_LIFE_FINALIZED;
        }
    }
}

static void expect_culprits(int round, shc_verdict verdict, unsigned ranks)
{
    unsigned named = 0;
    shc_verdict found = judge();
    for (size_t i = 0; i < job.finding.culprits.count; i++) {
        named |= 1U << job.finding.culprits.items[i];
    }
    ck_assert_msg(found == verdict && named == ranks, "seed %d wants %s of ranks %#x: %s", round,
                  shc_verdict_name(verdict), ranks, job.summary);
}

START_TEST(a_correct_program_is_never_condemned)
{
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        run_a_while(&m);
        take_survey(&m);
        head_of(draw(m.ranks))->process = draw(2) ? SHC_PROCESS_STOPPED : SHC_PROCESS_ALIVE;
        if (draw(2)) {
            silence(draw(m.ranks), SHC_SOURCE_MUTE + draw(3));
        }
        shc_verdict verdict = judge();
        ck_assert_msg(verdict == SHC_VERDICT_NONE || verdict == SHC_VERDICT_STRAGGLER ||
                          verdict == SHC_VERDICT_NETWORK,
                      "seed %d: %s", round, job.summary);
    }
}
END_TEST

START_TEST(a_rank_that_pauses_dies_or_finishes_early_is_the_culprit)
{
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        int rank = draw(m.ranks);
        run(&m, rank, draw(m.length[rank]));
        take_survey(&m);
        expect_culprits(round, SHC_VERDICT_STRAGGLER, 1U << rank);
        head_of(rank)->presence.life = SHC_LIFE_FINALIZED;
        expect_culprits(round, SHC_VERDICT_DEADLOCK, 1U << rank);
        head_of(rank)->presence.life = SHC_LIFE_EXITED;
        expect_culprits(round, SHC_VERDICT_DEAD_RANK, 1U << rank);
    }
}
END_TEST

START_TEST(a_rank_that_passes_another_count_is_the_culprit)
{
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        int rank = draw(m.ranks);
        step *odd = &m.program[rank][draw(m.length[rank])];
        odd->count++;
        unsigned members = 0;
        for (int other = 0; other < m.ranks; other++) {
            members |= (unsigned)m.is_member[odd->comm][other] << other;
        }
        run(&m, NO_RANK, 0);
        take_survey(&m);
        expect_culprits(round, SHC_VERDICT_MISMATCH,
                        __builtin_popcount(members) == 2 ? members : 1U << rank);
    }
}
END_TEST

/* Those that would still be where they are, if every rank outside a call were to post whatever the
 * others need. */
static unsigned find_hopeless(const machine *now)
{
    machine m = *now;
    unsigned stuck = (1U << m.ranks) - 1;
    for (int pass = 0; pass < m.ranks; pass++) {
        for (int rank = 0; rank < m.ranks; rank++) {
            bool is_free = m.is_inside[rank] ? move(&m, rank) : m.at[rank] < m.length[rank];
            for (int comm = 0; is_free && comm < COMMS; comm++) {
                while (m.posted[rank][comm] < STEPS) {
                    m.counts[rank][comm][m.posted[rank][comm]++] = 100;
                }
                stuck &= ~(1U << rank);
            }
        }
    }
    for (int rank = 0; rank < m.ranks; rank++) {
        stuck &= ~((unsigned)!now->is_inside[rank] << rank);
    }
    return stuck;
}

static unsigned find_shown_waiting(void)
{
    unsigned shown = 0;
    for (size_t p = 0; p < job.finding.party_count; p++) {
        const shc_party *party = &job.finding.parties[p];
        for (size_t i = 0; party->role == SHC_ROLE_WAITING && i < party->ranks.count; i++) {
            shown |= 1U << party->ranks.items[i];
        }
    }
    return shown;
}

START_TEST(calls_out_of_order_are_a_deadlock_just_when_a_rank_cannot_be_released)
{
    int deadlocks = 0;
    for (int round = 0; round < SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        int rank = draw(m.ranks);
        step *a = &m.program[rank][draw(m.length[rank])];
        step *b = &m.program[rank][draw(m.length[rank])];
        step swapped = *a;
        *a = *b;
        *b = swapped;
        run_a_while(&m);
        for (int phase = 0; phase < 2; phase++, run(&m, NO_RANK, 0)) {
            take_survey(&m);
            unsigned hopeless = find_hopeless(&m);
            bool is_deadlock = judge() == SHC_VERDICT_DEADLOCK;
            ck_assert_msg(is_deadlock ? find_shown_waiting() == hopeless : hopeless == 0,
                          "seed %d leaves ranks %#x stuck: %s", round, hopeless, job.summary);
            /* Every cycle passes through the rank that is out of order. */
            for (size_t p = 0; is_deadlock && p < job.finding.party_count; p++) {
                const shc_party *party = &job.finding.parties[p];
                ck_assert_msg(party->cycle != 0 || !shc_ranks_have(&party->ranks, rank),
                              "seed %d leaves rank %d out: %s", round, rank, job.summary);
            }
            deadlocks += is_deadlock;
        }
    }
    ck_assert_int_gt(deadlocks, SEEDS / 4);
}
END_TEST

static uint64_t draw_count(void)
{
    return draw(8) == 0 ? UINT64_MAX - (uint64_t)draw(2) : (uint64_t)draw(4);
}

static void garble_entry(shc_comm_entry *entry, int ranks)
{
    shc_stall *stall = &entry->stall;
    entry->facts.flags = (uint16_t)(draw(2) * draw(SHC_COMM_ALL_FLAGS + 1));
    entry->facts.timeout_ns = (uint64_t)draw(4) * SECOND_NS;
    entry->facts.id = draw(9) == 0 ? 1 + (uint64_t)draw(COMMS) : entry->facts.id;
    entry->tally.ended = draw(3) == 0 ? draw_count() : entry->tally.ended;
    entry->tally.posted = draw(3) == 0 ? draw_count() : entry->tally.posted;
    entry->tally.failed = draw(9) == 0;
    stall->epoch = (uint64_t)draw(2);
    stall->waiting = (uint32_t)draw(SHC_WAITING_END);
    stall->needs = draw(2) * draw_count();
    stall->awaited = draw(ranks + 2) - 1;
    stall->advance = draw_count();
    stall->manner = (uint32_t)(draw(2) * draw(SHC_MANNER_END));
    stall->want_count = (uint32_t)draw(3);
    for (size_t i = 0; i < stall->want_count; i++) {
        stall->wants[i] = (shc_want){draw(ranks + 2) - 1, (uint32_t)draw(4), (uint32_t)draw(2)};
    }
    stall->stranger_rank = draw(20) == 0 ? draw(ranks + 1) : -1;
    stall->stranger = call_of(draw(SHC_CALL_END), draw_count(), "");
    stall->stranger.sequence = draw_count();
}

static void garble_rank(int rank, int ranks)
{
    shc_state *state = state_of(rank);
    shc_state_head *head = &state->head;
    if (draw(6) == 0) {
        head->source = (uint32_t)draw(SHC_SOURCE_MUTE);
        head->process = (uint32_t)draw(SHC_PROCESS_END);
        head->presence = (shc_presence){.life = draw(SHC_LIFE_END), .exit_status = draw(2)};
        head->losses = (shc_few_ranks){.count = draw(2), .ranks = {draw(ranks + 1)}};
        head->silences = (shc_few_ranks){.count = draw(3), .ranks = {draw(ranks + 1), draw(ranks)}};
        head->failure.status = (uint64_t)draw(2);
        shc_copy_text(head->tried_from, sizeof head->tried_from, draw(2) ? "node1" : "");
    }
    for (size_t i = 0; i < state->comm_count; i++) {
        if (draw(3) == 0) {
            garble_entry(&state->comms[i], ranks);
        }
    }
    if (draw(12) == 0) {
        silence(rank, SHC_SOURCE_MUTE + draw(3));
    } else if (draw(12) == 0) {
        drop(rank);
    }
}

START_TEST(ranks_that_contradict_each_other_still_get_a_report)
{
    unsigned seen = 0;
    for (int round = 0; round < 3 * SEEDS; round++) {
        seed = (uint64_t)round;
        machine m = write_programs();
        run_a_while(&m);
        take_survey(&m);
        job.survey.is_past = draw(3) == 0;
        for (int rank = 0; rank < m.ranks; rank++) {
            garble_rank(rank, m.ranks);
        }
        seen |= 1U << judge();
    }
    ck_assert_uint_eq(seen, (1U << SHC_VERDICT_END) - 1);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_correct_program_is_never_condemned);
    tcase_add_test(tests, a_rank_that_pauses_dies_or_finishes_early_is_the_culprit);
    tcase_add_test(tests, a_rank_that_passes_another_count_is_the_culprit);
    tcase_add_test(tests, calls_out_of_order_are_a_deadlock_just_when_a_rank_cannot_be_released);
    tcase_add_test(tests, ranks_that_contradict_each_other_still_get_a_report);
}
