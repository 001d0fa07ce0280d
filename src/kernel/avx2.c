/* The kernel for x86-64 with AVX2 and F16C. */
#include "kernel/builtin.h"

#ifdef SHC_HAVE_X86_KERNELS

#include <cpuid.h>
#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET __attribute__((target("avx2,f16c")))
#include "kernel/vector_loop.h"
#include "kernel/vector_part.h"

/* Most instructions work within each 128-bit half. This order of the quarters makes up for it. */
#define SWAP_MIDDLE_QUARTERS _MM_SHUFFLE(3, 1, 2, 0)

VECTOR_INLINE __m128i low_half(vector value)
{
    return _mm256_castsi256_si128((__m256i)value);
}

VECTOR_INLINE __m128i high_half(vector value)
{
    return _mm256_extracti128_si256((__m256i)value, 1);
}

VECTOR_INLINE vector load_part(const uint8_t *from, size_t bytes)
{
    __m128i last = (__m128i)load_under_16(from + (bytes & 16), bytes & 15);
    if (bytes & 16) {
        return (vector)_mm256_set_m128i(last, _mm_loadu_si128((const void *)from));
    }
    return (vector)_mm256_zextsi128_si256(last);
}

VECTOR_INLINE void store_part(uint8_t *to, vector value, size_t bytes)
{
    __m128i last = low_half(value);
    if (bytes & 16) {
        _mm_storeu_si128((void *)to, last);
        last = high_half(value);
    }
    store_under_16(to + (bytes & 16), (two_words)last, bytes & 15);
}

VECTOR_INLINE void store_streaming(uint8_t *to, vector value)
{
    _mm256_stream_si256((__m256i *)to, (__m256i)value);
}

VECTOR_INLINE void end_streaming(void)
{
    _mm_sfence();
}

VECTOR_INLINE pair widen_bf16(vector halves)
{
    __m256i swapped = _mm256_permute4x64_epi64((__m256i)halves, SWAP_MIDDLE_QUARTERS);
    return (pair){(vector)_mm256_unpacklo_epi16(_mm256_setzero_si256(), swapped),
                  (vector)_mm256_unpackhi_epi16(_mm256_setzero_si256(), swapped)};
}

VECTOR_INLINE pair widen_f16(vector halves)
{
    return (pair){(vector)_mm256_cvtph_ps(low_half(halves)),
                  (vector)_mm256_cvtph_ps(high_half(halves))};
}

VECTOR_INLINE vector truncate_to_bf16(pair floats)
{
    __m256i swapped = _mm256_packus_epi32(_mm256_srli_epi32((__m256i)floats.first, 16),
                                          _mm256_srli_epi32((__m256i)floats.second, 16));
    return (vector)_mm256_permute4x64_epi64(swapped, SWAP_MIDDLE_QUARTERS);
}

VECTOR_INLINE vector round_to_f16(pair floats)
{
    __m128i low = _mm256_cvtps_ph((__m256)floats.first, _MM_FROUND_TO_NEAREST_INT);
    __m128i high = _mm256_cvtps_ph((__m256)floats.second, _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm256_set_m128i(high, low);
}

VECTOR_INLINE pair interleave(vector even, vector odd)
{
    __m256i low = _mm256_unpacklo_epi32((__m256i)even, (__m256i)odd);
    __m256i high = _mm256_unpackhi_epi32((__m256i)even, (__m256i)odd);
    return (pair){(vector)_mm256_permute2x128_si256(low, high, 0x20),
                  (vector)_mm256_permute2x128_si256(low, high, 0x31)};
}

/* Shifts by bytes run on the shuffle units, and so beside those by bits that widen the inputs. */
VECTOR_INLINE vector interleave_to_bf16(vector even, vector odd)
{
    __m256i kept = _mm256_blend_epi16(_mm256_bsrli_epi128((__m256i)even, 2), (__m256i)odd, 0xaa);
    __m256i dropped = _mm256_blend_epi16((__m256i)even, _mm256_bslli_epi128((__m256i)odd, 2), 0xaa);
    __m256i is_even = _mm256_andnot_si256(kept, _mm256_set1_epi16(1));
    __m256i carry = _mm256_srli_epi16(_mm256_subs_epu16(dropped, is_even), 15);
    return (vector)_mm256_add_epi16(kept, carry);
}

VECTOR_INLINE bool any_nan(pair floats)
{
    __m256 nans = _mm256_cmp_ps((__m256)floats.first, (__m256)floats.second, _CMP_UNORD_Q);
    return _mm256_movemask_ps(nans) != 0;
}

VECTOR_INLINE vector widen_integers(vector narrow, shc_dtype dtype)
{
    switch (dtype) {
    case SHC_I8:
        return (vector)_mm256_cvtepi8_epi64(low_half(narrow));
    case SHC_U8:
        return (vector)_mm256_cvtepu8_epi64(low_half(narrow));
    default:
        return (vector)_mm256_cvtepi32_epi64(low_half(narrow));
    }
}

VECTOR_INLINE vector truncate_integers(vector wide, shc_dtype dtype)
{
    __m256i words =
        _mm256_permutevar8x32_epi32((__m256i)wide, _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0));
    if (dtype == SHC_I32) {
        return (vector)words;
    }
    return (vector)_mm256_shuffle_epi8(words, _mm256_set1_epi32(0x0c080400));
}

static bool runs_here(void)
{
    /* The builtin also checks that the operating system saves the registers. Not every compiler's
     * knows of F16C. */
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_F16C) != 0;
}

const shc_kernel shc_kernel_avx2 = {"avx2", runs_here, reduce};

#endif
