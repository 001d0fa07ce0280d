/* Runs the steps of a wave. A step that is blocked changes nothing, and is tried again. */
#include "engine/lane.h"

#include <string.h>

#include "engine/comm.h"
#include "engine/gpu_steps.h"

_Static_assert(sizeof(shc_signature) <= SHC_CELL_HEADER_BYTES, "a header must fit before its data");

static void load_wave(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    const shc_program *program = request->program;
    const shc_schedule *schedule = program->schedule;
    /* Its place in the program. A message's program runs on one track at a time. */
    size_t place = (size_t)lane->index % SHC_LANES;
    lane->request = request;
    lane->step = schedule->steps;
    lane->end = schedule->steps + schedule->step_count;
    lane->transfers = program->transfers + place * (size_t)schedule->transfer_count;
    shc_slice_next(&lane->slice, request, program->views + place * (size_t)schedule->value_count);
    lane->slice.device = request->gate.uses_gpu ? &comm->gpu.lanes[lane->index] : &comm->device;
}

void shc_lane_start(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    load_wave(comm, lane, request);
    shc_shm_own_board(&comm->shm)->calls[lane->channel] = request->signature;
}

static const shc_value *value_of(const shc_lane *lane)
{
    return &lane->slice.schedule->values[lane->step->value];
}

static size_t twin_offset(const shc_lane *lane)
{
    return shc_lane_cell_offset(lane, &lane->request->plan, (size_t)value_of(lane)->cell);
}

char *shc_lane_twin(const shc_lane *lane)
{
    const shc_comm *comm = lane->request->comm;
    return shc_lane_scratch_of(comm, lane, comm->shm.self) + twin_offset(lane);
}

static bool uses_gpu(const shc_lane *lane)
{
    return lane->slice.device->stream != NULL;
}

bool shc_lane_goes_direct(const shc_comm *comm, const shc_lane *lane)
{
    return lane->request->gate.stays_on_gpu && comm->gpu.goes_direct;
}

/* Clears *is_idle while the lane's stream has work. */
static shc_status poll_stream(shc_comm *comm, const shc_lane *lane, bool *is_idle)
{
    return uses_gpu(lane) ? shc_comm_poll_device(comm, lane->slice.device, is_idle) : SHC_OK;
}

static shc_mate *mate_of(const shc_comm *comm, const shc_lane *lane)
{
    return &comm->shm.mates[shc_comm_mate(comm, lane->step->peer)];
}

/* A message to another host is the call's signature, followed by the value. */
static char *header_of(const shc_lane *lane)
{
    return shc_lane_twin(lane) - sizeof(shc_signature);
}

static size_t message_bytes(const shc_lane *lane)
{
    return sizeof(shc_signature) + shc_slice_bytes(&lane->slice, lane->step->value);
}

static shc_status start_transfer(shc_comm *comm, const shc_lane *lane)
{
    const shc_step *step = lane->step;
    bool is_direct = shc_lane_goes_direct(comm, lane);
    char *message = is_direct ? shc_lane_view(lane)->base - sizeof(shc_signature) : header_of(lane);
    return (step->sending ? shc_comm_send : shc_comm_receive)(
        comm, step->peer, lane->channel, is_direct ? comm->gpu.gpu : NULL, message,
        message_bytes(lane), &lane->transfers[step->transfer]);
}

static void view_own_cells(const shc_comm *comm, const shc_lane *lane)
{
    *shc_lane_view(lane) = (shc_view){.base = shc_lane_twin(lane), .region = SHC_REGION_SCRATCH};
    if (lane->request->gate.stays_on_gpu) {
        shc_lane_view(lane)->base =
            shc_share_base(&comm->gpu.scratch, comm->shm.self) + twin_offset(lane);
        shc_lane_view(lane)->region = SHC_REGION_GPU_SCRATCH;
    }
}

/* The steps before the first wait or computation only stage and send, and none of them has lent. */
void shc_lane_take_over(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    load_wave(comm, lane, request);
    for (; lane->step->kind == SHC_STEP_STAGE || lane->step->kind == SHC_STEP_SEND ||
           lane->step->kind == SHC_STEP_RECEIVE;
         lane->step++) {
        if (lane->step->kind == SHC_STEP_STAGE) {
            view_own_cells(comm, lane);
        }
    }
}

