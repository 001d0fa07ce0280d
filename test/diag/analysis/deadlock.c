/* Waits that nobody can release, and waits that only look so. */
#include "diag/analysis/mock.h"

static uint64_t other;

/* Ranks 0-5 wait on "world", and ranks 6 and 7 on "other", which rank 0 is in too. */
static void cross_two_communicators(void)
{
    start_job(8, 4);
    other = add_comm_of("other", (int[]){0, 6, 7}, 3);
    for (int rank = 0; rank < 8; rank++) {
        enter(rank, rank < 6 ? WORLD : other);
    }
}

static bool is_fatal(shc_verdict verdict)
{
    return verdict == SHC_VERDICT_DEADLOCK || verdict == SHC_VERDICT_MISMATCH ||
           verdict == SHC_VERDICT_DEAD_RANK;
}

START_TEST(the_smallest_party_in_a_cycle_is_to_blame)
{
    cross_two_communicators();
    assert_verdict(DEADLOCK, "6 7");
    assert_says(job.summary, "ranks 6-7 (node1) wait in call 1 on \"other\" (all_reduce)");
    assert_says(job.details, "wait for ranks 6-7 in call 1 on \"world\"");
    assert_says(job.details, "wait for rank 0 in call 1 on \"other\"");
    assert_says(job.details, "SHC_THREADED=1");
    ck_assert_str_eq(json_at("/parties/0/waits_for"), "[1]");
    ck_assert_str_eq(json_at("/parties/1/waits_for"), "[0]");
}
END_TEST

START_TEST(a_cycle_is_shown_in_order_and_those_behind_it_are_spared)
{
    start_job(4, 1);
    enter(0, add_comm_of("first", (int[]){0, 2}, 2));
    enter(1, add_comm_of("third", (int[]){0, 1}, 2));
    enter(2, add_comm_of("second", (int[]){1, 2}, 2));
    enter(3, WORLD);
    assert_verdict(DEADLOCK, "0 1 2");
    assert_says(job.summary, "a cycle of 3 calls");
    ck_assert_str_eq(json_at("/parties/0/comm"), "first");
    ck_assert_str_eq(json_at("/parties/1/comm"), "second");
    ck_assert_str_eq(json_at("/parties/2/comm"), "third");
    ck_assert_str_eq(json_at("/parties/3/in_cycle"), "false");
    assert_says(job.details, "on \"world\", behind the cycle");
}
END_TEST

START_TEST(one_stuck_member_holds_a_call_though_another_is_free)
{
    cross_two_communicators();
    entry_of(7, other)->stall = (shc_stall){0};
    assert_verdict(DEADLOCK, "6");
}
END_TEST

START_TEST(whatever_may_yet_release_the_cycle_leaves_no_proof)
{
    for (int way = 0; way < 8; way++) {
        cross_two_communicators();
        shc_comm_entry *entry = entry_of(0, WORLD);
        switch (way) {
        case 0:
            entry->stall.waiting = SHC_WAITING_POLLED;
            break;
        case 1:
            entry->stall.waiting = SHC_WAITING_NOBODY;
            break;
        case 2:
            head_of(0)->process = SHC_PROCESS_STOPPED;
            break;
        case 3:
            silence(0, SHC_SOURCE_UNREACHABLE);
            break;
        case 4:
            post(0, other, usual_call());
            break;
        case 5:
            state_of(0)->comm_count = 1;
            break;
        case 6:
            entry->tally.failed = 1;
            break;
        default: /* a second thread waits for what will come */
            enter(0, add_comm("own", 0, 1, 1));
        }
        ck_assert_msg(!is_fatal(judge()), "way %d: %s", way, job.summary);
        ck_assert_int_ne(job.finding.verdict, SHC_VERDICT_SUSPECTED_DEADLOCK);
    }
}
END_TEST

START_TEST(a_rank_with_two_stuck_threads_is_stuck)
{
    cross_two_communicators();
    enter(0, add_comm_of("third", (int[]){0, 6}, 2));
    ck_assert_int_eq(judge(), SHC_VERDICT_DEADLOCK);
}
END_TEST

START_TEST(a_cycle_through_a_threaded_rank_is_only_suspected)
{
    cross_two_communicators();
    entry_of(3, WORLD)->facts.flags = SHC_COMM_THREADED;
    assert_verdict(DEADLOCK, "6 7");
    entry_of(0, other)->facts.flags = SHC_COMM_THREADED;
    assert_verdict(SUSPECTED_DEADLOCK, "6 7");
    ck_assert(!has_words(job.summary, "SHC_TIMEOUT"));
    entry_of(2, WORLD)->stall.waited_ns = 60 * SECOND_NS;
    assert_verdict(SUSPECTED_DEADLOCK, "6 7");
    assert_says(job.summary, "SHC_TIMEOUT (60 s) has passed");
}
END_TEST

START_TEST(a_suspicion_does_not_hide_the_cause_of_a_timeout)
{
    start_job(4, 4);
    set_flags(WORLD, SHC_COMM_THREADED);
    enter(0, add_comm("a", 0, 1, 2));
    enter(1, add_comm("b", 0, 1, 2));
    shc_stall *stall = enter(2, add_comm("c", 2, 1, 2));
    assert_verdict(SUSPECTED_DEADLOCK, "0 1");
    stall->waited_ns = 61 * SECOND_NS;
    assert_verdict(STRAGGLER, "3");
}
END_TEST

