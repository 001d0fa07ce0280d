/* What the library waits for, what it makes the program's streams wait for, and graph capture. A
 * call that waits for a held stream when it should not never returns. */
#include <pthread.h>

#include "cuda/use/cases.h"
#include "cuda/use/work.h"

enum {
    COUNT = 30011
};

/* ---- Waiting ---- */

static void expect_no_waits(const tally *before)
{
    expect_equal(tally_since(before, SIM_DEVICE_SYNCHRONISATIONS), 0);
    expect_equal(tally_since(before, SIM_STREAM_SYNCHRONISATIONS), 0);
    expect_equal(tally_since(before, SIM_PAGEABLE_COPIES), 0);
}

static void use_without_waits(device_call *call, device_net *net, shc_comm *comm)
{
    for (call->kind = 0; call->kind < CALL_KINDS; call->kind++) {
        call_fill(call);
        tally before = tally_take();
        expect_ok(call_make(call, comm, NULL));
        expect_no_waits(&before);
        call_check(call);
    }
    for (int step = 0; step < 2; step++) {
        net_fill(net);
        tally before = tally_take();
        expect_ok(net_step(net));
        expect_no_waits(&before);
        net_check(net);
    }
}

/* A real driver may wait where it loads, allocates or maps, so the first round holds nothing. */
static void no_call_synchronises_the_device(const test_rank *self)
{
    static const char *const settings[] = {"SHC_CUDA_IPC=buffers", "SHC_CUDA_IPC=off"};
    program_start();
    CUstream bystander = program_stream();
    latch *gate = latch_create();
    device_call call = call_create(self, program_stream(), COUNT);
    device_net net = net_create(self, call.stream);
    for (size_t i = 0; i < SHC_COUNT_OF(settings); i++) {
        shc_comm *comm = rank_open(self, SETTINGS(settings[i]));
        expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
        use_without_waits(&call, &net, comm);
        latch_hold(gate, bystander);
        use_without_waits(&call, &net, comm);
        expect_equal(cuStreamQuery(bystander), CUDA_ERROR_NOT_READY);
        latch_open(gate);
        expect_ok(shc_model_destroy(net.model));
        expect_ok(shc_comm_destroy(comm));
    }
    latch_free(gate);
}

/* Rank 0's input is written behind the latch, so no rank can end before that opens. */
static void start_behind_latch(const test_rank *self, CUstream stream)
{
    shc_comm *comm = rank_open(self, NULL);
    latch *gate = latch_create();
    device_call call = call_create(self, stream, COUNT);
    call_run(&call, comm);
    device_call late = call_create(self, stream, COUNT);
    if (self->rank == 0) {
        latch_hold(gate, stream);
    }
    expect_cuda(
        cuMemcpyDtoDAsync(address_of(call.send), address_of(late.send), call_bytes(&call), stream));
    call.seed = late.seed;

    shc_request *request;
    expect_ok(call_make(&call, comm, &request));
    rank_meet(self);
    for (int tests = 0, is_done; tests < 20; tests++) {
        expect_ok(shc_test(&request, &is_done));
        expect(!is_done, "the call has ended before its input was written");
        rank_sleep_ms(1);
    }
    rank_meet(self);
    latch_open(gate);
    expect_ok(shc_wait(&request));
    call_check(&call);
    expect_ok(shc_comm_destroy(comm));
    latch_free(gate);
}

static void a_non_blocking_call_returns_while_its_stream_is_held(const test_rank *self)
{
    program_start();
    start_behind_latch(self, program_stream());
    start_behind_latch(self, NULL);
    start_behind_latch(self, CU_STREAM_PER_THREAD);
}

static void a_models_new_stream_waits_for_its_last(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    CUstream streams[] = {program_stream(), program_stream()};
    latch *gate = latch_create();
    device_net net = net_create(self, streams[0]);
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    net_run(&net);
    for (int round = 1; round <= 2; round++) {
        net_fill(&net);
        for (int group = NET_GROUPS - 1; group > 0; group--) {
            expect_ok(net_write_gradient(&net, group));
            expect_ok(shc_model_submit_gradients(net.model, group));
        }
        void *gradient;
        expect_ok(shc_model_gradient(net.model, 0, &gradient)); /* which may wait */
        latch_hold(gate, net.stream);
        expect_ok(net_write_gradient(&net, 0));

        net.stream = streams[round % 2];
        expect_ok(shc_model_set_stream(net.model, net.stream));
        for (int queries = 0; queries < 20; queries++) {
            expect_equal(cuStreamQuery(net.stream), CUDA_ERROR_NOT_READY);
            rank_sleep_ms(1);
        }
        latch_open(gate);
        expect_ok(shc_model_submit_gradients(net.model, 0));
        expect_ok(net_update(&net));
        expect_ok(net_read(&net));
        net_check(&net);
    }
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
    latch_free(gate);
}

/* ---- Capture ---- */

