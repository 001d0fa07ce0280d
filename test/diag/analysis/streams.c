/* Ranks that wait for their own CUDA stream, or their own GPU. */
#include "diag/analysis/mock.h"

static shc_stall *enter_behind(int rank, uint64_t comm, shc_manner manner)
{
    shc_stall *stall = enter(rank, comm);
    stall->manner = manner;
    stall->awaited = -1;
    return stall;
}

/* Each of the others awaits the one before it, across hosts, as it would if a link were broken. */
static shc_stall *hold_up_ring(shc_manner manner)
{
    start_job(4, 1);
    for (int rank = 1; rank < 4; rank++) {
        enter(rank, WORLD)->awaited = rank - 1;
    }
    return enter_behind(0, WORLD, manner);
}

START_TEST(a_rank_behind_its_stream_is_the_straggler)
{
    hold_up_ring(SHC_WAITS_FOR_STREAM);
    assert_verdict(STRAGGLER, "0");
    ck_assert_str_eq(job.summary,
                     "straggler: 3 ranks have waited 2 s for rank 0 (node0) in call 1 on \"world\" "
                     "(all_reduce); rank 0 waits for its own CUDA stream");
    assert_says(job.details, "waits for its own CUDA stream in call 1 on \"world\"");
    assert_says(job.details, "wait for rank 0 in call 1");
    assert_says(job.details, "Look at the work that rank 0 queued on the stream");
    ck_assert_str_eq(json_at("/parties/0/role"), "stream");
    ck_assert_str_eq(json_at("/parties/1/waits_for/0"), "0");
}

START_TEST(a_rank_whose_gpu_does_not_end_our_work_is_told_apart)
{
    hold_up_ring(SHC_WAITS_FOR_GPU);
    assert_verdict(STRAGGLER, "0");
    assert_says(job.summary, "rank 0 waits for its own GPU");
    assert_says(job.details, "nvidia-smi");
    ck_assert_str_eq(json_at("/parties/0/role"), "gpu");
}

START_TEST(a_call_in_the_background_holds_others_up_too)
{
    hold_up_ring(SHC_WAITS_FOR_STREAM)->waiting = SHC_WAITING_NOBODY;
    assert_verdict(STRAGGLER, "0");
    ck_assert_str_eq(json_at("/parties/0/role"), "stream");
    ck_assert_str_eq(json_at("/parties/0/waiting"), "background");
}

START_TEST(a_prefetch_behind_the_stream_is_not_to_blame)
{
    start_job(3, 1);
    agree(WORLD, 1);
    enter(0, WORLD);
    shc_stall *prefetch = block(1, WORLD);
    *prefetch = (shc_stall){.seal = 2,
                            .epoch = 1,
                            .manner = SHC_WAITS_FOR_STREAM,
                            .awaited = -1,
                            .stranger_rank = -1,
                            .activity = "a gather"};
    assert_verdict(STRAGGLER, "1 2");
    ck_assert_str_eq(json_at("/parties/0/role"), "absent");
    ck_assert(!has_words(job.summary, "stream"));
}

START_TEST(all_ranks_may_wait_for_their_streams)
{
    start_job(4, 2);
    for (int rank = 0; rank < 4; rank++) {
        enter_behind(rank, WORLD, SHC_WAITS_FOR_STREAM);
    }
    assert_verdict(STRAGGLER, "0 1 2 3");
    ck_assert_str_eq(job.summary, "straggler: ranks 0-3 (node0, node1) have waited 2 s for their "
                                  "own CUDA streams in call 1 on \"world\" (all_reduce)");
}

START_TEST(a_rank_that_is_absent_besides_is_named_too)
{
    start_job(3, 3);
    enter_behind(0, WORLD, SHC_WAITS_FOR_STREAM);
    enter_behind(1, WORLD, SHC_WAITS_FOR_STREAM);
    assert_verdict(STRAGGLER, "0 1 2");
    assert_says(job.summary, "for their own CUDA streams in call 1");
    assert_says(job.summary, "rank 2 has not made the call");
}

START_TEST(a_cycle_is_no_deadlock_until_the_stream_has_moved)
{
    start_job(2, 1);
    enter_behind(0, WORLD, SHC_WAITS_FOR_STREAM);
    enter(1, add_comm("other", 0, 1, 2));
    assert_verdict(STRAGGLER, "0");
    assert_says(job.summary, "rank 0 waits for its own CUDA stream");
    entry_of(0, WORLD)->stall.manner = SHC_WAITS_FOR_CALL;
    assert_verdict(DEADLOCK, "0 1");
}

START_TEST(a_past_job_still_knows_the_reason)
{
    hold_up_ring(SHC_WAITS_FOR_STREAM);
    job.survey.is_past = true;
    head_of(1)->stragglers = (shc_few_ranks){.count = 1, .ranks = {0}};
    assert_verdict(STRAGGLER, "0");
    ck_assert_str_eq(json_at("/parties/0/role"), "stream");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_rank_behind_its_stream_is_the_straggler);
    tcase_add_test(tests, a_rank_whose_gpu_does_not_end_our_work_is_told_apart);
    tcase_add_test(tests, a_call_in_the_background_holds_others_up_too);
    tcase_add_test(tests, a_prefetch_behind_the_stream_is_not_to_blame);
    tcase_add_test(tests, all_ranks_may_wait_for_their_streams);
    tcase_add_test(tests, a_rank_that_is_absent_besides_is_named_too);
    tcase_add_test(tests, a_cycle_is_no_deadlock_until_the_stream_has_moved);
    tcase_add_test(tests, a_past_job_still_knows_the_reason);
}
