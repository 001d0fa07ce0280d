/* The kernel in plain C, which runs anywhere and defines the bits that the others must give. It
 * takes a batch of elements at a time, so that dtypes are decided outside the loops. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/dtype.h"
#include "kernel/builtin.h"
#include "kernel/float_mode.h"

enum {
    BATCH_ELEMENTS = 64
};

/* Elements in the type that their family is computed in. */
typedef union batch {
    float f32[BATCH_ELEMENTS];
    double f64[BATCH_ELEMENTS];
    int64_t i64[BATCH_ELEMENTS];
} batch;

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

/* Elements of a user's buffer, which may be at any address. */
typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef int32_t loose_i32 __attribute__((aligned(1), may_alias));

/* The difference between the exponent biases of f32 and f16, in place in an f32. */
#define F16_REBIAS ((uint32_t)(127 - 15) << 23)

static float from_bf16(uint16_t half)
{
    return (float_bits){.bits = (uint32_t)half << 16}.value;
}

static float from_f16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    float_bits wide;
    if (magnitude < 0x0400) {
        wide.value = (float)magnitude * 0x1p-24F;
    } else if (magnitude < 0x7c00) {
        wide.bits = (magnitude << 13) + F16_REBIAS;
    } else {
        wide.bits = (magnitude << 13) | 0x7f800000;
    }
    wide.bits |= (half & 0x8000U) << 16;
    return wide.value;
}

/* Drops the low `count` bits, to nearest even. A carry out of a mantissa raises the exponent. */
static uint32_t round_off(uint32_t bits, int count)
{
    uint32_t odd = (bits >> count) & 1;
    return (bits + (1U << (count - 1)) - 1 + odd) >> count;
}

static uint16_t to_bf16(float value)
{
    return (uint16_t)round_off((float_bits){value}.bits, 16);
}

static uint16_t to_f16(float value)
{
    float magnitude = fabsf(value);
    uint32_t half;
    if (magnitude < 0x1p-14F) {
        /* An f32 near 0.5 moves in steps of 2^-24, as a denormal f16 does: the sum rounds it. */
        half = (float_bits){magnitude + 0.5F}.bits - (float_bits){0.5F}.bits;
    } else if (magnitude < 0x1p16F) {
        half = round_off((float_bits){magnitude}.bits - F16_REBIAS, 13);
    } else {
        half = isnan(value) ? 0x7e00 : 0x7c00;
    }
    return (uint16_t)(half | (signbit(value) ? 0x8000 : 0));
}

static void load(batch *to, const shc_kernel_input *input, size_t first, size_t count)
{
    size_t element_bytes = shc_dtype_bytes(input->dtype);
    const uint8_t *from = (const uint8_t *)input->data + first * element_bytes;
    switch (input->dtype) {
    case SHC_BF16:
        for (size_t i = 0; i < count; i++) {
            to->f32[i] = from_bf16(((const loose_u16 *)from)[i]);
        }
        break;
    case SHC_F16:
        for (size_t i = 0; i < count; i++) {
            to->f32[i] = from_f16(((const loose_u16 *)from)[i]);
        }
        break;
    case SHC_I8:
    case SHC_U8:
        for (size_t i = 0; i < count; i++) {
            to->i64[i] = input->dtype == SHC_I8 ? (int8_t)from[i] : from[i];
        }
        break;
    case SHC_I32:
        for (size_t i = 0; i < count; i++) {
            to->i64[i] = ((const loose_i32 *)from)[i];
        }
        break;
    default:
        memcpy(to, from, count * element_bytes);
    }
}

