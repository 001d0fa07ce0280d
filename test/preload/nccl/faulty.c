/* Scenarios in which the chosen rank is at fault, or late. */
#include <signal.h>
#include <unistd.h>

#include "preload/nccl/job.h"

/* ---- Mismatches ---- */

static ncclComm_t warm_up(void)
{
    ncclComm_t world = create("world");
    reduce_gradients(world, stream);
    return world;
}

static void counts_differ(void)
{
    ncclComm_t world = warm_up();
    size_t count = is_chosen() ? 409600 : 409598;
    MUST(ncclAllReduce(NULL, NULL, count, ncclFloat32, ncclSum, world, stream));
    finish(world);
}

static void dtypes_differ(void)
{
    ncclComm_t world = warm_up();
    ncclDataType_t type = is_chosen() ? ncclBfloat16 : ncclFloat32;
    MUST(ncclReduceScatter(NULL, NULL, 64, type, ncclAvg, world, stream));
    finish(world);
}

static void roots_differ(void)
{
    ncclComm_t world = warm_up();
    MUST(ncclBroadcast(NULL, NULL, 8, ncclInt64, is_chosen() ? 1 : 0, world, stream));
    finish(world);
}

static void gather_weights(ncclComm_t comm)
{
    MUST(ncclAllGather(NULL, NULL, 250, ncclFloat16, comm, stream));
}

static void orders_differ(void)
{
    ncclComm_t world = warm_up();
    if (is_chosen()) {
        gather_weights(world);
    }
    reduce_gradients(world, stream);
    if (!is_chosen()) {
        gather_weights(world);
    }
    finish(world);
}

static ncclComm_t use_different_operators(void)
{
    ncclComm_t world = warm_up();
    MUST(ncclAllReduce(NULL, NULL, 5, ncclInt32, is_chosen() ? ncclMax : ncclSum, world, stream));
    for (int i = 0; i < 100; i++) {
        reduce_gradients(world, stream);
    }
    cuStreamSynchronize(stream);
    meet("nothing has hung");
    return world;
}

static void operators_differ_silently_until_destroy(void)
{
    finish(use_different_operators());
    _exit(EXIT_SUCCESS);
}

static void operators_differ_silently_until_exit(void)
{
    use_different_operators();
}

static void a_rank_destroys_past_a_call_and_exits(void)
{
    ncclComm_t world = warm_up();
    if (!is_chosen()) {
        await("gone", 1);
        gather_weights(world);
    }
    finish(world);
    announce("gone", "%d", self.rank);
}

static void split_in_halves(ncclComm_t comm, ncclComm_t *half)
{
    MUST(ncclCommSplit(comm, self.rank % 2, -self.rank, half, NULL));
}

static void a_rank_skips_a_split(void)
{
    ncclComm_t world = warm_up();
    ncclComm_t half;
    if (!is_chosen()) {
        split_in_halves(world, &half);
    }
    reduce_gradients(world, stream);
    finish(world);
}

