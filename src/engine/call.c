/* Checks a call's arguments, and names the one that is wrong. */
#include "engine/call.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/sized.h"
#include "schedule/plan.h"

/* So many elements of any dtype are within reach of a pointer difference. */
#define MOST_ELEMENTS ((size_t)PTRDIFF_MAX / sizeof(int64_t))

typedef struct shc_extent {
    uintptr_t start;
    uintptr_t end;
    size_t buffer;
    bool written;
} extent;

typedef struct reader {
    const shc_call *call;
    shc_collective collective;
    int rank;
    int ranks;
    shc_blocks *blocks;
    shc_signature *signature;
    shc_extents *extents;
    size_t extent_count;
} reader;

shc_collective shc_call_collective(shc_call_kind kind)
{
    switch (kind) {
    case SHC_CALL_REDUCE_SCATTER:
    case SHC_CALL_REDUCE_SCATTER_V:
    case SHC_CALL_REDUCE_SCATTER_MANY:
        return SHC_REDUCE_SCATTER;
    case SHC_CALL_ALL_REDUCE:
        return SHC_ALL_REDUCE;
    case SHC_CALL_BROADCAST:
    case SHC_CALL_SEND: /* a message is a broadcast between two */
    case SHC_CALL_RECEIVE:
        return SHC_BROADCAST;
    case SHC_CALL_REDUCE:
        return SHC_REDUCE;
    case SHC_CALL_GATHER:
        return SHC_GATHER;
    case SHC_CALL_SCATTER:
        return SHC_SCATTER;
    case SHC_CALL_ALL_TO_ALL:
    case SHC_CALL_ALL_TO_ALL_V:
        return SHC_ALL_TO_ALL;
    default: /* a barrier is an all-gather of nothing */
        return SHC_ALL_GATHER;
    }
}

static bool reduces(const reader *r)
{
    return shc_collective_reduces(r->collective);
}

static bool has_many(const shc_call *call)
{
    return call->kind == SHC_CALL_REDUCE_SCATTER_MANY || call->kind == SHC_CALL_ALL_GATHER_MANY;
}

static shc_status check_scale(const reader *r, double scale)
{
    const shc_call *call = r->call;
    if (!reduces(r) || (call->op != SHC_SUM && call->op != SHC_AVG) ||
        !shc_dtype_is_float(call->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "options->scale is %g, but only a sum or mean of floats can be scaled",
                        scale);
    }
    if (!isfinite(scale) ||
        (call->dtype != SHC_F64 && (fabs(scale) > FLT_MAX || fabs(scale) < FLT_MIN))) {
        return shc_fail(SHC_ERR_ARGUMENT, "options->scale is %g, which is out of range for %s",
                        scale, shc_dtype_name(call->dtype));
    }
    return SHC_OK;
}

static shc_status check_output_dtype(const reader *r, shc_dtype output)
{
    if (shc_dtype_bytes(output) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "options->output_dtype is %d, which is not a dtype",
                        (int)output);
    }
    if (r->collective == SHC_BROADCAST || r->call->kind == SHC_CALL_BARRIER) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "options->output_dtype is %s, but this call cannot convert",
                        shc_dtype_name(output));
    }
    if (!shc_dtype_uses_f32(output) || !shc_dtype_uses_f32(r->call->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "options->output_dtype is %s and dtype is %s, but only f32, bf16 and f16 "
                        "convert to each other",
                        shc_dtype_name(output), shc_dtype_name(r->call->dtype));
    }
    return SHC_OK;
}

