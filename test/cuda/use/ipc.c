/* Which way data takes between the GPUs of a host, and what is mapped for it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/use/cases.h"
#include "cuda/use/work.h"
#include "engine/comm.h"

#define LENDING "SHC_CUDA_IPC=buffers"

enum {
    COUNT = 30011,
    MOST_KEPT = 128 /* as shardcoll-cuda(7) says */
};

/* Returns the bytes that went to or from the host during the call itself. */
static int64_t run_call(device_call *call, shc_comm *comm)
{
    call_fill(call);
    tally before = tally_take();
    expect_ok(call_make(call, comm, NULL));
    int64_t bytes = tally_host_bytes_since(&before);
    call_check(call);
    return bytes;
}

static int64_t run_step(device_net *net)
{
    net_fill(net);
    tally before = tally_take();
    expect_ok(net_step(net));
    expect_cuda(cuStreamSynchronize(net->stream));
    int64_t bytes = tally_host_bytes_since(&before);
    net_check(net);
    return bytes;
}

/* ---- Host copies ---- */

static void run_calls(const test_rank *self, shc_comm *comm, bool stages)
{
    static const size_t counts[] = {1, COUNT};
    CUstream stream = program_stream();
    for (size_t i = 0; i < SHC_COUNT_OF(counts); i++) {
        device_call call = call_create(self, stream, counts[i]);
        for (call.kind = 0; call.kind < CALL_KINDS; call.kind++) {
            rank_note("kind %d, of %zu elements", call.kind, call.count);
            int64_t bytes = run_call(&call, comm);
            expect(stages ? bytes >= (int64_t)(call.count * sizeof(float)) : bytes == 0,
                   "%lld bytes went through the host", (long long)bytes);
        }
        call_free(&call);
    }
    expect_cuda(cuStreamDestroy(stream));
}

static void run_calls_off_the_host(const test_rank *self, shc_comm *comm)
{
    run_calls(self, comm, false);
}

static void collectives_over_ipc_make_no_host_copy(const test_rank *self)
{
    program_start();
    rank_try_algorithms(self, LENDING, run_calls_off_the_host);
    rank_try_algorithms(self, "SHC_CUDA_IPC=scratch", run_calls_off_the_host);
}

static void staged_collectives_do_make_host_copies(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, SETTINGS("SHC_CUDA_IPC=off"));
    run_calls(self, comm, true);
    expect_equal(sim_count(SIM_PROCESS, SIM_IPC_OPENS), 0);
    expect_ok(shc_comm_destroy(comm));
}

static void run_steps(const test_rank *self, const char *setting, bool stages)
{
    program_start();
    shc_comm *comm = rank_open(self, SETTINGS(setting));
    device_net net = net_create(self, program_stream());
    for (int stage = 0; stage <= 3; stage++) {
        rank_note("stage %d", stage);
        expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, stage));
        if (stage == 0) {
            net_run(&net); /* the first update compares the replicas, on the host */
        }
        for (int step = 0; step < 2; step++) {
            int64_t bytes = run_step(&net);
            expect(stages ? bytes >= (int64_t)(NET_ELEMENTS * sizeof(float)) : bytes == 0,
                   "%lld bytes went through the host", (long long)bytes);
        }
        expect_ok(shc_model_destroy(net.model));
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_over_ipc_makes_no_host_copy(const test_rank *self)
{
    run_steps(self, LENDING, false);
}

static void a_staged_model_does_make_host_copies(const test_rank *self)
{
    run_steps(self, "SHC_CUDA_IPC=off", true);
}

/* ---- Mappings ---- */

static void a_buffer_is_mapped_once(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, SETTINGS(LENDING, "SHC_ALGORITHM=direct"));
    CUstream stream = program_stream();
    device_call calls[] = {call_create(self, stream, COUNT), call_create(self, stream, COUNT)};
    call_run(&calls[0], comm);
    tally before = tally_take();
    call_run(&calls[1], comm);
    expect_equal(tally_since(&before, SIM_IPC_OPENS), self->ranks - 1);
    for (int round = 0; round < 4; round++) {
        call_run(&calls[round % 2], comm);
    }
    calls[0].send += 1000; /* another part of the same allocation */
    calls[0].count /= 2;
    call_run(&calls[0], comm);
    expect_equal(tally_since(&before, SIM_IPC_OPENS), self->ranks - 1);
    expect_ok(shc_comm_destroy(comm));
}

