/* Scenarios whose ranks disagree about a call. MPI lets most of them through without a word. */
#include "preload/watch/collectives.h"

enum {
    FEW = 4,
    BUFFER_BYTES = 4096
};

static const int ones[FEW * MOST_RANKS] = {1, 1, 1, 1, 1, 1, 1, 1};

static void reduce_few(MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    MPI_Allreduce(ones, map_buffer(BUFFER_BYTES), FEW, type, op, comm);
}

static void sum_often(MPI_Comm comm, int calls)
{
    for (int call = 0; call < calls; call++) {
        sum_ranks(comm);
    }
}

static void a_float_meets_ints(void)
{
    reduce_few(is_chosen() ? MPI_FLOAT : MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void an_unsigned_meets_ints(void)
{
    reduce_few(is_chosen() ? MPI_UNSIGNED : MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

static void a_max_meets_sums(void)
{
    reduce_few(MPI_INT, is_chosen() ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
}

static void a_second_rank_takes_itself_for_the_root(void)
{
    int value = self.rank;
    MPI_Bcast(&value, 1, MPI_INT, rank_at(is_chosen() ? 0 : 1), MPI_COMM_WORLD);
}

static void the_fields_of_a_struct_are_swapped(void)
{
    MPI_Datatype fields[] = {MPI_INT, MPI_FLOAT, MPI_INT};
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, &fields[is_chosen()], &type);
    MPI_Type_commit(&type);
    MPI_Bcast(large_recv, FEW, type, 0, MPI_COMM_WORLD);
}

/* The job never comes to MPI_Finalize. */
static void a_mismatch_shows_within_a_thousand_calls(void)
{
    sum_often(MPI_COMM_WORLD, 2000);
    a_max_meets_sums();
    sum_often(MPI_COMM_WORLD, 1000);
    await("a release that never comes", 1);
}

static void a_mismatch_was_thousands_of_calls_ago(void)
{
    MPI_Comm setup = open_group("setup", true);
    reduce_few(MPI_INT, is_chosen() ? MPI_MAX : MPI_SUM, setup);
    sum_often(MPI_COMM_WORLD, 5000);
}

static void a_mismatch_was_on_a_freed_communicator(void)
{
    MPI_Comm setup = open_group("setup", self.rank > 0);
    if (self.rank > 0) {
        reduce_few(MPI_INT, is_chosen() ? MPI_MAX : MPI_SUM, setup);
        MPI_Comm_free(&setup);
    }
    for (int i = 0; i < 200; i++) {
        MPI_Comm later = open_group("later", true);
        sum_often(later, 5);
        MPI_Comm_free(&later);
    }
}

static void a_rank_frees_a_communicator_past_a_barrier(void)
{
    MPI_Comm solver = open_group("solver", true);
    if (!is_chosen()) {
        MPI_Barrier(solver);
    }
    MPI_Comm_free(&solver);
}

/* ---- Uneven forms. The chosen rank sends its partner less than that one expects. ---- */

typedef struct blocks {
    int counts[MOST_RANKS];
    int offsets[MOST_RANKS];
} blocks;

static blocks blocks_short_for(int rank)
{
    blocks b;
    for (int i = 0; i < MOST_RANKS; i++) {
        b.counts[i] = FEW - (i == rank);
        b.offsets[i] = i * FEW;
    }
    return b;
}

static void a_gatherv_gets_too_little(void)
{
    blocks full = blocks_short_for(-1);
    MPI_Gatherv(ones, FEW - is_chosen(), MPI_INT, map_buffer(BUFFER_BYTES), full.counts,
                full.offsets, MPI_INT, rank_at(1), MPI_COMM_WORLD);
}

static void a_scatterv_gives_too_little(void)
{
    blocks sent = blocks_short_for(rank_at(1));
    MPI_Scatterv(ones, sent.counts, sent.offsets, MPI_INT, map_buffer(BUFFER_BYTES), FEW, MPI_INT,
                 self.chosen, MPI_COMM_WORLD);
}

static void an_alltoallv_gives_too_little(void)
{
    blocks full = blocks_short_for(-1);
    blocks sent = blocks_short_for(is_chosen() ? partner() : -1);
    MPI_Alltoallv(ones, sent.counts, sent.offsets, MPI_INT, map_buffer(BUFFER_BYTES), full.counts,
                  full.offsets, MPI_INT, MPI_COMM_WORLD);
}

static void an_alltoallw_gives_floats_for_ints(void)
{
    blocks b = blocks_short_for(-1);
    MPI_Datatype sent[MOST_RANKS];
    MPI_Datatype received[MOST_RANKS];
    for (int peer = 0; peer < self.ranks; peer++) {
        b.offsets[peer] *= (int)sizeof(int);
        sent[peer] = is_chosen() && peer == partner() ? MPI_FLOAT : MPI_INT;
        received[peer] = MPI_INT;
    }
    MPI_Alltoallw(ones, b.counts, b.offsets, sent, map_buffer(BUFFER_BYTES), b.counts, b.offsets,
                  received, MPI_COMM_WORLD);
}

/* The totals agree. */
static void a_reduce_scatter_is_cut_differently(void)
{
    blocks b = blocks_short_for(rank_at(is_chosen() ? 1 : 2));
    MPI_Reduce_scatter(ones, map_buffer(BUFFER_BYTES), b.counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

/* ---- Other forms ---- */

static void a_nonblocking_max_meets_sums(void)
{
    MPI_Request request;
    MPI_Iallreduce(ones, large_recv, FEW, MPI_INT, is_chosen() ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD,
                   &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void a_blocking_barrier_meets_nonblocking_ones(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (is_chosen()) {
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The number is a kind of collectives.h, times 10, plus a form. Rank 1 is at fault. */
static void floats_meet_ints_in_collective(void)
{
    collective_run(&(collective){.comm = MPI_COMM_WORLD,
                                 .kind = self.chosen / 10,
                                 .form = (collective_form)(self.chosen % 10),
                                 .count = FEW,
                                 .passes_floats = self.rank == 1,
                                 .has_wrong_data = true});
}

/* ---- What MPI itself aborts on ---- */

static void a_broadcast_is_truncated(void)
{
    MPI_Bcast(large_recv, is_chosen() ? 100 : 200, MPI_INT, rank_at(1), MPI_COMM_WORLD);
}

static void a_message_is_truncated(void)
{
    if (is_chosen()) {
        MPI_Recv(large_recv, 100, MPI_INT, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (is_in_pair()) {
        MPI_Send(large_send, 200, MPI_INT, partner(), 0, MPI_COMM_WORLD);
    }
}

static void a_message_is_truncated_in_a_wait(void)
{
    if (is_chosen()) {
        MPI_Request request;
        MPI_Irecv(large_recv, 100, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    } else if (is_in_pair()) {
        MPI_Send(large_send, 200, MPI_INT, partner(), 0, MPI_COMM_WORLD);
    }
}

/* It is no mismatch, so MPI's handler must end the job as it always does. */
static void a_message_goes_to_no_rank(void)
{
    if (is_chosen()) {
        send_rank(self.ranks, 0);
        announce("survived", "%d", self.rank);
    }
}

static void a_mismatch_is_only_reported(void)
{
    a_max_meets_sums();
    sum_often(MPI_COMM_WORLD, 2000);
    await_report();
    sum_often(MPI_COMM_WORLD, 2000);
}

const scenario mismatch_scenarios[] = {
    {SCENARIO(a_float_meets_ints)},
    {SCENARIO(an_unsigned_meets_ints)},
    {SCENARIO(a_max_meets_sums)},
    {SCENARIO(a_second_rank_takes_itself_for_the_root)},
    {SCENARIO(the_fields_of_a_struct_are_swapped)},
    {SCENARIO(a_mismatch_shows_within_a_thousand_calls)},
    {SCENARIO(a_mismatch_was_thousands_of_calls_ago)},
    {SCENARIO(a_mismatch_was_on_a_freed_communicator)},
    {SCENARIO(a_rank_frees_a_communicator_past_a_barrier)},
    {SCENARIO(a_gatherv_gets_too_little)},
    {SCENARIO(a_scatterv_gives_too_little)},
    {SCENARIO(an_alltoallv_gives_too_little)},
    {SCENARIO(an_alltoallw_gives_floats_for_ints)},
    {SCENARIO(a_reduce_scatter_is_cut_differently)},
    {SCENARIO(a_nonblocking_max_meets_sums)},
    {SCENARIO(a_blocking_barrier_meets_nonblocking_ones)},
    {SCENARIO(floats_meet_ints_in_collective)},
    {SCENARIO(a_broadcast_is_truncated)},
    {SCENARIO(a_message_is_truncated)},
    {SCENARIO(a_message_is_truncated_in_a_wait)},
    {SCENARIO(a_message_goes_to_no_rank)},
    {SCENARIO(a_mismatch_is_only_reported)},
    {0},
};
