/* Classifies a call's buffers, and holds the call until it may start. */
#include "engine/gate.h"

#include <unistd.h>

#include "base/dtype.h"
#include "engine/comm.h"

/* ---- What the buffers are ---- */

typedef struct census {
    shc_allocation leader; /* of the class that is farthest from pageable memory */
    const char *leader_name;
    const char *pageable_name; /* or NULL */
} census;

static shc_status count_buffer(census *c, const char *name, const char *data, size_t bytes)
{
    shc_allocation found;
    if (bytes == 0 || data == NULL) {
        return SHC_OK;
    }
    SHC_TRY(shc_gpu_look_up(data, &found));
    if (found.is_exportable && bytes > found.bytes - (size_t)(data - found.base)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s should hold %zu bytes, but its allocation on GPU %d ends after %zu",
                        name, bytes, found.ordinal, found.bytes - (size_t)(data - found.base));
    }
    if (found.class == SHC_CLASS_DEVICE && c->leader.class == SHC_CLASS_DEVICE &&
        found.ordinal != c->leader.ordinal) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is on GPU %d, but %s is on GPU %d", c->leader_name,
                        c->leader.ordinal, name, found.ordinal);
    }
    if (shc_is_of_other_context(&found,
                                c->leader.class == SHC_CLASS_DEVICE ? c->leader.context : NULL)) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is in another CUDA context than %s", name,
                        c->leader_name);
    }
    if (found.class > c->leader.class ||
        (found.class == SHC_CLASS_DEVICE && c->leader.context == NULL)) {
        c->leader = found;
        c->leader_name = name;
    }
    c->pageable_name = found.class == SHC_CLASS_PAGEABLE ? name : c->pageable_name;
    return SHC_OK;
}

static shc_status take_census(const shc_request *request, census *c)
{
    const shc_blocks *blocks = &request->blocks;
    const shc_comm *comm = request->comm;
    size_t input_bytes = shc_dtype_bytes(request->signature.dtype);
    size_t output_bytes = shc_dtype_bytes(request->signature.output_dtype);
    for (const shc_buffer *part = blocks->parts; part < blocks->parts + blocks->part_count;
         part++) {
        size_t sent = shc_block_start_in(blocks, SHC_INPUT, part, comm->ranks);
        size_t received = shc_block_start_in(blocks, SHC_OUTPUT, part, comm->ranks);
        size_t own = blocks->part_count > 1 ? part->count : shc_block_elements(blocks, comm->rank);
        SHC_TRY(count_buffer(c, "send", part->send,
                             (blocks->is_whole[SHC_INPUT] ? sent : own) * input_bytes));
        SHC_TRY(count_buffer(c, "recv", part->recv,
                             (blocks->is_whole[SHC_OUTPUT] ? received : own) * output_bytes));
    }
    return SHC_OK;
}

static shc_status check_reach(const census *c, const shc_gpu *gpu)
{
    if (c->leader.class == SHC_CLASS_DEVICE && c->leader.ordinal != shc_gpu_ordinal(gpu)) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is on GPU %d, but options->stream is on GPU %d",
                        c->leader_name, c->leader.ordinal, shc_gpu_ordinal(gpu));
    }
    if (shc_is_of_other_context(&c->leader, shc_gpu_context(gpu))) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is in another CUDA context than options->stream",
                        c->leader_name);
    }
    return SHC_OK;
}

/* A call that is refused must not leave the communicator with its context. */
static shc_status bind_gpu(shc_comm *comm, const census *c, void *context)
{
    if (c->pageable_name != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s is memory of a GPU, but %s is host memory that a GPU cannot reach: "
                        "pin it, or put both in one place",
                        c->leader_name, c->pageable_name);
    }
    if (context == NULL) {
        return shc_fail(SHC_ERR_STATE, "%s is on GPU %d, which has no context", c->leader_name,
                        c->leader.ordinal);
    }
    shc_gpu *gpu;
    SHC_TRY(shc_gpu_acquire(context, &gpu));
    shc_status status = check_reach(c, gpu);
    status = status == SHC_OK ? shc_comm_bind_gpu(comm, context) : status;
    shc_gpu_release(gpu);
    return status;
}