static void by_default_no_buffer_is_mapped(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), COUNT);
    call_run(&call, comm);
    expect_equal(sim_count(SIM_PROCESS, SIM_IPC_OPENS), self->ranks - 1);
    expect_ok(shc_comm_destroy(comm));
}

static void an_address_that_is_used_again_gives_the_new_data(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, SETTINGS(LENDING));
    CUstream stream = program_stream();
    CUdeviceptr earlier[12];
    int repeats = 0;
    for (size_t round = 0; round < SHC_COUNT_OF(earlier); round++) {
        device_call call = call_create(self, stream, round % 4 == 3 ? 3 * COUNT : COUNT);
        call.kind = round % 3 == 2 ? CALL_ALL_GATHER : CALL_REDUCE_SCATTER;
        earlier[round] = address_of(call.send);
        for (size_t i = 0; i < round; i++) {
            repeats += earlier[i] == earlier[round];
        }
        call_run(&call, comm);
        call_free(&call);
    }
    expect(repeats > 0, "no address came again, so this has shown nothing");
    expect_ok(shc_comm_destroy(comm));
}

static void only_so_many_mappings_are_kept(const test_rank *self)
{
    program_start();
    tally before = tally_take();
    shc_comm *comm = rank_open(self, SETTINGS(LENDING, "SHC_ALGORITHM=direct"));
    device_call call = call_create(self, program_stream(), SHC_MOST_UNLENT_BYTES);
    float *first = call.send;
    for (int i = 0; i < MOST_KEPT + 20; i++) {
        call_run(&call, comm);
        expect(tally_since(&before, SIM_LIVE_MAPPINGS) <= MOST_KEPT + self->ranks - 1,
               "%lld are open", (long long)tally_since(&before, SIM_LIVE_MAPPINGS));
        call.send = device_allocate(call_bytes(&call));
    }
    expect(tally_since(&before, SIM_LIVE_MAPPINGS) >= MOST_KEPT, "only %lld are open",
           (long long)tally_since(&before, SIM_LIVE_MAPPINGS));
    call.send = first; /* whose mapping has been closed */
    call_run(&call, comm);
    expect_ok(shc_comm_destroy(comm));
    expect_equal(tally_since(&before, SIM_LIVE_MAPPINGS), 0);
}

/* ---- Falling back ---- */

/* Returns a file that standard error goes to from now on. */
static int overhear(void)
{
    int file = memfd_create("stderr", 0);
    expect(file >= 0 && dup2(file, STDERR_FILENO) >= 0, "cannot redirect standard error");
    return file;
}

/* There must be that many lines, each a warning that mentions `cause`. */
static void expect_warnings(int file, int count, const char *cause)
{
    char text[8192] = "";
    expect(pread(file, text, sizeof text - 1, 0) >= 0, "cannot read standard error");
    int lines = 0;
    for (const char *at = text; (at = strchr(at, '\n')) != NULL; at++) {
        lines++;
    }
    expect(lines == count, "there are %d warnings, and not %d: %s", lines, count, text);
    expect(count == 0 || (mentions(text, "warning") && mentions(text, "SHC_CUDA_IPC") &&
                          mentions(text, cause)),
           "the warning does not explain: %s", text);
}

/* A pool's is like PyTorch's expandable segments in that. It goes by the library's own. */
static void memory_that_cannot_be_exported_stays_on_the_gpus(const test_rank *self)
{
    program_start();
    int heard = overhear();
    shc_comm *comm = rank_open(self, SETTINGS(LENDING));
    device_call call = call_create(self, program_stream(), COUNT);
    for (int pool_ranks = 1; pool_ranks <= self->ranks; pool_ranks++) {
        if (self->rank == pool_ranks - 1) {
            CUdeviceptr pooled;
            expect_cuda(cuMemAllocAsync(&pooled, 2 * call_bytes(&call), call.stream));
            call.send = memory_at(pooled);
            call.recv = memory_at(pooled + call_bytes(&call));
        }
        for (call.kind = 0; call.kind < CALL_KINDS; call.kind++) {
            expect_equal(run_call(&call, comm), 0);
        }
    }
    expect_ok(shc_comm_destroy(comm));
    expect_warnings(heard, 0, NULL);
}

