/* The 16-bit formats are worked out from their definition, in double arithmetic. */
#include "support/numbers.h"

#include <math.h>
#include <string.h>

typedef union element {
    float f32;
    double f64;
    uint16_t half;
    int8_t i8;
    uint8_t u8;
    int32_t i32;
    int64_t i64;
} element;

enum {
    HALF_SIGN = 0x8000
};

static uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

uint64_t number_hash(uint64_t a, uint64_t b, uint64_t c)
{
    return scramble(scramble(scramble(a + UINT64_C(0x9e3779b97f4a7c15)) + b) + c);
}

size_t number_draw(uint64_t *state, size_t limit)
{
    *state = number_hash(*state, 0, 0);
    return *state % limit;
}

double number_within(uint64_t bits, unsigned limit)
{
    return (double)(bits % (2 * (uint64_t)limit + 1)) - limit;
}

int number_precision(shc_dtype dtype)
{
    static const int bits[SHC_I64 + 1] = {
        [SHC_F32] = 24, [SHC_F64] = 53, [SHC_BF16] = 8, [SHC_F16] = 11};
    return bits[dtype];
}

static int half_bias(int fraction_bits)
{
    return (1 << (14 - fraction_bits)) - 1;
}

static double half_decode(uint16_t half, int fraction_bits)
{
    int bias = half_bias(fraction_bits);
    int exponent = (half & ~HALF_SIGN) >> fraction_bits;
    int fraction = half & ((1 << fraction_bits) - 1);
    double magnitude;
    if (exponent == 2 * bias + 1) {
        magnitude = fraction == 0 ? INFINITY : NAN;
    } else if (exponent == 0) {
        magnitude = ldexp(fraction, 1 - bias - fraction_bits);
    } else {
        magnitude = ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
    }
    return half & HALF_SIGN ? -magnitude : magnitude;
}

static uint16_t half_encode(double value, int fraction_bits)
{
    int bias = half_bias(fraction_bits);
    int infinity = (2 * bias + 1) << fraction_bits;
    int sign = signbit(value) ? HALF_SIGN : 0;
    if (!isfinite(value)) {
        return (uint16_t)(isnan(value) ? HALF_SIGN - 1 : sign | infinity);
    }
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    /* This includes the hidden bit, so rounding up carries into the exponent by itself. */
    int significand = (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
    int magnitude = ((exponent + bias - 1) << fraction_bits) + significand;
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

static element element_load(const void *array, size_t index, shc_dtype dtype)
{
    element loaded = {.i64 = 0};
    size_t bytes = shc_dtype_size(dtype);
    memcpy(&loaded, (const char *)array + index * bytes, bytes);
    return loaded;
}

static void element_store(void *array, size_t index, shc_dtype dtype, element stored)
{
    size_t bytes = shc_dtype_size(dtype);
    memcpy((char *)array + index * bytes, &stored, bytes);
}

double number_load(const void *array, size_t index, shc_dtype dtype)
{
    if (number_precision(dtype) == 0) {
        return (double)integer_load(array, index, dtype);
    }
    element loaded = element_load(array, index, dtype);
    if (dtype == SHC_F32 || dtype == SHC_F64) {
        return dtype == SHC_F32 ? loaded.f32 : loaded.f64;
    }
    return half_decode(loaded.half, number_precision(dtype) - 1);
}

void number_store(void *array, size_t index, shc_dtype dtype, double value)
{
    if (number_precision(dtype) == 0) {
        integer_store(array, index, dtype, (uint64_t)(int64_t)value);
        return;
    }
    element stored = {.f64 = value};
    if (dtype == SHC_F32) {
        stored.f32 = (float)value;
    } else if (dtype != SHC_F64) {
        stored.half = half_encode(value, number_precision(dtype) - 1);
    }
    element_store(array, index, dtype, stored);
}

double number_round(shc_dtype dtype, double value)
{
    element rounded;
    number_store(&rounded, 0, dtype, value);
    return number_load(&rounded, 0, dtype);
}

int64_t integer_load(const void *array, size_t index, shc_dtype dtype)
{
    element loaded = element_load(array, index, dtype);
    switch (shc_dtype_size(dtype)) {
    case 1:
        return dtype == SHC_I8 ? (int64_t)loaded.i8 : (int64_t)loaded.u8;
    case 2:
        return loaded.half;
    case 4:
        return loaded.i32;
    default:
        return loaded.i64;
    }
}

void integer_store(void *array, size_t index, shc_dtype dtype, uint64_t value)
{
    element stored = {.i64 = (int64_t)value};
    if (shc_dtype_size(dtype) == 1) {
        stored.u8 = (uint8_t)value;
    } else if (shc_dtype_size(dtype) == 2) {
        stored.half = (uint16_t)value;
    } else if (shc_dtype_size(dtype) == 4) {
        stored.i32 = (int32_t)value;
    }
    element_store(array, index, dtype, stored);
}
