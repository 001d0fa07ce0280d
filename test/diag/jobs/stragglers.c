/* Scenarios in which a rank is late, or stopped. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "diag/jobs/job.h"

enum {
    SHARD_ELEMENTS = 1000,
    MOST_RANKS = 32,
    AUTOTUNE_SECONDS = 60
};

static shc_status reduce_gradients(shc_comm *world)
{
    static float gradients[MOST_RANKS * SHARD_ELEMENTS];
    float shard[SHARD_ELEMENTS];
    for (int i = 0; i < self.ranks * SHARD_ELEMENTS; i++) {
        gradients[i] = (float)(self.rank + i);
    }
    TRY(shc_reduce_scatter(gradients, shard, SHARD_ELEMENTS, SHC_F32, SHC_SUM, world,
                           LABELLED("h.0")));
    for (int i = 0; i < SHARD_ELEMENTS; i++) {
        int sum = self.ranks * (self.ranks - 1) / 2 + self.ranks * (self.rank * SHARD_ELEMENTS + i);
        if (shard[i] != (float)sum) {
            give_up("element %d is %g, and not %d", i, shard[i], sum);
        }
    }
    return SHC_OK;
}

/* The chosen rank does `meanwhile` while the others wait for it. */
static shc_status come_late(void (*meanwhile)(void))
{
    shc_comm *world = open_world();
    start_together();
    if (is_chosen()) {
        await("started", self.ranks);
        meanwhile();
    }
    return reduce_gradients(world);
}

static void *autotune_kernel(void *unused)
{
    for (time_t end = time(NULL) + AUTOTUNE_SECONDS; !is_reported();) {
        for (volatile int trial = 0; trial < 50000000; trial++) {
        }
        if (time(NULL) > end) {
            give_up("it has waited too long for a report");
        }
    }
    return unused;
}

static void wait_for_worker(void)
{
    pthread_t worker;
    if (pthread_create(&worker, NULL, autotune_kernel, NULL) != 0) {
        give_up("cannot start a thread");
    }
    pthread_join(worker, NULL);
}

/* DeepSpeed 3032 */
static shc_status a_worker_thread_is_stuck(void)
{
    return come_late(wait_for_worker);
}

/* It goes on for long enough that a second warning would show. */
static void run_compiler(void)
{
    await_report();
    sleep_ms(2000);
}

static void compile_graph(void)
{
    static const shc_frame frames[] = {{"lower_graph", "inductor.py", 412},
                                       {"step", "train.py", 7}};
    shc_set_phase("compile");
    shc_set_frames(frames, COUNT_OF(frames));
    waitpid(in_a_child(run_compiler), NULL, 0);
    shc_set_frames(NULL, 0);
    shc_set_phase(NULL);
}

/* PyTorch 108971 */
static shc_status a_rank_compiles_for_long(void)
{
    return come_late(compile_graph);
}

/* cuDecomp 98 */
static shc_status two_ranks_are_late_for_a_split(void)
{
    shc_comm *world = open_world();
    start_together();
    if (self.rank % 3 == self.chosen % 3) {
        await_report();
    }
    return sum_ranks(open_group(world, "pencil", true), "step");
}

static void await_the_others(void)
{
    await(RETURNED, self.ranks - 1);
}

static shc_status a_rank_never_comes(void)
{
    return come_late(await_the_others);
}

static int count_warnings(void)
{
    return count_lines_with("stderr", "shardcoll: straggler");
}

/* Each half waits for one rank, and the second half starts after the first has been warned of. */
static shc_status two_groups_have_a_straggler_each(void)
{
    open_world();
    int half = self.rank >= self.ranks / 2;
    shc_comm *group = open_from_mpi("half", half);
    start_together();
    if (half == 1) {
        await_report();
    }
    for (int naps = 0; shc_comm_rank(group) == self.chosen && count_warnings() < 2; naps++) {
        nap(naps, "a second warning");
    }
    return sum_ranks(group, "step");
}

/* A second rank comes after the warning, and then waits for long enough to draw one itself. */
static shc_status a_latecomer_joins_a_wait_that_was_warned_of(void)
{
    shc_comm *world = open_world();
    start_together();
    if (self.rank % 3 == self.chosen % 3) {
        await_report();
        sleep_ms(is_chosen() ? 3000 : 0);
    }
    return reduce_gradients(world);
}

/* None of the others is waiting while the chosen rank is late. */
static shc_status ranks_test_once_and_compute_on(void)
{
    shc_comm *world = open_world();
    shc_request *request;
    int done = 0;
    start_together();
    sleep_ms(is_chosen() ? 4000 : 0);
    TRY(shc_ibarrier(world, NULL, &request));
    sleep_ms(100);
    TRY(shc_test(&request, &done));
    meet("computed");
    return shc_wait(&request);
}

