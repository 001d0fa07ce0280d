/* The library makes no context, and leaves the current one as it was. */
#include "cuda/use/cases.h"
#include "cuda/use/work.h"

static void work_on_the_host(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int ones = 1;
    expect_ok(shc_all_reduce(&ones, &ones, 1, SHC_I32, SHC_SUM, comm, NULL));
    expect_equal(ones, self->ranks);

    device_net net = {.self = self};
    float gradient[NET_ELEMENTS] = {0};
    expect_ok(net_commit(&net, comm, SHC_MEMORY_HOST, 3));
    expect_ok(shc_model_add_gradient(net.model, 0, gradient, SHC_F32, 1, &(size_t){NET_ELEMENTS}));
    expect_ok(shc_model_submit_gradients(net.model, 0));
    expect_ok(shc_model_begin_update(net.model));
    expect_ok(shc_model_end_update(net.model));
    expect_ok(shc_model_destroy(net.model));

    expect_error(net_commit(&net, comm, SHC_MEMORY_CUDA, 3), SHC_ERR_STATE, "no CUDA context");
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

static void a_driver_that_is_not_initialised_stays_so(const test_rank *self)
{
    int gpus;
    work_on_the_host(self);
    expect_equal(cuDeviceGetCount(&gpus), CUDA_ERROR_NOT_INITIALIZED);
}

static void a_program_with_no_context_gets_none(const test_rank *self)
{
    expect_cuda(cuInit(0));
    tally before = tally_take();
    work_on_the_host(self);
    expect_equal(tally_since(&before, SIM_CONTEXTS_CREATED), 0);

    CUcontext current;
    unsigned flags;
    int is_active;
    expect_cuda(cuCtxGetCurrent(&current));
    expect_cuda(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    expect(current == NULL && !is_active, "there is a context");
}

/* As in a thread of a pool, which has not called CUDA yet. */
static void a_thread_needs_no_current_context_and_is_left_with_none(const test_rank *self)
{
    CUcontext context = program_start();
    CUstream streams[] = {NULL, program_stream()};
    for (size_t i = 0; i < SHC_COUNT_OF(streams); i++) {
        device_call call = call_create(self, streams[i], 1000);
        tally before = tally_take();
        expect_cuda(cuCtxSetCurrent(NULL));
        shc_comm *comm = rank_open(self, NULL);
        expect_ok(call_make(&call, comm, NULL));
        expect_ok(shc_comm_destroy(comm));

        CUcontext current;
        expect_cuda(cuCtxGetCurrent(&current));
        expect(current == NULL, "a context has become current");
        expect_equal(tally_since(&before, SIM_CONTEXTS_CREATED), 0);
        tally_expect_nothing_left(&before);
        expect_cuda(cuCtxSetCurrent(context));
        call_check(&call);
    }
}

static void ranks_may_have_a_gpu_each(const test_rank *self)
{
    CUcontext context;
    expect_cuda(cuDevicePrimaryCtxRetain(&context, self->rank));
    expect_cuda(cuCtxSetCurrent(context));
    tally before = tally_take();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, NULL, 30011);
    device_net net = net_create(self, NULL);
    call_run(&call, comm);
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    net_run(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
    expect_equal(tally_since(&before, SIM_CONTEXTS_CREATED), 0);
}

const rank_case context_cases[] = {
    {CASE(a_driver_that_is_not_initialised_stays_so), .on = ON_2},
    {CASE(a_program_with_no_context_gets_none), .on = ON_2},
    {CASE(a_thread_needs_no_current_context_and_is_left_with_none), .on = ON_2},
    {CASE(ranks_may_have_a_gpu_each), .on = ON_2, .obstacle = needs_two_gpus},
    {0},
};
