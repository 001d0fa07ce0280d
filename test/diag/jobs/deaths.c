/* Scenarios in which a process ends without leaving the job. */
#include <signal.h>
#include <stdlib.h>

#include "diag/jobs/job.h"

/* Long enough for the library to look into a wait or an exit. */
#define NOTICED_MS 2000

/* After a first step, so that the hosts are connected as in a running job. */
static shc_comm *open_and_step(void)
{
    shc_comm *world = open_world();
    if (sum_ranks(world, "step 1") != SHC_OK) {
        give_up("the first step failed: %s", shc_last_error());
    }
    start_together();
    await("started", self.ranks);
    return world;
}

/* NCCL 279 */
static shc_status a_rank_is_killed_while_others_wait(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        raise(SIGKILL);
    }
    return sum_ranks(world, "step 2");
}

static shc_status a_rank_is_killed_while_nobody_waits(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        raise(SIGKILL);
    }
    await_report();
    return sum_ranks(world, "step 2");
}

static shc_status a_rank_exits_with_an_error_while_nobody_waits(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        exit(3);
    }
    await_report();
    return sum_ranks(world, "step 2");
}

static shc_status a_rank_exits_quietly_and_is_needed(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        exit(EXIT_SUCCESS);
    }
    return sum_ranks(world, "step 2");
}

/* The others work on without it, and then exit as it did. */
static shc_status a_rank_exits_quietly_and_is_not_needed(void)
{
    shc_comm *rest = open_group(open_and_step(), "rest", !is_chosen());
    meet("split");
    if (rest != NULL) {
        sleep_ms(shc_comm_rank(rest) == 0 ? NOTICED_MS : 0);
        TRY(sum_ranks(rest, "step 2"));
    }
    note_outcome(SHC_OK);
    announce("done", "%d", self.rank);
    await("done", rest != NULL ? self.ranks : 0);
    exit(EXIT_SUCCESS);
}

/* It has inherited whatever the rank had open. */
static void load_data_until_the_others_return(void)
{
    await(RETURNED, self.ranks - 1);
}

static shc_status a_data_loader_outlives_its_killed_rank(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        in_a_child(load_data_until_the_others_return);
        raise(SIGKILL);
    }
    return sum_ranks(world, "step 2");
}

static void fail_to_load_data(void)
{
    exit(3);
}

static void load_data_until_the_job_has_ended(void)
{
    await("left", self.ranks);
}

static shc_status data_loaders_come_and_go(void)
{
    shc_comm *world = open_and_step();
    if (is_chosen()) {
        in_a_child(fail_to_load_data);
        in_a_child(load_data_until_the_job_has_ended);
        sleep_ms(NOTICED_MS);
    }
    return sum_ranks(world, "step 2");
}

const scenario death_scenarios[] = {
    {SCENARIO(a_rank_is_killed_while_others_wait), .ends_mpi = true},
    {SCENARIO(a_rank_is_killed_while_nobody_waits), .ends_mpi = true},
    {SCENARIO(a_rank_exits_with_an_error_while_nobody_waits), .ends_mpi = true},
    {SCENARIO(a_rank_exits_quietly_and_is_needed), .ends_mpi = true},
    {SCENARIO(a_rank_exits_quietly_and_is_not_needed), .ends_mpi = true},
    {SCENARIO(a_data_loader_outlives_its_killed_rank), .ends_mpi = true},
    {SCENARIO(data_loaders_come_and_go)},
    {0},
};
