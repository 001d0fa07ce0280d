/* Gathers a thread's calls as NCCL does, and puts an event on their streams before and after NCCL
 * launches them. */
#include <stdlib.h>
#include <unistd.h>

#include "preload/nccl/parts.h"

static _Thread_local struct {
    int depth;
    shc_batch *batches; /* each is a user of its communicator */
    int32_t thread;
} group;

static uint64_t launches;

static shc_batch **find_batch(const shc_nccl_comm *comm)
{
    shc_batch **place = &group.batches;
    while (*place != NULL && (*place)->comm != comm) {
        place = &(*place)->next_of_group;
    }
    return place;
}

bool shc_group_has(const shc_nccl_comm *comm)
{
    return *find_batch(comm) != NULL;
}

/* ---- Gathering. The lock is held, except around calls of the driver. ---- */

/* A graph may be launched any number of times, out of our sight. */
static shc_status check_stream(shc_nccl_comm *comm, CUstream stream)
{
    CUcontext context = comm->pool->context;
    bool is_capturing = false;
    shc_nccl_unlock();
    shc_status status = shc_driver_is_capturing(stream, &is_capturing);
    if (status == SHC_OK && !is_capturing && context == NULL) {
        status = shc_driver_context(stream, &context);
    }
    shc_nccl_lock();
    comm->pool->context = context != NULL ? context : comm->pool->context;
    if (is_capturing && comm->members != NULL && comm->rank != 0) {
        shc_nccl_drop(comm); /* one warning is enough */
    }
    return is_capturing ? shc_fail(SHC_ERR_STATE, "its calls are captured in a CUDA graph")
                        : status;
}

static shc_status add_stream(shc_batch *batch, CUstream stream)
{
    for (size_t i = 0; i < batch->stream_count; i++) {
        if (batch->streams[i] == stream) {
            return SHC_OK;
        }
    }
    SHC_TRY(check_stream(batch->comm, stream));
    if (batch->stream_count < SHC_BATCH_STREAMS) {
        batch->streams[batch->stream_count++] = stream;
    }
    return SHC_OK;
}

static shc_status add_call(shc_nccl_comm *comm, const shc_nccl_call *call, const void *caller,
                           const CUstream *stream)
{
    shc_batch **place = find_batch(comm);
    if (*place == NULL) {
        *place = calloc(1, sizeof **place);
        if (*place == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory");
        }
        group.thread = group.thread != 0 ? group.thread : gettid();
        **place = (shc_batch){.comm = comm, .thread = group.thread};
        comm->users++;
    }
    shc_batch *batch = *place;
    batch->split = stream == NULL ? comm->splits : batch->split;
    SHC_TRY(shc_reserve(&batch->calls, &batch->capacity, batch->count + 1, sizeof *call));
    shc_nccl_unlock(); /* a new site takes the loader's lock */
    batch->calls[batch->count] = *call;
    batch->calls[batch->count++].site = shc_guest_site(caller);
    shc_nccl_lock();
    return stream != NULL ? add_stream(batch, *stream) : SHC_OK;
}

/* ---- Launching. The same goes for the lock. ---- */

static void mark(shc_nccl_comm *comm, CUstream stream, CUevent *result)
{
    if (!shc_nccl_is_live(comm)) {
        return;
    }
    CUcontext context = comm->pool->context;
    CUevent event = shc_queue_take_event(comm);
    shc_nccl_unlock();
    shc_status status = shc_driver_mark(context, stream, &event);
    shc_nccl_lock();
    *result = event;
    if (status != SHC_OK) {
        shc_nccl_give_up(comm);
    }
}

/* A capture may have begun since the call was gathered, or since NCCL was left to launch it. */
static void check_again(const shc_batch *batch)
{
    for (size_t i = 0; shc_nccl_is_live(batch->comm) && i < batch->stream_count; i++) {
        if (check_stream(batch->comm, batch->streams[i]) != SHC_OK) {
            shc_nccl_give_up(batch->comm);
        }
    }
}

/* The queue has them before NCCL does, which may block while it connects to other ranks. */
static void before_launch(bool is_late)
{
    uint64_t launch = ++launches;
    for (shc_batch *batch = group.batches; batch != NULL; batch = batch->next_of_group) {
        batch->launch = launch;
        if (shc_nccl_has_exited()) {
            shc_nccl_drop(batch->comm);
        }
        if (is_late) {
            check_again(batch);
        }
        for (size_t i = 0; i < batch->stream_count; i++) {
            mark(batch->comm, batch->streams[i], &batch->starts[i]);
        }
        if (shc_nccl_is_live(batch->comm)) {
            shc_queue_add(batch);
        }
    }
}

