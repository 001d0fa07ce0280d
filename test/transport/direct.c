/* Device memory on the network, and where ranks with GPUs sit. These take the place of the MPI
 * harness's own cases, in a program that has the stand-ins. */
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/sim.h"
#include "engine/comm.h"
#include "engine/open.h"
#include "engine/trial.h"
#include "mpi/cases.h"
#include "support/gpu.h"
#include "transport/stand_ins.h"

static const trial_spec large_sum = {.kind = ALL_REDUCE, .count = 64 * KIB};

static bool is_on_ucx(const shc_comm *comm)
{
    return shc_comm_transport(comm) == SHC_TRANSPORT_UCX;
}

static void expect_route(shc_comm *comm, bool goes_direct)
{
    int64_t before = stand_ins.device_bytes;
    trial_run(comm, large_sum);
    expect_equal(comm->gpu.goes_direct, goes_direct);
    expect_equal(stand_ins.device_bytes > before, goes_direct);
}

static void the_network_gets_device_memory(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *call = trial_create(comm, large_sum);
    gpu_finish();
    int64_t copied = sim_count(SIM_PROCESS, SIM_BYTES_TO_HOST);
    for (int round = 0; round < 3; round++) {
        expect_ok(trial_call(call));
    }
    copied = sim_count(SIM_PROCESS, SIM_BYTES_TO_HOST) - copied;
    expect(copied < (int64_t)(16 * KIB), "%lld bytes went to the host", (long long)copied);
    trial_check(call);
    trial_free(call);
    expect(stand_ins.device_bytes > (int64_t)large_sum.count, "it has got too little");
    expect_equal(stand_ins.registrations, is_on_ucx(comm));
    expect_equal(stand_ins.unregistered_use, 0);
    expect_ok(shc_comm_destroy(comm));
    expect_equal(stand_ins.registered, 0);
}

/* The second communicator has another MPI network, whose calls move the first one's messages. */
static void the_network_has_the_context_on_the_librarys_threads(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_comm *other = rank_open(self, NULL);
    trial_spec spec = large_sum;
    spec.non_blocking = true;
    trial *call = trial_create(comm, spec);
    bool is_early = layout_host_of(self->layout, self->rank) == 0;
    shc_request *barrier;
    expect_ok(shc_ibarrier(other, NULL, &barrier));
    int64_t before = stand_ins.foreign_calls;
    if (is_early) {
        expect_ok(trial_start(call));
        for (int naps = 0; stand_ins.foreign_calls < before + 2; naps++) {
            expect(naps < 60000, "no other thread has called the network");
            rank_sleep_ms(1);
        }
    }
    rank_meet(self);
    expect_ok(is_early ? SHC_OK : trial_start(call));
    trial_finish(call);
    expect_ok(shc_wait(&barrier));
    expect_ok(shc_comm_destroy(other));
    expect_ok(shc_comm_destroy(comm));
}

/* The even ranks are on two hosts, as are the odd. */
static void expect_rank_1_to_keep_its_groups_off(const test_rank *self, const char *const *settings)
{
    shc_comm *comm = rank_open(self, settings);
    shc_comm *child;
    expect_route(comm, false);
    expect_ok(shc_comm_split(comm, self->rank % 2, 0, NULL, &child));
    expect_route(child, self->rank % 2 == 0);
    expect_ok(shc_comm_destroy(child));
    expect_ok(shc_comm_destroy(comm));
}

static void the_network_gets_none_unless_all_ranks_agree(const test_rank *self)
{
    expect_rank_1_to_keep_its_groups_off(self,
                                         self->rank == 1 ? SETTINGS("SHC_CUDA_DIRECT=0") : NULL);
    stand_ins.denies = self->rank == 1;
    expect_rank_1_to_keep_its_groups_off(self, NULL);
    stand_ins.denies = false;
}

