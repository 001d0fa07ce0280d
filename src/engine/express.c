/* Sends to every mate, looks briefly for their letters, and computes the result. */
#include "engine/express.h"

#include "base/cpu.h"
#include "base/dtype.h"
#include "engine/comm.h"
#include "kernel/copy.h"

enum {
    MOST_PAUSES = 128,      /* a few microseconds, during which nothing else moves */
    MOST_BYTES = 32 * 1024, /* in a letter. Beyond this the time saved is too little to see. */
    MOST_WATCHED_BYTES = 512
};

typedef struct exchange {
    shc_comm *comm;
    shc_lane *lane;
    const shc_request *request;
    shc_collective collective;
    const char *send;
    char *recv;
    size_t elements; /* in each letter */
    size_t bytes;
} exchange;

bool shc_express_takes_plan(const shc_placement *placement, const shc_task *task,
                            const shc_plan *plan)
{
    size_t blocks = plan->is_one_hop ? (size_t)placement->ranks : 1;
    bool is_one_exchange =
        task->collective == SHC_REDUCE_SCATTER || plan->is_one_hop ||
        (task->collective == SHC_ALL_GATHER && task->dtype == task->output_dtype);
    return placement->host_count == 1 && plan->algorithm == SHC_ALGORITHM_DIRECT &&
           is_one_exchange && plan->waves == 1 &&
           blocks * task->block_elements * shc_dtype_bytes(task->dtype) <= MOST_BYTES;
}

static size_t letter_elements(const shc_request *request)
{
    return request->plan.is_one_hop ? request->blocks.end : request->blocks.parts->count;
}

bool shc_express_takes_buffers(const shc_request *request)
{
    const shc_blocks *blocks = &request->blocks;
    size_t bytes = letter_elements(request) * shc_dtype_bytes(request->signature.dtype);
    return !blocks->uneven && blocks->part_count == 1 && !request->gate.uses_gpu &&
           (bytes <= SHC_MOST_UNLENT_BYTES ||
            shc_heap_find(request->comm, blocks->parts->send, bytes) < 0);
}

/* One letter's worth. A barrier has none, and no buffers. */
static void copy(const exchange *e, void *to, const void *from)
{
    if (e->bytes > 0 && to != from) {
        shc_copy(to, from, e->bytes);
    }
}

/* The part of the input that is for that rank. */
static const char *input_for(const exchange *e, int rank)
{
    bool has_blocks = e->collective == SHC_REDUCE_SCATTER && e->bytes > 0;
    return has_blocks ? e->send + (size_t)rank * e->bytes : e->send;
}

static shc_channel *channel_with(const exchange *e, int rank)
{
    return &e->comm->shm.mates[shc_comm_mate(e->comm, rank)].channels[e->lane->channel];
}

