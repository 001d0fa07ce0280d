/* Runs the steps of a wave. A step that is blocked changes nothing, and is tried again. */
#include "engine/lane.h"

#include <string.h>

#include "engine/comm.h"

/* Lending makes the call wait for its readers. Below this, a copy is quicker. */
enum {
    LEAST_LENT_BYTES = 2048
};

_Static_assert(sizeof(shc_signature) <= SHC_CELL_HEADER_BYTES, "a header must fit before its data");

void shc_lane_start(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    const shc_program *program = request->program;
    const shc_schedule *schedule = program->schedule;
    lane->request = request;
    lane->step = schedule->steps;
    lane->end = schedule->steps + schedule->step_count;
    lane->transfers = program->transfers + (size_t)lane->index * (size_t)schedule->transfer_count;
    shc_slice_next(&lane->slice, request,
                   program->views + (size_t)lane->index * (size_t)schedule->value_count);
    comm->shm.mates[comm->shm.self].board->calls[lane->index] = request->signature;
}

static const shc_value *value_of(const shc_lane *lane)
{
    return &lane->slice.schedule->values[lane->step->value];
}

static shc_view *view_of(const shc_lane *lane)
{
    return &lane->slice.views[lane->step->value];
}

static shc_mate *mate_of(const shc_comm *comm, const shc_lane *lane)
{
    return &comm->shm.mates[shc_comm_mate(comm, lane->step->peer)];
}

/* A message to another host is the call's signature, followed by the value. */
static char *message_of(const shc_lane *lane)
{
    return view_of(lane)->base - sizeof(shc_signature);
}

static size_t message_bytes(const shc_lane *lane)
{
    return sizeof(shc_signature) + shc_slice_bytes(&lane->slice, lane->step->value);
}

static void view_own_cells(const shc_lane *lane)
{
    char *cells = lane->scratch + (size_t)value_of(lane)->cell * lane->request->plan.cell_bytes;
    *view_of(lane) =
        (shc_view){.base = cells + SHC_CELL_HEADER_BYTES, .region = SHC_REGION_SCRATCH};
}

static bool lend(const shc_comm *comm, const shc_lane *lane)
{
    shc_view view;
    size_t bytes;
    if (comm->heap.region_count == 0 ||
        shc_slice_bytes(&lane->slice, lane->step->value) < LEAST_LENT_BYTES ||
        !shc_slice_view_source(&lane->slice, lane->step, &view, &bytes)) {
        return false;
    }
    view.region = shc_heap_find(comm, view.base, bytes);
    *view_of(lane) = view;
    return view.region >= 0;
}

static void compute(const shc_comm *comm, shc_lane *lane)
{
    if (lane->step->may_lend && lend(comm, lane)) {
        return;
    }
    if (value_of(lane)->place == SHC_PLACE_SCRATCH) {
        view_own_cells(lane);
    }
    if (value_of(lane)->exported) {
        memcpy(message_of(lane), &lane->request->signature, sizeof(shc_signature));
    }
    shc_slice_compute(&lane->slice, lane->step);
}

/* The start of what a letter's offset counts from. */
static char *region_base(const shc_comm *comm, int region, int mate)
{
    return region == SHC_REGION_SCRATCH ? comm->shm.mates[mate].scratch
                                        : shc_heap_base(comm, region, mate);
}

static bool post_letter(const shc_comm *comm, const shc_lane *lane)
{
    shc_channel *channel = &mate_of(comm, lane)->channels[lane->index];
    if (!shc_channel_is_free(channel)) {
        return false;
    }
    const shc_view *view = view_of(lane);
    shc_letter *letter = channel->outgoing;
    size_t bytes = shc_slice_bytes(&lane->slice, lane->step->value);
    letter->digest = lane->request->digest;
    if (bytes <= sizeof letter->payload) {
        letter->region = SHC_REGION_LETTER;
        comm->device.copy(letter->payload, view->base, bytes);
    } else {
        letter->region = view->region;
        letter->offset = (uint64_t)(view->base - region_base(comm, view->region, comm->shm.self));
        letter->spread = view->spread;
    }
    lane->transfers[lane->step->transfer].handle = shc_channel_post(channel);
    return true;
}