static bool may_lend(const shc_comm *comm, const shc_lane *lane)
{
    return (comm->heap.region_count > 0 || uses_gpu(lane)) &&
           shc_slice_bytes(&lane->slice, lane->step->value) > SHC_MOST_UNLENT_BYTES &&
           !(lane->slice.schedule->lends_only_apart && lane->request->blocks.is_in_place);
}

static bool lend(shc_comm *comm, const shc_lane *lane)
{
    shc_view view = {0};
    size_t bytes;
    if (!may_lend(comm, lane) || !shc_slice_view_source(&lane->slice, lane->step, &view, &bytes)) {
        return false;
    }
    int source = lane->slice.schedule->inputs[lane->step->first_input];
    view.region = uses_gpu(lane) ? SHC_REGION_SCRATCH : shc_heap_find(comm, view.base, bytes);
    bool is_lent =
        uses_gpu(lane) ? shc_gpu_lend(comm, lane, source, &view, bytes) : view.region >= 0;
    *shc_lane_view(lane) = view;
    return is_lent;
}

static void compute(shc_comm *comm, shc_lane *lane)
{
    if (lane->step->may_lend && lend(comm, lane)) {
        return;
    }
    if (value_of(lane)->place == SHC_PLACE_SCRATCH) {
        view_own_cells(comm, lane);
    }
    if (value_of(lane)->exported && !uses_gpu(lane)) {
        memcpy(header_of(lane), &lane->request->signature, sizeof(shc_signature));
    }
    shc_slice_compute(&lane->slice, lane->step);
}

/* The start of what a letter's offset counts from. For a loan, that is in the lender's process. */
static char *region_base(const shc_comm *comm, const shc_lane *lane, int region, int mate)
{
    if (region == SHC_REGION_SCRATCH) {
        return shc_lane_scratch_of(comm, lane, mate);
    }
    if (region <= SHC_REGION_LOAN) {
        const shc_board *board = comm->shm.mates[mate].board;
        return shc_export_base(&board->gpu.loans[lane->index][SHC_REGION_LOAN - region]);
    }
    return region >= 0 ? shc_heap_base(comm, region, mate)
                       : shc_share_base(&comm->gpu.scratch, mate);
}

static bool post_letter(const shc_comm *comm, const shc_lane *lane)
{
    shc_channel *channel = &mate_of(comm, lane)->channels[lane->channel];
    if (!shc_channel_is_free(channel)) {
        return false;
    }
    const shc_view *view = shc_lane_view(lane);
    shc_letter *letter = channel->outgoing;
    size_t bytes = shc_slice_bytes(&lane->slice, lane->step->value);
    letter->digest = lane->request->digest;
    letter->is_receipt = false;
    if (bytes <= sizeof letter->payload && !lane->request->gate.stays_on_gpu) {
        letter->region = SHC_REGION_LETTER;
        shc_device_copy(&comm->device, letter->payload, view->base, bytes);
    } else {
        letter->region = view->region;
        letter->offset =
            (uint64_t)(view->base - region_base(comm, lane, view->region, comm->shm.self));
        letter->spread = view->spread;
    }
    lane->transfers[lane->step->transfer].handle = shc_channel_post(channel);
    return true;
}

/* Clears *has_come unless it has. */
static shc_status await_letter(shc_comm *comm, const shc_lane *lane, bool *has_come)
{
    const shc_mate *mate = mate_of(comm, lane);
    const shc_letter *letter = shc_channel_peek(&mate->channels[lane->channel]);
    *has_come = letter != NULL && letter->digest == lane->request->digest;
    if (!*has_come) {
        if (letter != NULL) {
            shc_watch_stranger(comm, &lane->request->signature, &mate->board->calls[lane->channel],
                               lane->step->peer);
        }
        return SHC_OK;
    }
    shc_view *view = shc_lane_view(lane);
    if (letter->region == SHC_REGION_LETTER) {
        *view = (shc_view){.base = (char *)letter->payload, .region = SHC_REGION_LETTER};
        return SHC_OK;
    }
    int index = shc_comm_mate(comm, lane->step->peer);
    *view = (shc_view){.base = region_base(comm, lane, letter->region, index),
                       .region = letter->region,
                       .spread = letter->spread};
    if (uses_gpu(lane) && shc_region_is_lent(letter->region)) {
        SHC_TRY(shc_gpu_borrow(comm, lane, index, view));
    }
    view->base += letter->offset;
    return SHC_OK;
}

