/* A job's watchdogs make one report between them, and leave nothing behind. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "diag/watchdog/crew.h"

enum {
    RANKS = 12,
    CULPRIT = 5
};

static const int ranks_per_host[] = {1, 4, RANKS};

static void capture_stderr(void)
{
    int fd = open("stderr", O_WRONLY | O_CREAT | O_APPEND, 0600);
    ck_assert(fd >= 0 && dup2(fd, STDERR_FILENO) >= 0 && close(fd) == 0);
}

static int count_reports(void)
{
    int count = 0;
    FILE *file = fopen("stderr", "r");
    for (char line[2048]; fgets(line, sizeof line, file) != NULL;) {
        count += strncmp(line, "shardcoll: ", strlen("shardcoll: ")) == 0;
    }
    fclose(file);
    return count;
}

static void block(int rank, uint64_t count, uint64_t waited_ns)
{
    shc_recorder *recorder = shc_watchdog_recorder(crew[rank].watchdog);
    shc_signature call = example_next(crew[rank].world);
    call.count = count;
    shc_stall stall = example_stall(recorder, example_post(recorder, crew[rank].world, call, 0),
                                    rank != CULPRIT ? CULPRIT : 0);
    stall.stalled_ns = stall.waited_ns = waited_ns;
    shc_recorder_set_stall(crew[rank].world, &stall);
}

static void alert_all(void)
{
    for (int rank = RANKS; rank-- > 0;) {
        shc_watchdog_alert(crew[rank].watchdog, shc_now_ns());
    }
}

/* Ranks alert their watchdogs again and again while they are stalled. */
static void assert_all_are_sentenced(shc_status status, const char *words)
{
    for (int rank = 0; rank < RANKS; rank++) {
        await((alert_all(), crew[rank].wakes > 0));
        const shc_sentence *sentence = crew[rank].sentence;
        ck_assert_msg(sentence->status == status && strstr(sentence->summary, words) != NULL, "%s",
                      sentence->summary);
    }
}

START_TEST(ranks_that_are_alerted_together_make_one_report)
{
    capture_stderr();
    start_crew(RANKS, ranks_per_host[_i]);
    for (int rank = 0; rank < RANKS; rank++) {
        block(rank, rank == CULPRIT ? 7 : 8, SHC_SECOND);
    }
    assert_all_are_sentenced(SHC_ERR_MISMATCH, "mismatch: rank 5 ");
    stop_crew(RANKS);
    ck_assert_int_eq(count_reports(), 1);
    ck_assert_uint_eq(count_files(RECORDS "/*/report.json*"), 1);
    ck_assert_uint_eq(count_files(RECORDS "/*/*.shc"), RANKS);
}

START_TEST(a_straggler_is_warned_of_once_and_fails_nobody)
{
    capture_stderr();
    start_crew(RANKS, ranks_per_host[_i]);
    for (int rank = 0; rank < RANKS; rank++) {
        if (rank != CULPRIT) {
            block(rank, 8, 11 * SHC_SECOND);
        }
    }
    await((alert_all(), count_files(RECORDS "/*/report.json") == 1));
    for (int i = 0; i < 20; i++) {
        alert_all();
        nap(50 * SHC_MILLISECOND);
    }
    stop_crew(RANKS);
    ck_assert_int_eq(count_reports(), 1);
    for (int rank = 0; rank < RANKS; rank++) {
        ck_assert_int_eq(crew[rank].wakes, 0);
    }
}

START_TEST(an_alert_without_a_cause_makes_no_report)
{
    capture_stderr();
    start_crew(RANKS, 4);
    alert_all();
    nap(SHC_SECOND / 2);
    stop_crew(RANKS);
    ck_assert(count_reports() == 0 && count_files(RECORDS "/*") == 0);
}

/* In a thread of its own, whose end gives malloc's cache back. */
static void *run_jobs(void *count)
{
    for (int i = 0; i < *(int *)count; i++) {
        start_crew(4, 2);
        int silent = connect_to(crew[0].contact.local_port);
        assert_all_answer(4);
        shc_watchdog_alert(crew[i % 4].watchdog, shc_now_ns());
        stop_crew(4);
        close(silent);
    }
    return NULL;
}

static size_t bytes_in_use_after_jobs(int count)
{
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, run_jobs, &count) == 0 &&
              pthread_join(thread, NULL) == 0);
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

START_TEST(starting_and_stopping_leaks_nothing)
{
    enum {
        JOBS = 40,
        LEAST_BLOCK_BYTES = 32
    };
    mallopt(M_ARENA_MAX, 1);
    size_t descriptors = count_files("/proc/self/fd/*");
    size_t bytes = bytes_in_use_after_jobs(1);
    size_t threads = count_files("/proc/self/task/*"); /* a sanitizer's is there by now */
    ck_assert_uint_lt(bytes_in_use_after_jobs(JOBS), bytes + JOBS * LEAST_BLOCK_BYTES);
    ck_assert_uint_eq(count_files("/proc/self/fd/*"), descriptors);
    await(count_files("/proc/self/task/*") <= threads);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_loop_test(tests, ranks_that_are_alerted_together_make_one_report, 0, 3);
    tcase_add_loop_test(tests, a_straggler_is_warned_of_once_and_fails_nobody, 0, 3);
    tcase_add_test(tests, an_alert_without_a_cause_makes_no_report);
    tcase_add_test(tests, starting_and_stopping_leaks_nothing);
}