static shc_status read_options(const reader *r)
{
    shc_signature *signature = r->signature;
    shc_options options = SHC_OPTIONS_INIT;
    SHC_TRY(shc_sized_read(&options, sizeof options, r->call->options, "options"));
    r->blocks->stream = options.stream;
    if (options.scale != 0 && options.scale != 1) {
        SHC_TRY(check_scale(r, options.scale));
        signature->scale = options.scale;
    }
    if (options.output_dtype != SHC_DTYPE_DEFAULT && options.output_dtype != r->call->dtype) {
        SHC_TRY(check_output_dtype(r, options.output_dtype));
        signature->output_dtype = (uint8_t)options.output_dtype;
    }
    if (options.label != NULL && options.label[0] != '\0') {
        signature->label_hash = shc_hash_text(0, options.label);
        shc_copy_text(signature->label, sizeof signature->label, options.label);
    }
    return SHC_OK;
}

static shc_status check_root(const reader *r)
{
    const shc_call *call = r->call;
    bool is_message = shc_call_is_message(call->kind);
    if (call->root < 0 || call->root >= r->ranks) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is %d, but the ranks are 0 to %d",
                        is_message ? "peer" : "root", call->root, r->ranks - 1);
    }
    if (is_message && call->root == r->rank) {
        return shc_fail(SHC_ERR_ARGUMENT, "peer is %d, which is the caller: copy the data instead",
                        call->root);
    }
    if (call->tag < 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "tag is %d, but may not be negative", call->tag);
    }
    return SHC_OK;
}

static shc_status read_scalars(const reader *r)
{
    const shc_call *call = r->call;
    if (shc_dtype_bytes(call->dtype) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "dtype is %d, which is not a dtype", (int)call->dtype);
    }
    if (reduces(r) && !shc_op_is_valid(call->op)) {
        return shc_fail(SHC_ERR_ARGUMENT, "op is %d, which is not an operator", (int)call->op);
    }
    SHC_TRY(check_root(r));
    *r->signature = (shc_signature){.kind = (uint8_t)call->kind,
                                    .dtype = (uint8_t)call->dtype,
                                    .output_dtype = (uint8_t)call->dtype,
                                    .op = (uint8_t)call->op,
                                    .root = call->root,
                                    .scale = 1,
                                    .is_internal = call->is_internal};
    return call->options != NULL ? read_options(r) : SHC_OK;
}

/* What the caller calls a field of one of its buffers. */
static const char *field_name(const reader *r, size_t buffer, const char *field, char *text,
                              size_t capacity)
{
    if (has_many(r->call)) {
        snprintf(text, capacity, "buffers[%zu].%s", buffer, field);
        return text;
    }
    return r->collective == SHC_BROADCAST ? "buffer" : field;
}

static shc_status find_extent(const reader *r, size_t buffer, const void *data, size_t bytes,
                              bool written, extent *result)
{
    *result = (extent){.start = (uintptr_t)data,
                       .end = (uintptr_t)data + bytes,
                       .buffer = buffer,
                       .written = written};
    if (bytes == 0 || (data != NULL && result->end > result->start)) {
        return SHC_OK;
    }
    char text[48];
    const char *name = field_name(r, buffer, written ? "recv" : "send", text, sizeof text);
    if (data == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is NULL, but should hold %zu bytes", name, bytes);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "the count is too large: %s would pass the end of memory",
                    name);
}

static shc_status refuse_overlap(const reader *r, size_t buffer)
{
    static const char *const in_place[] = {
        [SHC_REDUCE_SCATTER] = "recv must be this rank's own block of send",
        [SHC_ALL_GATHER] = "send must be this rank's own block of recv",
        [SHC_ALL_REDUCE] = "they must be equal",
        [SHC_REDUCE] = "they must be equal",
        [SHC_GATHER] = "send must be the root's own block of recv",
        [SHC_SCATTER] = "recv must be the root's own block of send",
    };
    if (!shc_collective_works_in_place(r->collective)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "send and recv overlap, but this call cannot work in place");
    }
    char text[48];
    bool converts = r->signature->dtype != r->signature->output_dtype;
    return shc_fail(SHC_ERR_ARGUMENT, "%s and recv overlap: to work in place, %s",
                    field_name(r, buffer, "send", text, sizeof text),
                    converts ? "options->output_dtype must be the dtype" : in_place[r->collective]);
}