static shc_status ranks_poll_as_fast_as_they_can(void)
{
    shc_comm *world = open_world();
    shc_request *request;
    start_together();
    if (is_chosen()) {
        await_report();
    }
    TRY(shc_ibarrier(world, NULL, &request));
    for (int done = 0; !done;) {
        TRY(shc_test(&request, &done));
    }
    return SHC_OK;
}

/* A rank is stopped by a child of its own, since nobody else knows its process. */
static void stop_parent_during(void (*spell)(void))
{
    kill(getppid(), SIGSTOP);
    spell();
    kill(getppid(), SIGCONT);
    announce("resumed", "%d", self.rank);
}

/* Steps until a child has resumed its rank, so that the signals may come at any point. */
static shc_status step_while_stopped(void (*child)(void), bool has_child)
{
    shc_comm *world = open_world();
    start_together();
    if (has_child) {
        in_a_child(child);
    }
    for (int32_t is_over = 0; !is_over;) {
        TRY(reduce_gradients(world));
        is_over = has_happened("resumed");
        TRY(shc_all_reduce(&is_over, &is_over, 1, SHC_I32, SHC_MIN, world, NULL));
    }
    return SHC_OK;
}

static void stop_until_reported(void)
{
    stop_parent_during(await_report);
}

static void stop_until_the_others_return(void)
{
    stop_parent_during(await_the_others);
}

static void pause_briefly(void)
{
    sleep_ms(2000);
}

static void stop_briefly(void)
{
    stop_parent_during(pause_briefly);
}

static void pause_beyond_the_timeout(void)
{
    sleep_ms(4500);
}

static void suspend_with_all_others(void)
{
    meet("suspending");
    stop_parent_during(pause_beyond_the_timeout);
}

static shc_status a_rank_is_stopped_until_the_warning(void)
{
    return step_while_stopped(stop_until_reported, is_chosen());
}

static shc_status a_rank_is_stopped_until_the_timeout(void)
{
    return step_while_stopped(stop_until_the_others_return, is_chosen());
}

static shc_status a_rank_is_stopped_briefly(void)
{
    return step_while_stopped(stop_briefly, is_chosen());
}

static shc_status the_whole_job_is_suspended(void)
{
    return step_while_stopped(suspend_with_all_others, true);
}

/* All are stopped first, so that none sees another die. */
static void kill_with_all_others(void)
{
    await_report();
    kill(getppid(), SIGSTOP);
    meet("stopped");
    kill(getppid(), SIGKILL);
}

static shc_status the_whole_job_is_killed_after_a_warning(void)
{
    shc_comm *world = open_world();
    in_a_child(kill_with_all_others);
    start_together();
    if (is_chosen()) {
        await_the_others();
    }
    return reduce_gradients(world);
}

static void run_the_tests_script(void)
{
    char command[sizeof self.folder + 64];
    snprintf(command, sizeof command, "bash -e \"$JOB_SCRIPT\" '%s'", self.folder);
    run_command(command);
}

static shc_status status_shows_all_ranks_from_one_host(void)
{
    return come_late(run_the_tests_script);
}

const scenario straggler_scenarios[] = {
    {SCENARIO(a_worker_thread_is_stuck), .settings = SETTINGS("SHC_WARN_AFTER=4")},
    {SCENARIO(a_rank_compiles_for_long), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(two_ranks_are_late_for_a_split), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(two_groups_have_a_straggler_each), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_latecomer_joins_a_wait_that_was_warned_of), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(ranks_test_once_and_compute_on), .settings = SETTINGS("SHC_TIMEOUT=2.5")},
    {SCENARIO(ranks_poll_as_fast_as_they_can), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_rank_never_comes), .settings = SETTINGS(WARN_SOON, "SHC_TIMEOUT=4")},
    {SCENARIO(a_rank_is_stopped_until_the_warning), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_rank_is_stopped_until_the_timeout),
     .settings = SETTINGS("SHC_WARN_AFTER=0", "SHC_TIMEOUT=2")},
    {SCENARIO(a_rank_is_stopped_briefly)},
    {SCENARIO(the_whole_job_is_suspended), .settings = SETTINGS("SHC_TIMEOUT=3")},
    {SCENARIO(the_whole_job_is_killed_after_a_warning), .settings = SETTINGS(WARN_SOON),
     .ends_mpi = true},
    {SCENARIO(status_shows_all_ranks_from_one_host)},
    {0},
};
