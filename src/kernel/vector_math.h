/* Arithmetic on one vector, for any instruction set. `lanes` is the dtype that the vector holds. */
#ifndef SHC_KERNEL_VECTOR_MATH_H
#define SHC_KERNEL_VECTOR_MATH_H

#include "kernel/vector.h"

VECTOR_INLINE vector blend(u64_lanes mask, vector where_set, vector where_clear)
{
    return (vector)((mask & (u64_lanes)where_set) | (~mask & (u64_lanes)where_clear));
}

VECTOR_INLINE vector add(shc_dtype lanes, vector a, vector b)
{
    switch (lanes) {
    case SHC_F32:
        return (vector)((f32_lanes)a + (f32_lanes)b);
    case SHC_F64:
        return (vector)((f64_lanes)a + (f64_lanes)b);
    case SHC_I8:
    case SHC_U8:
        return (vector)((u8_lanes)a + (u8_lanes)b);
    case SHC_I32:
        return (vector)((u32_lanes)a + (u32_lanes)b);
    default:
        return (vector)((u64_lanes)a + (u64_lanes)b);
    }
}

VECTOR_INLINE vector multiply(shc_dtype lanes, vector a, vector b)
{
    switch (lanes) {
    case SHC_F32:
        return (vector)((f32_lanes)a * (f32_lanes)b);
    case SHC_F64:
        return (vector)((f64_lanes)a * (f64_lanes)b);
    case SHC_I8:
    case SHC_U8:
        return (vector)((u8_lanes)a * (u8_lanes)b);
    case SHC_I32:
        return (vector)((u32_lanes)a * (u32_lanes)b);
    default:
        return (vector)((u64_lanes)a * (u64_lanes)b);
    }
}

/* Integers are divided only as i64. */
VECTOR_INLINE vector divide(shc_dtype lanes, vector a, vector b)
{
    switch (lanes) {
    case SHC_F32:
        return (vector)((f32_lanes)a / (f32_lanes)b);
    case SHC_F64:
        return (vector)((f64_lanes)a / (f64_lanes)b);
    default:
        return (vector)((i64_lanes)a / (i64_lanes)b);
    }
}

VECTOR_INLINE u64_lanes is_less(shc_dtype lanes, vector a, vector b)
{
    switch (lanes) {
    case SHC_F32:
        return (u64_lanes)((f32_lanes)a < (f32_lanes)b);
    case SHC_F64:
        return (u64_lanes)((f64_lanes)a < (f64_lanes)b);
    case SHC_I8:
        return (u64_lanes)((i8_lanes)a < (i8_lanes)b);
    case SHC_U8:
        return (u64_lanes)((u8_lanes)a < (u8_lanes)b);
    case SHC_I32:
        return (u64_lanes)((i32_lanes)a < (i32_lanes)b);
    default:
        return (u64_lanes)((i64_lanes)a < (i64_lanes)b);
    }
}

VECTOR_INLINE vector negate_floats(shc_dtype lanes, vector a)
{
    return lanes == SHC_F32 ? (vector)(-(f32_lanes)a) : (vector)(-(f64_lanes)a);
}

VECTOR_INLINE vector minimum(shc_dtype lanes, vector a, vector b)
{
    if (!shc_dtype_is_float(lanes)) {
        return blend(is_less(lanes, a, b), a, b);
    }
    /* Where neither is less, their bits are merged: a NaN stays a NaN, and -0 wins over +0. */
    return (vector)(((u64_lanes)a & ~is_less(lanes, b, a)) |
                    ((u64_lanes)b & ~is_less(lanes, a, b)));
}

VECTOR_INLINE vector maximum(shc_dtype lanes, vector a, vector b)
{
    if (!shc_dtype_is_float(lanes)) {
        return blend(is_less(lanes, a, b), b, a);
    }
    return negate_floats(lanes, minimum(lanes, negate_floats(lanes, a), negate_floats(lanes, b)));
}

/* Replaces every NaN with the positive quiet one, which narrows to each 16-bit dtype's own. */
VECTOR_INLINE vector unify_nans(shc_dtype lanes, vector a)
{
    vector same = a;
    if (lanes == SHC_F32) {
        vector quiet = (vector)((u32_lanes){0} + 0x7fc00000);
        return blend((u64_lanes)((f32_lanes)a == (f32_lanes)same), a, quiet);
    }
    vector quiet = (vector)((u64_lanes){0} + 0x7ff8000000000000);
    return blend((u64_lanes)((f64_lanes)a == (f64_lanes)same), a, quiet);
}

/* Leaves in the top half of each f32 the nearest bf16, or the even one of two. */
VECTOR_INLINE vector round_for_bf16(vector floats)
{
    u32_lanes bits = (u32_lanes)floats;
    return (vector)(bits + 0x7fff + ((bits >> 16) & 1));
}

/* Subtracting zero, unlike adding it, keeps the sign of -0. */
VECTOR_INLINE vector broadcast(shc_dtype lanes, double value)
{
    switch (lanes) {
    case SHC_F32:
        return (vector)((float)value - (f32_lanes){0});
    case SHC_F64:
        return (vector)(value - (f64_lanes){0});
    default:
        return (vector)((int64_t)value - (i64_lanes){0});
    }
}

#endif
