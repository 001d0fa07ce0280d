/* The public collectives and messages. Each only puts its arguments into a call. */
#include "engine/comm.h"
#include "engine/exchange.h"
#include "engine/progress.h"

static shc_status refuse_null(const shc_call *call, const char *argument)
{
    return shc_fail(SHC_ERR_ARGUMENT, "%s: %s is NULL", shc_call_name(call->kind), argument);
}

/* So that the return address in them is the public function's. */
#define PART_OF_CALLER static inline __attribute__((always_inline))

PART_OF_CALLER shc_status run(shc_comm *comm, shc_call call)
{
    SHC_NOTE_CALLER();
    return comm == NULL ? refuse_null(&call, "comm") : shc_exchange(comm, &call);
}

static shc_status post(shc_comm *comm, const shc_call *call, shc_request **request)
{
    if (request == NULL) {
        return refuse_null(call, "request");
    }
    *request = NULL;
    if (comm == NULL) {
        return refuse_null(call, "comm");
    }
    SHC_TRY(shc_comm_check_caller(comm));
    shc_engine_enter(comm->engine);
    shc_status status = shc_request_post(comm, call, request);
    if (status == SHC_OK) {
        shc_progress_once(comm);
    }
    shc_engine_leave(comm->engine);
    return status;
}

PART_OF_CALLER shc_status start(shc_comm *comm, shc_call call, shc_request **request)
{
    SHC_NOTE_CALLER();
    return post(comm, &call, request);
}

/* With a field left out, gcc builds the call elsewhere and copies it: 10 ns of the shortest. */
PART_OF_CALLER shc_call even(shc_call_kind kind, const void *send, void *recv, size_t count,
                             shc_dtype dtype, shc_op op, const shc_options *options)
{
    return (shc_call){.kind = kind,
                      .buffer = {send, recv, count},
                      .counts = NULL,
                      .recv_counts = NULL,
                      .buffers = NULL,
                      .buffer_count = 0,
                      .dtype = dtype,
                      .op = op,
                      .root = 0,
                      .tag = 0,
                      .options = options,
                      .is_internal = false,
                      .site = 0};
}

static shc_call uneven(shc_call_kind kind, const void *send, void *recv, const size_t *counts,
                       shc_dtype dtype, shc_op op, const shc_options *options)
{
    return (shc_call){.kind = kind,
                      .buffer = {send, recv, 0},
                      .counts = counts,
                      .dtype = dtype,
                      .op = op,
                      .options = options};
}

static shc_call many(shc_call_kind kind, const shc_buffer *buffers, size_t buffer_count,
                     shc_dtype dtype, shc_op op, const shc_options *options)
{
    return (shc_call){.kind = kind,
                      .buffers = buffers,
                      .buffer_count = buffer_count,
                      .dtype = dtype,
                      .op = op,
                      .options = options};
}

static shc_call rooted(shc_call_kind kind, shc_buffer buffer, shc_dtype dtype, shc_op op, int root,
                       const shc_options *options)
{
    return (shc_call){
        .kind = kind, .buffer = buffer, .dtype = dtype, .op = op, .root = root, .options = options};
}

static shc_call broadcast(void *buffer, size_t count, shc_dtype dtype, int root,
                          const shc_options *options)
{
    return rooted(SHC_CALL_BROADCAST, (shc_buffer){buffer, buffer, count}, dtype, 0, root, options);
}

static shc_call all_to_all_v(const void *send, const size_t *send_counts, void *recv,
                             const size_t *recv_counts, shc_dtype dtype, const shc_options *options)
{
    shc_call call = uneven(SHC_CALL_ALL_TO_ALL_V, send, recv, send_counts, dtype, 0, options);
    call.recv_counts = recv_counts;
    return call;
}

static shc_call message(shc_call_kind kind, const void *buffer, size_t count, shc_dtype dtype,
                        int peer, int tag, const shc_options *options)
{
    /* As at a broadcast's root, a send only reads its buffer. */
    shc_call call =
        rooted(kind, (shc_buffer){buffer, (void *)buffer, count}, dtype, 0, peer, options);
    call.tag = tag;
    return call;
}

static shc_call barrier(const shc_options *options)
{
    return (shc_call){.kind = SHC_CALL_BARRIER, .dtype = SHC_U8, .options = options};
}

shc_status shc_reduce_scatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype,
                              shc_op op, shc_comm *comm, const shc_options *options)
{
    return run(comm, even(SHC_CALL_REDUCE_SCATTER, send, recv, recv_count, dtype, op, options));
}

