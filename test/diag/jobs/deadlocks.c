/* Scenarios in which ranks wait for each other, or for one that has finished. */
#include <pthread.h>

#include "diag/jobs/job.h"

/* More than host-mates buffer, so that a broadcast's root waits. */
static char activations[8 << 20];

/* The caller's place in the ring of all ranks, counted from the chosen one. */
static int place(void)
{
    return (self.rank - self.chosen + self.ranks) % self.ranks;
}

static shc_status reduce_dense(shc_comm *dense)
{
    return shc_barrier(dense, LABELLED("dense gradients"));
}

static shc_status exchange_embeddings(shc_comm *sparse)
{
    return shc_barrier(sparse, LABELLED("embeddings"));
}

static shc_status call_in_two_orders(bool is_odd_one)
{
    shc_comm *world = open_world();
    shc_comm *sparse = open_group(world, "sparse", true);
    start_together();
    TRY(is_odd_one ? exchange_embeddings(sparse) : reduce_dense(world));
    return is_odd_one ? reduce_dense(world) : exchange_embeddings(sparse);
}

/* torchrec 4149 */
static shc_status two_ranks_wait_on_another_communicator(void)
{
    return call_in_two_orders(place() < 2);
}

/* A synchronous send. Between hosts a broadcast alone is none, since MPI buffers it. */
static shc_status pass_activations(shc_comm *link, int sender)
{
    TRY(shc_broadcast(activations, sizeof activations, SHC_U8, sender, link, NULL));
    return shc_barrier(link, NULL);
}

/* Stage i sends on link i. */
static shc_status run_pipeline(bool sends_first)
{
    shc_comm *world = open_world();
    shc_comm *links[2];
    links[0] = open_group(world, "forward", place() < 2);
    links[1] = open_group(world, "backward", place() < 2);
    start_together();
    if (place() < 2) {
        int first = sends_first ? shc_comm_rank(links[0]) : 1 - shc_comm_rank(links[0]);
        TRY(pass_activations(links[first], first));
        TRY(pass_activations(links[1 - first], 1 - first));
    }
    return shc_barrier(world, NULL);
}

/* PyTorch 172668 */
static shc_status two_stages_both_send_first(void)
{
    return run_pipeline(true);
}

static shc_status two_stages_both_receive_first(void)
{
    return run_pipeline(false);
}

/* Every other rank is in the cycle, and shares a pair with the next of them. */
static shc_status a_cycle_runs_through_three_communicators(void)
{
    static const char *const names[] = {"first", "second", "third"};
    shc_comm *world = open_world();
    shc_comm *pairs[3];
    int corner = place() % 2 == 0 ? place() / 2 : -1;
    for (int i = 0; i < 3; i++) {
        pairs[i] = open_group(world, names[i], corner == i || corner == (i + 1) % 3);
    }
    start_together();
    if (corner >= 0) {
        TRY(sum_ranks(pairs[corner], "step"));
        TRY(sum_ranks(pairs[(corner + 2) % 3], "step"));
    }
    return shc_barrier(world, NULL);
}

/* Two rows of three, and no world. The chosen rank and the next column's rank of the other row take
 * their columns first. */
static shc_status a_grid_has_no_common_communicator(void)
{
    shc_comm *row = open_from_mpi("row", self.rank / 3);
    shc_comm *column = open_from_mpi("column", self.rank % 3);
    int partner = (1 - self.chosen / 3) * 3 + (self.chosen + 1) % 3;
    bool is_odd_one = is_chosen() || self.rank == partner;
    start_together();
    TRY(sum_ranks(is_odd_one ? column : row, "step"));
    return sum_ranks(is_odd_one ? row : column, "step");
}

/* Fuser 3092 */
static shc_status a_rank_goes_to_finalize_past_a_barrier(void)
{
    shc_comm *world = open_world();
    start_together();
    if (is_chosen()) {
        finalize_early();
    }
    return reduce_dense(world);
}

static void *release_the_others(void *world)
{
    await_report();
    if (reduce_dense(world) != SHC_OK) {
        give_up("the second thread failed: %s", shc_last_error());
    }
    return NULL;
}

static shc_status a_second_thread_releases_a_suspected_deadlock(void)
{
    shc_comm *world = open_world();
    shc_comm *sparse = open_group(world, "sparse", true);
    start_together();
    if (!is_chosen()) {
        TRY(reduce_dense(world));
        return exchange_embeddings(sparse);
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, release_the_others, world) != 0) {
        give_up("cannot start a thread");
    }
    shc_status status = exchange_embeddings(sparse);
    pthread_join(thread, NULL);
    return status;
}

static shc_status a_suspected_deadlock_times_out(void)
{
    return call_in_two_orders(is_chosen());
}

const scenario deadlock_scenarios[] = {
    {SCENARIO(two_ranks_wait_on_another_communicator)},
    {SCENARIO(two_stages_both_send_first)},
    {SCENARIO(two_stages_both_receive_first)},
    {SCENARIO(a_cycle_runs_through_three_communicators)},
    {SCENARIO(a_grid_has_no_common_communicator)},
    {SCENARIO(a_rank_goes_to_finalize_past_a_barrier)},
    {SCENARIO(a_second_thread_releases_a_suspected_deadlock),
     .settings = SETTINGS("SHC_THREADED=1")},
    {SCENARIO(a_suspected_deadlock_times_out),
     .settings = SETTINGS("SHC_THREADED=1", "SHC_TIMEOUT=4")},
    {0},
};
