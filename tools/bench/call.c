/* Lays out, makes and checks one collective, on shardcoll or on MPI. */
#include "bench/call.h"

#include <string.h>

enum {
    PAGE_BYTES = 4096,
    ROOT = 0
};

static size_t element_bytes(const bench_call *call)
{
    return shc_dtype_size(call->match->options.dtype);
}

bench_call call_describe(const contest *match, shc_collective collective, bool in_place,
                         size_t bytes)
{
    bool has_blocks = collective == SHC_REDUCE_SCATTER || collective == SHC_ALL_GATHER;
    size_t blocks = has_blocks ? (size_t)match->job.ranks : 1;
    size_t block_elements = shc_max(bytes / shc_dtype_size(match->options.dtype) / blocks, 1);
    call_region whole = {.elements = blocks * block_elements};
    call_region own = {.first = (size_t)match->job.rank * block_elements,
                       .elements = block_elements};
    return (bench_call){.match = match,
                        .comm = match->job.comm,
                        .collective = collective,
                        .in_place = in_place || collective == SHC_BROADCAST,
                        .elements = whole.elements,
                        .input = collective == SHC_ALL_GATHER ? own : whole,
                        .output = collective == SHC_REDUCE_SCATTER ? own : whole};
}

size_t call_bytes(const bench_call *call)
{
    return call->elements * element_bytes(call);
}

static size_t region_bytes(const bench_call *call, const call_region *region)
{
    return shc_round_up(region->elements * element_bytes(call), PAGE_BYTES);
}

size_t call_memory_bytes(const bench_call *call)
{
    size_t input_bytes = region_bytes(call, &call->input);
    size_t output_bytes = region_bytes(call, &call->output);
    return call->in_place ? shc_max(input_bytes, output_bytes) : input_bytes + output_bytes;
}

void call_place(bench_call *call, unsigned char *memory)
{
    if (call->in_place) {
        call->input.data = memory + call->input.first * element_bytes(call);
        call->output.data = memory + call->output.first * element_bytes(call);
    } else {
        call->input.data = memory;
        call->output.data = memory + region_bytes(call, &call->input);
    }
}

static shc_status run_shardcoll(const bench_call *call)
{
    const void *send = call->input.data;
    void *recv = call->output.data;
    shc_dtype dtype = call->match->options.dtype;
    shc_op op = call->match->arithmetic.op;
    shc_comm *comm = call->comm;
    switch (call->collective) {
    case SHC_REDUCE_SCATTER:
        return shc_reduce_scatter(send, recv, call->output.elements, dtype, op, comm, NULL);
    case SHC_ALL_GATHER:
        return shc_all_gather(send, recv, call->input.elements, dtype, comm, NULL);
    case SHC_ALL_REDUCE:
        return shc_all_reduce(send, recv, call->elements, dtype, op, comm, NULL);
    default:
        return shc_broadcast(recv, call->elements, dtype, ROOT, comm, NULL);
    }
}

/* In place, MPI leaves a rank's reduced block at the start of the buffer. */
static void *output_of(const bench_call *call, side_id side)
{
    bool moves = side == SIDE_MPI && call->in_place && call->collective == SHC_REDUCE_SCATTER;
    return moves ? call->input.data : call->output.data;
}

static void run_mpi(const bench_call *call)
{
    const baseline_arithmetic *arithmetic = &call->match->arithmetic;
    const void *send = call->in_place ? MPI_IN_PLACE : call->input.data;
    void *recv = output_of(call, SIDE_MPI);
    MPI_Datatype type = arithmetic->mpi_type;
    int count = (int)shc_min(call->input.elements, call->output.elements);
    switch (call->collective) {
    case SHC_REDUCE_SCATTER:
        MPI_Reduce_scatter_block(send, recv, count, type, arithmetic->mpi_op, MPI_COMM_WORLD);
        break;
    case SHC_ALL_REDUCE:
        MPI_Allreduce(send, recv, count, type, arithmetic->mpi_op, MPI_COMM_WORLD);
        break;
    case SHC_ALL_GATHER:
        MPI_Allgather(send, count, type, recv, count, type, MPI_COMM_WORLD);
        return;
    default:
        MPI_Bcast(recv, count, type, ROOT, MPI_COMM_WORLD);
        return;
    }
    baseline_finish_mean(arithmetic, recv, call->output.elements, call->match->job.ranks);
}

static void run_copy(const bench_call *call)
{
    size_t bytes = shc_min(call->input.elements, call->output.elements) * element_bytes(call);
    for (size_t at = 0; at < call->output.elements * element_bytes(call); at += bytes) {
        memcpy(call->output.data + at, call->input.data, bytes);
    }
}

void call_repeat(const bench_call *call, side_id side, size_t times)
{
    for (size_t i = 0; i < times; i++) {
        if (call->is_copy) {
            run_copy(call);
        } else if (side == SIDE_SHARDCOLL) {
            job_require(&call->match->job, run_shardcoll(call));
        } else {
            run_mpi(call);
        }
    }
}

uint64_t call_check(const bench_call *call, side_id side, uint64_t step)
{
    const contest *match = call->match;
    value_pattern pattern;
    if (call->collective == SHC_REDUCE_SCATTER || call->collective == SHC_ALL_REDUCE) {
        pattern_init_reduced(&pattern, match->options.dtype, match->arithmetic.op, match->job.rank,
                             match->job.ranks);
    } else {
        pattern_init_moved(&pattern, match->options.dtype);
    }
    pattern_range input = {call->elements, step, call->input.first, call->input.elements};
    pattern_range output = {call->elements, step, call->output.first, call->output.elements};

    pattern_poison(&pattern, output.elements, call->output.data);
    if (call->collective != SHC_BROADCAST || match->job.rank == ROOT) {
        pattern_fill(&pattern, input, call->input.data);
    }
    call_repeat(call, side, 1);
    uint64_t wrong = pattern_count_wrong(&pattern, output, output_of(call, side));
    contest_meet(match, side);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return wrong;
}