static int next_rank(const shc_comm *comm, int rank)
{
    return rank + 1 < comm->ranks ? rank + 1 : 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is declared here */
#define FOR_EACH_PEER(peer, comm)                                          \
    for (int peer = next_rank(comm, (comm)->rank); (peer) != (comm)->rank; \
         (peer) = next_rank(comm, peer))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Where in its scratch one rank stages its data for another. */
static size_t cell_offset(const exchange *e, int from, int to)
{
    int distance = to > from ? to - from : to - from + e->comm->ranks;
    size_t cell = e->collective == SHC_REDUCE_SCATTER ? (size_t)distance - 1 : 0;
    return shc_lane_cell_offset(e->lane, &e->request->plan, cell);
}

static void post_letters(const exchange *e)
{
    const shc_comm *comm = e->comm;
    char *scratch = shc_lane_scratch_of(comm, e->lane, comm->shm.self);
    bool is_staged = false;
    FOR_EACH_PEER(peer, comm)
    {
        shc_channel *channel = channel_with(e, peer);
        shc_letter *letter = channel->outgoing;
        if (e->bytes <= sizeof letter->payload) {
            copy(e, letter->payload, input_for(e, peer));
            letter->region = SHC_REGION_LETTER;
        } else {
            size_t offset = cell_offset(e, comm->rank, peer);
            if (!is_staged) {
                copy(e, scratch + offset, input_for(e, peer));
                is_staged = e->collective != SHC_REDUCE_SCATTER;
            }
            letter->region = SHC_REGION_SCRATCH;
            letter->offset = offset;
            letter->spread = false;
        }
        letter->digest = e->request->digest;
        letter->is_receipt = true;
        shc_channel_post(channel);
        __builtin_prefetch(channel->incoming);
    }
}

/* NULL once the pauses are used up. A few lines of data are watched with their letter, so that they
 * cross between the cores together with it and not after it. */
static const shc_letter *await_letter(const exchange *e, int peer, const char *scratch, int *pauses)
{
    const shc_channel *channel = channel_with(e, peer);
    bool watches = e->bytes > SHC_LETTER_PAYLOAD_BYTES && e->bytes <= MOST_WATCHED_BYTES;
    const char *cell = scratch + cell_offset(e, peer, e->comm->rank);
    for (;; --*pauses) {
        for (size_t at = 0; watches && at < e->bytes; at += SHC_CACHE_LINE) {
            __builtin_prefetch(cell + at);
        }
        const shc_letter *letter = shc_channel_peek(channel);
        if (letter != NULL || *pauses == 0) {
            return letter;
        }
        shc_cpu_relax();
    }
}

/* Fills in where each rank's data lies. Returns false if some is not there in time, belongs to
 * another call, or is lent. */
static bool find_inputs(const exchange *e, shc_kernel_input *inputs)
{
    const shc_comm *comm = e->comm;
    shc_dtype dtype = e->request->signature.dtype;
    int pauses = comm->engine->crowded ? 0 : MOST_PAUSES;
    inputs[comm->rank] = (shc_kernel_input){input_for(e, comm->rank), dtype};
    FOR_EACH_PEER(peer, comm)
    {
        const char *scratch = shc_lane_scratch_of(comm, e->lane, shc_comm_mate(comm, peer));
        const shc_letter *letter = await_letter(e, peer, scratch, &pauses);
        if (letter == NULL || letter->digest != e->request->digest ||
            shc_region_is_lent(letter->region)) {
            return false;
        }
        /* Nothing stays on a GPU while this rank's call does not. */
        bool is_inline = letter->region == SHC_REGION_LETTER;
        inputs[peer] =
            (shc_kernel_input){is_inline ? letter->payload : scratch + letter->offset, dtype};
    }
    return true;
}

static void reduce(const exchange *e, const shc_kernel_input *inputs)
{
    const shc_signature *call = &e->request->signature;
    int ranks = e->comm->ranks;
    e->comm->device.kernel->reduce(&(shc_reduction){.output = e->recv,
                                                    .output_dtype = call->output_dtype,
                                                    .op = call->op,
                                                    .inputs = inputs,
                                                    .input_count = ranks,
                                                    .divisor = call->op == SHC_AVG ? ranks : 1,
                                                    .scale = call->scale,
                                                    .elements = e->elements});
}

static void deliver(const exchange *e, int rank, const void *block)
{
    copy(e, e->recv + (size_t)rank * e->bytes, block);
}

static void release_letter(const exchange *e, int rank)
{
    shc_channel *channel = channel_with(e, rank);
    if (channel->incoming->is_receipt) { /* and this rank has posted nothing for a later wave */
        shc_channel *next = channel - e->lane->channel + (e->lane->channel + 1) % SHC_LANES;
        next->known_released = next->posted;
    }
    shc_channel_release(channel);
}

static exchange exchange_of(shc_comm *comm, shc_lane *lane, const shc_request *request)
{
    const shc_buffer *buffer = request->blocks.parts;
    size_t elements = letter_elements(request);
    return (exchange){.comm = comm,
                      .lane = lane,
                      .request = request,
                      .collective = request->program->schedule->collective,
                      .send = buffer->send,
                      .recv = buffer->recv,
                      .elements = elements,
                      .bytes = elements * shc_dtype_bytes(request->signature.dtype)};
}

void shc_express_send(shc_comm *comm, shc_lane *lane, const shc_request *request)
{
    const exchange e = exchange_of(comm, lane, request);
    shc_shm_own_board(&comm->shm)->calls[lane->channel] = request->signature;
    post_letters(&e);
}

bool shc_express_finish(shc_comm *comm, shc_lane *lane, shc_request *request)
{
    const exchange e = exchange_of(comm, lane, request);
    bool gathers = e.collective == SHC_ALL_GATHER && e.elements > 0;
    if (gathers) {
        deliver(&e, comm->rank, e.send);
    }

    shc_kernel_input *inputs = request->program->inputs;
    if (!find_inputs(&e, inputs)) {
        shc_lane_take_over(comm, lane, request);
        return false;
    }
    if (e.collective != SHC_ALL_GATHER && e.elements > 0) {
        reduce(&e, inputs);
    }
    FOR_EACH_PEER(peer, comm)
    {
        if (gathers) {
            deliver(&e, peer, inputs[peer].data);
        }
        release_letter(&e, peer);
    }
    shc_lane_end_wave(lane, request);
    return true;
}
