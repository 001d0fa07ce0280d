/* Ranks that are late, and hosts that are silent. Neither ends a job before its timeout. */
#include "diag/analysis/mock.h"

START_TEST(an_idle_job_has_no_fault)
{
    start_job(32, 8);
    agree(WORLD, 3);
    assert_verdict(NONE, "");
    ck_assert_str_eq(job.summary, "none: no fault is seen in 32 ranks");
    ck_assert_str_eq(job.details, "");
}
END_TEST

START_TEST(a_late_rank_is_named_with_what_it_does)
{
    start_job(32, 8);
    agree(WORLD, 6);
    head_of(19)->phase = (shc_phase){.since_ticks = NOW_NS - 31 * SECOND_NS, .name = "compile"};
    state_of(19)->calls[5].site = add_site(19, "backward", "train.c", 212);
    enter_all_but(19, WORLD);
    entry_of(4, WORLD)->stall.waited_ns = 30 * SECOND_NS;
    entry_of(4, WORLD)->stall.site = add_site(4, "wait_for_step", "train.c", 300);
    assert_verdict(STRAGGLER, "19");
    ck_assert_str_eq(job.summary, "straggler: 31 ranks have waited 30 s for rank 19 (node2) in "
                                  "call 7 on \"world\" (all_reduce)");
    assert_says(job.details, "in phase \"compile\" for 31 s");
    assert_says(job.details, "at backward (train.c:212)");
    assert_says(job.details, "at wait_for_step (train.c:300)");
    ck_assert_str_eq(json_at("/parties/0/phase"), "compile");
}
END_TEST

START_TEST(deadlines_count_only_for_a_thread_that_waits)
{
    start_job(2, 2);
    shc_stall *stall = enter(0, WORLD);
    static const struct {
        uint64_t waited_ns;
        shc_waiting waiting;
        bool is_due;
        bool is_overdue;
    } cases[] = {{10 * SECOND_NS - 1, SHC_WAITING_BLOCKED, false, false},
                 {10 * SECOND_NS, SHC_WAITING_BLOCKED, true, false},
                 {60 * SECOND_NS, SHC_WAITING_NOBODY, false, false},
                 {60 * SECOND_NS, SHC_WAITING_POLLED, true, true}};
    for (size_t i = 0; i < SHC_COUNT_OF(cases); i++) {
        stall->waiting = cases[i].waiting;
        stall->waited_ns = cases[i].waited_ns;
        assert_verdict(STRAGGLER, "1");
        ck_assert_int_eq(job.finding.is_due, cases[i].is_due);
        ck_assert_int_eq(job.finding.is_overdue, cases[i].is_overdue);
        ck_assert_int_eq(has_words(job.summary, "SHC_TIMEOUT (60 s)"), cases[i].is_overdue);
    }
    assert_says(job.summary, "straggler: rank 0 (node0) has waited 60 s for rank 1");
    entry_of(0, WORLD)->facts.timeout_ns = entry_of(0, WORLD)->facts.warn_after_ns = 0;
    judge();
    ck_assert(!job.finding.is_due && !job.finding.is_overdue);
}
END_TEST

START_TEST(waits_are_followed_to_their_end)
{
    start_job(4, 4);
    for (int rank = 0; rank < 3; rank++) {
        enter(rank, add_comm("stage", rank, 1, 2));
    }
    assert_verdict(STRAGGLER, "3");
    assert_says(job.summary, "rank 2 (node0) has waited");
}
END_TEST

START_TEST(of_two_stalls_the_overdue_one_is_reported)
{
    start_job(4, 4);
    enter(0, add_comm("a", 0, 1, 2));
    shc_stall *stall = enter(2, add_comm("b", 2, 1, 2));
    assert_verdict(STRAGGLER, "1 3");
    assert_says(job.summary, "the job as a whole waits for ranks 1,3");
    stall->waited_ns = 60 * SECOND_NS;
    assert_verdict(STRAGGLER, "3");
}
END_TEST

