/* A communicator's batches, in the order in which NCCL runs them, and what the record says of each.
 */
#include <stdlib.h>

#include "diag/recorder/flows.h"
#include "preload/nccl/parts.h"

enum {
    MOST_BACKLOG = 1 << 14
};

static bool is_message(const shc_nccl_call *call)
{
    return call->pattern == SHC_PATTERN_SEND || call->pattern == SHC_PATTERN_RECEIVE;
}

static unsigned bin_of(const shc_nccl_comm *comm)
{
    return SHC_TAGGED_BINS + comm->id % (SHC_FLOW_BINS - SHC_TAGGED_BINS);
}

/* ---- Events ---- */

CUevent shc_queue_take_event(shc_nccl_comm *comm)
{
    shc_event_pool *pool = comm->pool;
    return pool->count > 0 ? pool->events[--pool->count] : NULL;
}

static void give_back(shc_event_pool *pool, CUevent event)
{
    if (event != NULL &&
        shc_reserve(&pool->events, &pool->capacity, pool->count + 1, sizeof(CUevent)) == SHC_OK) {
        pool->events[pool->count++] = event;
    }
}

static void free_batch(shc_batch *batch)
{
    for (size_t i = 0; i < batch->stream_count; i++) {
        give_back(batch->comm->pool, batch->starts[i]);
    }
    give_back(batch->comm->pool, batch->end);
    free(batch->calls);
    free(batch);
}

/* ---- Enqueued ---- */

/* NCCL refuses the others, so they are never posted. */
static bool has_valid_ranks(const shc_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->calls[i].rank < 0 || batch->calls[i].rank >= batch->comm->size) {
            return false;
        }
    }
    return true;
}

static bool post(shc_batch *batch)
{
    shc_nccl_comm *comm = batch->comm;
    if (!has_valid_ranks(batch)) {
        shc_nccl_drop(comm);
        return false;
    }
    for (shc_nccl_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        if (is_message(call)) {
            call->signature.root = comm->members[call->rank];
            call->number = shc_circle_log(&comm->circle, &call->signature, call->site, false);
        } else {
            call->number = shc_circle_post(&comm->circle, &call->signature, call->site, false);
            shc_nccl_note_post(comm, call->signature.sequence);
        }
    }
    shc_poller_wake();
    return true;
}

void shc_queue_post_backlog(shc_nccl_comm *comm)
{
    for (shc_batch *batch = comm->oldest; batch != NULL && post(batch);) {
        batch = batch->next;
    }
}

void shc_queue_add(shc_batch *batch)
{
    shc_nccl_comm *comm = batch->comm;
    /* NCCL is done with that one, or the program could not go on. But we were not told when. */
    if (comm->newest != NULL && comm->newest->phase == SHC_BATCH_IN_PROGRESS) {
        comm->newest->phase = SHC_BATCH_LAUNCHED;
    }
    *(comm->newest != NULL ? &comm->newest->next : &comm->oldest) = batch;
    comm->newest = batch;
    batch->is_queued = true;
    shc_courier_hurry(comm);
    if (comm->stage == SHC_NCCL_WATCHED) {
        post(batch);
    } else if (++comm->backlog > MOST_BACKLOG) {
        shc_set_error("its ranks have not met after %d calls", MOST_BACKLOG);
        shc_nccl_give_up(comm);
    }
}

void shc_queue_land(shc_batch *batch, shc_batch_phase phase)
{
    batch->phase = phase;
    if (!batch->is_queued) {
        free_batch(batch);
    }
}

/* ---- Started and ended ---- */

static shc_flow *flow_of(const shc_nccl_comm *comm, const shc_nccl_call *call)
{
    return shc_record_flow(shc_guest_record(), comm->members[call->rank]);
}

void shc_queue_start(shc_nccl_comm *comm)
{
    shc_batch *batch = comm->oldest;
    for (size_t i = 0; !batch->has_started && i < batch->count; i++) {
        const shc_nccl_call *call = &batch->calls[i];
        shc_circle_start(&comm->circle, call->number, call->signature.sequence);
        if (call->pattern == SHC_PATTERN_SEND) {
            flow_of(comm, call)->sent[bin_of(comm)]++;
        } else if (call->pattern == SHC_PATTERN_RECEIVE) {
            flow_of(comm, call)->expected[bin_of(comm)]++;
        }
    }
    batch->has_started = true;
}

