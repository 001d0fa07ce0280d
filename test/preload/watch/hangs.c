/* Hangs that people have reported, as plain MPI programs. Two buckets of one size in opposite
 * orders are not among them: MPI has no labels, so that program is correct. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "preload/watch/job.h"

static void generate_token(void)
{
    int tokens[MOST_RANKS];
    MPI_Allgather(&self.rank, 1, MPI_INT, tokens, 1, MPI_INT, MPI_COMM_WORLD);
}

static void reduce_loss(void)
{
    MPI_Allreduce(large_send, large_recv, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

/* DeepSpeed 8262 */
static void a_rank_stops_generating_early(void)
{
    for (int token = 0; token < (is_chosen() ? 2 : 5); token++) {
        generate_token();
    }
    reduce_loss();
}

static void reduce_bucket(int count, MPI_Datatype type)
{
    enum {
        MOST_BYTES = 1 << 21
    };
    static char ones[MOST_BYTES];
    memset(ones, 1, sizeof ones);
    MPI_Allreduce(ones, map_buffer(MOST_BYTES), count, type, MPI_SUM, MPI_COMM_WORLD);
}

/* NCCL 1417 */
static void counts_differ_by_two(void)
{
    reduce_bucket(is_chosen() ? 409600 : 409598, MPI_FLOAT);
}

/* PyTorch 150433. MPI has no 16-bit floats. */
static void doubles_meet_floats(void)
{
    reduce_bucket(5000, is_chosen() ? MPI_DOUBLE : MPI_FLOAT);
}

static void ints_meet_floats_in_equal_numbers(void)
{
    reduce_bucket(4, self.rank % 2 == 0 ? MPI_INT : MPI_FLOAT);
}

static void exchange_embeddings(MPI_Comm sparse)
{
    MPI_Alltoall(large_send, 4, MPI_INT, large_recv, 4, MPI_INT, sparse);
}

static void reduce_dense(void)
{
    MPI_Allreduce(large_send, large_recv, 100, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

/* torchrec 4149 */
static void two_ranks_wait_on_another_communicator(void)
{
    MPI_Comm sparse = open_group("sparse", true);
    if (is_in_pair()) {
        exchange_embeddings(sparse);
    }
    reduce_dense();
    exchange_embeddings(sparse);
}

/* PyTorch 172668 */
static void two_stages_both_send_first(void)
{
    if (is_in_pair()) {
        MPI_Send(large_send, LARGE_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD);
        MPI_Recv(large_recv, LARGE_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    reduce_dense();
}

/* NCCL 279 */
static void a_rank_is_killed_while_others_wait(void)
{
    reduce_dense();
    meet("stepped");
    if (is_chosen()) {
        raise(SIGKILL);
    }
    reduce_dense();
}

static void a_rank_exits_with_an_error_while_others_receive(void)
{
    reduce_dense();
    meet("stepped");
    if (is_chosen()) {
        exit(3);
    }
    receive_rank(self.chosen, 0);
}

/* Fuser 3092 */
static void a_rank_goes_to_finalize_past_a_barrier(void)
{
    reduce_dense();
    if (!is_chosen()) {
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* cuDecomp 98 */
static void two_ranks_skip_a_split(void)
{
    if (!is_in_pair()) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, 0, self.rank, &part);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* PyTorch 158719. Each call is like the next, so the rank only seems to finish early. */
static void a_rank_has_no_gradient_for_one_parameter(void)
{
    for (int parameter = 0; parameter < 10; parameter++) {
        if (parameter != 4 || !is_chosen()) {
            reduce_dense();
        }
    }
}

/* DeepSpeed 4808. A rank fetches its expert from the owner. */
static void a_rank_uses_another_expert(void)
{
    int owner = rank_at(is_chosen() ? 1 : 2);
    MPI_Bcast(large_recv, LARGE_COUNT, MPI_INT, owner, MPI_COMM_WORLD);
    reduce_dense();
}

/* The chosen rank cuts its host off between two steps, of which the first connects all ranks. */
static void step_after_a_cut(void (*child)(void))
{
    exchange_embeddings(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    meet("connected");
    if (is_chosen()) {
        run_command("\"$TESTBED\" --cut");
    }
    if (is_chosen() && child != NULL) {
        in_a_child(child);
    }
    meet("cut");
    reduce_dense();
}

/* Horovod 310 */
static void a_host_is_cut_off(void)
{
    step_after_a_cut(NULL);
}

static void mend_once_reported(void)
{
    await_report();
    run_command("\"$TESTBED\" --mend");
}

static void a_host_is_cut_off_and_comes_back(void)
{
    step_after_a_cut(mend_once_reported);
}

const scenario hang_scenarios[] = {
    {SCENARIO(a_rank_stops_generating_early)},
    {SCENARIO(counts_differ_by_two)},
    {SCENARIO(doubles_meet_floats)},
    {SCENARIO(ints_meet_floats_in_equal_numbers)},
    {SCENARIO(two_ranks_wait_on_another_communicator)},
    {SCENARIO(two_stages_both_send_first)},
    {SCENARIO(a_rank_is_killed_while_others_wait)},
    {SCENARIO(a_rank_exits_with_an_error_while_others_receive)},
    {SCENARIO(a_rank_goes_to_finalize_past_a_barrier)},
    {SCENARIO(two_ranks_skip_a_split)},
    {SCENARIO(a_rank_has_no_gradient_for_one_parameter)},
    {SCENARIO(a_rank_uses_another_expert)},
    {SCENARIO(a_host_is_cut_off)},
    {SCENARIO(a_host_is_cut_off_and_comes_back)},
    {0},
};
