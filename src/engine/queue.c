/* Deals the waves of a communicator's requests out to its lanes. */
#include "engine/queue.h"

#include <stdlib.h>

#include "engine/comm.h"
#include "engine/express.h"
#include "engine/progress.h"

static void end_oldest(shc_queue *queue, shc_status status)
{
    shc_request *request = queue->oldest;
    queue->oldest = request->next;
    request->status = status;
    request->done = true;
    if (request->counts_for != NULL) { /* nobody waits for it */
        shc_queue_keep_spare(queue, request);
    }
}

static shc_status end_well(shc_comm *comm)
{
    const shc_request *request = comm->queue.oldest;
    if (request->counts_for != NULL) {
        SHC_TRY(shc_counts_settle(request->counts_for));
    } else {
        shc_recorder_end(comm->engine->recorder, comm->watch.timer.entry, request->number);
    }
    end_oldest(&comm->queue, SHC_OK);
    return SHC_OK;
}

static shc_status run(shc_comm *comm, shc_lane *lane, bool *moved)
{
    shc_request *request = lane->request;
    SHC_TRY(shc_lane_advance(comm, lane, moved));
    request->waves_ended += lane->request == NULL;
    return SHC_OK;
}

/* The lane of the next wave, if that is free to start. */
static shc_lane *next_lane(shc_comm *comm)
{
    shc_lane *lane = &comm->lanes[comm->queue.waves % SHC_LANES];
    const shc_request *starting = comm->queue.starting;
    bool is_free = starting != NULL && starting->gate.is_open && !starting->lacks_counts &&
                   lane->request == NULL && shc_shm_lane_holder(&comm->shm, lane->index) < 0;
    return is_free ? lane : NULL;
}

static void show_reached(const shc_comm *comm, const shc_request *request)
{
    atomic_store_explicit(&shc_shm_own_board(&comm->shm)->reached, request->signature.sequence,
                          memory_order_release);
}

static void count_wave(shc_queue *queue, shc_request *request)
{
    queue->waves++;
    if (++request->waves_started == request->plan.waves) {
        queue->starting = request->next;
    }
}

static shc_status start_wave(shc_comm *comm, shc_lane *lane, bool *moved)
{
    shc_request *request = comm->queue.starting;
    if (request->waves_started == 0) {
        shc_recorder_start(comm->engine->recorder, request->number);
    }
    if (request->waves_started == 0 && request->counts_for == NULL) {
        show_reached(comm, request);
    }
    shc_lane_start(comm, lane, request);
    count_wave(&comm->queue, request);
    shc_shm_prepare_lane(&comm->shm, (int)(comm->queue.waves % SHC_LANES));
    *moved = true;
    return run(comm, lane, moved);
}

/* An express call makes no pass, so it must not pass over an alarm, or keep other work waiting. */
shc_lane *shc_queue_begin_express(shc_comm *comm, const shc_request *request)
{
    bool may = request->is_express && comm->queue.oldest == request &&
               shc_express_takes_buffers(request) &&
               atomic_load(&shc_shm_own_board(&comm->shm)->alarm) == 0 &&
               !shc_progress_has_other_work(comm);
    shc_lane *lane = may ? next_lane(comm) : NULL;
    if (lane != NULL) {
        show_reached(comm, request);
        shc_express_send(comm, lane, request);
    }
    return lane;
}

void shc_queue_end_express(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    bool has_ended = shc_express_finish(comm, lane, request);
    count_wave(&comm->queue, request);
    shc_watch_moved(comm);
    if (has_ended) {
        shc_recorder_end(comm->engine->recorder, comm->watch.timer.entry, request->number);
        end_oldest(&comm->queue, SHC_OK);
    }
}

shc_status shc_queue_advance(shc_comm *comm, bool *moved)
{
    shc_queue *queue = &comm->queue;
    for (unsigned age = 0; age < SHC_LANES; age++) { /* oldest first */
        shc_lane *lane = &comm->lanes[(queue->waves + age) % SHC_LANES];
        if (lane->request != NULL) {
            SHC_TRY(run(comm, lane, moved));
        }
    }
    if (queue->starting != NULL && !queue->starting->gate.is_open) {
        SHC_TRY(shc_gate_try(queue->starting, moved));
    }
    shc_lane *lane;
    for (int started = 0; started < SHC_LANES && (lane = next_lane(comm)) != NULL; started++) {
        SHC_TRY(start_wave(comm, lane, moved));
    }
    while (queue->oldest != NULL && queue->oldest->waves_ended == queue->oldest->plan.waves) {
        SHC_TRY(end_well(comm));
    }
    return SHC_OK;
}

void shc_queue_fail(shc_comm *comm, shc_status status)
{
    for (int lane = 0; lane < SHC_LANES; lane++) {
        shc_lane_abandon(comm, &comm->lanes[lane]);
    }
    while (comm->queue.oldest != NULL) {
        end_oldest(&comm->queue, status);
    }
    comm->queue.starting = NULL;
}

void shc_queue_free(shc_queue *queue)
{
    while (queue->made != NULL) {
        shc_request *request = queue->made;
        queue->made = request->made_next;
        shc_blocks_free(&request->blocks);
        free(request->counts);
        shc_mark_free(request->gate.ready);
        free(request);
    }
    free(queue->extents.items);
}
