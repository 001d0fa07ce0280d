/* Binds a communicator to a GPU, and waits for streams. */
#include "engine/gpu.h"

#include "base/clock.h"
#include "engine/comm.h"
#include "engine/progress.h"

#define MATES_PATIENCE_NS (5 * SHC_SECOND)

static void unbind(shc_comm *comm)
{
    shc_comm_gpu *side = &comm->gpu;
    for (size_t lane = 0; lane < SHC_COUNT_OF(side->lanes); lane++) {
        shc_stream_close(side->lanes[lane].stream);
        side->lanes[lane].stream = NULL;
    }
    shc_stream_close(side->window_device.stream);
    shc_shares_close(comm, &side->scratch);
    shc_shares_close(comm, &side->window);
    if (!side->has_lost_memory) {
        shc_gpu_release(side->gpu);
    }
    side->gpu = NULL;
}

void shc_comm_show_gpu_work(shc_comm *comm)
{
    if (comm->fault.status != SHC_OK) {
        shc_comm_drain(comm, &comm->gpu.window_device);
    }
    _Atomic bool *shown = &shc_shm_own_board(&comm->shm)->gpu.is_working;
    bool is_working = comm->fault.status == SHC_OK && shc_comm_is_busy(comm);
    if (atomic_load(shown) != is_working) {
        atomic_store(shown, is_working);
    }
}

/* After a failure they may go on having it mapped for long, so it must do that they have stopped.
 */
static bool may_use_our_memory(const shc_comm *comm, int mate)
{
    const shc_board *board = comm->shm.mates[mate].board;
    return atomic_load(comm->fault.status == SHC_OK ? &board->gpu.has_mappings
                                                    : &board->gpu.is_working);
}

/* One that has died never answers. */
static void await_mates(const shc_comm *comm)
{
    uint64_t deadline_ns = shc_now_ns() + MATES_PATIENCE_NS;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        while (may_use_our_memory(comm, mate) && shc_now_ns() < deadline_ns) {
            struct timespec nap = shc_timespec(100 * SHC_MICROSECOND);
            nanosleep(&nap, NULL);
        }
        if (may_use_our_memory(comm, mate)) {
            shc_warn("warning: rank %d frees the device memory of \"%s\" after waiting %g s for "
                     "rank %d to stop using it. If that rank goes on, its GPU may fault.",
                     comm->job_ranks[comm->rank], comm->name, shc_seconds(MATES_PATIENCE_NS),
                     comm->job_ranks[shc_comm_mate_rank(comm, mate)]);
        }
    }
}

void shc_comm_unmap_mates(shc_comm *comm)
{
    if (comm->gpu.gpu == NULL) {
        return;
    }
    shc_shares_leave_mates(comm, &comm->gpu.scratch);
    shc_shares_leave_mates(comm, &comm->gpu.window);
    if (comm->gpu.lends) { /* a mate's program may free its buffers once we have said so below */
        shc_gpu_close_kept(comm->gpu.gpu);
    }
    atomic_store(&shc_shm_own_board(&comm->shm)->gpu.has_mappings, false);
}

void shc_comm_close_gpu(shc_comm *comm)
{
    if (comm->gpu.gpu == NULL) {
        return;
    }
    for (const shc_request *made = comm->queue.made; made != NULL; made = made->made_next) {
        (void)shc_mark_drain(comm->gpu.gpu, made->gate.ready); /* a call may have timed out there */
    }
    shc_comm_unmap_mates(comm);
    await_mates(comm);
    unbind(comm);
}

shc_status shc_comm_equip_lane(shc_comm *comm, int lane)
{
    if (comm->gpu.lanes[lane].stream == NULL) {
        shc_stream *stream;
        SHC_TRY(shc_stream_open(comm->gpu.gpu, &stream));
        comm->gpu.lanes[lane] = shc_stream_device(stream);
    }
    return SHC_OK;
}

/* Letters, and values that are not in device memory, lie in the mates' segments. */
static shc_status equip(shc_comm *comm)
{
    shc_comm_gpu *side = &comm->gpu;
    for (int lane = 0; lane < SHC_LANES; lane++) {
        SHC_TRY(shc_comm_equip_lane(comm, lane));
    }
    for (int mate = 0; mate < comm->shm.size; mate++) {
        SHC_TRY(shc_segment_pin(comm->shm.mates[mate].segment, side->gpu));
    }
    if (comm->settings.cuda_ipc == SHC_IPC_OFF) {
        return SHC_OK;
    }
    return shc_shares_open(comm, &side->scratch, SHC_LANES * comm->lane_bytes,
                           &shc_shm_own_board(&comm->shm)->gpu.scratch);
}

shc_status shc_comm_bind_gpu(shc_comm *comm, void *context)
{
    shc_comm_gpu *side = &comm->gpu;
    if (side->gpu != NULL) {
        return context == shc_gpu_context(side->gpu)
                   ? SHC_OK
                   : shc_fail(SHC_ERR_ARGUMENT,
                              "\"%s\" has worked in another CUDA context, on GPU %d: make a "
                              "communicator for each",
                              comm->name, shc_gpu_ordinal(side->gpu));
    }
    SHC_TRY(shc_gpu_acquire(context, &side->gpu));
    shc_status status = equip(comm);
    if (status != SHC_OK) {
        unbind(comm);
    }
    return status;
}

shc_status shc_comm_poll_device(shc_comm *comm, const shc_device *device, bool *is_idle)
{
    SHC_TRY(shc_device_poll(device, is_idle));
    comm->gpu.polls_own |= !*is_idle;
    return SHC_OK;
}

shc_status shc_comm_poll_mark(shc_comm *comm, shc_mark *mark, bool *has_passed)
{
    SHC_TRY(shc_mark_poll(mark, has_passed));
    comm->gpu.polls_program |= !*has_passed;
    return SHC_OK;
}

bool shc_comm_polls_gpu(const shc_comm *comm)
{
    const shc_request *starting = comm->queue.starting;
    return comm->gpu.polls_own || comm->gpu.polls_program ||
           (starting != NULL && !starting->gate.is_open);
}

static bool awaits_nothing(const shc_comm *comm, const void *unused)
{
    (void)unused;
    return comm->gpu.awaited == NULL;
}

shc_status shc_comm_await_mark(shc_comm *comm, shc_mark *mark, const char *activity)
{
    comm->gpu.awaited = mark;
    comm->gpu.awaited_in = activity;
    shc_status status = shc_progress_until(comm, awaits_nothing, NULL);
    comm->gpu.awaited = NULL;
    return status;
}

void shc_comm_drain(shc_comm *comm, const shc_device *device)
{
    if (device->stream != NULL && !comm->gpu.has_lost_work && !shc_stream_drain(device->stream)) {
        comm->gpu.has_lost_memory = comm->gpu.has_lost_work = true;
        for (int mate = 0; mate < comm->shm.size; mate++) {
            shc_segment_lose(comm->shm.mates[mate].segment);
        }
    }
}
