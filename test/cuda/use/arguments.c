/* Memory and streams that a call cannot use. Each refusal names its cause, and changes nothing. */
#include <stdlib.h>

#include "cuda/use/cases.h"
#include "cuda/use/work.h"

enum {
    COUNT = 1000
};

static const size_t shape[] = {NET_ELEMENTS};

static void pageable_and_device_memory_do_not_mix(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), COUNT);
    float *pageable = rank_allocate(call_bytes(&call));
    device_call mixed = call;
    mixed.recv = pageable;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "reduce_scatter",
                 "send is memory of a GPU", "recv is host memory", "pin");
    mixed = call;
    mixed.send = pageable;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "recv is memory of a GPU",
                 "send is host memory");
    shc_buffer buffers[] = {{call.send, call.recv, COUNT}, {pageable, pageable + 10, 1}};
    expect_error(shc_all_gather_many(buffers, 2, SHC_F32, comm, NULL), SHC_ERR_ARGUMENT,
                 "host memory");
    call_run(&call, comm);
    expect_ok(shc_comm_destroy(comm));
    free(pageable);
}

static void a_buffer_shorter_than_its_count_is_refused(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call call = call_create(self, program_stream(), 128 * KIB); /* two blocks are 1 MiB */
    device_call shifted = call;
    shifted.send++;
    expect_error(call_make(&shifted, comm, NULL), SHC_ERR_ARGUMENT, "send", "1048576", "1048572");
    shifted = call;
    shifted.kind = CALL_ALL_GATHER;
    shifted.count++;
    expect_error(call_make(&shifted, comm, NULL), SHC_ERR_ARGUMENT, "recv", "1048584", "1048576");
    call_run(&call, comm);
    expect_ok(shc_comm_destroy(comm));
}

/* Has buffers and a stream in `context`, which is current only meanwhile. */
static device_call call_in(const test_rank *self, CUcontext context)
{
    expect_cuda(cuCtxPushCurrent(context));
    device_call call = call_create(self, program_stream(), NET_ELEMENTS);
    expect_cuda(cuCtxPopCurrent(&context));
    return call;
}

static void two_gpus_in_one_call_are_refused(const test_rank *self)
{
    CUcontext second;
    program_start();
    expect_cuda(cuDevicePrimaryCtxRetain(&second, 1));
    shc_comm *comm = rank_open(self, NULL);
    device_call far = call_in(self, second);
    device_call call = call_create(self, program_stream(), NET_ELEMENTS);
    device_call mixed = call;
    mixed.recv = far.recv;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "send is on GPU 0",
                 "recv is on GPU 1");
    mixed = call;
    mixed.stream = far.stream;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "GPU 0", "stream is on GPU 1");
    call_run(&call, comm);
    expect_error(call_make(&far, comm, NULL), SHC_ERR_ARGUMENT, "another CUDA context", "GPU 0");

    device_net net = net_create(self, call.stream);
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    expect_error(shc_model_add_gradient(net.model, 0, far.send, SHC_F32, 1, shape),
                 SHC_ERR_ARGUMENT, "the gradient is on GPU 1");
    expect_error(shc_model_set_stream(net.model, far.stream), SHC_ERR_ARGUMENT, "context");
    net_run(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

static CUcontext create_context(void)
{
    CUcontext context;
#if CUDA_VERSION >= 13000
    expect_cuda(cuCtxCreate(&context, NULL, 0, 0));
#else
    expect_cuda(cuCtxCreate(&context, 0, 0));
#endif
    expect_cuda(cuCtxPopCurrent(&context));
    return context;
}

static void another_context_of_the_same_gpu_is_refused(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_call other = call_in(self, create_context());
    device_call call = call_create(self, program_stream(), NET_ELEMENTS);
    call_run(&call, comm);
    expect_error(call_make(&other, comm, NULL), SHC_ERR_ARGUMENT, "another CUDA context");
    device_call mixed = call;
    mixed.recv = other.recv;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "recv", "context");
    mixed.send = other.send;
    expect_error(call_make(&mixed, comm, NULL), SHC_ERR_ARGUMENT, "send", "context");
    call_run(&call, comm);

    device_net net = net_create(self, call.stream);
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    expect_error(shc_model_set_stream(net.model, other.stream), SHC_ERR_ARGUMENT, "context");
    expect_error(shc_model_add_gradient(net.model, 0, other.send, SHC_F32, 1, shape),
                 SHC_ERR_ARGUMENT, "the gradient", "context");
    net_run(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

/* The calls that need to reach the caller's memory. A scatter takes any of the host's. */
static void expect_out_of_reach(shc_model *model, float *data, const char *cause)
{
    expect_error(shc_model_add_gradient(model, 0, data, SHC_F32, 1, shape), SHC_ERR_ARGUMENT,
                 "the gradient", cause);
    shc_parameter_slice slice = {
        .count = 10, .destination = data, .dtype = SHC_F32, .destination_elements = 10};
    expect_error(shc_model_gather_slices(model, &slice, 1), SHC_ERR_ARGUMENT, "the destination",
                 cause);
    expect_ok(shc_model_begin_update(model));
    shc_checkpoint checkpoint = SHC_CHECKPOINT_INIT;
    checkpoint.states = &(shc_optimizer_state){"moment", SHC_F32, (void *const[]){data}};
    checkpoint.state_count = 1;
    expect_error(shc_model_load(model, "never-opened", &checkpoint), SHC_ERR_ARGUMENT,
                 "an optimizer state", cause);
    expect_ok(shc_model_end_update(model));
}

static void a_host_model_refuses_device_memory(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_net net = net_create(self, program_stream());
    expect_ok(net_commit(&net, comm, SHC_MEMORY_HOST, 3));
    expect_out_of_reach(net.model, net.gradients, "the model is in host memory");
    expect_ok(shc_model_begin_update(net.model));
    expect_error(shc_model_scatter(net.model, 0, net.gradients, SHC_F32, 0, 10, 0),
                 SHC_ERR_ARGUMENT, "the root's data", "the model is in host memory");
    expect_ok(shc_model_end_update(net.model));
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
}

static void a_device_model_refuses_pageable_memory(const test_rank *self)
{
    program_start();
    shc_comm *comm = rank_open(self, NULL);
    device_net net = net_create(self, program_stream());
    float *pageable = rank_allocate(NET_ELEMENTS * sizeof(float));
    expect_ok(net_commit(&net, comm, SHC_MEMORY_CUDA, 3));
    expect_out_of_reach(net.model, pageable, "not pinned");
    net_run(&net);
    expect_ok(shc_model_destroy(net.model));
    expect_ok(shc_comm_destroy(comm));
    free(pageable);
}

const rank_case cuda_argument_cases[] = {
    {CASE(pageable_and_device_memory_do_not_mix), .on = ON_2},
    {CASE(a_buffer_shorter_than_its_count_is_refused), .on = ON_2},
    {CASE(two_gpus_in_one_call_are_refused), .on = ON_2, .obstacle = needs_two_gpus},
    {CASE(another_context_of_the_same_gpu_is_refused), .on = ON_2},
    {CASE(a_host_model_refuses_device_memory), .on = ON_2},
    {CASE(a_device_model_refuses_pageable_memory), .on = ON_2},
    {0},
};
