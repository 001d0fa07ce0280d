/* The loop that every vector kernel runs: a few vectors of each input in turn, combined in
 * registers and stored once.
 *
 * The loop is written once, against a `job` that says what to do. Each function at the end of this
 * file sets some of the job's fields to constants, and the compiler drops the other branches. */
#ifndef SHC_KERNEL_VECTOR_LOOP_H
#define SHC_KERNEL_VECTOR_LOOP_H

#include <string.h>

#include "kernel/float_mode.h"
#include "kernel/vector_math.h"

enum {
    PAIRS_PER_STEP = 4,
    AHEAD_ELEMENTS = 2048
};

/* Unrolled, so that an array of pairs lives in registers. Clang needs the constant bound. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here */
#define FOR_EACH_PAIR(i, pairs) \
    _Pragma("GCC unroll 4") for (int i = 0; i < PAIRS_PER_STEP; i++) if (i < (pairs))
/* NOLINTEND(bugprone-macro-parentheses) */

/* A private copy of the reduction, which stores to the output cannot alias. */
typedef struct job {
    shc_reduction reduction;
    shc_dtype lanes;       /* what is computed in */
    shc_dtype input_dtype; /* of every input, or SHC_DTYPE_DEFAULT to ask each */
    bool even_odd;         /* a pair holds the even and the odd elements: for bf16 inputs only */
    bool scales;
    bool divides;
    bool divisor_is_inverted;
    bool streams; /* whole vectors, which are aligned */
    vector scale;
    vector divisor;
} job;

VECTOR_INLINE vector load_vector(const uint8_t *from, size_t bytes)
{
    if (bytes < VECTOR_BYTES) {
        return load_part(from, bytes);
    }
    vector value;
    memcpy(&value, from, sizeof(value));
    return value;
}

VECTOR_INLINE void store_vector(const job *work, uint8_t *to, vector value, size_t bytes)
{
    if (bytes < VECTOR_BYTES) {
        store_part(to, value, bytes);
    } else if (work->streams) {
        store_streaming(to, value);
    } else {
        memcpy(to, &value, sizeof(value));
    }
}

/* Loads `count` elements from element `at` on, up to `per_vector` of them into each vector. */
VECTOR_INLINE pair load_elements(const void *data, size_t at, size_t count, size_t per_vector,
                                 size_t element_bytes)
{
    const uint8_t *from = (const uint8_t *)data + at * element_bytes;
    pair loaded = {load_vector(from, shc_min(count, per_vector) * element_bytes), {0}};
    if (count > per_vector) {
        loaded.second =
            load_vector(from + per_vector * element_bytes, (count - per_vector) * element_bytes);
    }
    return loaded;
}

VECTOR_INLINE void store_elements(const job *work, pair value, size_t at, size_t count,
                                  size_t per_vector, size_t element_bytes)
{
    uint8_t *to = (uint8_t *)work->reduction.output + at * element_bytes;
    store_vector(work, to, value.first, shc_min(count, per_vector) * element_bytes);
    if (count > per_vector) {
        store_vector(work, to + per_vector * element_bytes, value.second,
                     (count - per_vector) * element_bytes);
    }
}

VECTOR_INLINE size_t lane_count(const job *work)
{
    return VECTOR_BYTES / shc_dtype_bytes(work->lanes);
}

VECTOR_INLINE pair load_pair(const job *work, int input, size_t at, size_t count)
{
    const void *data = work->reduction.inputs[input].data;
    shc_dtype dtype = work->input_dtype != SHC_DTYPE_DEFAULT ? work->input_dtype
                                                             : work->reduction.inputs[input].dtype;
    if (dtype == work->lanes) {
        return load_elements(data, at, count, lane_count(work), shc_dtype_bytes(work->lanes));
    }
    if (work->lanes == SHC_I64) {
        pair narrow = dtype == SHC_I32 ? load_elements(data, at, count, lane_count(work), 4)
                                       : load_elements(data, at, count, lane_count(work), 1);
        return (pair){widen_integers(narrow.first, dtype), widen_integers(narrow.second, dtype)};
    }
    vector halves = load_vector((const uint8_t *)data + at * 2, count * 2);
    if (work->even_odd) {
        /* A bf16 is the top half of an f32, so this takes no shuffle. */
        return (pair){(vector)((u32_lanes)halves << 16), (vector)((u32_lanes)halves & 0xffff0000)};
    }
    return dtype == SHC_BF16 ? widen_bf16(halves) : widen_f16(halves);
}

