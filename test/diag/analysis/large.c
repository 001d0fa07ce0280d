/* Jobs of 16,384 ranks. judge() checks that each report fits a screen. */
#include "diag/analysis/mock.h"

enum {
    RANKS = 16384
};

static void start_large_job(void)
{
    start_job(RANKS, 8);
    agree(WORLD, 8);
}

static void assert_all_are_culprits(void)
{
    ck_assert_uint_eq(job.finding.culprits.count, RANKS);
    assert_says(job.details, "more groups of ranks");
}

START_TEST(one_odd_rank_is_found)
{
    start_large_job();
    enter_all_but(12345, WORLD);
    assert_verdict(STRAGGLER, "12345");
    post(12345, WORLD, call_of(SHC_CALL_BARRIER, 0, ""));
    assert_verdict(MISMATCH, "12345");
    assert_says(job.details, "ranks 0-12344,12346-16383");
}
END_TEST

START_TEST(a_chain_of_pairs_leads_to_its_end_or_round_in_a_cycle)
{
    start_large_job();
    for (int rank = 0; rank + 1 < RANKS; rank++) {
        enter(rank, add_comm("stage", rank, 1, 2));
    }
    assert_verdict(STRAGGLER, "16383");
    assert_says(job.details, "waits for rank 16383");
    enter(RANKS - 1, add_comm("stage", 0, RANKS - 1, 2));
    ck_assert_int_eq(judge(), SHC_VERDICT_DEADLOCK);
    assert_says(job.summary, "a cycle of 16384 calls");
    assert_all_are_culprits();
}
END_TEST

START_TEST(every_host_makes_a_call_of_its_own)
{
    start_large_job();
    for (int rank = 0; rank < RANKS; rank++) {
        post(rank, WORLD, call_of(SHC_CALL_ALL_GATHER, (uint64_t)rank / 8, ""));
        block(rank, WORLD);
    }
    ck_assert_int_eq(judge(), SHC_VERDICT_MISMATCH);
    assert_says(job.summary, "2048 sides");
    assert_all_are_culprits();
}
END_TEST

START_TEST(a_broadcast_through_every_rank_leads_to_its_root)
{
    start_large_job();
    for (int rank = 0; rank + 1 < RANKS; rank++) {
        post(rank, WORLD, call_of(SHC_CALL_BROADCAST, 1, ""));
        shc_stall *stall = block(rank, WORLD);
        stall->needs = 0;
        stall->awaited = rank + 1;
    }
    assert_verdict(STRAGGLER, "16383");
    enter(RANKS - 1, add_comm("other", 0, RANKS - 1, 2));
    assert_verdict(DEADLOCK, "16383");
}
END_TEST

START_TEST(one_host_that_cannot_reach_the_rest_is_to_blame)
{
    start_large_job();
    enter_all_but(-1, WORLD);
    for (int rank = 8; rank < RANKS; rank++) {
        silence(rank, SHC_SOURCE_UNREACHABLE);
    }
    assert_verdict(NETWORK, "0 1 2 3 4 5 6 7");
    assert_says(job.details, "2043 more pairs of hosts");
}
END_TEST

START_TEST(thousands_of_different_waits_are_abridged)
{
    start_large_job();
    for (int rank = 1; rank < RANKS; rank++) {
        enter(rank, WORLD)->needs += (uint64_t)rank / 8;
    }
    assert_verdict(STRAGGLER, "0");
    ck_assert_str_eq(json_at("/abridged"), "true");
}
END_TEST

START_TEST(millions_of_claimed_members_are_not_listed)
{
    start_job(1, 1);
    for (int i = 1; i < SHC_RECORD_COMMS; i++) {
        uint64_t comm = add_comm("vast", 0, 1, 1);
        shc_comm_facts *facts = &entry_of(0, comm)->facts;
        facts->size = facts->runs[0].count = SHC_MOST_RANKS;
        enter(0, comm);
    }
    assert_verdict(NONE, "");
    assert_says(job.details, "too many ranks");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, one_odd_rank_is_found);
    tcase_add_test(tests, a_chain_of_pairs_leads_to_its_end_or_round_in_a_cycle);
    tcase_add_test(tests, every_host_makes_a_call_of_its_own);
    tcase_add_test(tests, a_broadcast_through_every_rank_leads_to_its_root);
    tcase_add_test(tests, one_host_that_cannot_reach_the_rest_is_to_blame);
    tcase_add_test(tests, thousands_of_different_waits_are_abridged);
    tcase_add_test(tests, millions_of_claimed_members_are_not_listed);
}