START_TEST(a_wait_for_a_finished_rank_is_proof_even_with_threads)
{
    start_job(4, 2);
    set_flags(WORLD, SHC_COMM_THREADED);
    head_of(2)->presence.life = SHC_LIFE_FINALIZED;
    assert_verdict(NONE, "");
    enter(0, WORLD)->waiting = SHC_WAITING_POLLED;
    assert_verdict(STRAGGLER, "1 2 3");
    block(0, WORLD);
    assert_verdict(DEADLOCK, "2");
    assert_says(job.summary, "for rank 2 (node1) in call 1");
    assert_says(job.summary, "MPI_Finalize");
    uint64_t proof = job.finding.proof;
    enter(1, WORLD);
    assert_verdict(DEADLOCK, "2");
    ck_assert_uint_eq(job.finding.proof, proof);
}
END_TEST

START_TEST(a_rank_that_waits_inside_mpi_finalize_has_not_finished)
{
    start_job(3, 3);
    head_of(1)->presence.life = SHC_LIFE_FINALIZED;
    enter(0, add_comm("a", 0, 1, 2));
    enter(1, add_comm("b", 1, 1, 2));
    assert_verdict(STRAGGLER, "2");
}
END_TEST

START_TEST(the_library_may_yet_post_while_it_has_calls_pending)
{
    start_job(2, 2);
    other = add_comm("other", 0, 1, 2);
    set_flags(WORLD, SHC_COMM_POSTS_ITSELF);
    post(0, WORLD, usual_call());
    enter(0, WORLD);
    post(1, WORLD, usual_call());
    enter(1, other);
    ck_assert(!is_fatal(judge()));
    end_calls(1, WORLD);
    assert_verdict(DEADLOCK, "0 1");
}
END_TEST

START_TEST(a_rank_never_waits_for_itself)
{
    start_job(1, 1);
    enter(0, WORLD)->needs = 2;
    assert_verdict(NONE, "");
}
END_TEST

static shc_stall *receive_broadcast(int rank, int from)
{
    post(rank, WORLD, call_of(SHC_CALL_BROADCAST, 9, ""));
    shc_stall *stall = block(rank, WORLD);
    stall->needs = 0;
    stall->awaited = from;
    return stall;
}

START_TEST(a_broadcast_needs_only_the_end_of_its_chain)
{
    start_job(4, 4);
    enter(3, add_comm_of("other", (int[]){0, 3}, 2));
    receive_broadcast(0, 1);
    shc_stall *relay = receive_broadcast(1, 2);
    assert_verdict(STRAGGLER, "2");
    relay->awaited = 3;
    assert_verdict(DEADLOCK, "3");
    relay->awaited = 0;
    ck_assert(!is_fatal(judge()));
    relay->awaited = -1;
    ck_assert(!is_fatal(judge()));
}
END_TEST

START_TEST(a_relay_that_is_busy_with_an_earlier_call_passes_on_no_blame)
{
    start_job(3, 3);
    agree(WORLD, 1);
    enter(2, add_comm_of("other", (int[]){0, 2}, 2));
    entry_of(1, WORLD)->tally.ended = 0;
    receive_broadcast(1, 2);
    receive_broadcast(0, 1);
    ck_assert(!is_fatal(judge()));
}
END_TEST

START_TEST(the_proof_follows_the_cycle_and_not_bystanders)
{
    cross_two_communicators();
    entry_of(5, WORLD)->stall = (shc_stall){0};
    assert_verdict(DEADLOCK, "6 7");
    uint64_t proof = job.finding.proof;
    block(5, WORLD);
    entry_of(4, WORLD)->stall.epoch++;
    entry_of(6, other)->stall.waited_ns += SECOND_NS;
    assert_verdict(DEADLOCK, "6 7");
    ck_assert_uint_eq(job.finding.proof, proof);
    entry_of(6, other)->stall.epoch++;
    assert_verdict(DEADLOCK, "6 7");
    ck_assert_uint_ne(job.finding.proof, proof);
}
END_TEST

START_TEST(the_proof_follows_the_tallies_that_it_relies_on)
{
    start_job(2, 2);
    other = add_comm("other", 0, 1, 2);
    post(0, WORLD, usual_call());
    enter(0, WORLD);
    enter(1, other);
    assert_verdict(DEADLOCK, "0 1");
    uint64_t proof = job.finding.proof;
    post(1, WORLD, usual_call());
    assert_verdict(DEADLOCK, "0 1");
    ck_assert_uint_ne(job.finding.proof, proof);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_smallest_party_in_a_cycle_is_to_blame);
    tcase_add_test(tests, a_cycle_is_shown_in_order_and_those_behind_it_are_spared);
    tcase_add_test(tests, one_stuck_member_holds_a_call_though_another_is_free);
    tcase_add_test(tests, whatever_may_yet_release_the_cycle_leaves_no_proof);
    tcase_add_test(tests, a_rank_with_two_stuck_threads_is_stuck);
    tcase_add_test(tests, a_cycle_through_a_threaded_rank_is_only_suspected);
    tcase_add_test(tests, a_suspicion_does_not_hide_the_cause_of_a_timeout);
    tcase_add_test(tests, a_wait_for_a_finished_rank_is_proof_even_with_threads);
    tcase_add_test(tests, a_rank_that_waits_inside_mpi_finalize_has_not_finished);
    tcase_add_test(tests, the_library_may_yet_post_while_it_has_calls_pending);
    tcase_add_test(tests, a_rank_never_waits_for_itself);
    tcase_add_test(tests, a_broadcast_needs_only_the_end_of_its_chain);
    tcase_add_test(tests, a_relay_that_is_busy_with_an_earlier_call_passes_on_no_blame);
    tcase_add_test(tests, the_proof_follows_the_cycle_and_not_bystanders);
    tcase_add_test(tests, the_proof_follows_the_tallies_that_it_relies_on);
}