static shc_status prepare(shc_request *request, void *stream)
{
    census c = {.leader.class = SHC_CLASS_PAGEABLE};
    void *context;
    SHC_TRY(take_census(request, &c));
    if (c.leader.class == SHC_CLASS_PAGEABLE) {
        return SHC_OK;
    }
    shc_gate *gate = &request->gate;
    gate->uses_gpu = c.leader.class != SHC_CLASS_PINNED;
    SHC_TRY(shc_gpu_find_context(stream, &c.leader, &context));
    SHC_TRY(gate->uses_gpu ? bind_gpu(request->comm, &c, context) : SHC_OK);
    gate->is_open = context == NULL;
    return gate->is_open ? SHC_OK : shc_mark_place(&gate->ready, context, stream);
}

shc_status shc_gate_prepare(shc_request *request, const shc_call *call)
{
    request->gate = (shc_gate){.is_open = true, .ready = request->gate.ready, .awaited_mate = -1};
    if (call->is_internal || !shc_gpu_has_driver()) {
        return SHC_OK;
    }
    shc_status status = prepare(request, request->blocks.stream);
    return status == SHC_OK
               ? SHC_OK
               : shc_fail(status, "%s: %s", shc_call_name(call->kind), shc_last_error());
}

/* ---- Meeting the host-mates ---- */

static void announce(shc_comm *comm, uint64_t call)
{
    shc_board *board = shc_shm_own_board(&comm->shm);
    atomic_store(&board->gpu.calls[comm->gpu.calls++ % 2], call);
    atomic_store(&board->reached, call);
    shc_shm_ring_all(&comm->shm);
}

/* A mate cannot get past another call on device memory while this rank is at this one. */
static bool is_on_gpu(const shc_board *board, uint64_t call)
{
    return atomic_load(&board->gpu.calls[0]) == call || atomic_load(&board->gpu.calls[1]) == call;
}

static void try_ipc(shc_comm *comm)
{
    bool has_mapped = true;
    comm->gpu.lends = comm->settings.cuda_ipc == SHC_IPC_BUFFERS;
    for (int mate = 0; mate < comm->shm.size && has_mapped; mate++) {
        const shc_export *export = &comm->shm.mates[mate].board->gpu.scratch;
        has_mapped = shc_shares_map(comm, &comm->gpu.scratch, mate, export);
        comm->gpu.lends &= mate == comm->shm.self || export->pid != getpid();
    }
    atomic_store(&shc_shm_own_board(&comm->shm)->gpu.has_mapped, has_mapped ? 1 : -1);
    shc_shm_ring_all(&comm->shm);
    comm->gpu.ipc = SHC_IPC_TRIED;
}

/* Returns a mate that has yet to try it, or -1. All do so in the same call. */
static int settle_ipc(shc_comm *comm)
{
    if (comm->gpu.ipc == SHC_IPC_UNTRIED) {
        try_ipc(comm);
    }
    bool is_common = true;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        int has_mapped = atomic_load(&comm->shm.mates[mate].board->gpu.has_mapped);
        if (has_mapped == 0) {
            return mate;
        }
        is_common &= has_mapped > 0;
    }
    comm->gpu.scratch.is_common = is_common;
    comm->gpu.ipc = SHC_IPC_SETTLED;
    return -1;
}

/* Returns a mate that is awaited, or -1. Once IPC has failed there is nothing left to learn. */
static int meet(shc_comm *comm, shc_gate *gate, uint64_t call)
{
    if (comm->gpu.ipc == SHC_IPC_SETTLED && !comm->gpu.scratch.is_common) {
        return -1;
    }
    bool all_use_gpu = true;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        const shc_board *board = comm->shm.mates[mate].board;
        if (atomic_load(&board->reached) < call) {
            return mate;
        }
        all_use_gpu &= is_on_gpu(board, call);
    }
    int awaited = all_use_gpu && comm->gpu.ipc != SHC_IPC_SETTLED ? settle_ipc(comm) : -1;
    gate->stays_on_gpu = all_use_gpu && comm->gpu.scratch.is_common;
    return awaited;
}

shc_status shc_gate_try(shc_request *request, bool *moved)
{
    shc_comm *comm = request->comm;
    shc_gate *gate = &request->gate;
    if (gate->uses_gpu && !gate->is_announced) {
        announce(comm, request->signature.sequence);
        gate->is_announced = *moved = true;
    }
    int mate = gate->uses_gpu ? meet(comm, gate, request->signature.sequence) : -1;
    bool is_ready;
    SHC_TRY(shc_comm_poll_mark(comm, gate->ready, &is_ready));
    gate->awaited_mate = is_ready ? mate : -1;
    gate->is_open = is_ready && mate < 0;
    *moved |= gate->is_open;
    return SHC_OK;
}