static shc_status release_letter(shc_comm *comm, const shc_lane *lane)
{
    shc_mate *mate = mate_of(comm, lane);
    if (mate->channels[lane->channel].borrowed != NULL) {
        shc_gpu_unmap(comm->gpu.gpu, &mate->channels[lane->channel].borrowed, true);
    }
    shc_channel_release(&mate->channels[lane->channel]);
    /* A mate whose call has failed has given its buffer back to its program. It says so before it
     * does, and the release keeps this look after the reading. */
    if (shc_region_is_lent(shc_lane_view(lane)->region) &&
        atomic_load(&mate->board->status) != SHC_OK) {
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
        memcpy(&theirs, header_of(lane), sizeof theirs);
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

static shc_status await_message_for_gpu(shc_comm *comm, shc_lane *lane, bool *done)
{
    *done = lane->transfers[lane->step->transfer].state != SHC_TRANSFER_ACTIVE;
    SHC_TRY(*done ? shc_gpu_fetch_header(comm, lane, done) : SHC_OK);
    *done = *done && await_message(comm, lane);
    if (*done) {
        shc_gpu_accept_message(comm, lane);
    }
    return SHC_OK;
}

static shc_status await(shc_comm *comm, shc_lane *lane, bool *done)
{
    const shc_step *step = lane->step;
    if (!step->sending && !step->remote) {
        return await_letter(comm, lane, done);
    }
    if (!step->sending && uses_gpu(lane)) {
        return await_message_for_gpu(comm, lane, done);
    }
    *done = step->remote
                ? await_message(comm, lane)
                : (step->only_if_lent && !shc_region_is_lent(shc_lane_view(lane)->region)) ||
                      shc_channel_is_released(&mate_of(comm, lane)->channels[lane->channel],
                                              (uint32_t)lane->transfers[step->transfer].handle);
    return SHC_OK;
}

static shc_status send_value(shc_comm *comm, shc_lane *lane, bool *done)
{
    if (lane->step->remote) {
        SHC_TRY(uses_gpu(lane) ? shc_gpu_prepare_send(comm, lane, done) : SHC_OK);
        return *done ? start_transfer(comm, lane) : SHC_OK;
    }
    SHC_TRY(poll_stream(comm, lane, done));
    *done = *done && post_letter(comm, lane);
    return SHC_OK;
}

static shc_status receive_message(shc_comm *comm, shc_lane *lane, bool *done)
{
    SHC_TRY(poll_stream(comm, lane, done));
    if (!*done) {
        return SHC_OK;
    }
    view_own_cells(comm, lane);
    return start_transfer(comm, lane);
}

/* Clears *done if the step is blocked. */
static shc_status try_step(shc_comm *comm, shc_lane *lane, bool *done)
{
    switch (lane->step->kind) {
    case SHC_STEP_SEND:
        return send_value(comm, lane, done);
    case SHC_STEP_RECEIVE:
        return lane->step->remote ? receive_message(comm, lane, done) : SHC_OK;
    case SHC_STEP_AWAIT:
        return await(comm, lane, done);
    case SHC_STEP_RELEASE:
        SHC_TRY(poll_stream(comm, lane, done));
        return *done ? release_letter(comm, lane) : SHC_OK;
    default:
        compute(comm, lane);
        return SHC_OK;
    }
}

shc_status shc_lane_advance(shc_comm *comm, shc_lane *lane, bool *moved)
{
    bool done = true;
    for (; lane->step != lane->end; lane->step++) {
        SHC_TRY(try_step(comm, lane, &done));
        if (!done) {
            return SHC_OK;
        }
        *moved = true;
    }
    SHC_TRY(poll_stream(comm, lane, &done));
    if (done) {
        shc_lane_end_wave(lane, lane->request);
        *moved = true;
    }
    return SHC_OK;
}

void shc_lane_abandon(shc_comm *comm, shc_lane *lane)
{
    if (lane->request == NULL) {
        return;
    }
    const shc_schedule *schedule = lane->slice.schedule;
    for (int i = 0; i < schedule->transfer_count; i++) {
        if (!shc_comm_abandon(comm, &lane->transfers[i])) {
            shc_segment_lose(comm->shm.mates[comm->shm.self].segment);
        }
    }
    shc_comm_drain(comm, lane->slice.device);
    for (int mate = 0; !comm->gpu.has_lost_work && mate < comm->shm.size; mate++) {
        shc_gpu_unmap(comm->gpu.gpu, &comm->shm.mates[mate].channels[lane->channel].borrowed, true);
    }
    lane->request = NULL;
}