static void remove_oldest(shc_nccl_comm *comm)
{
    shc_batch *batch = comm->oldest;
    for (size_t i = 0; batch->has_started && i < batch->count; i++) {
        if (batch->calls[i].pattern == SHC_PATTERN_RECEIVE) {
            flow_of(comm, &batch->calls[i])->expected[bin_of(comm)]--;
        }
    }
    comm->oldest = batch->next;
    comm->newest = comm->oldest != NULL ? comm->newest : NULL;
    batch->is_queued = false;
    if (batch->phase != SHC_BATCH_LAUNCHING) {
        free_batch(batch);
    }
}

void shc_queue_end(shc_nccl_comm *comm)
{
    const shc_batch *batch = comm->oldest;
    shc_waiter_end(&comm->waiter);
    shc_queue_start(comm);
    for (const shc_nccl_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        shc_circle_end(&comm->circle, call->number, call->signature.sequence);
        if (call->pattern == SHC_PATTERN_RECEIVE) {
            flow_of(comm, call)->received[bin_of(comm)]++;
        }
    }
    remove_oldest(comm);
}

void shc_queue_clear(shc_nccl_comm *comm)
{
    while (comm->oldest != NULL) {
        remove_oldest(comm);
    }
}

/* ---- What a batch waits for ---- */

static bool needs_all(const shc_nccl_comm *comm, const shc_nccl_call *call)
{
    bool has_data = call->signature.count > 0 || call->signature.kind == SHC_FOREIGN_BARE;
    return has_data && (call->pattern == SHC_PATTERN_ALL ||
                        (call->pattern == SHC_PATTERN_TO_ROOT && call->rank == comm->rank));
}

/* If there are too many to list, the flows show them. */
static void add_want(const shc_nccl_comm *comm, const shc_nccl_call *call, shc_guest_wait *wait)
{
    uint32_t bins = 1U << bin_of(comm);
    if (wait->want_count == SHC_MOST_WANTS) {
        wait->wants[0].peer = -1;
    } else {
        wait->wants[wait->want_count++] =
            (shc_want){comm->members[call->rank], bins, call->pattern == SHC_PATTERN_SEND};
    }
}

static void describe_wait(shc_nccl_comm *comm, shc_guest_wait *wait)
{
    const shc_batch *batch = comm->oldest;
    const shc_nccl_call *shown = NULL;
    const shc_nccl_call *message = NULL;
    *wait = (shc_guest_wait){.circle = &comm->circle, .awaited = -1, .tag = -1};
    for (const shc_nccl_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        shown = needs_all(comm, call) ? call : shown;
        if (is_message(call)) {
            message = message != NULL ? message : call;
            add_want(comm, call, wait);
        }
    }
    if (message != NULL) {
        wait->manner = batch->count > 1 ? SHC_WAITS_FOR_ALL_FLOWS : SHC_WAITS_FOR_ANY_WANT;
        shown = shown != NULL ? shown : message;
    } else if (shown == NULL) {
        shown = &batch->calls[batch->count - 1];
        wait->manner = SHC_MAY_WAIT_FOR_CALL;
        if (shown->pattern == SHC_PATTERN_FROM_ROOT && shown->rank != comm->rank &&
            shown->signature.count > 0) {
            wait->awaited = comm->members[shown->rank];
        }
    }
    wait->site = shown->site;
    wait->number = shown->number;
    wait->sequence = shown->signature.sequence;
    if (shown == message) { /* which of a group's is missing cannot be seen from outside */
        wait->function =
            batch->count > 1 ? "a group of sends and receives" : message->signature.label;
    }
}

void shc_queue_show_wait(shc_nccl_comm *comm)
{
    const shc_batch *batch = comm->oldest;
    if (batch->may_be_over) {
        shc_waiter_end(&comm->waiter);
    } else if (atomic_load_explicit(&comm->waiter.state, memory_order_relaxed) == 0) {
        describe_wait(comm, &comm->waiter.wait);
        comm->waiter.thread = batch->thread;
        shc_waiter_begin(&comm->waiter, SHC_WAITING_BLOCKED);
    }
}