/* Its ranks are in the reverse of the job's order, and without rank 0. */
static void counts_differ_after_a_split_and_a_shrink(void)
{
    ncclComm_t world = create("world");
    ncclComm_t reversed;
    ncclComm_t rest;
    MUST(ncclCommSplit(world, 7, -self.rank, &reversed, NULL));
    if (self.rank == 0) {
        pause();
    }
    MUST(ncclCommShrink(reversed, &(int){self.ranks - 1}, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
    MUST(ncclAllGather(NULL, NULL, is_chosen() ? 2 : 3, ncclUint8, rest, stream));
    finish(rest);
}

static void counts_differ_in_a_non_blocking_child(void)
{
    ncclComm_t world = create_non_blocking("world");
    ncclComm_t child;
    MUST(ncclCommSplit(world, 0, 0, &child, NULL));
    for (int naps = 0; __atomic_load_n(&child, __ATOMIC_ACQUIRE) == NULL; naps++) {
        nap(naps, "the child");
    }
    MUST(ncclAllGather(NULL, NULL, is_chosen() ? 2 : 3, ncclUint8, child, stream));
    await_nccl(child);
    finish(child);
}

/* ---- Cycles ---- */

static void cross_two_communicators(void)
{
    ncclComm_t dense = create("dense");
    ncclComm_t sparse = create("sparse");
    reduce_gradients(is_chosen() ? sparse : dense, stream);
    reduce_gradients(is_chosen() ? dense : sparse, stream);
}

static void two_communicators_cross_on_one_stream(void)
{
    setenv("SHC_THREADED", "0", 1);
    cross_two_communicators();
    cuStreamSynchronize(stream);
}

static void a_cycle_is_only_suspected_by_default(void)
{
    setenv("SHC_TIMEOUT", "5", 1);
    cross_two_communicators();
    cuStreamSynchronize(stream);
}

/* The chosen rank's stream waits for the others, and they for its thread, which is only late. */
static void a_thread_ends_what_looks_like_a_cycle(void)
{
    setenv("SHC_THREADED", "0", 1);
    ncclComm_t dense = create("dense");
    ncclComm_t sparse = create("sparse");
    ncclComm_t half;
    if (is_chosen()) {
        reduce_gradients(dense, stream);
        await_report();
    }
    split_in_halves(sparse, &half);
    if (!is_chosen()) {
        reduce_gradients(dense, stream);
    }
    cuStreamSynchronize(stream);
}

/* The chosen rank and the next are a pair. In this communicator they have other numbers. */
static ncclComm_t make_pipeline(int *peer)
{
    ncclComm_t pipeline;
    setenv("SHC_THREADED", "0", 1);
    MUST(ncclCommSplit(create("world"), 0, -self.rank, &pipeline, NULL));
    if (self.rank != self.chosen && self.rank != self.chosen + 1) {
        pause();
    }
    *peer = self.ranks - 1 - (is_chosen() ? self.rank + 1 : self.rank - 1);
    return pipeline;
}

static void two_stages_both_send_first(void)
{
    int peer;
    ncclComm_t pipeline = make_pipeline(&peer);
    MUST(ncclSend(NULL, 16, ncclBfloat16, peer, pipeline, stream));
    MUST(ncclRecv(NULL, 16, ncclBfloat16, peer, pipeline, stream));
    finish(pipeline);
}

static void two_groups_both_only_receive(void)
{
    int peer;
    ncclComm_t pipeline = make_pipeline(&peer);
    for (int round = 0; round < 2; round++) {
        MUST(ncclGroupStart());
        MUST(ncclRecv(NULL, 16, ncclBfloat16, peer, pipeline, stream));
        MUST(round == 0 ? ncclSend(NULL, 16, ncclBfloat16, peer, pipeline, stream)
                        : ncclRecv(NULL, 16, ncclBfloat16, peer, pipeline, stream));
        MUST(ncclGroupEnd());
    }
    finish(pipeline);
}

/* ---- Deaths ---- */

static void stop_short(void (*leave)(void))
{
    setenv("SHC_VERBOSE", "1", 1);
    ncclComm_t world = warm_up();
    cuStreamSynchronize(stream);
    await_watching(1);
    if (is_chosen()) {
        leave();
    }
    reduce_gradients(world, stream);
    finish(world);
}

static void be_killed(void)
{
    raise(SIGKILL);
}

static void exit_well(void)
{
    exit(EXIT_SUCCESS);
}

static void a_rank_is_killed(void)
{
    stop_short(be_killed);
}

static void a_rank_is_killed_in_its_second_communicator(void)
{
    setenv("SHC_VERBOSE", "1", 1);
    finish(create("first"));
    ncclComm_t world = create("world");
    await_watching(2);
    if (is_chosen()) {
        be_killed();
    }
    reduce_gradients(world, stream);
    finish(world);
}

static void a_rank_exits_early(void)
{
    stop_short(exit_well);
}

/* ---- Stragglers. Ranks are let go only once all are watched, so nobody else is late. ---- */

static ncclComm_t start_together(ncclComm_t (*creator)(const char *))
{
    setenv("SHC_VERBOSE", "1", 1);
    setenv("SHC_WARN_AFTER", "3", 1);
    meet("started");
    ncclComm_t world = creator("world");
    await_watching(1);
    return world;
}

static void load_data(void)
{
    if (is_chosen()) {
        await_report();
    }
}

static void a_rank_is_late(void)
{
    ncclComm_t world = start_together(create);
    load_data();
    reduce_gradients(world, stream);
    finish(world);
}

static void a_rank_is_late_for_a_non_blocking_call(void)
{
    ncclComm_t world = start_together(create_non_blocking);
    load_data();
    reduce_gradients(world, stream);
    await_nccl(world);
    finish(world);
}

static void a_rank_is_late_for_a_split(void)
{
    ncclComm_t world = start_together(create);
    ncclComm_t half;
    load_data();
    split_in_halves(world, &half);
    finish(half);
    finish(world);
}

/* Each rank has more messages than a stall can list. */
static void a_rank_is_late_for_a_large_group(void)
{
    ncclComm_t world = start_together(create);
    load_data();
    MUST(ncclGroupStart());
    for (int i = 0; i < 2 * self.ranks; i++) {
        MUST(ncclSend(NULL, 1, ncclInt8, i / 2, world, stream));
        MUST(ncclRecv(NULL, 1, ncclInt8, i / 2, world, stream));
    }
    MUST(ncclGroupEnd());
    finish(world);
}

static void long_kernel(void *unused)
{
    (void)unused;
    load_data();
}

static void a_stream_is_busy(void)
{
    ncclComm_t world = start_together(create);
    cuLaunchHostFunc(stream, long_kernel, NULL);
    reduce_gradients(world, stream);
    finish(world);
}

static void a_rank_never_comes(void)
{
    setenv("SHC_TIMEOUT", "3", 1);
    setenv("SHC_VERBOSE", "1", 1);
    ncclComm_t world = create("world");
    await_watching(1);
    if (is_chosen()) {
        pause();
    }
    reduce_gradients(world, stream);
    finish(world);
}

static void a_rank_is_late_for_the_creation(void)
{
    setenv("SHC_WARN_AFTER", "3", 1);
    meet("started");
    for (int naps = 0; is_chosen() && count_lines_with("output", "shardcoll: ") == 0; naps++) {
        nap(naps, "a warning");
    }
    finish(create("world"));
}

const scenario faulty_scenarios[] = {
    SCENARIO(counts_differ),
    SCENARIO(dtypes_differ),
    SCENARIO(roots_differ),
    SCENARIO(orders_differ),
    SCENARIO(operators_differ_silently_until_destroy),
    SCENARIO(operators_differ_silently_until_exit),
    SCENARIO(a_rank_destroys_past_a_call_and_exits),
    SCENARIO(a_rank_skips_a_split),
    SCENARIO(counts_differ_after_a_split_and_a_shrink),
    SCENARIO(counts_differ_in_a_non_blocking_child),
    SCENARIO(two_communicators_cross_on_one_stream),
    SCENARIO(a_cycle_is_only_suspected_by_default),
    SCENARIO(a_thread_ends_what_looks_like_a_cycle),
    SCENARIO(two_stages_both_send_first),
    SCENARIO(two_groups_both_only_receive),
    SCENARIO(a_rank_is_killed),
    SCENARIO(a_rank_is_killed_in_its_second_communicator),
    SCENARIO(a_rank_exits_early),
    SCENARIO(a_rank_is_late),
    SCENARIO(a_rank_is_late_for_a_non_blocking_call),
    SCENARIO(a_rank_is_late_for_a_split),
    SCENARIO(a_rank_is_late_for_a_large_group),
    SCENARIO(a_stream_is_busy),
    SCENARIO(a_rank_never_comes),
    SCENARIO(a_rank_is_late_for_the_creation),
    {"a_privately_loaded_nccl_is_watched", counts_differ},
    {"ranks_are_numbered_by_their_first_communicator", counts_differ},
    {0}};