VECTOR_INLINE vector round_to_halves(const job *work, pair floats)
{
    if (work->reduction.output_dtype == SHC_F16) {
        return round_to_f16(work->even_odd ? interleave(floats.first, floats.second) : floats);
    }
    if (work->even_odd) {
        return interleave_to_bf16(floats.first, floats.second);
    }
    return truncate_to_bf16((pair){round_for_bf16(floats.first), round_for_bf16(floats.second)});
}

VECTOR_INLINE void store_pair(const job *work, pair value, size_t at, size_t count)
{
    shc_dtype dtype = work->reduction.output_dtype;
    if (dtype == work->lanes) {
        pair ordered = work->even_odd ? interleave(value.first, value.second) : value;
        store_elements(work, ordered, at, count, lane_count(work), shc_dtype_bytes(work->lanes));
    } else if (work->lanes == SHC_I64) {
        pair cut = {truncate_integers(value.first, dtype), truncate_integers(value.second, dtype)};
        if (dtype == SHC_I32) {
            store_elements(work, cut, at, count, lane_count(work), 4);
        } else {
            store_elements(work, cut, at, count, lane_count(work), 1);
        }
    } else {
        store_vector(work, (uint8_t *)work->reduction.output + at * 2, round_to_halves(work, value),
                     count * 2);
    }
}

VECTOR_INLINE pair combine(shc_dtype lanes, shc_op op, pair a, pair b)
{
    switch (op) {
    case SHC_MIN:
        return (pair){minimum(lanes, a.first, b.first), minimum(lanes, a.second, b.second)};
    case SHC_MAX:
        return (pair){maximum(lanes, a.first, b.first), maximum(lanes, a.second, b.second)};
    case SHC_PROD:
        return (pair){multiply(lanes, a.first, b.first), multiply(lanes, a.second, b.second)};
    default:
        return (pair){add(lanes, a.first, b.first), add(lanes, a.second, b.second)};
    }
}

VECTOR_INLINE void finish(const job *work, pair *totals, int pairs)
{
    shc_dtype lanes = work->lanes;
    if (work->scales) {
        FOR_EACH_PAIR(i, pairs)
        {
            totals[i] = combine(lanes, SHC_PROD, totals[i], (pair){work->scale, work->scale});
        }
    }
    if (work->divisor_is_inverted) {
        FOR_EACH_PAIR(i, pairs)
        {
            totals[i] = combine(lanes, SHC_PROD, totals[i], (pair){work->divisor, work->divisor});
        }
    } else if (work->divides) {
        FOR_EACH_PAIR(i, pairs)
        {
            totals[i].first = divide(lanes, totals[i].first, work->divisor);
            totals[i].second = divide(lanes, totals[i].second, work->divisor);
        }
    }
    FOR_EACH_PAIR(i, pairs)
    {
        /* NaNs are rare, and looking for one costs less than replacing it. */
        if (lanes == SHC_F64 || (lanes == SHC_F32 && __builtin_expect(any_nan(totals[i]), 0))) {
            totals[i].first = unify_nans(lanes, totals[i].first);
            totals[i].second = unify_nans(lanes, totals[i].second);
        }
    }
}

/* Reduces `pairs` pairs of `count` elements each. It reads all of them before it writes any, which
 * lets the output be an input. */
VECTOR_INLINE void step(const job *work, size_t at, int pairs, size_t count)
{
    pair totals[PAIRS_PER_STEP] = {0};
    FOR_EACH_PAIR(i, pairs)
    {
        totals[i] = load_pair(work, 0, at + i * count, count);
    }
    for (int input = 1; input < work->reduction.input_count; input++) {
        FOR_EACH_PAIR(i, pairs)
        {
            pair next = load_pair(work, input, at + i * count, count);
            totals[i] = combine(work->lanes, work->reduction.op, totals[i], next);
        }
    }
    finish(work, totals, pairs);
    FOR_EACH_PAIR(i, pairs)
    {
        store_pair(work, totals[i], at + i * count, count);
    }
}