/* Two communicators and a model each find out for themselves. */
static void expect_staging(const test_rank *self, const char *setting, int warnings,
                           const char *cause)
{
    int heard = overhear();
    shc_comm *comms[] = {rank_open(self, SETTINGS(setting)), rank_open(self, SETTINGS(setting))};
    device_call call = call_create(self, program_stream(), COUNT);
    for (call.kind = 0; call.kind < CALL_KINDS; call.kind++) {
        expect(run_call(&call, comms[call.kind % 2]) > 0, "a call was not staged");
    }
    device_net net = net_create(self, call.stream);
    expect_ok(net_commit(&net, comms[0], SHC_MEMORY_CUDA, 3));
    expect(run_step(&net) > 0, "a step was not staged");
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comms[0]));
    expect_ok(shc_comm_destroy(comms[1]));
    expect_warnings(heard, warnings, cause);
}

static void a_rank_without_ipc_warns_once_and_all_stage(const test_rank *self)
{
    program_start();
    sim_fail_ipc(self->rank == 1);
    expect_staging(self, NULL, self->rank == 1, "CUDA_ERROR_NOT_SUPPORTED");
}

static void a_rank_that_cannot_map_warns_once_and_all_stage(const test_rank *self)
{
    program_start();
    if (self->rank == 0) {
        sim_fail(SIM_PROCESS,
                 (sim_failure){"cuIpcOpenMemHandle", 1, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, true});
    }
    expect_staging(self, NULL, self->rank == 0, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED");
}

static void with_ipc_off_nobody_warns(const test_rank *self)
{
    program_start();
    sim_fail_ipc(true);
    expect_staging(self, "SHC_CUDA_IPC=off", 0, NULL);
}

/* A rank that has really stopped could be holding the simulator's lock, so its flag stands in. */
static void giving_up_on_a_host_mate_draws_a_warning(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), COUNT);
    call_run(&call, comm);
    rank_meet(self);
    expect_ok(shc_comm_abort(comm, NULL));
    int heard = overhear();
    if (self->rank == 0) {
        rank_meet(self);
        atomic_store(&comm->shm.mates[1].board->gpu.is_working, true);
    }
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "aborted");
    if (self->rank == 1) {
        rank_meet(self);
    }
    char text[1024] = "";
    expect(pread(heard, text, sizeof text - 1, 0) >= 0, "cannot read standard error");
    expect(mentions(text, "5 s for rank 1 to stop") == (self->rank == 0), "it has said: %s", text);
}

const rank_case ipc_cases[] = {
    {CASE(collectives_over_ipc_make_no_host_copy), .on = ON_3, .full_on = ON_2 | ON_7, SIMULATED},
    {CASE(staged_collectives_do_make_host_copies), .on = ON_3, SIMULATED},
    {CASE(a_model_over_ipc_makes_no_host_copy), .on = ON_3, .full_on = ON_2 | ON_7, SIMULATED},
    {CASE(a_staged_model_does_make_host_copies), .on = ON_3, SIMULATED},
    {CASE(a_buffer_is_mapped_once), .on = ON_3, SIMULATED},
    {CASE(by_default_no_buffer_is_mapped), .on = ON_3, SIMULATED},
    {CASE(an_address_that_is_used_again_gives_the_new_data), .on = ON_3},
    {CASE(only_so_many_mappings_are_kept), .on = ON_2, SIMULATED},
    {CASE(memory_that_cannot_be_exported_stays_on_the_gpus), .on = ON_3, SIMULATED},
    {CASE(a_rank_without_ipc_warns_once_and_all_stage), .on = ON_3, SIMULATED},
    {CASE(a_rank_that_cannot_map_warns_once_and_all_stage), .on = ON_3, SIMULATED},
    {CASE(with_ipc_off_nobody_warns), .on = ON_2, SIMULATED},
    {CASE(giving_up_on_a_host_mate_draws_a_warning), .full_on = ON_2, SIMULATED},
    {0},
};
