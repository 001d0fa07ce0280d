/* Scenarios about the start and the end of communicators, and of MPI. */
#include <stdlib.h>
#include <string.h>

#include "diag/jobs/job.h"

enum {
    RECOVERIES = 12
};

/* Long enough for the library to look into a wait twice. */
#define NOTICED_MS 2500

/* On a copy of the world that is never freed, since a collective may stay pending on it. */
static shc_status create_tensor_group(MPI_Comm copy)
{
    shc_comm *comm;
    shc_config config = config_named("tensor");
    TRY(shc_comm_create_mpi(copy, &config, &comm));
    return shc_comm_destroy(comm);
}

static MPI_Comm copy_world(void)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    return copy;
}

static shc_status a_rank_skips_a_creation(void)
{
    shc_comm *world = open_world();
    MPI_Comm copy = copy_world();
    start_together();
    TRY(is_chosen() ? SHC_OK : create_tensor_group(copy));
    return sum_ranks(world, "step");
}

static shc_status a_rank_is_late_for_a_creation(void)
{
    open_world();
    MPI_Comm copy = copy_world();
    start_together();
    if (is_chosen()) {
        await_report();
    }
    return create_tensor_group(copy);
}

static shc_status a_rank_never_comes_to_a_creation(void)
{
    shc_comm *world = open_world();
    MPI_Comm copy = copy_world();
    start_together();
    if (is_chosen()) {
        await(RETURNED, self.ranks - 1);
        return sum_ranks(world, "step");
    }
    return create_tensor_group(copy);
}

/* The world keeps each rank's watchdog alive, and so in reach of late news. */
static shc_status a_job_starts_afresh_after_each_fault(void)
{
    open_world();
    start_together();
    for (int i = 0; i < RECOVERIES; i++) {
        shc_comm *comm;
        shc_config config = config_named("attempt");
        TRY(shc_comm_create_mpi(MPI_COMM_WORLD, &config, &comm));
        TRY(sum_ranks(comm, "good"));
        if (sum_ranks(comm, is_chosen() ? "odd" : "even") != SHC_ERR_MISMATCH ||
            shc_comm_destroy(comm) != SHC_ERR_MISMATCH) {
            give_up("attempt %d has no mismatch: %s", i, shc_last_error());
        }
    }
    announce("recovered", "%d", self.rank);
    return SHC_OK;
}

/* The chosen rank leaves the job, and comes back in a pair that the others are not in. They meet it
 * only through its partner, who keeps them waiting. */
static shc_status a_rank_comes_back_and_is_late(void)
{
    bool is_partner = self.rank == (self.chosen + 1) % self.ranks;
    shc_comm *world;
    shc_config config = config_named("world");
    TRY(shc_comm_create_mpi(MPI_COMM_WORLD, &config, &world));
    shc_comm *rest = open_group(world, "rest", !is_chosen());
    TRY(shc_comm_destroy(world));
    shc_comm *pair = open_from_mpi("pair", is_chosen() || is_partner);
    start_together();
    if (is_chosen()) {
        await_report();
    } else if (is_partner) {
        sleep_ms(1000); /* so that the others are the first to ask */
    }
    TRY(sum_ranks(pair, "step"));
    return rest != NULL ? sum_ranks(rest, "step") : SHC_OK;
}

static int clean_up(MPI_Comm mpi, int key, void *world, void *unused)
{
    (void)mpi, (void)key, (void)unused;
    sleep_ms(is_chosen() ? NOTICED_MS : 0);
    note_outcome(shc_comm_destroy(*(shc_comm **)world));
    return MPI_SUCCESS;
}

/* It must be the first of its launch, for its attribute to be older than the library's. */
static shc_status a_framework_cleans_up_inside_finalize(void)
{
    static shc_comm *world;
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &world);
    world = open_world();
    start_together();
    finalize_early();
}

static shc_status calls_come_after_finalize(void)
{
    shc_comm *world = open_world();
    TRY(sum_ranks(world, "step"));
    MPI_Finalize();
    sleep_ms(is_chosen() ? NOTICED_MS : 0);
    return shc_barrier(world, NULL);
}

const scenario lifetime_scenarios[] = {
    {SCENARIO(a_rank_skips_a_creation)},
    {SCENARIO(a_rank_is_late_for_a_creation), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_rank_never_comes_to_a_creation),
     .settings = SETTINGS("SHC_WARN_AFTER=0", "SHC_TIMEOUT=3")},
    {SCENARIO(a_job_starts_afresh_after_each_fault)},
    {SCENARIO(a_rank_comes_back_and_is_late), .settings = SETTINGS("SHC_WARN_AFTER=2.5")},
    {SCENARIO(a_framework_cleans_up_inside_finalize)},
    {SCENARIO(calls_come_after_finalize), .ends_mpi = true},
    {0},
};