static bool overlap(const extent *a, const extent *b)
{
    return shc_max(a->start, b->start) < shc_min(a->end, b->end);
}

/* Whether this rank has any use for its SHC_INPUT or SHC_OUTPUT. */
static bool uses(const reader *r, int value)
{
    bool is_roots_alone = value == SHC_INPUT
                              ? r->collective == SHC_SCATTER
                              : r->collective == SHC_GATHER || r->collective == SHC_REDUCE;
    return !is_roots_alone || r->rank == r->call->root;
}

/* The buffer has `all` elements in its blocks. This rank's block has `own`, from `own_start`. */
static shc_status check_buffer(reader *r, size_t index, const shc_buffer *buffer, size_t all,
                               size_t own, size_t own_start)
{
    const bool *is_whole = r->blocks->is_whole;
    size_t input_bytes = uses(r, SHC_INPUT) ? shc_dtype_bytes(r->signature->dtype) : 0;
    size_t output_bytes = uses(r, SHC_OUTPUT) ? shc_dtype_bytes(r->signature->output_dtype) : 0;
    extent send;
    extent recv;
    SHC_TRY(find_extent(r, index, buffer->send, (is_whole[SHC_INPUT] ? all : own) * input_bytes,
                        false, &send));
    SHC_TRY(find_extent(r, index, buffer->recv, (is_whole[SHC_OUTPUT] ? all : own) * output_bytes,
                        true, &recv));

    bool is_in_place = overlap(&send, &recv);
    uintptr_t own_input = send.start + (is_whole[SHC_INPUT] ? own_start * input_bytes : 0);
    uintptr_t own_output = recv.start + (is_whole[SHC_OUTPUT] ? own_start * output_bytes : 0);
    if (is_in_place &&
        (own_input != own_output || r->signature->dtype != r->signature->output_dtype ||
         !shc_collective_works_in_place(r->collective))) {
        return refuse_overlap(r, index);
    }
    r->blocks->is_in_place |= is_in_place;
    if (has_many(r->call) && all > 0) {
        extent *extents = r->extents->items;
        if (is_in_place) {
            recv.start = shc_min(send.start, recv.start);
            recv.end = shc_max(send.end, recv.end);
        } else {
            extents[r->extent_count++] = send;
        }
        extents[r->extent_count++] = recv;
    }
    return SHC_OK;
}

/* Shell's sort, since qsort() may allocate. */
static void sort_extents(extent *extents, size_t count)
{
    for (size_t gap = count / 2; gap > 0; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (size_t i = gap; i < count; i++) {
            extent moved = extents[i];
            size_t at = i;
            for (; at >= gap && extents[at - gap].start > moved.start; at -= gap) {
                extents[at] = extents[at - gap];
            }
            extents[at] = moved;
        }
    }
}

static shc_status check_buffers_apart(const reader *r)
{
    extent *extents = r->extents->items;
    sort_extents(extents, r->extent_count);
    extent farthest = {0};
    extent farthest_written = {0};
    for (size_t i = 0; i < r->extent_count; i++) {
        const extent *rival = extents[i].written ? &farthest : &farthest_written;
        if (extents[i].start < rival->end) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "buffers[%zu] and buffers[%zu] overlap, where one of them receives",
                            shc_min(rival->buffer, extents[i].buffer),
                            shc_max(rival->buffer, extents[i].buffer));
        }
        if (extents[i].end > farthest.end) {
            farthest = extents[i];
        }
        if (extents[i].written) {
            farthest_written = extents[i];
        }
    }
    return SHC_OK;
}

