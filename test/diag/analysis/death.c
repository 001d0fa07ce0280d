/* Processes that have ended, and when that is a fault. */
#include "diag/analysis/mock.h"

static void lose(int witness, int rank)
{
    shc_few_ranks *losses = &head_of(witness)->losses;
    losses->ranks[losses->count++] = rank;
}

static void exit_with(int rank, int status)
{
    head_of(rank)->source = SHC_SOURCE_FILE;
    head_of(rank)->process = SHC_PROCESS_GONE;
    head_of(rank)->presence = (shc_presence){.life = SHC_LIFE_EXITED, .exit_status = status};
}

static void fail_with(int rank, const char *error)
{
    head_of(rank)->failure.status = SHC_ERR_TIMEOUT;
    shc_copy_text(head_of(rank)->failure.error, SHC_SUMMARY_BYTES, error);
}

START_TEST(a_killed_rank_is_shown_with_its_last_call_and_its_waiters)
{
    start_job(4, 2);
    agree(WORLD, 6);
    state_of(3)->calls[5].site = add_site(3, "step", "train.c", 40);
    strcpy(head_of(3)->phase.name, "checkpoint");
    enter_all_but(3, WORLD);
    head_of(3)->process = SHC_PROCESS_GONE;
    assert_verdict(DEAD_RANK, "3");
    assert_says(job.summary, "rank 3 (node1) was killed or has crashed; 3 ranks wait in call 7");
    assert_says(job.details, "in phase \"checkpoint\"");
    assert_says(job.details, "last made call 6");
    assert_says(job.details, "at step (train.c:40)");
    assert_says(job.details, "wait for rank 3");
}
END_TEST

START_TEST(that_a_process_of_a_past_job_is_gone_proves_nothing)
{
    start_job(3, 3);
    job.survey.is_past = true;
    for (int rank = 0; rank < 3; rank++) {
        head_of(rank)->process = SHC_PROCESS_GONE;
    }
    assert_verdict(NONE, "");
    lose(0, 2);
    assert_verdict(DEAD_RANK, "2");
}
END_TEST

START_TEST(a_loss_counts_unless_the_rank_itself_answers)
{
    start_job(3, 1);
    lose(0, 2);
    assert_verdict(NONE, "");
    silence(2, SHC_SOURCE_REFUSED);
    assert_verdict(DEAD_RANK, "2");
    drop(2);
    assert_verdict(DEAD_RANK, "2");
}
END_TEST

START_TEST(a_rank_that_shares_no_open_communicator_may_end)
{
    start_job(3, 3);
    lose(0, 77);
    state_of(2)->comm_count = 0;
    add_comm("alone", 2, 1, 1);
    head_of(2)->source = SHC_SOURCE_FILE;
    head_of(2)->process = SHC_PROCESS_GONE;
    lose(0, 2);
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(a_rank_that_ends_after_mpi_finalize_is_not_dead)
{
    start_job(2, 2);
    head_of(1)->process = SHC_PROCESS_GONE;
    head_of(1)->presence.life = SHC_LIFE_FINALIZED;
    assert_verdict(NONE, "");
}
END_TEST

START_TEST(an_exit_with_an_error_is_a_death_at_once)
{
    start_job(2, 2);
    exit_with(0, 3);
    assert_verdict(DEAD_RANK, "0");
    assert_says(job.summary, "exited with status 3 without shc_comm_destroy");
    ck_assert_str_eq(json_at("/parties/0/exit_status"), "3");
}
END_TEST

START_TEST(a_clean_exit_is_a_death_only_once_the_rank_is_needed)
{
    start_job(3, 3);
    agree(WORLD, 2);
    post(1, WORLD, usual_call());
    exit_with(1, 0);
    assert_verdict(NONE, "");
    post(2, WORLD, usual_call());
    assert_verdict(DEAD_RANK, "1");
}
END_TEST

START_TEST(so_is_an_exit_after_a_failure_of_its_own)
{
    start_job(2, 2);
    exit_with(1, 1);
    fail_with(1, "the disk is full");
    assert_verdict(NONE, "");
    assert_says(job.summary, "rank 1 (node0) has failed: the disk is full");
    enter(0, WORLD);
    assert_verdict(DEAD_RANK, "1");
    assert_says(job.details, "the disk is full");
}
END_TEST

static void give_up(int rank, uint64_t comm)
{
    entry_of(rank, comm)->tally.failed = 1;
    fail_with(rank, "it has failed");
    exit_with(rank, 1);
}

START_TEST(ranks_that_left_because_of_a_fault_do_not_take_its_blame)
{
    start_job(4, 4);
    job.survey.is_past = true;
    enter_all_but(3, WORLD);
    for (int rank = 0; rank < 3; rank++) {
        give_up(rank, WORLD);
    }
    assert_verdict(STRAGGLER, "3");
    lose(0, 3);
    lose(1, 2);
    assert_verdict(DEAD_RANK, "3");

    start_job(2, 2);
    job.survey.is_past = true;
    uint64_t other = add_comm("other", 0, 1, 2);
    enter(0, WORLD);
    enter(1, other);
    give_up(0, WORLD);
    give_up(1, other);
    assert_verdict(DEADLOCK, "0 1");
}
END_TEST

START_TEST(a_mismatch_comes_before_a_death_and_that_before_a_deadlock)
{
    start_job(3, 3);
    uint64_t pair = add_comm("pair", 0, 1, 2);
    enter(0, WORLD);
    enter(1, pair);
    assert_verdict(DEADLOCK, "0 1");
    exit_with(2, 1);
    assert_verdict(DEAD_RANK, "2");
    post(2, WORLD, call_of(SHC_CALL_BARRIER, 0, ""));
    assert_verdict(MISMATCH, "0 2");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_killed_rank_is_shown_with_its_last_call_and_its_waiters);
    tcase_add_test(tests, that_a_process_of_a_past_job_is_gone_proves_nothing);
    tcase_add_test(tests, a_loss_counts_unless_the_rank_itself_answers);
    tcase_add_test(tests, a_rank_that_shares_no_open_communicator_may_end);
    tcase_add_test(tests, a_rank_that_ends_after_mpi_finalize_is_not_dead);
    tcase_add_test(tests, an_exit_with_an_error_is_a_death_at_once);
    tcase_add_test(tests, a_clean_exit_is_a_death_only_once_the_rank_is_needed);
    tcase_add_test(tests, so_is_an_exit_after_a_failure_of_its_own);
    tcase_add_test(tests, ranks_that_left_because_of_a_fault_do_not_take_its_blame);
    tcase_add_test(tests, a_mismatch_comes_before_a_death_and_that_before_a_deadlock);
}
