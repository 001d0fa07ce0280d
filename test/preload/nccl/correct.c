/* Scenarios with no fault, some of which the plugin cannot watch. */
#include <sys/wait.h>
#include <unistd.h>

#include "preload/nccl/job.h"
#include "preload/nccl/stand_in.h"

/* Longer than it takes for a stall to be surveyed twice. */
#define SURVEYED_MS 2000

static void make_every_call(ncclComm_t comm, int rank, int ranks)
{
    MUST(ncclAllReduce(NULL, NULL, 0, ncclFloat64, ncclProd, comm, stream));
    MUST(ncclReduceScatter(NULL, NULL, 3, ncclFloat8e4m3, ncclMin, comm, stream));
    MUST(ncclAllGather(NULL, NULL, 5, ncclUint64, comm, stream));
    MUST(ncclReduce(NULL, NULL, 7, ncclFloat32, (ncclRedOp_t)(ncclNumOps + rank), 0, comm, stream));
    MUST(rank == 0 ? ncclBcast(NULL, 9, ncclInt8, ranks - 1, comm, stream)
                   : ncclBroadcast(NULL, NULL, 9, ncclInt8, ranks - 1, comm, stream));
#if NCCL_VERSION_CODE >= 22800
    MUST(ncclAlltoAll(NULL, NULL, 2, ncclUint32, comm, stream));
    MUST(ncclGather(NULL, NULL, 2, ncclFloat16, 0, comm, stream));
    MUST(ncclScatter(NULL, NULL, 2, ncclFloat16, 0, comm, stream));
#endif
    MUST(ncclGroupStart());
    MUST(ncclSend(NULL, 4, ncclInt32, (rank + 1) % ranks, comm, stream));
    MUST(ncclGroupStart());
    reduce_gradients(comm, stream);
    MUST(ncclGroupEnd());
    MUST(ncclRecv(NULL, 4, ncclInt32, (rank + ranks - 1) % ranks, comm, stream));
    MUST(ncclGroupEnd());
}

static void only_simulate(ncclComm_t comm)
{
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    MUST(ncclGroupStart());
    reduce_gradients(comm, stream);
    MUST(ncclGroupSimulateEnd(&estimate));
}

static void every_call_on_every_kind_of_communicator(void)
{
    setenv("SHC_VERBOSE", "1", 1);
    setenv("SHC_THREADED", "0", 1);
    ncclComm_t comms[3];
    ncclUniqueId ids[] = {share_id("first"), share_id("second"), share_id("third")};
    MUST(ncclGroupStart());
    MUST(ncclCommInitRank(&comms[0], self.ranks, ids[0], self.rank));
    MUST(ncclCommInitRankScalable(&comms[1], self.ranks, self.rank, 2, ids + 1, NULL));
    MUST(ncclGroupEnd());
    MUST(ncclGroupStart());
    MUST(ncclCommSplit(comms[0], self.rank > 0 ? 0 : NCCL_SPLIT_NOCOLOR, 0, &comms[2], NULL));
    MUST(ncclGroupEnd());
    for (int i = 0; i < 3 && comms[i] != NULL; i++) {
        if (is_chosen()) {
            only_simulate(comms[i]);
        }
        make_every_call(comms[i], self.rank - (i == 2), self.ranks - (i == 2));
    }
    if (is_chosen()) {
        MUST(ncclCommFinalize(comms[0]));
    }
    for (int i = 0; i < 3 && comms[i] != NULL; i++) {
        finish(comms[i]);
    }
    if (stand_in_events() != 0) {
        give_up("%d events are left", stand_in_events());
    }
}

static void non_blocking_calls_are_left_alone(void)
{
    ncclComm_t world = create_non_blocking("world");
    ncclComm_t half;
    MUST(ncclCommSplit(world, self.rank % 2, 0, &half, NULL));
    await_nccl(world);
    for (int i = 0; i < 4; i++) {
        reduce_gradients(i % 2 == 0 ? world : half, stream);
        await_nccl(i % 2 == 0 ? world : half);
    }
    cuStreamSynchronize(stream);
}

static void many_communicators_come_and_go(void)
{
    ncclComm_t world = create("world");
    for (int i = 0; i < 150; i++) {
        ncclComm_t child;
        MUST(ncclCommSplit(world, (self.rank >> i % 2) % 2, 0, &child, NULL));
        reduce_gradients(child, stream);
        finish(child);
    }
    finish(world);
}

static void do_nothing(void)
{
    exit(EXIT_SUCCESS);
}

