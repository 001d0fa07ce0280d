/* The kernel for x86-64 with AVX-512 F, BW and DQ. It leaves the bf16 extension alone, whose
 * conversions flush denormals. */
#include "kernel/builtin.h"

#ifdef SHC_HAVE_X86_KERNELS

/* A test that emulates the intrinsics brings its own, and no target. */
#ifndef VECTOR_TARGET
#include <immintrin.h>
#define VECTOR_TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#endif
#define VECTOR_BYTES 64
#include "kernel/vector_loop.h"

VECTOR_INLINE __m256i low_half(vector value)
{
    return _mm512_castsi512_si256((__m512i)value);
}

VECTOR_INLINE __m256i high_half(vector value)
{
    return _mm512_extracti64x4_epi64((__m512i)value, 1);
}

VECTOR_INLINE vector load_part(const uint8_t *from, size_t bytes)
{
    return (vector)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
}

VECTOR_INLINE void store_part(uint8_t *to, vector value, size_t bytes)
{
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << bytes) - 1, (__m512i)value);
}

VECTOR_INLINE void store_streaming(uint8_t *to, vector value)
{
    _mm512_stream_si512((void *)to, (__m512i)value);
}

VECTOR_INLINE void end_streaming(void)
{
    _mm_sfence();
}

VECTOR_INLINE pair widen_bf16(vector halves)
{
    /* Unpacking works within each 128 bits, so give each its share of both results first. */
    __m512i order = (__m512i)(u64_lanes){0, 4, 1, 5, 2, 6, 3, 7};
    __m512i dealt = _mm512_permutexvar_epi64(order, (__m512i)halves);
    return (pair){(vector)_mm512_unpacklo_epi16(_mm512_setzero_si512(), dealt),
                  (vector)_mm512_unpackhi_epi16(_mm512_setzero_si512(), dealt)};
}

VECTOR_INLINE pair widen_f16(vector halves)
{
    return (pair){(vector)_mm512_cvtph_ps(low_half(halves)),
                  (vector)_mm512_cvtph_ps(high_half(halves))};
}

VECTOR_INLINE vector truncate_to_bf16(pair floats)
{
    __m512i order = (__m512i)(u64_lanes){0, 2, 4, 6, 1, 3, 5, 7};
    __m512i dealt = _mm512_packus_epi32((__m512i)((u32_lanes)floats.first >> 16),
                                        (__m512i)((u32_lanes)floats.second >> 16));
    return (vector)_mm512_permutexvar_epi64(order, dealt);
}

VECTOR_INLINE vector round_to_f16(pair floats)
{
    __m256i low = _mm512_cvtps_ph((__m512)floats.first, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)floats.second, _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

VECTOR_INLINE pair interleave(vector even, vector odd)
{
    u32_lanes order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return (pair){
        (vector)_mm512_permutex2var_epi32((__m512i)even, (__m512i)order, (__m512i)odd),
        (vector)_mm512_permutex2var_epi32((__m512i)even, (__m512i)(order + 8), (__m512i)odd)};
}

VECTOR_INLINE vector interleave_to_bf16(vector even, vector odd)
{
    const uint32_t odd_lanes = 0xaaaaaaaa;
    __m512i kept =
        _mm512_mask_blend_epi16(odd_lanes, (__m512i)((u32_lanes)even >> 16), (__m512i)odd);
    __m512i dropped =
        _mm512_mask_blend_epi16(odd_lanes, (__m512i)even, (__m512i)((u32_lanes)odd << 16));
    __m512i is_even = _mm512_andnot_si512(kept, _mm512_set1_epi16(1));
    __m512i carry = _mm512_srli_epi16(_mm512_subs_epu16(dropped, is_even), 15);
    return (vector)_mm512_add_epi16(kept, carry);
}

VECTOR_INLINE bool any_nan(pair floats)
{
    return _mm512_cmp_ps_mask((__m512)floats.first, (__m512)floats.second, _CMP_UNORD_Q) != 0;
}

VECTOR_INLINE vector widen_integers(vector narrow, shc_dtype dtype)
{
    switch (dtype) {
    case SHC_I8:
        return (vector)_mm512_cvtepi8_epi64(_mm512_castsi512_si128((__m512i)narrow));
    case SHC_U8:
        return (vector)_mm512_cvtepu8_epi64(_mm512_castsi512_si128((__m512i)narrow));
    default:
        return (vector)_mm512_cvtepi32_epi64(low_half(narrow));
    }
}

VECTOR_INLINE vector truncate_integers(vector wide, shc_dtype dtype)
{
    if (dtype == SHC_I32) {
        return (vector)_mm512_castsi256_si512(_mm512_cvtepi64_epi32((__m512i)wide));
    }
    return (vector)_mm512_castsi128_si512(_mm512_cvtepi64_epi8((__m512i)wide));
}

static bool runs_here(void)
{
    /* To a compiler, AVX-512 implies the instructions of the AVX2 kernel too. The builtin also
     * checks that the operating system saves the registers. */
    return shc_kernel_avx2.runs_here() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
}

const shc_kernel shc_kernel_avx512 = {"avx512", runs_here, reduce};

#endif