shc_status shc_ireduce_scatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype,
                               shc_op op, shc_comm *comm, const shc_options *options,
                               shc_request **request)
{
    return start(comm, even(SHC_CALL_REDUCE_SCATTER, send, recv, recv_count, dtype, op, options),
                 request);
}

shc_status shc_reduce_scatter_v(const void *send, void *recv, const size_t *counts, shc_dtype dtype,
                                shc_op op, shc_comm *comm, const shc_options *options)
{
    return run(comm, uneven(SHC_CALL_REDUCE_SCATTER_V, send, recv, counts, dtype, op, options));
}

shc_status shc_ireduce_scatter_v(const void *send, void *recv, const size_t *counts,
                                 shc_dtype dtype, shc_op op, shc_comm *comm,
                                 const shc_options *options, shc_request **request)
{
    return start(comm, uneven(SHC_CALL_REDUCE_SCATTER_V, send, recv, counts, dtype, op, options),
                 request);
}

shc_status shc_reduce_scatter_many(const shc_buffer *buffers, size_t buffer_count, shc_dtype dtype,
                                   shc_op op, shc_comm *comm, const shc_options *options)
{
    return run(comm, many(SHC_CALL_REDUCE_SCATTER_MANY, buffers, buffer_count, dtype, op, options));
}

shc_status shc_ireduce_scatter_many(const shc_buffer *buffers, size_t buffer_count, shc_dtype dtype,
                                    shc_op op, shc_comm *comm, const shc_options *options,
                                    shc_request **request)
{
    return start(comm,
                 many(SHC_CALL_REDUCE_SCATTER_MANY, buffers, buffer_count, dtype, op, options),
                 request);
}

shc_status shc_all_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                          shc_comm *comm, const shc_options *options)
{
    return run(comm, even(SHC_CALL_ALL_GATHER, send, recv, send_count, dtype, 0, options));
}

shc_status shc_iall_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                           shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, even(SHC_CALL_ALL_GATHER, send, recv, send_count, dtype, 0, options),
                 request);
}

shc_status shc_all_gather_v(const void *send, void *recv, const size_t *counts, shc_dtype dtype,
                            shc_comm *comm, const shc_options *options)
{
    return run(comm, uneven(SHC_CALL_ALL_GATHER_V, send, recv, counts, dtype, 0, options));
}

shc_status shc_iall_gather_v(const void *send, void *recv, const size_t *counts, shc_dtype dtype,
                             shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, uneven(SHC_CALL_ALL_GATHER_V, send, recv, counts, dtype, 0, options),
                 request);
}

shc_status shc_all_gather_many(const shc_buffer *buffers, size_t buffer_count, shc_dtype dtype,
                               shc_comm *comm, const shc_options *options)
{
    return run(comm, many(SHC_CALL_ALL_GATHER_MANY, buffers, buffer_count, dtype, 0, options));
}

shc_status shc_iall_gather_many(const shc_buffer *buffers, size_t buffer_count, shc_dtype dtype,
                                shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, many(SHC_CALL_ALL_GATHER_MANY, buffers, buffer_count, dtype, 0, options),
                 request);
}

shc_status shc_all_reduce(const void *send, void *recv, size_t count, shc_dtype dtype, shc_op op,
                          shc_comm *comm, const shc_options *options)
{
    return run(comm, even(SHC_CALL_ALL_REDUCE, send, recv, count, dtype, op, options));
}

shc_status shc_iall_reduce(const void *send, void *recv, size_t count, shc_dtype dtype, shc_op op,
                           shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, even(SHC_CALL_ALL_REDUCE, send, recv, count, dtype, op, options), request);
}

shc_status shc_broadcast(void *buffer, size_t count, shc_dtype dtype, int root, shc_comm *comm,
                         const shc_options *options)
{
    return run(comm, broadcast(buffer, count, dtype, root, options));
}

shc_status shc_ibroadcast(void *buffer, size_t count, shc_dtype dtype, int root, shc_comm *comm,
                          const shc_options *options, shc_request **request)
{
    return start(comm, broadcast(buffer, count, dtype, root, options), request);
}

shc_status shc_reduce(const void *send, void *recv, size_t count, shc_dtype dtype, shc_op op,
                      int root, shc_comm *comm, const shc_options *options)
{
    return run(comm,
               rooted(SHC_CALL_REDUCE, (shc_buffer){send, recv, count}, dtype, op, root, options));
}

shc_status shc_ireduce(const void *send, void *recv, size_t count, shc_dtype dtype, shc_op op,
                       int root, shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm,
                 rooted(SHC_CALL_REDUCE, (shc_buffer){send, recv, count}, dtype, op, root, options),
                 request);
}

