/* A float is decoded by its definition, and rounded by searching all encodings for the nearest.
 * fp32 steps are taken in fp64 and then rounded: with more than twice the digits, that equals
 * rounding the exact result. Integers are computed in 128 bits. */
#include "kernel/reference.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"

static size_t element_offset(shc_dtype dtype)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(uint64_t) - shc_dtype_bytes(dtype) : 0;
}

uint64_t get_element(const void *array, shc_dtype dtype, size_t index)
{
    size_t bytes = shc_dtype_bytes(dtype);
    uint64_t bits = 0;
    memcpy((char *)&bits + element_offset(dtype), (const char *)array + index * bytes, bytes);
    return bits;
}

void set_element(void *array, shc_dtype dtype, size_t index, uint64_t bits)
{
    size_t bytes = shc_dtype_bytes(dtype);
    memcpy((char *)array + index * bytes, (char *)&bits + element_offset(dtype), bytes);
}

typedef struct format {
    int fraction_bits;
    int bias;
    uint64_t infinity;
    uint64_t sign;
} format;

static const format formats[] = {
    [SHC_F16] = {10, 15, 0x7c00, 0x8000},
    [SHC_BF16] = {7, 127, 0x7f80, 0x8000},
    [SHC_F32] = {23, 127, 0x7f800000, 0x80000000},
    [SHC_F64] = {52, 1023, 0x7ff0000000000000, 0x8000000000000000},
};

/* Takes infinity for one more power of two, as rounding does. */
static double magnitude_of(const format *of, uint64_t bits)
{
    uint64_t one = UINT64_C(1) << of->fraction_bits;
    int exponent = (int)(bits / one);
    if (exponent == 0) {
        return ldexp((double)bits, 1 - of->bias - of->fraction_bits);
    }
    return ldexp((double)(one + bits % one), exponent - of->bias - of->fraction_bits);
}

double reference_decode(shc_dtype dtype, uint64_t bits)
{
    const format *of = &formats[dtype];
    uint64_t unsigned_bits = bits & ~of->sign;
    if (unsigned_bits > of->infinity) {
        return NAN;
    }
    double magnitude = unsigned_bits == of->infinity ? INFINITY : magnitude_of(of, unsigned_bits);
    return bits & of->sign ? -magnitude : magnitude;
}

static uint64_t nearest_encoding(const format *of, double magnitude)
{
    uint64_t below = 0;
    uint64_t above = of->infinity;
    while (above - below > 1) {
        uint64_t middle = below + (above - below) / 2;
        if (magnitude_of(of, middle) <= magnitude) {
            below = middle;
        } else {
            above = middle;
        }
    }
    double halfway = (magnitude_of(of, below) + magnitude_of(of, above)) / 2;
    return magnitude < halfway || (magnitude == halfway && below % 2 == 0) ? below : above;
}

uint64_t reference_encode(shc_dtype dtype, double value)
{
    const format *of = &formats[dtype];
    if (isnan(value)) {
        return of->infinity + (UINT64_C(1) << (of->fraction_bits - 1));
    }
    if (dtype == SHC_F64) {
        return get_element(&value, SHC_F64, 0);
    }
    return nearest_encoding(of, fabs(value)) + (signbit(value) ? of->sign : 0);
}

static double rounded(shc_dtype dtype, double value)
{
    return reference_decode(dtype, reference_encode(dtype, value));
}

static double apply_to_floats(shc_op op, double a, double b)
{
    if (op == SHC_PROD) {
        return a * b;
    }
    if (op == SHC_SUM || op == SHC_AVG || isnan(a) || isnan(b)) {
        return a + b;
    }
    if (a == 0 && b == 0) {
        /* A sum of zeros is -0 only if both are. */
        return op == SHC_MAX ? a + b : copysign(0, signbit(a) || signbit(b) ? -1 : 1);
    }
    return op == SHC_MAX ? fmax(a, b) : fmin(a, b);
}

static uint64_t reduce_floats(const shc_reduction *reduction, size_t index)
{
    shc_dtype working = reduction->output_dtype == SHC_F64 ? SHC_F64 : SHC_F32;
    double total = 0;
    for (int i = 0; i < reduction->input_count; i++) {
        shc_kernel_input input = reduction->inputs[i];
        double value = reference_decode(input.dtype, get_element(input.data, input.dtype, index));
        total = i == 0 ? value : rounded(working, apply_to_floats(reduction->op, total, value));
    }
    if (reduction->scale != 1 || reduction->divisor != 1) {
        total = rounded(working, total * rounded(working, reduction->scale));
        total = rounded(working, total / rounded(working, reduction->divisor));
    }
    return reference_encode(reduction->output_dtype, total);
}

/* The value of `dtype` that is congruent to `value`. */
static __int128 wrapped(shc_dtype dtype, __int128 value)
{
    __int128 modulus = (__int128)1 << (8 * shc_dtype_bytes(dtype));
    __int128 residue = (value % modulus + modulus) % modulus;
    return dtype != SHC_U8 && residue >= modulus / 2 ? residue - modulus : residue;
}

static uint64_t reduce_integers(const shc_reduction *reduction, size_t index)
{
    __int128 total = 0;
    for (int i = 0; i < reduction->input_count; i++) {
        shc_kernel_input input = reduction->inputs[i];
        __int128 value = wrapped(input.dtype, get_element(input.data, input.dtype, index));
        if (i == 0 || (reduction->op == SHC_MIN && value < total) ||
            (reduction->op == SHC_MAX && value > total)) {
            total = value;
        } else if (reduction->op == SHC_PROD) {
            total = wrapped(SHC_I64, total * value);
        } else if (reduction->op == SHC_SUM || reduction->op == SHC_AVG) {
            total = wrapped(SHC_I64, total + value);
        }
    }
    return (uint64_t)(total / reduction->divisor);
}

static void reduce(const shc_reduction *reduction)
{
    shc_dtype dtype = reduction->output_dtype;
    for (size_t i = 0; i < reduction->elements; i++) {
        set_element(reduction->output, dtype, i,
                    shc_dtype_is_float(dtype) ? reduce_floats(reduction, i)
                                              : reduce_integers(reduction, i));
    }
}

const shc_kernel reference_kernel = {.name = "the reference", .reduce = reduce};