static void mark_end(shc_batch *batch)
{
    if (batch->stream_count > 0) {
        mark(batch->comm, batch->streams[0], &batch->end);
    }
    batch->may_be_over = false;
    shc_queue_land(batch, SHC_BATCH_LAUNCHED);
}

static void after_launch(ncclResult_t code)
{
    while (group.batches != NULL) {
        shc_batch *batch = group.batches;
        shc_nccl_comm *comm = batch->comm;
        group.batches = batch->next_of_group;
        if (code == ncclSuccess) {
            mark_end(batch);
        } else {
            if (code != ncclInProgress) {
                shc_nccl_heed_error(comm, code);
            }
            shc_queue_land(batch, SHC_BATCH_IN_PROGRESS);
        }
        shc_nccl_release(comm);
    }
}

void shc_group_enter(ncclComm_t handle, const shc_nccl_call *call, const void *caller,
                     const CUstream *stream)
{
    shc_nccl_lock();
    shc_nccl_comm *comm = shc_nccl_find(handle);
    if (comm != NULL && shc_nccl_is_live(comm) && add_call(comm, call, caller, stream) != SHC_OK) {
        shc_nccl_give_up(comm);
    }
    if (group.depth == 0) {
        before_launch(false);
    }
    shc_nccl_unlock();
}

/* In a group, an error comes again at its end. */
void shc_group_leave(ncclResult_t code)
{
    if (group.depth == 0 && group.batches != NULL) {
        shc_nccl_lock();
        after_launch(code);
        shc_nccl_unlock();
    }
}

/* ---- NCCL's functions ---- */

ncclResult_t shc_wrap_ncclGroupStart(const void *caller, shc_real_ncclGroupStart *real)
{
    (void)caller;
    ncclResult_t code = real();
    group.depth += code == ncclSuccess;
    return code;
}

ncclResult_t shc_wrap_ncclGroupEnd(const void *caller, shc_real_ncclGroupEnd *real)
{
    (void)caller;
    if (group.depth == 0 || --group.depth > 0) {
        return real();
    }
    shc_nccl_lock();
    before_launch(true);
    shc_nccl_unlock();
    ncclResult_t code = real();
    shc_nccl_lock();
    after_launch(code);
    shc_nccl_adopt();
    shc_nccl_unlock();
    return code;
}

/* It ends the group, and launches nothing. */
ncclResult_t shc_wrap_ncclGroupSimulateEnd(const void *caller, shc_real_ncclGroupSimulateEnd *real,
                                           ncclSimInfo_t *estimate)
{
    (void)caller;
    if (group.depth > 0 && --group.depth == 0) {
        shc_nccl_lock();
        after_launch(ncclInProgress);
        shc_nccl_unlock();
    }
    return real(estimate);
}

static shc_batch *find_in_progress(const shc_nccl_comm *comm, uint64_t launch)
{
    shc_batch *batch = comm->newest;
    return batch != NULL && batch->phase == SHC_BATCH_IN_PROGRESS && batch->launch == launch ? batch
                                                                                             : NULL;
}

/* One thread of NCCL's launches a whole group. Only the thread that made the calls can mark their
 * end: a stream may be its own, and is sure to exist only until it has heard the news. */
static void hear_of_launch(uint64_t launch)
{
    for (shc_nccl_comm *comm = shc_nccl_comms, *next; comm != NULL; comm = next) {
        shc_batch *batch = find_in_progress(comm, launch);
        next = comm->next;
        if (batch != NULL && batch->thread == group.thread) {
            comm->users++;
            batch->phase = SHC_BATCH_LAUNCHING;
            check_again(batch);
            mark_end(batch);
            next = comm->next;
            shc_nccl_release(comm);
        } else if (batch != NULL) {
            batch->may_be_over = true;
        }
    }
}

ncclResult_t shc_wrap_ncclCommGetAsyncError(const void *caller,
                                            shc_real_ncclCommGetAsyncError *real, ncclComm_t handle,
                                            ncclResult_t *state)
{
    (void)caller;
    ncclResult_t code = real(handle, state);
    if (code != ncclSuccess || *state == ncclInProgress) {
        return code;
    }
    shc_nccl_lock();
    shc_nccl_adopt();
    shc_nccl_comm *comm = shc_nccl_find(handle);
    if (comm != NULL && *state != ncclSuccess) {
        comm->users++;
        shc_nccl_heed_error(comm, *state);
        shc_nccl_release(comm);
    } else if (comm != NULL && comm->newest != NULL &&
               comm->newest->phase == SHC_BATCH_IN_PROGRESS) {
        hear_of_launch(comm->newest->launch);
    }
    shc_nccl_unlock();
    return code;
}
