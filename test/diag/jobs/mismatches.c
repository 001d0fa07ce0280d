/* Scenarios in which ranks disagree about a call. */
#include "diag/jobs/job.h"

enum {
    MOST_ELEMENTS = 1 << 20,
    CALLS_BEYOND_THE_RING = 1100
};

static float input[MOST_ELEMENTS];
static float output[MOST_ELEMENTS];

static shc_comm *open_and_start(void)
{
    shc_comm *world = open_world();
    start_together();
    return world;
}

static shc_status generate_token(shc_comm *comm)
{
    return shc_all_gather(input, output, 64, SHC_BF16, comm, LABELLED("embedding"));
}

static shc_status reduce_loss(shc_comm *comm)
{
    return shc_all_reduce(input, output, 1, SHC_F32, SHC_SUM, comm, LABELLED("loss"));
}

/* DeepSpeed 8262 */
static shc_status a_rank_stops_generating_early(void)
{
    shc_comm *world = open_and_start();
    for (int token = 0; token < (is_chosen() ? 2 : 5); token++) {
        TRY(generate_token(world));
    }
    return reduce_loss(world);
}

/* Megatron-LM 2218 */
static shc_status buckets_are_reduced_in_opposite_orders(void)
{
    static const char *const labels[] = {"bucket.a", "bucket.b"};
    shc_comm *world = open_and_start();
    shc_request *requests[2];
    for (size_t i = 0; i < 2; i++) {
        size_t bucket = is_chosen() ? 1 - i : i;
        TRY(shc_iall_reduce(input, &output[bucket * 1000], 1000, SHC_F32, SHC_SUM, world,
                            LABELLED(labels[bucket]), &requests[i]));
    }
    TRY(shc_wait(&requests[0]));
    return shc_wait(&requests[1]);
}

/* No input is zero, so a result that is written beyond `count` shows. */
static shc_status reduce_within_bounds(size_t count)
{
    for (size_t i = 0; i < MOST_ELEMENTS; i++) {
        input[i] = 1;
        output[i] = 0;
    }
    shc_status status =
        shc_all_reduce(input, output, count, SHC_F32, SHC_SUM, open_and_start(), NULL);
    for (size_t i = count; i < MOST_ELEMENTS; i++) {
        if (output[i] != 0) {
            give_up("element %zu of %zu was written", i, count);
        }
    }
    return status;
}

/* NCCL 1417 */
static shc_status counts_differ_by_two(void)
{
    return reduce_within_bounds(is_chosen() ? 409600 : 409598);
}

static shc_status counts_differ_so_much_that_algorithms_do(void)
{
    return reduce_within_bounds(is_chosen() ? MOST_ELEMENTS : 16);
}

/* PyTorch 150433 */
static shc_status bf16_meets_f32(void)
{
    shc_dtype dtype = self.rank % 3 == self.chosen % 3 ? SHC_BF16 : SHC_F32;
    return shc_all_reduce(input, output, 5000, dtype, SHC_SUM, open_and_start(), NULL);
}

static shc_status bf16_meets_f16_in_equal_numbers(void)
{
    shc_dtype dtype = self.rank % 2 == 0 ? SHC_BF16 : SHC_F16;
    return shc_all_gather(input, output, 4, dtype, open_and_start(), NULL);
}

/* Fuser 3092, in a program that cleans up. */
static shc_status a_rank_goes_to_destroy_past_a_barrier(void)
{
    shc_comm *world = open_and_start();
    return is_chosen() ? SHC_OK : shc_barrier(world, NULL);
}

/* cuDecomp 98 */
static shc_status two_ranks_skip_a_split(void)
{
    shc_comm *world = open_and_start();
    shc_comm *child;
    if (self.rank % 3 != self.chosen % 3) {
        TRY(shc_comm_split(world, 0, 0, NULL, &child));
    }
    return reduce_loss(world);
}

/* The others wait on a communicator on which nobody disagrees. */
static shc_status a_mismatch_in_a_group_fails_the_whole_job(void)
{
    shc_comm *world = open_world();
    shc_comm *group = open_group(world, "tensor", self.rank % 2 == self.chosen % 2);
    start_together();
    if (group != NULL) {
        TRY(is_chosen() ? reduce_loss(group) : generate_token(group));
    }
    return shc_barrier(world, NULL);
}

static shc_status fill_the_ring(shc_comm *own)
{
    for (int call = 0; call < CALLS_BEYOND_THE_RING; call++) {
        TRY(sum_ranks(own, "filler"));
    }
    return SHC_OK;
}

/* Both ranks of a pair think that they are the root, so neither waits for the other. */
static shc_status a_mismatch_has_left_the_ring(void)
{
    shc_comm *world = open_world();
    shc_comm *own = open_from_mpi("own", self.rank);
    shc_comm *pair = open_group(world, "pair", self.rank % 3 == self.chosen % 3);
    start_together();
    if (pair != NULL) {
        TRY(shc_broadcast(output, 8, SHC_F32, shc_comm_rank(pair), pair, NULL));
        TRY(fill_the_ring(own));
        announce("filled", "%d", self.rank);
        await("filled", 2);
        TRY(shc_barrier(pair, NULL));
    }
    return shc_barrier(world, NULL);
}

static shc_status a_pending_call_has_left_the_ring(void)
{
    shc_comm *world = open_world();
    shc_comm *own = open_from_mpi("own", self.rank);
    shc_request *request;
    start_together();
    if (!is_chosen()) {
        await("filled", 1);
        return reduce_loss(world);
    }
    TRY(shc_iall_reduce(input, output, 1, SHC_F32, SHC_SUM, world, LABELLED("norm"), &request));
    TRY(fill_the_ring(own));
    announce("filled", "%d", self.rank);
    return shc_wait(&request);
}

static shc_status a_program_gives_its_own_call_site(void)
{
    static const shc_frame frames[] = {{"evaluate", "train.py", 88}, {"main", "train.py", 7}};
    shc_comm *world = open_and_start();
    TRY(shc_set_frames(frames, is_chosen() ? COUNT_OF(frames) : 0));
    shc_status status = is_chosen() ? reduce_loss(world) : generate_token(world);
    TRY(shc_set_frames(NULL, 0));
    return status;
}

static shc_status nobody_disagrees(void)
{
    return sum_ranks(open_and_start(), "loss");
}

const scenario mismatch_scenarios[] = {
    {SCENARIO(a_rank_stops_generating_early)},
    {SCENARIO(buckets_are_reduced_in_opposite_orders)},
    {SCENARIO(counts_differ_by_two)},
    {SCENARIO(counts_differ_so_much_that_algorithms_do)},
    {SCENARIO(bf16_meets_f32)},
    {SCENARIO(bf16_meets_f16_in_equal_numbers)},
    {SCENARIO(a_rank_goes_to_destroy_past_a_barrier)},
    {SCENARIO(two_ranks_skip_a_split)},
    {SCENARIO(a_mismatch_in_a_group_fails_the_whole_job)},
    {SCENARIO(a_mismatch_has_left_the_ring)},
    {SCENARIO(a_pending_call_has_left_the_ring)},
    {SCENARIO(a_program_gives_its_own_call_site)},
    {SCENARIO(nobody_disagrees)},
    {0},
};
