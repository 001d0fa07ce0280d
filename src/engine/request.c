/* Makes requests of calls, queues them, and waits for them. */
#include "engine/request.h"

#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "engine/comm.h"
#include "engine/progress.h"

/* Which request a call gets, and how many a model has pending, depends on timing. So that a
 * repeated call never allocates, requests are made a few at a time, and all are kept equally roomy.
 */
enum {
    REQUESTS_AT_ONCE = 8
};

static shc_status make_spares(shc_comm *comm)
{
    shc_queue *queue = &comm->queue;
    for (int i = 0; i < REQUESTS_AT_ONCE; i++) {
        shc_request *request = calloc(1, sizeof *request);
        if (request == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for a request");
        }
        *request = (shc_request){.comm = comm, .next = queue->spares, .made_next = queue->made};
        queue->made = queue->spares = request;
        SHC_TRY(request->made_next != NULL
                    ? shc_blocks_match(&request->blocks, &request->made_next->blocks)
                    : SHC_OK);
    }
    return SHC_OK;
}

static shc_status read_into(shc_request *request, const shc_call *call)
{
    shc_comm *comm = request->comm;
    shc_blocks *blocks = &request->blocks;
    size_t room = blocks->part_capacity + blocks->start_capacity;
    SHC_TRY(shc_call_read(call, comm->rank, comm->ranks, &comm->queue.extents, blocks,
                          &request->signature));
    if (blocks->part_capacity + blocks->start_capacity > room) {
        for (shc_request *other = comm->queue.made; other != NULL; other = other->made_next) {
            SHC_TRY(shc_blocks_match(&other->blocks, blocks));
        }
    }
    return SHC_OK;
}

static double find_host_scale(const shc_request *request, int ranks)
{
    const shc_signature *call = &request->signature;
    if (request->plan.algorithm != SHC_ALGORITHM_HIER ||
        !shc_dtype_is_half(request->plan.dtypes[SHC_FORM_HOST_SUM]) ||
        (call->op != SHC_SUM && call->op != SHC_AVG)) {
        return 1;
    }
    enum {
        MOST_EXPONENT = 100
    }; /* both parts of the scale must be normal in fp32 */
    int exponent = ilogb(call->op == SHC_AVG ? call->scale / ranks : call->scale);
    return ldexp(1, exponent < -MOST_EXPONENT ? -MOST_EXPONENT : exponent);
}

/* The output's size; in a reduce-scatter, that of the input, which pushes it out of the cache. For
 * uneven blocks it is an upper bound. */
static size_t whole_bytes(const shc_request *request)
{
    size_t blocks = (size_t)request->program->schedule->block_count;
    bool has_all = request->blocks.is_whole[SHC_OUTPUT] ||
                   request->program->schedule->collective == SHC_REDUCE_SCATTER;
    size_t elements =
        shc_min((has_all ? blocks : 1) * request->blocks.block_elements, request->blocks.end);
    return elements * shc_dtype_bytes(request->signature.output_dtype);
}

static void record(shc_request *request, uint64_t site, bool starts)
{
    shc_comm *comm = request->comm;
    shc_recorder *recorder = comm->engine->recorder;
    if (comm->watch.is_hidden) {
        request->site = request->number = 0;
        return;
    }
    request->site = site != 0 ? site : shc_recorder_site(recorder);
    request->number = shc_recorder_post(recorder, comm->watch.timer.entry, &request->signature,
                                        request->digest, request->site, starts);
}

shc_status shc_request_plan(shc_request *request)
{
    const shc_signature *call = &request->signature;
    shc_task task = {.collective = shc_call_collective(call->kind),
                     .dtype = call->dtype,
                     .output_dtype = call->output_dtype,
                     .op = call->op,
                     .block_elements = request->blocks.block_elements};
    shc_comm *comm = request->comm;
    if (!shc_task_equals(&task, &request->task) || shc_collective_has_root(task.collective)) {
        const shc_recipe *recipe;
        request->task.dtype = SHC_DTYPE_DEFAULT;
        SHC_TRY(shc_programs_find(comm, &task, call->root, &recipe, &request->program));
        request->task = task;
        request->plan = recipe->plan;
        request->is_express = recipe->is_express;
    }
    request->host_scale = find_host_scale(request, comm->ranks);
    request->outgrows_cache =
        request->plan.waves > 1 && shc_comm_outgrows_cache(comm, whole_bytes(request));
    return SHC_OK;
}

/* Makes the first spare request ready for the call. */
static shc_status prepare(shc_comm *comm, const shc_call *call)
{
    SHC_TRY(comm->queue.spares == NULL ? make_spares(comm) : SHC_OK);
    shc_request *request = comm->queue.spares;
    SHC_TRY(read_into(request, call));
    request->message.partner = NULL;
    SHC_TRY(shc_call_is_message(call->kind) ? shc_message_prepare(request, call)
                                            : shc_request_plan(request));
    request->waves_started = request->waves_ended = 0;
    request->next_part = request->next_part_offset = 0;
    request->done = false;
    request->lacks_counts = call->kind == SHC_CALL_ALL_TO_ALL_V;
    request->counts_for = NULL;
    return shc_gate_prepare(request, call);
}

