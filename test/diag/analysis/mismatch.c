/* Ranks that disagree about a call, and ranks that only seem to. */
#include "diag/analysis/mock.h"

static shc_signature odd_call(void)
{
    return call_of(SHC_CALL_ALL_GATHER, 100, "");
}

static void enter_oddly(int rank, uint64_t comm, shc_signature call)
{
    post(rank, comm, call);
    block(rank, comm);
}

START_TEST(the_report_is_laid_out_in_columns)
{
    start_job(32, 8);
    agree(WORLD, 4020);
    for (int rank = 0; rank < 32; rank++) {
        shc_signature call = rank == 19 ? call_of(SHC_CALL_ALL_GATHER, 221496, "h.6.attn")
                                        : call_of(SHC_CALL_REDUCE_SCATTER, 221496, "h.7.mlp");
        call.dtype = call.output_dtype = SHC_BF16;
        post(rank, WORLD, call)->site = rank == 19 ? add_site(rank, "forward", "/a/train.c", 148)
                                                   : add_site(rank, "backward", "/a/train.c", 212);
        block(rank, WORLD);
        keep_calls(rank, 16);
    }
    assert_verdict(MISMATCH, "19");
    ck_assert_str_eq(job.summary, "mismatch: rank 19 (node2) disagrees with 31 others at call 4021 "
                                  "on \"world\": all_gather against reduce_scatter");
    ck_assert_str_eq(
        job.details,
        "  ranks 0-18,20-31  reduce_scatter  bf16 x 221496  \"h.7.mlp\"   at backward "
        "(train.c:212)\n"
        "  rank  19 (node2)  all_gather      bf16 x 221496  \"h.6.attn\"  at forward "
        "(train.c:148)\n"
        "  The last call they agreed on was 4020, 1.2 s ago. Look for a branch that only rank 19 "
        "takes.\n");
    ck_assert(job.finding.is_complete && job.finding.is_decided && !job.finding.needs_history);
    ck_assert_str_eq(json_at("/parties/1/site"),
                     "{\"function\":\"forward\",\"file\":\"/a/train.c\",\"line\":148}");
    ck_assert_str_eq(json_at("/parties/1/hosts"), "[\"node2\"]");
    ck_assert_str_eq(json_at("/parties/1/call/operation"), "all_gather");
}
END_TEST

static void expect_contrast(shc_signature odd, shc_signature usual, const char *contrast)
{
    start_job(3, 3);
    for (int rank = 0; rank < 3; rank++) {
        enter_oddly(rank, WORLD, rank == 1 ? odd : usual);
    }
    assert_verdict(MISMATCH, "1");
    ck_assert_str_eq(strstr(job.summary, "\"world\": ") + strlen("\"world\": "), contrast);
}

START_TEST(the_summary_holds_only_what_differs)
{
    shc_signature usual = usual_call();
    expect_contrast(call_of(SHC_CALL_ALL_REDUCE, 98, ""), usual, "count 98 against 100");
    expect_contrast(call_of(SHC_CALL_ALL_REDUCE, 5, "a"), usual,
                    "label \"a\" against no label, count 5 against 100");
    shc_signature odd = usual;
    odd.dtype = odd.output_dtype = SHC_BF16;
    expect_contrast(odd, usual, "dtype bf16 against f32");
    odd.dtype = SHC_F32;
    expect_contrast(odd, usual, "output dtype bf16 against f32");
    odd = usual;
    odd.op = SHC_MAX;
    expect_contrast(odd, usual, "operator max against sum");
    assert_says(job.details, "all_reduce sum");
    odd = usual;
    odd.scale = 0.125;
    expect_contrast(odd, usual, "scale 0.125 against 1");
    odd = usual;
    odd.counts_hash = 1;
    expect_contrast(odd, usual, "counts that differ, though both sum to 100");
    odd = call_of(SHC_CALL_BARRIER, 0, "shc_comm_destroy");
    odd.is_internal = 1;
    expect_contrast(odd, usual, "shc_comm_destroy against all_reduce");
    odd = usual = call_of(SHC_CALL_BROADCAST, 3, "");
    odd.root = 1;
    expect_contrast(odd, usual, "root 1 against root 0");
}
END_TEST

START_TEST(a_tie_names_both_sides)
{
    start_job(2, 1);
    enter(0, WORLD);
    enter_oddly(1, WORLD, odd_call());
    assert_verdict(MISMATCH, "0 1");
    assert_says(job.summary, "rank 0 (node0) disagrees with rank 1 (node1) at call 1");
}
END_TEST

START_TEST(of_three_sides_only_a_single_largest_is_spared)
{
    static const uint64_t counts[] = {1, 1, 1, 2, 2, 3, 2};
    start_job(7, 7);
    for (int rank = 0; rank < 6; rank++) {
        enter_oddly(rank, WORLD, call_of(SHC_CALL_ALL_GATHER, counts[rank], ""));
    }
    assert_verdict(MISMATCH, "3 4 5");
    enter_oddly(6, WORLD, call_of(SHC_CALL_ALL_GATHER, counts[6], ""));
    assert_verdict(MISMATCH, "0 1 2 3 4 5 6");
}
END_TEST

