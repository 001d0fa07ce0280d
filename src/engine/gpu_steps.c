/* Moves messages between a GPU and the network, and lends and borrows device memory. */
#include "engine/gpu_steps.h"

#include <string.h>

#include "engine/comm.h"

enum {
    HEADER_BYTES = sizeof(shc_signature)
};

/* ---- Messages ---- */

shc_status shc_gpu_prepare_send(shc_comm *comm, shc_lane *lane, bool *is_ready)
{
    shc_view *view = shc_lane_view(lane);
    char *twin = shc_lane_twin(lane);
    if (view->message == SHC_MESSAGE_NONE && shc_lane_goes_direct(comm, lane)) {
        shc_device_copy(lane->slice.device, view->base - HEADER_BYTES,
                        &shc_shm_own_board(&comm->shm)->calls[lane->index], HEADER_BYTES);
    } else if (view->message == SHC_MESSAGE_NONE && view->base != twin) {
        shc_device_copy(lane->slice.device, twin, view->base,
                        shc_slice_bytes(&lane->slice, lane->step->value));
    }
    if (view->message == SHC_MESSAGE_WHOLE) {
        return SHC_OK;
    }
    view->message = SHC_MESSAGE_COPYING;
    SHC_TRY(shc_comm_poll_device(comm, lane->slice.device, is_ready));
    if (*is_ready) { /* until now, the stream may have read an older value where this goes */
        memcpy(twin - HEADER_BYTES, &lane->request->signature, HEADER_BYTES);
        view->message = SHC_MESSAGE_WHOLE;
    }
    return SHC_OK;
}

shc_status shc_gpu_fetch_header(shc_comm *comm, shc_lane *lane, bool *is_ready)
{
    shc_view *view = shc_lane_view(lane);
    if (!shc_lane_goes_direct(comm, lane)) {
        return SHC_OK;
    }
    if (view->message == SHC_MESSAGE_NONE) {
        SHC_TRY(comm->shm.size > 1 ? shc_gpu_flush_network(comm->gpu.gpu) : SHC_OK);
        shc_device_copy(lane->slice.device, shc_lane_twin(lane) - HEADER_BYTES,
                        view->base - HEADER_BYTES, HEADER_BYTES);
        view->message = SHC_MESSAGE_COPYING;
    }
    return shc_comm_poll_device(comm, lane->slice.device, is_ready);
}

void shc_gpu_accept_message(shc_comm *comm, shc_lane *lane)
{
    shc_view *view = shc_lane_view(lane);
    const char *twin = shc_lane_twin(lane);
    if (view->base != twin && !shc_lane_goes_direct(comm, lane)) {
        shc_device_copy(lane->slice.device, view->base, twin,
                        shc_slice_bytes(&lane->slice, lane->step->value));
    }
    view->message = SHC_MESSAGE_WHOLE;
}

/* ---- Loans ---- */

static bool holds(const shc_allocation *allocation, const char *data, size_t bytes)
{
    return allocation->is_exportable && bytes <= allocation->bytes &&
           (uintptr_t)data - (uintptr_t)allocation->base <= allocation->bytes - bytes;
}

/* Between calls, the program may have freed the allocation and got its address again. Whatever
 * cannot be exported, such as PyTorch's expandable segments, is copied to scratch instead. */
static bool find_loan(shc_comm *comm, shc_loan *loan, uint64_t call, const char *data, size_t bytes)
{
    if (loan->call != call || !holds(&loan->allocation, data, bytes)) {
        loan->call = call;
        bool is_found = shc_gpu_look_up(data, &loan->allocation) == SHC_OK &&
                        holds(&loan->allocation, data, bytes);
        bool is_exported = loan->export.bytes != 0 && loan->export.id == loan->allocation.id;
        loan->allocation.is_exportable =
            is_found && (is_exported ||
                         shc_gpu_export(comm->gpu.gpu, &loan->allocation, &loan->export) == SHC_OK);
    }
    return loan->allocation.is_exportable;
}

bool shc_gpu_lend(shc_comm *comm, const shc_lane *lane, int source, shc_view *view, size_t bytes)
{
    shc_loan *loan = &comm->gpu.loans[source];
    if (!lane->request->gate.stays_on_gpu || !comm->gpu.lends ||
        !find_loan(comm, loan, lane->request->signature.sequence, view->base, bytes)) {
        return false;
    }
    /* A mate may be reading it for an earlier letter of this wave. */
    shc_export *shown = &shc_shm_own_board(&comm->shm)->gpu.loans[lane->index][source];
    if (memcmp(shown, &loan->export, sizeof *shown) != 0) {
        *shown = loan->export;
    }
    view->region = SHC_REGION_LOAN - source;
    return true;
}

shc_status shc_gpu_borrow(shc_comm *comm, const shc_lane *lane, int mate, shc_view *view)
{
    if (view->region >= 0) {
        return shc_segment_pin(comm->heap.regions[view->region][mate], comm->gpu.gpu);
    }
    const shc_board *board = comm->shm.mates[mate].board;
    shc_mapping **mapping = &comm->shm.mates[mate].channels[lane->index].borrowed;
    shc_status status = shc_gpu_map(
        comm->gpu.gpu, &board->gpu.loans[lane->index][SHC_REGION_LOAN - view->region], mapping);
    if (status == SHC_OK) {
        view->base = shc_mapping_base(*mapping);
        return SHC_OK;
    }
    return atomic_load(&board->status) != SHC_OK
               ? shc_fault_adopt_from_mate(comm, mate) /* and has freed the buffer since */
               : shc_fail(
                     status,
                     "cannot map a buffer of rank %d (which SHC_CUDA_IPC=buffers asks for): %s",
                     comm->job_ranks[shc_comm_mate_rank(comm, mate)], shc_last_error());
}