shc_status shc_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype, int root,
                      shc_comm *comm, const shc_options *options)
{
    return run(comm, rooted(SHC_CALL_GATHER, (shc_buffer){send, recv, send_count}, dtype, 0, root,
                            options));
}

shc_status shc_igather(const void *send, void *recv, size_t send_count, shc_dtype dtype, int root,
                       shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(
        comm,
        rooted(SHC_CALL_GATHER, (shc_buffer){send, recv, send_count}, dtype, 0, root, options),
        request);
}

shc_status shc_scatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype, int root,
                       shc_comm *comm, const shc_options *options)
{
    return run(comm, rooted(SHC_CALL_SCATTER, (shc_buffer){send, recv, recv_count}, dtype, 0, root,
                            options));
}

shc_status shc_iscatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype, int root,
                        shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(
        comm,
        rooted(SHC_CALL_SCATTER, (shc_buffer){send, recv, recv_count}, dtype, 0, root, options),
        request);
}

shc_status shc_all_to_all(const void *send, void *recv, size_t count, shc_dtype dtype,
                          shc_comm *comm, const shc_options *options)
{
    return run(comm, even(SHC_CALL_ALL_TO_ALL, send, recv, count, dtype, 0, options));
}

shc_status shc_iall_to_all(const void *send, void *recv, size_t count, shc_dtype dtype,
                           shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, even(SHC_CALL_ALL_TO_ALL, send, recv, count, dtype, 0, options), request);
}

shc_status shc_all_to_all_v(const void *send, const size_t *send_counts, void *recv,
                            const size_t *recv_counts, shc_dtype dtype, shc_comm *comm,
                            const shc_options *options)
{
    return run(comm, all_to_all_v(send, send_counts, recv, recv_counts, dtype, options));
}

shc_status shc_iall_to_all_v(const void *send, const size_t *send_counts, void *recv,
                             const size_t *recv_counts, shc_dtype dtype, shc_comm *comm,
                             const shc_options *options, shc_request **request)
{
    return start(comm, all_to_all_v(send, send_counts, recv, recv_counts, dtype, options), request);
}

shc_status shc_barrier(shc_comm *comm, const shc_options *options)
{
    return run(comm, barrier(options));
}

shc_status shc_ibarrier(shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, barrier(options), request);
}

shc_status shc_send(const void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                    shc_comm *comm, const shc_options *options)
{
    return run(comm, message(SHC_CALL_SEND, buffer, count, dtype, peer, tag, options));
}

shc_status shc_isend(const void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                     shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, message(SHC_CALL_SEND, buffer, count, dtype, peer, tag, options), request);
}

shc_status shc_receive(void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                       shc_comm *comm, const shc_options *options)
{
    return run(comm, message(SHC_CALL_RECEIVE, buffer, count, dtype, peer, tag, options));
}

shc_status shc_ireceive(void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                        shc_comm *comm, const shc_options *options, shc_request **request)
{
    return start(comm, message(SHC_CALL_RECEIVE, buffer, count, dtype, peer, tag, options),
                 request);
}

shc_status shc_wait(shc_request **request)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(request);
    if (*request == NULL) {
        return SHC_OK;
    }
    shc_engine *engine = (*request)->comm->engine;
    SHC_TRY(shc_comm_check_caller((*request)->comm));
    shc_engine_enter(engine);
    shc_status status = shc_request_wait(request);
    shc_engine_leave(engine);
    return status;
}

static shc_status test(shc_request **request, uint64_t timeout_ns, int *done)
{
    *done = *request == NULL;
    if (*done) {
        return SHC_OK;
    }
    shc_comm *comm = (*request)->comm;
    SHC_TRY(shc_comm_check_caller(comm));
    shc_engine_enter(comm->engine);
    if (!(*request)->done) {
        shc_request_wait_for(*request, timeout_ns);
    }
    *done = (*request)->done;
    comm->watch.tested_ns = *done ? 0 : comm->watch.tested_ns;
    shc_status status = *done ? shc_request_finish(request) : SHC_OK;
    shc_engine_leave(comm->engine);
    return status;
}

shc_status shc_test(shc_request **request, int *done)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(request);
    SHC_REQUIRE(done);
    return test(request, 0, done);
}

shc_status shc_wait_for(shc_request **request, uint64_t timeout_ns, int *done)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(request);
    SHC_REQUIRE(done);
    return test(request, timeout_ns, done);
}