/* Returns whether it has come. */
static bool await_letter(shc_comm *comm, const shc_lane *lane)
{
    const shc_mate *mate = mate_of(comm, lane);
    const shc_letter *letter = shc_channel_peek(&mate->channels[lane->index]);
    if (letter == NULL) {
        return false;
    }
    if (letter->digest != lane->request->digest) {
        shc_watch_stranger(comm, &lane->request->signature, &mate->board->calls[lane->index],
                           lane->step->peer);
        return false;
    }
    if (letter->region == SHC_REGION_LETTER) {
        *view_of(lane) = (shc_view){.base = (char *)letter->payload, .region = SHC_REGION_LETTER};
    } else {
        char *base = region_base(comm, letter->region, shc_comm_mate(comm, lane->step->peer));
        *view_of(lane) = (shc_view){
            .base = base + letter->offset, .region = letter->region, .spread = letter->spread};
    }
    return true;
}

static shc_status release_letter(shc_comm *comm, const shc_lane *lane)
{
    shc_mate *mate = mate_of(comm, lane);
    shc_channel_release(&mate->channels[lane->index]);
    /* A mate whose call has failed has given its buffer back to its program. It says so before it
     * does, and the release keeps this look after the reading. */
    if (view_of(lane)->region >= 0 && atomic_load(&mate->board->status) != SHC_OK) {
        return shc_fault_adopt_from_mate(comm, shc_comm_mate(comm, lane->step->peer));
    }
    return SHC_OK;
}

/* Returns whether it has ended well. */
static bool await_message(shc_comm *comm, const shc_lane *lane)
{
    const shc_transfer *transfer = &lane->transfers[lane->step->transfer];
    bool is_done = transfer->state == SHC_TRANSFER_DONE;
    if (transfer->state == SHC_TRANSFER_ACTIVE || (is_done && lane->step->sending)) {
        return is_done;
    }
    if (transfer->state != SHC_TRANSFER_BROKEN && transfer->bytes >= sizeof(shc_signature)) {
        shc_signature theirs;
        memcpy(&theirs, message_of(lane), sizeof theirs);
        if (shc_signature_digest(&theirs) != lane->request->digest) {
            shc_watch_stranger(comm, &lane->request->signature, &theirs, lane->step->peer);
            return false;
        }
    }
    if (!is_done || transfer->bytes != message_bytes(lane)) {
        shc_watch_broken(comm, transfer, lane->step->peer);
        return false;
    }
    return true;
}

static bool await(shc_comm *comm, const shc_lane *lane)
{
    const shc_step *step = lane->step;
    if (step->remote) {
        return await_message(comm, lane);
    }
    if (!step->sending) {
        return await_letter(comm, lane);
    }
    return (step->only_if_lent && view_of(lane)->region < 0) ||
           shc_channel_is_released(&mate_of(comm, lane)->channels[lane->index],
                                   (uint32_t)lane->transfers[step->transfer].handle);
}

/* Clears *done if the step is blocked. */
static shc_status try_step(shc_comm *comm, shc_lane *lane, bool *done)
{
    const shc_step *step = lane->step;
    shc_transfer *transfer = &lane->transfers[step->transfer];
    switch (step->kind) {
    case SHC_STEP_SEND:
        if (step->remote) {
            return shc_comm_send(comm, step->peer, lane->index, message_of(lane),
                                 message_bytes(lane), transfer);
        }
        *done = post_letter(comm, lane);
        return SHC_OK;
    case SHC_STEP_RECEIVE:
        if (!step->remote) {
            return SHC_OK;
        }
        view_own_cells(lane);
        return shc_comm_receive(comm, step->peer, lane->index, message_of(lane),
                                message_bytes(lane), transfer);
    case SHC_STEP_AWAIT:
        *done = await(comm, lane);
        return SHC_OK;
    case SHC_STEP_RELEASE:
        return release_letter(comm, lane);
    default:
        compute(comm, lane);
        return SHC_OK;
    }
}

shc_status shc_lane_advance(shc_comm *comm, shc_lane *lane, bool *moved)
{
    for (; lane->step != lane->end; lane->step++) {
        bool done = true;
        SHC_TRY(try_step(comm, lane, &done));
        if (!done) {
            return SHC_OK;
        }
        *moved = true;
    }
    lane->request = NULL;
    return SHC_OK;
}

void shc_lane_abandon(shc_comm *comm, shc_lane *lane)
{
    for (int i = 0; lane->request != NULL && i < lane->slice.schedule->transfer_count; i++) {
        if (!shc_comm_abandon(comm, &lane->transfers[i])) {
            shc_segment_lose(comm->shm.mates[comm->shm.self].segment);
        }
    }
    lane->request = NULL;
}