VECTOR_INLINE void run_singly(const job *work, size_t at, size_t end)
{
    size_t per_pair = 2 * lane_count(work);
    for (; at < end; at += per_pair) {
        step(work, at, 1, shc_min(end - at, per_pair));
    }
}

/* Rounding to bf16 fills the core's window with arithmetic, which leaves too few loads in flight to
 * hide the way to a distant core. So its inputs are asked for ahead. */
VECTOR_INLINE void fetch_ahead(const job *work, size_t at, size_t count)
{
    if (work->input_dtype != SHC_BF16 || at + count > work->reduction.elements) {
        return;
    }
    for (int input = 0; input < work->reduction.input_count; input++) {
        const uint8_t *from = (const uint8_t *)work->reduction.inputs[input].data + at * 2;
#pragma GCC unroll 4
        for (size_t byte = 0; byte < count * 2; byte += SHC_CACHE_LINE) {
            __builtin_prefetch(from + byte);
        }
    }
}

/* Returns where it has stopped, less than a step from the end. */
VECTOR_INLINE size_t run_steps(const job *work, size_t at)
{
    size_t per_pair = 2 * lane_count(work);
    size_t per_step = PAIRS_PER_STEP * per_pair;
    fetch_ahead(work, at, shc_min(work->reduction.elements - at, AHEAD_ELEMENTS));
    for (; work->reduction.elements - at >= per_step; at += per_step) {
        fetch_ahead(work, at + AHEAD_ELEMENTS, per_step);
        step(work, at, PAIRS_PER_STEP, per_pair);
    }
    return at;
}

VECTOR_INLINE void run(const job *work)
{
    run_singly(work, run_steps(work, 0), work->reduction.elements);
}

/* For a job of floats. A far output is streamed from its first aligned element on. */
VECTOR_INLINE void run_near_or_far(job *work)
{
    size_t elements = work->reduction.elements;
    size_t element_bytes = shc_dtype_bytes(work->reduction.output_dtype);
    size_t gap_bytes = -(uintptr_t)work->reduction.output % VECTOR_BYTES;
    bool streams = work->reduction.is_far && (gap_bytes & (element_bytes - 1)) == 0;
    size_t head = streams ? shc_min(gap_bytes / element_bytes, elements) : 0;
    run_singly(work, 0, head);
    work->streams = streams;
    size_t tail = run_steps(work, head);
    work->streams = false;
    run_singly(work, tail, elements);
    if (streams) {
        end_streaming();
    }
}

/* A job that neither scales nor divides, and whose inputs and output all hold `dtype`. */
VECTOR_INLINE job plain_job(const shc_reduction *reduction, shc_dtype dtype)
{
    job work = {.reduction = *reduction, .lanes = dtype, .input_dtype = dtype};
    work.reduction.output_dtype = dtype;
    return work;
}

/* A job for any reduction that is computed in `lanes`. */
VECTOR_INLINE job general_job(const shc_reduction *reduction, shc_dtype lanes)
{
    job work = {.reduction = *reduction, .lanes = lanes};
    if (shc_dtype_is_float(lanes) && reduction->scale != 1) {
        work.scales = true;
        work.scale = broadcast(lanes, reduction->scale);
    }
    int divisor = reduction->divisor;
    if (divisor != 1) {
        /* A power of two has an exact inverse, so the product is the same real number as the
         * quotient and rounds alike. Folding it into the scale would skip a rounding. */
        work.divides = true;
        work.divisor_is_inverted = shc_dtype_is_float(lanes) && (divisor & (divisor - 1)) == 0;
        work.divisor = broadcast(lanes, work.divisor_is_inverted ? 1.0 / divisor : divisor);
    }
    return work;
}