START_TEST(it_is_decided_once_late_ranks_cannot_turn_it)
{
    start_job(8, 8);
    enter_oddly(0, WORLD, odd_call());
    for (int rank = 1; rank < 8; rank++) {
        enter(rank, WORLD);
        ck_assert_int_eq(judge(), SHC_VERDICT_MISMATCH);
        ck_assert_int_eq(job.finding.is_decided, rank >= 5);
        ck_assert_int_eq(job.finding.is_complete, rank == 7);
        ck_assert_int_eq(strstr(job.details, "not made the call") != NULL, rank < 7);
    }
}
END_TEST

START_TEST(ranks_that_cannot_call_are_not_waited_for)
{
    start_job(6, 6);
    enter_oddly(0, WORLD, odd_call());
    enter(1, WORLD);
    head_of(2)->process = SHC_PROCESS_STOPPED;
    head_of(3)->process = SHC_PROCESS_GONE;
    head_of(4)->presence.life = SHC_LIFE_FINALIZED;
    drop(5);
    assert_verdict(MISMATCH, "0 1");
    ck_assert(job.finding.is_complete);
    assert_says(job.details, "no answer from rank 5");
}
END_TEST

START_TEST(the_first_difference_counts_and_not_a_later_one)
{
    start_job(3, 3);
    agree(WORLD, 2);
    for (int rank = 0; rank < 3; rank++) {
        post(rank, WORLD, rank == 2 ? odd_call() : usual_call());
        enter_oddly(rank, WORLD, rank == 0 ? odd_call() : usual_call());
    }
    assert_verdict(MISMATCH, "2");
    assert_says(job.summary, "at call 3");
}
END_TEST

START_TEST(digests_catch_a_call_that_has_left_the_window)
{
    start_job(4, 4);
    for (int rank = 0; rank < 4; rank++) {
        post(rank, WORLD, rank == 2 ? odd_call() : usual_call());
    }
    agree(WORLD, 20);
    enter_all_but(-1, WORLD);
    for (int rank = 0; rank < 4; rank++) {
        keep_calls(rank, rank == 0 ? 2 : 5);
    }
    assert_verdict(MISMATCH, "2");
    ck_assert(job.finding.needs_history);
    assert_says(job.summary, "disagrees with 3 others at or before call 17");
}
END_TEST

START_TEST(a_member_that_is_past_the_call_needs_history)
{
    start_job(4, 4);
    enter(0, WORLD);
    enter(1, WORLD);
    enter_oddly(2, WORLD, odd_call());
    for (int call = 0; call < 9; call++) {
        post(3, WORLD, usual_call());
    }
    keep_calls(3, 2);
    assert_verdict(MISMATCH, "2");
    ck_assert(job.finding.is_exact && job.finding.needs_history);
}
END_TEST

START_TEST(tallies_alone_are_proof_unless_torn)
{
    start_job(2, 2);
    post(0, WORLD, usual_call());
    post(1, WORLD, odd_call());
    keep_calls(0, 0);
    keep_calls(1, 0);
    assert_verdict(MISMATCH, "0 1");
    entry_of(1, WORLD)->tally.check++;
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(stray_data_speaks_for_a_rank_that_is_missing)
{
    start_job(3, 1);
    enter(0, WORLD);
    shc_stall *stall = enter(1, WORLD);
    stall->stranger = post(2, WORLD, odd_call())->signature;
    stall->stranger_rank = 2;
    drop(2);
    assert_verdict(MISMATCH, "2");
    assert_says(job.summary, "all_gather against all_reduce");
}
END_TEST

START_TEST(data_of_a_later_matching_call_is_no_mismatch)
{
    start_job(2, 2);
    shc_stall *stall = enter(0, WORLD);
    post(1, WORLD, usual_call());
    stall->stranger = post(1, WORLD, odd_call())->signature;
    stall->stranger_rank = 1;
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(calls_on_different_communicators_are_not_compared)
{
    start_job(2, 2);
    uint64_t other = add_comm("other", 0, 1, 2);
    post(0, WORLD, usual_call());
    post(1, other, odd_call());
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(a_failed_communicator_counts_only_once_the_job_is_over)
{
    start_job(3, 3);
    enter_all_but(0, WORLD);
    enter_oddly(0, WORLD, odd_call());
    for (int rank = 0; rank < 3; rank++) {
        entry_of(rank, WORLD)->tally.failed = 1;
    }
    assert_verdict(NONE, "");
    job.survey.is_past = true;
    assert_verdict(MISMATCH, "0");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_report_is_laid_out_in_columns);
    tcase_add_test(tests, the_summary_holds_only_what_differs);
    tcase_add_test(tests, a_tie_names_both_sides);
    tcase_add_test(tests, of_three_sides_only_a_single_largest_is_spared);
    tcase_add_test(tests, it_is_decided_once_late_ranks_cannot_turn_it);
    tcase_add_test(tests, ranks_that_cannot_call_are_not_waited_for);
    tcase_add_test(tests, the_first_difference_counts_and_not_a_later_one);
    tcase_add_test(tests, digests_catch_a_call_that_has_left_the_window);
    tcase_add_test(tests, a_member_that_is_past_the_call_needs_history);
    tcase_add_test(tests, tallies_alone_are_proof_unless_torn);
    tcase_add_test(tests, stray_data_speaks_for_a_rank_that_is_missing);
    tcase_add_test(tests, data_of_a_later_matching_call_is_no_mismatch);
    tcase_add_test(tests, calls_on_different_communicators_are_not_compared);
    tcase_add_test(tests, a_failed_communicator_counts_only_once_the_job_is_over);
}