static shc_request *take_spare(shc_queue *queue)
{
    shc_request *request = queue->spares;
    queue->spares = request->next;
    request->next = NULL;
    return request;
}

static void enqueue(shc_queue *queue, shc_request *request)
{
    *(queue->oldest != NULL ? &queue->newest->next : &queue->oldest) = request;
    queue->newest = request;
    if (queue->starting == NULL) {
        queue->starting = request;
    }
}

static void number(shc_request *request)
{
    shc_queue *queue = &request->comm->queue;
    request->signature.sequence = ++queue->calls;
    request->signature.past = queue->digest;
    request->digest = queue->digest = shc_signature_digest(&request->signature);
}

/* To the diagnostics, the two requests are one call. */
static shc_status post_behind_counts(shc_request *request, uint64_t site)
{
    shc_queue *queue = &request->comm->queue;
    shc_call call;
    SHC_TRY(shc_counts_prepare(request, &call));
    SHC_TRY(prepare(request->comm, &call));
    number(request);
    record(request, site, queue->oldest == NULL);
    shc_request *exchange = take_spare(queue);
    exchange->counts_for = request;
    exchange->signature = request->signature;
    exchange->digest = request->digest;
    exchange->number = request->number;
    exchange->site = request->site;
    enqueue(queue, exchange);
    enqueue(queue, request);
    return SHC_OK;
}

/* An express call is recorded while its letters cross, which takes no time of its own. So a rank
 * that dies of a bad send buffer there leaves the call before as the last in its record. */
static void post_collective(shc_request *request, uint64_t site, bool blocks)
{
    shc_comm *comm = request->comm;
    number(request);
    enqueue(&comm->queue, request);
    shc_lane *lane = blocks ? shc_queue_begin_express(comm, request) : NULL;
    record(request, site, comm->queue.oldest == request);
    if (lane != NULL) {
        shc_queue_end_express(comm, lane, request);
    }
}

static shc_status try_post(shc_comm *comm, const shc_call *call, bool blocks, shc_request **result)
{
    shc_queue *queue = &comm->queue;
    SHC_TRY(prepare(comm, call));
    shc_request *request = take_spare(queue);
    if (request->message.partner != NULL) {
        shc_message_post(request);
    } else if (request->lacks_counts) {
        shc_status status = post_behind_counts(request, call->site);
        if (status != SHC_OK) {
            shc_queue_keep_spare(queue, request);
            return status;
        }
    } else {
        post_collective(request, call->site, blocks);
    }
    *result = request;
    return SHC_OK;
}

/* The program can make a call of its own again, but not one round of many: it would start over
 * while the other ranks go on. Nor is there any point after an error of the CUDA driver, which the
 * other ranks should hear by its name. */
static shc_status post(shc_comm *comm, const shc_call *call, bool blocks, shc_request **result)
{
    shc_fault_heed(comm);
    SHC_TRY(shc_fault_status(comm));
    shc_status status = try_post(comm, call, blocks, result);
    bool is_final = status != SHC_OK && (call->is_internal || status == SHC_ERR_SYSTEM);
    return is_final ? shc_fault_drop_out(comm, status) : status;
}

shc_status shc_request_post(shc_comm *comm, const shc_call *call, shc_request **result)
{
    return post(comm, call, false, result);
}

shc_status shc_request_run(shc_comm *comm, const shc_call *call)
{
    shc_request *request = NULL;
    shc_status status = post(comm, call, true, &request);
    return request != NULL ? shc_request_wait(&request) : status;
}

shc_status shc_request_finish(shc_request **handle)
{
    shc_request *request = *handle;
    shc_comm *comm = request->comm;
    *handle = NULL;
    comm->watch.tested = comm->watch.tested != request ? comm->watch.tested : NULL;
    shc_queue_keep_spare(&comm->queue, request);
    return request->status == SHC_OK ? SHC_OK : shc_fault_status(comm);
}

static bool is_done(const shc_comm *comm, const void *request)
{
    (void)comm;
    return ((const shc_request *)request)->done;
}

shc_status shc_request_wait(shc_request **request)
{
    (*request)->comm->watch.tested = NULL;
    if (!(*request)->done) {
        (*request)->has_waiter = true;
        /* A failure ends the request too, and is its status. */
        (void)shc_progress_until((*request)->comm, is_done, *request);
        (*request)->has_waiter = false;
    }
    return shc_request_finish(request);
}

void shc_request_wait_for(shc_request *request, uint64_t timeout_ns)
{
    shc_comm *comm = request->comm;
    comm->watch.tested = request;
    comm->watch.paused_ns = 0;
    if (timeout_ns > 0) {
        request->has_waiter = true;
        shc_progress_for(comm, is_done, request, timeout_ns);
        request->has_waiter = false;
    } else {
        comm->watch.is_testing = true;
        shc_progress_once(comm);
        comm->watch.is_testing = false;
    }
}