static void the_network_may_refuse_to_register_it(const test_rank *self)
{
    stand_ins.refuses_registration = true;
    int64_t before = stand_ins.registrations;
    shc_comm *comm = rank_open(self, NULL);
    expect_route(comm, true);
    expect_route(comm, true);
    expect_equal(stand_ins.registrations - before, is_on_ucx(comm));
    expect_ok(shc_comm_destroy(comm));
    stand_ins.refuses_registration = false;
}

/* The first communicator keeps UCX open. */
static void the_network_refuses_a_second_context(const test_rank *self)
{
    shc_comm *first = rank_open(self, NULL);
    expect_route(first, true);
    CUcontext context;
    CUdeviceptr buffer;
    expect_equal(cuDevicePrimaryCtxRetain(&context, self->ranks), CUDA_SUCCESS);
    expect_equal(cuCtxPushCurrent(context), CUDA_SUCCESS);
    expect_equal(cuMemAlloc(&buffer, MIB), CUDA_SUCCESS);
    void *data = (void *)(uintptr_t)buffer; // NOLINT(performance-no-int-to-ptr)
    shc_comm *second;
    expect_ok(shc_comm_split(first, self->rank % 2, 0, NULL, &second));
    rank_meet(self); /* the error may fail the parent too */
    shc_status status = shc_all_reduce(data, data, MIB, SHC_U8, SHC_SUM, second, NULL);
    expect(status != SHC_OK && mentions(shc_last_error(), "SHC_CUDA_DIRECT=0"), "it gave %s: %s",
           shc_status_name(status), shc_last_error());
    (void)shc_comm_destroy(second);
    expect_equal(cuMemFree(buffer), CUDA_SUCCESS);
    expect_equal(cuCtxPopCurrent(&context), CUDA_SUCCESS);
    (void)shc_comm_destroy(first);
}

/* ---- On the machine of nvlink.xml, whose GPUs 5, 0 and 3 the ranks have ---- */

static void expect_seat(const shc_comm *comm, int rank, int gpu, bool uses_gpu)
{
    const shc_location *at = &shc_comm_placement(comm)->locations[rank];
    expect_equal(at->uses_gpu, uses_gpu);
    expect_equal(at->gpu, gpu);
    expect_equal(at->numa, gpu / 3);
    expect_equal(at->nic, gpu / 3);
}

static void a_rank_sits_at_the_gpu_of_its_context(const test_rank *self)
{
    CUcontext context;
    expect_equal(cuCtxPopCurrent(&context), CUDA_SUCCESS);
    shc_comm *early = rank_open(self, NULL);
    expect_equal(cuCtxPushCurrent(context), CUDA_SUCCESS);
    shc_comm *comm = rank_open(self, NULL);
    for (int rank = 0; rank < self->ranks; rank++) {
        expect_seat(early, rank, 2 * rank, false);
        expect_seat(comm, rank, (const int[]){5, 0, 3}[rank], true);
    }
    expect_equal(shc_comm_placement(comm)->ring[0], 1);
    trial_run(comm, large_sum);
    expect_ok(shc_comm_destroy(comm));
    expect_ok(shc_comm_destroy(early));
}

static void no_context_is_created(const test_rank *self)
{
    expect_equal(cuInit(0), CUDA_SUCCESS);
    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, large_sum);
    expect(comm->gpu.goes_direct, "the network was not asked");
    expect_ok(shc_comm_destroy(comm));
    expect_equal(sim_count(SIM_PROCESS, SIM_CONTEXTS_CREATED), 0);
}

const rank_case mpi_cases[] = {
    {CASE(the_network_gets_device_memory), .on = ON_2X2},
    {CASE(the_network_has_the_context_on_the_librarys_threads), .on = ON_2X2},
    {CASE(the_network_gets_none_unless_all_ranks_agree), .on = ON_2X2},
    {CASE(the_network_may_refuse_to_register_it), .on = ON_2X2},
    {CASE(the_network_refuses_a_second_context), .on = ON_2X2},
    {CASE(a_rank_sits_at_the_gpu_of_its_context), .on = ON_3},
    {CASE(no_context_is_created), .on = ON_2X1, .is_host_only = true},
    {0},
};