/* It fails if anything has spoilt the capture. */
static void end_capture(CUstream stream)
{
    CUgraph graph;
    expect_cuda(cuStreamEndCapture(stream, &graph));
    expect_cuda(cuGraphDestroy(graph));
}

static void a_collective_in_a_capture_is_refused(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), COUNT);
    for (call.kind = 0; call.kind < CALL_KINDS; call.kind++) {
        shc_request *request = NULL;
        expect_cuda(cuStreamBeginCapture(call.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        expect_error(call_make(&call, comm, NULL), SHC_ERR_UNSUPPORTED, "captured");
        expect_error(call_make(&call, comm, &request), SHC_ERR_UNSUPPORTED, "captured");
        end_capture(call.stream);
        call_run(&call, comm);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_in_a_capture_is_refused(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    CUstream other = program_stream();
    device_net net = net_create(self, program_stream());
    expect_cuda(cuStreamBeginCapture(net.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_error(net_commit(&net, comm, SHC_MEMORY_CUDA, 3), SHC_ERR_UNSUPPORTED, "captured");
    end_capture(net.stream);
    expect_ok(shc_model_destroy(net.model));

    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    expect_cuda(cuStreamBeginCapture(net.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_error(shc_model_acquire(net.model, 0), SHC_ERR_UNSUPPORTED, "captured");
    expect_error(net_write_gradient(&net, 0), SHC_ERR_UNSUPPORTED, "captured");
    expect_error(shc_model_submit_gradients(net.model, 0), SHC_ERR_UNSUPPORTED, "captured");
    expect_error(shc_model_begin_update(net.model), SHC_ERR_UNSUPPORTED, "captured");
    expect_error(shc_model_set_stream(net.model, other), SHC_ERR_UNSUPPORTED, "captured");
    end_capture(net.stream);

    expect_cuda(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_GLOBAL));
    expect_error(shc_model_set_stream(net.model, other), SHC_ERR_UNSUPPORTED, "captured");
    end_capture(other);
    net_run(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

typedef struct capturer {
    CUcontext context;
    pthread_barrier_t turn;
} capturer;

static void *capture_meanwhile(void *argument)
{
    capturer *shared = argument;
    expect_cuda(cuCtxSetCurrent(shared->context));
    CUstream stream = program_stream();
    expect_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    pthread_barrier_wait(&shared->turn);
    pthread_barrier_wait(&shared->turn);
    end_capture(stream);
    return NULL;
}

/* In the global mode, any thread that allocates or asks about an event spoils it. The library does
 * both here, since these are its first calls. */
static void another_threads_capture_is_not_disturbed(const test_rank *self)
{
    capturer shared = {.context = program_start()};
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), COUNT);
    device_net net = net_create(self, call.stream);
    pthread_t thread;
    pthread_barrier_init(&shared.turn, NULL, 2);
    expect_equal(pthread_create(&thread, NULL, capture_meanwhile, &shared), 0);
    pthread_barrier_wait(&shared.turn);

    shc_request *request;
    expect_ok(call_make(&call, comm, &request));
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    expect_ok(net_step(&net));
    expect_ok(shc_wait(&request));

    pthread_barrier_wait(&shared.turn);
    pthread_join(thread, NULL);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    expect_cuda(cuThreadExchangeStreamCaptureMode(&mode));
    expect_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    call_check(&call);
    net_check(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

/* Freeing device memory would wait for it. One rank has a model there, and the other only a call.
 */
static void destroying_does_not_wait_for_ever_for_a_stream(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    shc_comm *other = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), 1000);
    device_net net = net_create(self, call.stream);
    latch *gate = latch_create();
    call_run(&call, comm);
    expect_ok(net_commit(&net, other, self->rank == 0 ? SHC_MEMORY_CUDA : SHC_MEMORY_HOST, 3));
    latch_hold(gate, call.stream);
    shc_request *request;
    expect_ok(call_make(&call, comm, &request));
    rank_meet(self);
    expect_ok(shc_model_abort(net.model, NULL));
    expect_ok(shc_comm_abort(comm, NULL));
    expect_error(shc_model_destroy(net.model), SHC_ERR_ABORTED, "aborted");
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "aborted");
    rank_meet(self);
    latch_open(gate);
    expect_ok(shc_comm_destroy(other));
}

const rank_case stream_cases[] = {
    {CASE(no_call_synchronises_the_device), .on = ON_2, .full_on = ON_1 | ON_3},
    {CASE(a_non_blocking_call_returns_while_its_stream_is_held), .on = ON_1 | ON_3},
    {CASE(a_models_new_stream_waits_for_its_last), .on = ON_2},
    {CASE(a_collective_in_a_capture_is_refused), .on = ON_2},
    {CASE(a_model_in_a_capture_is_refused), .on = ON_2},
    {CASE(another_threads_capture_is_not_disturbed), .on = ON_2},
    {CASE(destroying_does_not_wait_for_ever_for_a_stream), .full_on = ON_2}, /* it waits 10 s */
    {0},
};