static shc_status read_many(reader *r)
{
    const shc_call *call = r->call;
    shc_blocks *blocks = r->blocks;
    if (call->buffers == NULL && call->buffer_count > 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "buffers is NULL, but buffer_count is %zu",
                        call->buffer_count);
    }
    if (call->buffer_count > MOST_ELEMENTS / sizeof(extent)) {
        return shc_fail(SHC_ERR_ARGUMENT, "buffer_count is %zu, which overflows the address space",
                        call->buffer_count);
    }
    SHC_TRY(shc_reserve(&blocks->parts, &blocks->part_capacity, call->buffer_count,
                        sizeof(shc_buffer)));
    SHC_TRY(shc_reserve(&r->extents->items, &r->extents->capacity, 2 * call->buffer_count,
                        sizeof(extent)));
    size_t ranks = (size_t)r->ranks;
    size_t parts = 0;
    for (size_t i = 0; i < call->buffer_count; i++) {
        const shc_buffer *buffer = &call->buffers[i];
        if (buffer->count > MOST_ELEMENTS / ranks - blocks->block_elements) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "buffers[%zu].count is %zu, which overflows the address space", i,
                            buffer->count);
        }
        SHC_TRY(check_buffer(r, i, buffer, buffer->count * ranks, buffer->count,
                             buffer->count * (size_t)r->rank));
        r->signature->counts_hash = shc_hash_word(r->signature->counts_hash, buffer->count);
        blocks->block_elements += buffer->count;
        if (buffer->count > 0) {
            blocks->parts[parts++] = *buffer;
        }
    }
    blocks->part_count = shc_max(parts, 1);
    r->signature->count = blocks->block_elements;
    return check_buffers_apart(r);
}

/* Fills in where each block starts, and then where the last ends. */
static shc_status read_counts(const reader *r, const char *name, const size_t *counts,
                              size_t *starts)
{
    if (counts == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is NULL", name);
    }
    starts[0] = 0;
    for (int rank = 0; rank < r->ranks; rank++) {
        if (counts[rank] > MOST_ELEMENTS - starts[rank]) {
            return shc_fail(SHC_ERR_ARGUMENT, "%s[%d] is %zu, which overflows the address space",
                            name, rank, counts[rank]);
        }
        starts[rank + 1] = starts[rank] + counts[rank];
        r->blocks->block_elements = shc_max(r->blocks->block_elements, counts[rank]);
    }
    r->blocks->uneven = true;
    r->blocks->parts[0].count = r->blocks->block_elements;
    return SHC_OK;
}

static shc_status read_uneven(reader *r)
{
    const size_t *counts = r->call->counts;
    shc_blocks *blocks = r->blocks;
    SHC_TRY(shc_reserve(&blocks->starts, &blocks->start_capacity, (size_t)r->ranks + 1,
                        sizeof(size_t)));
    SHC_TRY(read_counts(r, "counts", counts, blocks->starts));
    for (int rank = 0; rank < r->ranks; rank++) {
        r->signature->counts_hash = shc_hash_word(r->signature->counts_hash, counts[rank]);
    }
    size_t all = r->signature->count = blocks->starts[r->ranks];
    return check_buffer(r, 0, blocks->parts, all, counts[r->rank], blocks->starts[r->rank]);
}

static shc_status read_all_to_all_v(reader *r)
{
    const shc_call *call = r->call;
    shc_blocks *blocks = r->blocks;
    blocks->output_starts = r->ranks + 1;
    SHC_TRY(shc_reserve(&blocks->starts, &blocks->start_capacity, 2 * (size_t)blocks->output_starts,
                        sizeof(size_t)));
    size_t *recv_starts = blocks->starts + blocks->output_starts;
    SHC_TRY(read_counts(r, "send_counts", call->counts, blocks->starts));
    SHC_TRY(read_counts(r, "recv_counts", call->recv_counts, recv_starts));
    if (call->counts[r->rank] != call->recv_counts[r->rank]) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "send_counts[%d] is %zu and recv_counts[%d] is %zu, but both are what the "
                        "caller keeps",
                        r->rank, call->counts[r->rank], r->rank, call->recv_counts[r->rank]);
    }
    extent send;
    extent recv;
    SHC_TRY(find_extent(r, 0, call->buffer.send,
                        blocks->starts[r->ranks] * shc_dtype_bytes(call->dtype), false, &send));
    SHC_TRY(find_extent(r, 0, call->buffer.recv,
                        recv_starts[r->ranks] * shc_dtype_bytes(r->signature->output_dtype), true,
                        &recv));
    return overlap(&send, &recv) ? refuse_overlap(r, 0) : SHC_OK;
}