VECTOR_INLINE void sum_two_of(const shc_reduction *reduction, shc_dtype dtype)
{
    shc_kernel_input inputs[] = {reduction->inputs[0], reduction->inputs[1]};
    job work = plain_job(reduction, dtype);
    work.lanes = SHC_F32;
    work.even_odd = dtype == SHC_BF16;
    work.reduction.op = SHC_SUM;
    work.reduction.inputs = inputs;
    work.reduction.input_count = 2;
    run_near_or_far(&work);
}

VECTOR_FUNCTION void sum_two(const shc_reduction *reduction)
{
    if (reduction->output_dtype == SHC_BF16) {
        sum_two_of(reduction, SHC_BF16);
    } else {
        sum_two_of(reduction, SHC_F32);
    }
}

VECTOR_INLINE void sum_in_f32(const shc_reduction *reduction, shc_dtype input_dtype)
{
    job work = general_job(reduction, SHC_F32);
    work.reduction.op = SHC_SUM;
    work.input_dtype = input_dtype;
    work.even_odd = input_dtype == SHC_BF16;
    run_near_or_far(&work);
}

VECTOR_FUNCTION void sum_floats(const shc_reduction *reduction, shc_dtype input_dtype)
{
    if (input_dtype == SHC_BF16) {
        sum_in_f32(reduction, SHC_BF16);
    } else if (input_dtype == SHC_F32) {
        sum_in_f32(reduction, SHC_F32);
    } else {
        sum_in_f32(reduction, SHC_DTYPE_DEFAULT);
    }
}

VECTOR_FUNCTION void reduce_in_f32(const shc_reduction *reduction)
{
    job work = general_job(reduction, SHC_F32);
    run(&work);
}

VECTOR_FUNCTION void reduce_in_f64(const shc_reduction *reduction)
{
    job work = general_job(reduction, SHC_F64);
    work.input_dtype = SHC_F64;
    work.reduction.output_dtype = SHC_F64;
    run(&work);
}

VECTOR_FUNCTION void reduce_in_i64(const shc_reduction *reduction)
{
    job work = general_job(reduction, SHC_I64);
    run(&work);
}

VECTOR_INLINE void run_plain(const shc_reduction *reduction, shc_dtype dtype)
{
    job work = plain_job(reduction, dtype);
    run(&work);
}

/* With one dtype and no division, wrapping early gives the same bits as cutting at the end. */
VECTOR_FUNCTION void reduce_integers_unwidened(const shc_reduction *reduction)
{
    switch (reduction->output_dtype) {
    case SHC_I8:
        run_plain(reduction, SHC_I8);
        break;
    case SHC_U8:
        run_plain(reduction, SHC_U8);
        break;
    case SHC_I32:
        run_plain(reduction, SHC_I32);
        break;
    default:
        run_plain(reduction, SHC_I64);
    }
}

/* SHC_DTYPE_DEFAULT if the inputs differ. */
static inline shc_dtype common_input_dtype(const shc_reduction *reduction)
{
    shc_dtype dtype = reduction->inputs[0].dtype;
    for (int input = 1; input < reduction->input_count; input++) {
        if (reduction->inputs[input].dtype != dtype) {
            return SHC_DTYPE_DEFAULT;
        }
    }
    return dtype;
}

static inline void dispatch(const shc_reduction *reduction)
{
    shc_dtype input_dtype = common_input_dtype(reduction);
    shc_dtype output_dtype = reduction->output_dtype;
    bool plain = input_dtype == output_dtype && reduction->divisor == 1 && reduction->scale == 1;
    bool sums = reduction->op == SHC_SUM || reduction->op == SHC_AVG;
    if (plain && sums && reduction->input_count == 2 &&
        (output_dtype == SHC_F32 || output_dtype == SHC_BF16)) {
        sum_two(reduction);
    } else if (sums && shc_dtype_uses_f32(output_dtype)) {
        sum_floats(reduction, input_dtype);
    } else if (shc_dtype_uses_f32(output_dtype)) {
        reduce_in_f32(reduction);
    } else if (output_dtype == SHC_F64) {
        reduce_in_f64(reduction);
    } else if (plain) {
        reduce_integers_unwidened(reduction);
    } else {
        reduce_in_i64(reduction);
    }
}

static void reduce(const shc_reduction *reduction)
{
    shc_reduce_in_default_mode(dispatch, reduction);
}

#endif