static void ranks_exit_one_by_one_without_destroying(void)
{
    ncclComm_t world = create("world");
    reduce_gradients(world, stream);
    waitpid(in_a_child(do_nothing), NULL, 0);
    cuStreamSynchronize(stream);
    sleep_ms(is_chosen() ? 0 : SURVEYED_MS);
}

static void a_rank_vanishes_after_destroying(void)
{
    ncclComm_t world = create("world");
    reduce_gradients(world, stream);
    if (is_chosen()) {
        finish(world);
        announce("gone", "%d", self.rank);
        _exit(EXIT_SUCCESS);
    }
    await("gone", 1);
    sleep_ms(SURVEYED_MS);
    finish(world);
}

static void calls_are_aborted_or_refused(void)
{
    ncclComm_t world = create("world");
    ncclComm_t doomed = create("doomed");
    if (is_chosen()) {
        if (ncclAllGather(NULL, NULL, 1, ncclNumTypes, world, stream) != ncclInvalidArgument) {
            give_up("NCCL's error is lost");
        }
        reduce_gradients(doomed, stream);
        MUST(ncclCommAbort(doomed));
        announce("aborted", "%d", self.rank);
    } else {
        await("aborted", 1);
        finish(doomed);
    }
    reduce_gradients(world, stream);
    finish(world);
}

static void await_capture(void *unused)
{
    (void)unused;
    await("captured", 1);
}

/* One rank replays what the others call again and again. It captures while a call is pending. */
static void a_capture_is_left_alone(void)
{
    ncclComm_t graphed = create("graphed");
    ncclComm_t eager = create("eager");
    CUgraph graph = NULL;
    CUstream other;
    cuStreamCreate(&other, CU_STREAM_NON_BLOCKING);
    cuLaunchHostFunc(other, await_capture, NULL);
    reduce_gradients(eager, other);
    if (is_chosen()) {
        cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        reduce_gradients(graphed, stream);
        for (int naps = 0; stand_in_queries_in_capture() == 0; naps++) {
            nap(naps, "a query");
        }
        cuStreamEndCapture(stream, &graph);
        announce("captured", "%d", self.rank);
    }
    for (int i = 0; i < 3; i++) {
        if (is_chosen()) {
            cuGraphLaunch((CUgraphExec)graph, stream);
        } else {
            reduce_gradients(graphed, stream);
        }
    }
    MUST(ncclAllGather(NULL, NULL, 5, ncclUint64, graphed, stream));
    finish(graphed);
    finish(eager);
}

/* ---- What cannot be watched ---- */

static void run_briefly(void)
{
    ncclComm_t world = create("world");
    make_every_call(world, self.rank, self.ranks);
    finish(world);
}

static void a_bad_setting_is_named(void)
{
    setenv("SHC_WARN_AFTER", "soon", 1);
    run_briefly();
}

static void an_id_from_the_environment_is_left_alone(void)
{
    setenv("NCCL_COMM_ID", "127.0.0.1:1", 1); /* which the stand-in ignores */
    run_briefly();
}

static void a_full_id_is_left_alone(void)
{
    setenv("STAND_IN_FILLS_ITS_ID", "1", 1);
    run_briefly();
}

static void a_failure_of_the_driver_does_no_harm(void)
{
    if (is_chosen()) {
        setenv("STAND_IN_HAS_NO_EVENTS", "1", 1);
    }
    run_briefly();
}

static void two_ranks_have_one_number(void)
{
    if (is_chosen()) {
        setenv("RANK", "0", 1);
    }
    run_briefly();
}

static void init_all_is_not_watched(void)
{
    for (int i = 0; is_chosen() && i < 2; i++) {
        ncclComm_t comm;
        MUST(ncclCommInitAll(&comm, 1, NULL));
        make_every_call(comm, 0, 1);
        finish(comm);
    }
}

const scenario correct_scenarios[] = {SCENARIO(every_call_on_every_kind_of_communicator),
                                      SCENARIO(non_blocking_calls_are_left_alone),
                                      SCENARIO(many_communicators_come_and_go),
                                      SCENARIO(ranks_exit_one_by_one_without_destroying),
                                      SCENARIO(a_rank_vanishes_after_destroying),
                                      SCENARIO(calls_are_aborted_or_refused),
                                      SCENARIO(a_capture_is_left_alone),
                                      SCENARIO(a_bad_setting_is_named),
                                      SCENARIO(an_id_from_the_environment_is_left_alone),
                                      SCENARIO(a_full_id_is_left_alone),
                                      SCENARIO(a_failure_of_the_driver_does_no_harm),
                                      SCENARIO(two_ranks_have_one_number),
                                      SCENARIO(init_all_is_not_watched),
                                      {"a_rank_lacks_the_plugin", run_briefly},
                                      {0}};