START_TEST(a_stopped_rank_holds_up_a_call_that_it_has_not_ended)
{
    start_job(3, 1);
    enter_all_but(-1, WORLD);
    head_of(1)->process = SHC_PROCESS_STOPPED;
    assert_verdict(STRAGGLER, "1");
    assert_says(job.summary, "rank 1 is stopped");
    end_calls(1, WORLD);
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(a_mute_rank_is_frozen)
{
    start_job(3, 1);
    enter_all_but(-1, WORLD);
    silence(2, SHC_SOURCE_MUTE);
    assert_verdict(STRAGGLER, "2");
    assert_says(job.summary, "frozen");
}
END_TEST

START_TEST(a_rank_that_does_not_drive_its_call_is_late)
{
    start_job(3, 1);
    enter_all_but(-1, WORLD);
    entry_of(1, WORLD)->stall.waiting = SHC_WAITING_NOBODY;
    assert_verdict(NONE, "");
    set_flags(WORLD, SHC_COMM_NEEDS_CALLER);
    assert_verdict(STRAGGLER, "1");
    assert_says(job.details, "test or wait for it sooner");
}
END_TEST

START_TEST(in_a_cycle_through_a_polling_rank_that_one_is_late)
{
    start_job(3, 3);
    enter_all_but(2, WORLD);
    enter(2, add_comm("other", 0, 1, 3))->waiting = SHC_WAITING_POLLED;
    assert_verdict(STRAGGLER, "2");
    assert_says(job.details, "polls for ranks 0-1");
}
END_TEST

START_TEST(a_timeout_always_has_a_verdict)
{
    start_job(2, 2);
    enter_all_but(-1, WORLD);
    entry_of(0, WORLD)->stall.waited_ns = 60 * SECOND_NS;
    assert_verdict(STRAGGLER, "");
    assert_says(job.summary, "SHC_TIMEOUT");
}
END_TEST

START_TEST(a_wait_outside_any_call_is_followed_too)
{
    start_job(2, 1);
    shc_stall *stall = block(0, WORLD);
    stall->awaited = 1;
    strcpy(stall->activity, "the gather of \"h.7\" at version 3");
    assert_verdict(STRAGGLER, "1");
    assert_says(job.summary, "for rank 1 (node1) in the gather of \"h.7\" at version 3");
}
END_TEST

START_TEST(a_past_job_shows_that_a_pulse_ended_early)
{
    start_job(4, 2);
    job.survey.is_past = true;
    enter_all_but(3, WORLD);
    head_of(0)->pulse.unix_ns += 50 * SECOND_NS; /* another host's clock says nothing */
    assert_verdict(STRAGGLER, "3");
    ck_assert(!has_words(job.details, "last ran"));
    head_of(3)->pulse.unix_ns -= 9 * SECOND_NS;
    judge();
    assert_says(job.details, "last ran 9 s before the other ranks on its host");
}
END_TEST

START_TEST(a_past_job_says_which_records_it_lacks)
{
    start_job(6, 2);
    job.survey.is_past = true;
    enter_all_but(1, WORLD);
    drop(4);
    drop(5);
    assert_verdict(STRAGGLER, "1");
    assert_says(job.details, "no record of ranks 4-5");
    ck_assert_str_eq(json_at("/missing"), "[4,5]");
    enter(1, WORLD);
    assert_verdict(STRAGGLER, "4 5");
    assert_says(job.summary, "their records are missing");
}
END_TEST

/* ---- The network ---- */

static void cut_off(int ranks, int first, int last, shc_source source)
{
    start_job(ranks, 2);
    enter_all_but(-1, WORLD);
    for (int rank = first; rank <= last; rank++) {
        silence(rank, source);
    }
}

START_TEST(the_smaller_side_of_a_cut_is_to_blame)
{
    cut_off(6, 2, 3, SHC_SOURCE_UNREACHABLE);
    assert_verdict(NETWORK, "2 3");
    assert_says(job.summary, "node0 cannot reach node1 at 198.18.0.2:40211");
    ck_assert_str_eq(json_at("/links"),
                     "[{\"from\":\"node0\",\"to\":\"node1\",\"to_address\":\"198.18.0.2:40211\"}]");
    cut_off(6, 2, 5, SHC_SOURCE_UNREACHABLE);
    assert_verdict(NETWORK, "0 1");
    assert_says(job.summary, "ranks 0-1 (node0) cannot reach ranks 2-5 (node1, node2)");
    cut_off(4, 2, 3, SHC_SOURCE_UNREACHABLE);
    assert_verdict(NETWORK, "0 1 2 3");
}
END_TEST

START_TEST(a_refusal_or_a_gap_in_a_live_survey_is_no_proof_of_death)
{
    cut_off(6, 3, 3, SHC_SOURCE_REFUSED);
    assert_verdict(NETWORK, "3");
    assert_says(job.summary, "may have ended");
    drop(3);
    assert_verdict(NETWORK, "3");
}
END_TEST

START_TEST(a_rank_that_is_known_to_be_absent_comes_before_the_network)
{
    start_job(6, 2);
    enter_all_but(0, WORLD);
    silence(5, SHC_SOURCE_UNREACHABLE);
    assert_verdict(STRAGGLER, "0");
    assert_says(job.details, "no answer from rank 5 (node2)");
}
END_TEST

START_TEST(without_runs_an_awaited_rank_is_still_a_member)
{
    cut_off(6, 3, 3, SHC_SOURCE_UNREACHABLE);
    entry_of(0, WORLD)->facts.run_count = 0;
    entry_of(4, WORLD)->stall.awaited = 3;
    assert_verdict(NETWORK, "3");
}
END_TEST

/* Each rank awaits the one before it, and the further it is from `first`, the further it has come.
 */
static void stall_ring(int ranks_per_host, int first)
{
    start_job(8, ranks_per_host);
    for (int rank = 0; rank < 8; rank++) {
        shc_stall *stall = enter(rank, WORLD);
        stall->awaited = (rank + 7) % 8;
        stall->advance = (uint64_t)(rank + 8 - first) % 8;
    }
}

START_TEST(a_ring_breaks_where_it_has_come_least_far)
{
    stall_ring(2, 4);
    assert_verdict(NETWORK, "2 3 4 5");
    assert_says(job.summary, "from node1 at 198.18.0.2 to node2 at 198.18.0.3");
    stall_ring(8, 4);
    assert_verdict(STRAGGLER, "3");
}
END_TEST

START_TEST(data_from_a_rank_that_has_ended_the_call_is_lost)
{
    stall_ring(2, 4);
    end_calls(7, WORLD);
    assert_verdict(NETWORK, "0 1 6 7");
    end_calls(5, WORLD);
    assert_verdict(NETWORK, "6 7");
}
END_TEST

START_TEST(a_connection_that_failed_is_the_best_evidence)
{
    stall_ring(2, 4);
    end_calls(7, WORLD);
    strcpy(head_of(2)->tried_from, "node0");
    strcpy(head_of(3)->tried_from, "node0");
    assert_verdict(NETWORK, "0 1 2 3");
    ck_assert_uint_eq(job.finding.link_count, 1);
    strcpy(head_of(4)->tried_from, "node0");
    assert_verdict(NETWORK, "0 1");
}
END_TEST

START_TEST(a_past_job_remembers_whom_it_could_not_reach)
{
    stall_ring(2, 4);
    end_calls(7, WORLD);
    head_of(0)->silences = (shc_few_ranks){.count = 2, .ranks = {2, 4}};
    assert_verdict(NETWORK, "0 1 6 7");
    job.survey.is_past = true;
    assert_verdict(NETWORK, "0 1");
}
END_TEST

/* Rank 2 was stopped at the timeout. It went on to the next call before it heard of that. */
START_TEST(a_past_job_remembers_a_straggler_that_has_moved_on)
{
    start_job(4, 4);
    enter_all_but(-1, WORLD);
    end_calls(2, WORLD);
    enter(2, WORLD);
    head_of(0)->stragglers = (shc_few_ranks){.count = 1, .ranks = {2}};
    job.survey.is_past = true;
    assert_verdict(STRAGGLER, "2");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_past_job_remembers_a_straggler_that_has_moved_on);
    tcase_add_test(tests, a_past_job_remembers_whom_it_could_not_reach);
    tcase_add_test(tests, an_idle_job_has_no_fault);
    tcase_add_test(tests, a_late_rank_is_named_with_what_it_does);
    tcase_add_test(tests, deadlines_count_only_for_a_thread_that_waits);
    tcase_add_test(tests, waits_are_followed_to_their_end);
    tcase_add_test(tests, of_two_stalls_the_overdue_one_is_reported);
    tcase_add_test(tests, a_stopped_rank_holds_up_a_call_that_it_has_not_ended);
    tcase_add_test(tests, a_mute_rank_is_frozen);
    tcase_add_test(tests, a_rank_that_does_not_drive_its_call_is_late);
    tcase_add_test(tests, in_a_cycle_through_a_polling_rank_that_one_is_late);
    tcase_add_test(tests, a_timeout_always_has_a_verdict);
    tcase_add_test(tests, a_wait_outside_any_call_is_followed_too);
    tcase_add_test(tests, a_past_job_shows_that_a_pulse_ended_early);
    tcase_add_test(tests, a_past_job_says_which_records_it_lacks);
    tcase_add_test(tests, the_smaller_side_of_a_cut_is_to_blame);
    tcase_add_test(tests, a_refusal_or_a_gap_in_a_live_survey_is_no_proof_of_death);
    tcase_add_test(tests, a_rank_that_is_known_to_be_absent_comes_before_the_network);
    tcase_add_test(tests, without_runs_an_awaited_rank_is_still_a_member);
    tcase_add_test(tests, a_ring_breaks_where_it_has_come_least_far);
    tcase_add_test(tests, data_from_a_rank_that_has_ended_the_call_is_lost);
    tcase_add_test(tests, a_connection_that_failed_is_the_best_evidence);
}
