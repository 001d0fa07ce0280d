/* Every rank works out what the others hold, so no expected value comes from the library. */
#include "cuda/use/work.h"

#include <stdio.h>

/* ---- A collective ---- */

size_t call_bytes(const device_call *call)
{
    return (size_t)call->self->ranks * call->count * sizeof(float);
}

device_call call_create(const test_rank *self, CUstream stream, size_t count)
{
    device_call call = {.self = self, .stream = stream, .count = count};
    call.send = device_allocate(call_bytes(&call));
    call.recv = device_allocate(call_bytes(&call));
    call_fill(&call);
    return call;
}

void call_free(device_call *call)
{
    device_free(call->send);
    device_free(call->recv);
}

void call_fill(device_call *call)
{
    static uint64_t fillings;
    call->seed = ++fillings;
    series_write(call->stream, call->kind == CALL_BROADCAST ? call->recv : call->send,
                 (series){call->seed, call->self->rank, 1, 0}, call_bytes(call) / sizeof(float));
}

#define MAKE(name, ...)                                        \
    (request == NULL ? shc_##name(__VA_ARGS__, comm, &options) \
                     : shc_i##name(__VA_ARGS__, comm, &options, request))

shc_status call_make(const device_call *call, shc_comm *comm, shc_request **request)
{
    shc_options options = SHC_OPTIONS_INIT;
    options.stream = call->stream;
    switch (call->kind) {
    case CALL_REDUCE_SCATTER:
        return MAKE(reduce_scatter, call->send, call->recv, call->count, SHC_F32, SHC_SUM);
    case CALL_ALL_GATHER:
        return MAKE(all_gather, call->send, call->recv, call->count, SHC_F32);
    case CALL_ALL_REDUCE:
        return MAKE(all_reduce, call->send, call->recv, call->count, SHC_F32, SHC_SUM);
    default:
        return MAKE(broadcast, call->recv, call->count, SHC_F32, 0);
    }
}

void call_check(const device_call *call)
{
    const test_rank *self = call->self;
    bool sums = call->kind == CALL_REDUCE_SCATTER || call->kind == CALL_ALL_REDUCE;
    size_t first = call->kind == CALL_REDUCE_SCATTER ? (size_t)self->rank * call->count : 0;
    for (int block = 0; block < (call->kind == CALL_ALL_GATHER ? self->ranks : 1); block++) {
        series_expect(call->stream, call->recv + (size_t)block * call->count,
                      (series){call->seed, block, sums ? self->ranks : 1, first}, call->count);
    }
}

void call_run(device_call *call, shc_comm *comm)
{
    call_fill(call);
    expect_ok(call_make(call, comm, NULL));
    call_check(call);
}

/* ---- A model ---- */

enum {
    ALL_ELEMENTS = NET_GROUPS * NET_ELEMENTS
};

device_net net_create(const test_rank *self, CUstream stream)
{
    device_net net = {.self = self, .stream = stream};
    net.gradients = device_allocate(ALL_ELEMENTS * sizeof(float));
    net.seen = device_allocate(ALL_ELEMENTS * sizeof(float));
    net_fill(&net);
    return net;
}

void net_fill(device_net *net)
{
    series_write(net->stream, net->gradients, (series){++net->seed, net->self->rank, 1, 0},
                 ALL_ELEMENTS);
}

shc_status net_commit(device_net *net, shc_comm *comm, shc_memory_kind memory, int stage)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.memory = memory;
    config.stream = net->stream;
    config.stage = stage;
    config.gradient_op = SHC_SUM;
    config.parameter_persistence_elements = 0;
    config.bucket_elements = 2 * NET_ELEMENTS;
    expect_ok(shc_model_create(comm, &config, &net->model));
    for (int group = 0; group < NET_GROUPS; group++) {
        char name[16];
        snprintf(name, sizeof name, "g%d", group);
        expect_ok(shc_model_add_group(net->model, name, 0, NULL));
        expect_ok(shc_model_add_parameter(net->model, group, name, SHC_F32, 1,
                                          &(size_t){NET_ELEMENTS}, NULL));
    }
    return shc_model_commit(net->model);
}

/* A failure that was meant for the library may strike here, and then the second try succeeds. If
 * the context is broken, it is for the library to say so. */
static void queue_copy(const device_net *net, void *to, const void *from, size_t elements)
{
    for (int tries = 0; tries < 2 && elements > 0; tries++) {
        if (cuMemcpyDtoDAsync(address_of(to), address_of(from), elements * sizeof(float),
                              net->stream) == CUDA_SUCCESS) {
            return;
        }
    }
}

shc_status net_write_gradient(const device_net *net, int group)
{
    void *gradient;
    SHC_TRY(shc_model_gradient(net->model, group, &gradient));
    queue_copy(net, gradient, net->gradients + (size_t)group * NET_ELEMENTS, NET_ELEMENTS);
    return SHC_OK;
}

shc_status net_update(const device_net *net)
{
    SHC_TRY(shc_model_begin_update(net->model));
    for (int parameter = 0; parameter < NET_GROUPS; parameter++) {
        shc_span span = SHC_SPAN_INIT;
        SHC_TRY(shc_model_parameter_span(net->model, parameter, &span));
        queue_copy(net, span.data, span.gradient, span.elements);
    }
    return shc_model_end_update(net->model);
}

shc_status net_read(const device_net *net)
{
    for (int group = 0; group < NET_GROUPS; group++) {
        const void *data;
        SHC_TRY(shc_model_acquire(net->model, group));
        SHC_TRY(shc_model_data(net->model, group, &data));
        queue_copy(net, net->seen + (size_t)group * NET_ELEMENTS, data, NET_ELEMENTS);
        SHC_TRY(shc_model_release(net->model, group));
    }
    return SHC_OK;
}

shc_status net_step(const device_net *net)
{
    for (int group = NET_GROUPS - 1; group >= 0; group--) {
        SHC_TRY(net_write_gradient(net, group));
        SHC_TRY(shc_model_submit_gradients(net->model, group));
    }
    SHC_TRY(net_update(net));
    return net_read(net);
}

void net_check(const device_net *net)
{
    series_expect(net->stream, net->seen, (series){net->seed, 0, net->self->ranks, 0},
                  ALL_ELEMENTS);
}

void net_run(device_net *net)
{
    net_fill(net);
    expect_ok(net_step(net));
    net_check(net);
}