static shc_status read_even(reader *r)
{
    shc_blocks *blocks = r->blocks;
    const bool *is_whole = blocks->is_whole;
    size_t count = r->call->buffer.count;
    bool counts_all =
        is_whole[SHC_INPUT] && is_whole[SHC_OUTPUT] && r->collective != SHC_ALL_TO_ALL;
    size_t all;
    if (__builtin_mul_overflow(count, counts_all ? 1 : (size_t)r->ranks, &all) ||
        all > MOST_ELEMENTS) {
        return shc_fail(SHC_ERR_ARGUMENT, "%scount is %zu, which overflows the address space",
                        !is_whole[SHC_INPUT]    ? "send_"
                        : !is_whole[SHC_OUTPUT] ? "recv_"
                                                : "",
                        count);
    }
    blocks->end = all;
    blocks->block_elements =
        r->collective == SHC_ALL_REDUCE ? shc_all_reduce_block_elements(count, r->ranks) : count;
    blocks->parts[0] = (shc_buffer){.send = uses(r, SHC_INPUT) ? r->call->buffer.send : NULL,
                                    .recv = uses(r, SHC_OUTPUT) ? r->call->buffer.recv : NULL,
                                    .count = blocks->block_elements};
    r->signature->count = count;
    return check_buffer(r, 0, blocks->parts, all, count, counts_all ? 0 : count * (size_t)r->rank);
}

static shc_status read_call(reader *r)
{
    shc_blocks *blocks = r->blocks;
    blocks->stream = NULL;
    SHC_TRY(read_scalars(r));
    SHC_TRY(shc_reserve(&blocks->parts, &blocks->part_capacity, 1, sizeof(shc_buffer)));
    blocks->parts[0] = r->call->buffer;
    blocks->part_count = 1;
    blocks->block_elements = 0;
    blocks->end = SIZE_MAX;
    blocks->uneven = blocks->is_in_place = false;
    blocks->output_starts = 0;
    blocks->is_whole[SHC_INPUT] = r->collective != SHC_ALL_GATHER && r->collective != SHC_GATHER;
    blocks->is_whole[SHC_OUTPUT] =
        r->collective != SHC_REDUCE_SCATTER && r->collective != SHC_SCATTER;
    if (r->call->kind == SHC_CALL_ALL_TO_ALL_V) {
        return read_all_to_all_v(r);
    }
    if (has_many(r->call)) {
        return read_many(r);
    }
    bool uneven =
        r->call->kind == SHC_CALL_REDUCE_SCATTER_V || r->call->kind == SHC_CALL_ALL_GATHER_V;
    return uneven ? read_uneven(r) : read_even(r);
}

shc_status shc_call_read(const shc_call *call, int rank, int ranks, shc_extents *extents,
                         shc_blocks *blocks, shc_signature *signature)
{
    reader r = {.call = call,
                .collective = shc_call_collective(call->kind),
                .rank = rank,
                .ranks = ranks,
                .extents = extents,
                .blocks = blocks,
                .signature = signature};
    shc_status status = read_call(&r);
    if (status != SHC_OK) {
        return shc_fail(status, "%s: %s", shc_call_name(call->kind), shc_last_error());
    }
    return SHC_OK;
}

shc_status shc_blocks_match(shc_blocks *blocks, const shc_blocks *other)
{
    SHC_TRY(shc_reserve(&blocks->parts, &blocks->part_capacity, other->part_capacity,
                        sizeof(shc_buffer)));
    return shc_reserve(&blocks->starts, &blocks->start_capacity, other->start_capacity,
                       sizeof(size_t));
}

void shc_blocks_free(shc_blocks *blocks)
{
    free(blocks->parts);
    free(blocks->starts);
}