static void store(const shc_reduction *reduction, const batch *from, size_t first, size_t count)
{
    size_t element_bytes = shc_dtype_bytes(reduction->output_dtype);
    uint8_t *to = (uint8_t *)reduction->output + first * element_bytes;
    switch (reduction->output_dtype) {
    case SHC_BF16:
        for (size_t i = 0; i < count; i++) {
            ((loose_u16 *)to)[i] = to_bf16(from->f32[i]);
        }
        break;
    case SHC_F16:
        for (size_t i = 0; i < count; i++) {
            ((loose_u16 *)to)[i] = to_f16(from->f32[i]);
        }
        break;
    case SHC_I8:
    case SHC_U8:
        for (size_t i = 0; i < count; i++) {
            to[i] = (uint8_t)from->i64[i];
        }
        break;
    case SHC_I32:
        for (size_t i = 0; i < count; i++) {
            ((loose_i32 *)to)[i] = (int32_t)from->i64[i];
        }
        break;
    default:
        memcpy(to, from, count * element_bytes);
    }
}

/* MIN or MAX. It only picks, so it serves f32 as well. */
static double pick(shc_op op, double a, double b)
{
    if (isunordered(a, b)) {
        return NAN;
    }
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (op == SHC_MIN) ? a : b;
}

static float combine_f32(shc_op op, float a, float b)
{
    if (op == SHC_MIN || op == SHC_MAX) {
        return (float)pick(op, a, b);
    }
    return op == SHC_PROD ? a * b : a + b;
}

static double combine_f64(shc_op op, double a, double b)
{
    if (op == SHC_MIN || op == SHC_MAX) {
        return pick(op, a, b);
    }
    return op == SHC_PROD ? a * b : a + b;
}

static int64_t combine_i64(shc_op op, int64_t a, int64_t b)
{
    if (op == SHC_MIN || op == SHC_MAX) {
        return (a < b) == (op == SHC_MIN) ? a : b;
    }
    return (int64_t)(op == SHC_PROD ? (uint64_t)a * (uint64_t)b : (uint64_t)a + (uint64_t)b);
}

static void combine(const shc_reduction *reduction, batch *total, const batch *next, size_t count)
{
    shc_op op = reduction->op;
    if (shc_dtype_uses_f32(reduction->output_dtype)) {
        for (size_t i = 0; i < count; i++) {
            total->f32[i] = combine_f32(op, total->f32[i], next->f32[i]);
        }
    } else if (reduction->output_dtype == SHC_F64) {
        for (size_t i = 0; i < count; i++) {
            total->f64[i] = combine_f64(op, total->f64[i], next->f64[i]);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            total->i64[i] = combine_i64(op, total->i64[i], next->i64[i]);
        }
    }
}

/* Scales, divides, and replaces every NaN with the one that narrows to each dtype's own. */
static void finish(const shc_reduction *reduction, batch *total, size_t count)
{
    if (shc_dtype_uses_f32(reduction->output_dtype)) {
        for (size_t i = 0; i < count; i++) {
            float scaled = total->f32[i] * (float)reduction->scale;
            float result = scaled / (float)reduction->divisor;
            total->f32[i] = isnan(result) ? NAN : result;
        }
    } else if (reduction->output_dtype == SHC_F64) {
        for (size_t i = 0; i < count; i++) {
            double result = total->f64[i] * reduction->scale / reduction->divisor;
            total->f64[i] = isnan(result) ? (double)NAN : result;
        }
    } else if (reduction->divisor != 1) {
        for (size_t i = 0; i < count; i++) {
            total->i64[i] /= reduction->divisor;
        }
    }
}

static void reduce_batches(const shc_reduction *reduction)
{
    batch total = {0};
    batch next = {0};
    for (size_t first = 0; first < reduction->elements; first += BATCH_ELEMENTS) {
        size_t count = shc_min(BATCH_ELEMENTS, reduction->elements - first);
        load(&total, &reduction->inputs[0], first, count);
        for (int input = 1; input < reduction->input_count; input++) {
            load(&next, &reduction->inputs[input], first, count);
            combine(reduction, &total, &next, count);
        }
        finish(reduction, &total, count);
        store(reduction, &total, first, count);
    }
}

static void reduce(const shc_reduction *reduction)
{
    shc_reduce_in_default_mode(reduce_batches, reduction);
}

static bool runs_here(void)
{
    return true;
}

const shc_kernel shc_kernel_portable = {"portable", runs_here, reduce};
