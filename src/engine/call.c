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
        return SHC_BROADCAST;
    default: /* a barrier is an all-gather of nothing */
        return SHC_ALL_GATHER;
    }
}

static bool reduces(const reader *r)
{
    return r->collective == SHC_REDUCE_SCATTER || r->collective == SHC_ALL_REDUCE;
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

static shc_status read_scalars(const reader *r)
{
    const shc_call *call = r->call;
    if (shc_dtype_bytes(call->dtype) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "dtype is %d, which is not a dtype", (int)call->dtype);
    }
    if (reduces(r) && !shc_op_is_valid(call->op)) {
        return shc_fail(SHC_ERR_ARGUMENT, "op is %d, which is not an operator", (int)call->op);
    }
    if (call->root < 0 || call->root >= r->ranks) {
        return shc_fail(SHC_ERR_ARGUMENT, "root is %d, but the ranks are 0 to %d", call->root,
                        r->ranks - 1);
    }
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
    };
    char text[48];
    bool converts = r->signature->dtype != r->signature->output_dtype;
    return shc_fail(SHC_ERR_ARGUMENT, "%s and recv overlap: to work in place, %s",
                    field_name(r, buffer, "send", text, sizeof text),
                    converts ? "options->output_dtype must be the dtype" : in_place[r->collective]);
}

/* The buffer has `all` elements in its blocks. This rank's block has `own`, from `own_start`. */
static shc_status check_buffer(reader *r, size_t index, const shc_buffer *buffer, size_t all,
                               size_t own, size_t own_start)
{
    const bool *is_whole = r->blocks->is_whole;
    size_t input_bytes = shc_dtype_bytes(r->signature->dtype);
    size_t output_bytes = shc_dtype_bytes(r->signature->output_dtype);
    extent send;
    extent recv;
    SHC_TRY(find_extent(r, index, buffer->send, (is_whole[SHC_INPUT] ? all : own) * input_bytes,
                        false, &send));
    SHC_TRY(find_extent(r, index, buffer->recv, (is_whole[SHC_OUTPUT] ? all : own) * output_bytes,
                        true, &recv));

    bool overlap = shc_max(send.start, recv.start) < shc_min(send.end, recv.end);
    uintptr_t own_input = send.start + (is_whole[SHC_INPUT] ? own_start * input_bytes : 0);
    uintptr_t own_output = recv.start + (is_whole[SHC_OUTPUT] ? own_start * output_bytes : 0);
    if (overlap && (own_input != own_output || r->signature->dtype != r->signature->output_dtype)) {
        return refuse_overlap(r, index);
    }
    if (has_many(r->call) && all > 0) {
        extent *extents = r->extents->items;
        if (overlap) {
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

static shc_status read_uneven(reader *r)
{
    const size_t *counts = r->call->counts;
    shc_blocks *blocks = r->blocks;
    if (counts == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "counts is NULL");
    }
    SHC_TRY(shc_reserve(&blocks->starts, &blocks->start_capacity, (size_t)r->ranks + 1,
                        sizeof(size_t)));
    size_t all = 0;
    for (int rank = 0; rank < r->ranks; rank++) {
        if (counts[rank] > MOST_ELEMENTS - all) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "counts[%d] is %zu, which overflows the address space", rank,
                            counts[rank]);
        }
        blocks->starts[rank] = all;
        all += counts[rank];
        blocks->block_elements = shc_max(blocks->block_elements, counts[rank]);
        r->signature->counts_hash = shc_hash_word(r->signature->counts_hash, counts[rank]);
    }
    blocks->starts[r->ranks] = all;
    blocks->uneven = true;
    blocks->parts[0].count = blocks->block_elements;
    r->signature->count = all;
    return check_buffer(r, 0, blocks->parts, all, counts[r->rank], blocks->starts[r->rank]);
}

static shc_status read_even(reader *r)
{
    static const char *const count_names[] = {"recv_count", "send_count", "count", "count"};
    shc_blocks *blocks = r->blocks;
    size_t count = r->call->buffer.count;
    bool counts_all = blocks->is_whole[SHC_INPUT] && blocks->is_whole[SHC_OUTPUT];
    size_t all;
    if (__builtin_mul_overflow(count, counts_all ? 1 : (size_t)r->ranks, &all) ||
        all > MOST_ELEMENTS) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is %zu, which overflows the address space",
                        count_names[r->collective], count);
    }
    blocks->end = all;
    blocks->block_elements =
        r->collective == SHC_ALL_REDUCE ? shc_all_reduce_block_elements(count, r->ranks) : count;
    blocks->parts[0].count = blocks->block_elements;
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
    blocks->uneven = false;
    blocks->is_whole[SHC_INPUT] = r->collective != SHC_ALL_GATHER;
    blocks->is_whole[SHC_OUTPUT] = r->collective != SHC_REDUCE_SCATTER;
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
