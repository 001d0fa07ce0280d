/* Scenarios on test hosts whose network is broken, or slow. */
#include "diag/jobs/job.h"

enum {
    SLOW_ELEMENTS = 1 << 20
};

/* The chosen rank runs the command on its host, between two steps. */
static shc_status step_after(const char *command, void (*child)(void))
{
    shc_comm *world = open_world();
    TRY(sum_ranks(world, "step 1"));
    meet("connected");
    if (is_chosen()) {
        run_command(command);
    }
    if (is_chosen() && child != NULL) {
        in_a_child(child);
    }
    start_together();
    return sum_ranks(world, "step 2");
}

/* The warning comes only once a survey has given up on the silent host, which takes seconds. */
#define AFTER_THE_WARNING "SHC_TIMEOUT=8"

static shc_status a_host_is_cut_off(void)
{
    return step_after("\"$TESTBED\" --cut", NULL);
}

/* Horovod 310 */
static shc_status a_host_cannot_reach_node2(void)
{
    return step_after("\"$TESTBED\" --cut node2", NULL);
}

static void mend_once_reported(void)
{
    await_report();
    run_command("\"$TESTBED\" --mend");
}

static shc_status a_host_is_cut_off_and_comes_back(void)
{
    return step_after("\"$TESTBED\" --cut", mend_once_reported);
}

static void expect_multiples(const int32_t *values, int32_t factor)
{
    for (int32_t i = 0; i < SLOW_ELEMENTS; i++) {
        if (values[i] != i * factor) {
            give_up("element %d is %d, and not %d", i, values[i], i * factor);
        }
    }
}

static int32_t *make_multiples(int32_t factor)
{
    static int32_t values[SLOW_ELEMENTS];
    for (int32_t i = 0; i < SLOW_ELEMENTS; i++) {
        values[i] = i * factor;
    }
    return values;
}

static shc_status a_reduction_outlasts_the_timeout(void)
{
    shc_comm *world = open_world();
    int32_t *values = make_multiples(1);
    start_together();
    TRY(shc_all_reduce(values, values, SLOW_ELEMENTS, SHC_I32, SHC_SUM, world, NULL));
    expect_multiples(values, self.ranks);
    return SHC_OK;
}

/* The root's host is done long before its data has arrived, and then waits in the next call. */
static shc_status a_broadcast_outlasts_the_timeout(void)
{
    shc_comm *world = open_world();
    int32_t *values = make_multiples(is_chosen() ? 7 : 0);
    start_together();
    TRY(shc_broadcast(values, SLOW_ELEMENTS, SHC_I32, self.chosen, world, NULL));
    expect_multiples(values, 7);
    return sum_ranks(world, "step");
}

const scenario network_scenarios[] = {
    {SCENARIO(a_host_is_cut_off), .settings = SETTINGS(WARN_SOON, AFTER_THE_WARNING),
     .ends_mpi = true},
    {SCENARIO(a_host_cannot_reach_node2), .settings = SETTINGS(WARN_SOON, AFTER_THE_WARNING),
     .ends_mpi = true},
    {SCENARIO(a_host_is_cut_off_and_comes_back), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_reduction_outlasts_the_timeout), .settings = SETTINGS("SHC_TIMEOUT=2")},
    {SCENARIO(a_broadcast_outlasts_the_timeout), .settings = SETTINGS("SHC_TIMEOUT=2")},
    {0},
};
