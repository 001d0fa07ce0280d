/* The kernel for AArch64's Advanced SIMD. */
#include "kernel/builtin.h"

#ifdef SHC_HAVE_NEON_KERNEL

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#include "kernel/vector_loop.h"
#include "kernel/vector_part.h"

VECTOR_INLINE vector load_part(const uint8_t *from, size_t bytes)
{
    return (vector)load_under_16(from, bytes);
}

VECTOR_INLINE void store_part(uint8_t *to, vector value, size_t bytes)
{
    store_under_16(to, (two_words)value, bytes);
}

VECTOR_INLINE void store_streaming(uint8_t *to, vector value)
{
    memcpy(to, &value, sizeof value); /* these cores notice a stream by themselves */
}

VECTOR_INLINE void end_streaming(void)
{
}

VECTOR_INLINE pair widen_bf16(vector halves)
{
    return (pair){(vector)vshll_n_u16(vget_low_u16((uint16x8_t)halves), 16),
                  (vector)vshll_high_n_u16((uint16x8_t)halves, 16)};
}

VECTOR_INLINE pair widen_f16(vector halves)
{
    return (pair){(vector)vcvt_f32_f16(vget_low_f16((float16x8_t)halves)),
                  (vector)vcvt_high_f32_f16((float16x8_t)halves)};
}

VECTOR_INLINE vector truncate_to_bf16(pair floats)
{
    return (vector)vuzp2q_u16((uint16x8_t)floats.first, (uint16x8_t)floats.second);
}

VECTOR_INLINE vector round_to_f16(pair floats)
{
    float16x4_t low = vcvt_f16_f32((float32x4_t)floats.first);
    return (vector)vcvt_high_f16_f32(low, (float32x4_t)floats.second);
}

VECTOR_INLINE pair interleave(vector even, vector odd)
{
    return (pair){(vector)vzip1q_u32((uint32x4_t)even, (uint32x4_t)odd),
                  (vector)vzip2q_u32((uint32x4_t)even, (uint32x4_t)odd)};
}

VECTOR_INLINE vector interleave_to_bf16(vector even, vector odd)
{
    uint16x8_t kept = vtrn2q_u16((uint16x8_t)even, (uint16x8_t)odd);
    uint16x8_t dropped = vtrn1q_u16((uint16x8_t)even, (uint16x8_t)odd);
    uint16x8_t is_even = vbicq_u16(vdupq_n_u16(1), kept);
    return (vector)vsraq_n_u16(kept, vqsubq_u16(dropped, is_even), 15);
}

VECTOR_INLINE bool any_nan(pair floats)
{
    /* These maxima pass NaN on. */
    float largest = vmaxvq_f32(vmaxq_f32((float32x4_t)floats.first, (float32x4_t)floats.second));
    return __builtin_isnan(largest);
}

VECTOR_INLINE vector widen_integers(vector narrow, shc_dtype dtype)
{
    int32x4_t words = (int32x4_t)narrow;
    if (dtype == SHC_I8) {
        words = vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)narrow))));
    } else if (dtype == SHC_U8) {
        words = (int32x4_t)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)narrow))));
    }
    return (vector)vmovl_s32(vget_low_s32(words));
}

VECTOR_INLINE vector truncate_integers(vector wide, shc_dtype dtype)
{
    if (dtype == SHC_I32) {
        return (vector)vuzp1q_u32((uint32x4_t)wide, (uint32x4_t)wide);
    }
    return (vector)vqtbl1q_u8((uint8x16_t)wide, (uint8x16_t){0, 8});
}

/* The architecture's ABI requires Advanced SIMD. */
static bool runs_here(void)
{
    return true;
}

const shc_kernel shc_kernel_neon = {"neon", runs_here, reduce};

#endif
