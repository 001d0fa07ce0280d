/* Checks the AVX-512 kernel's source on any x86-64 CPU, with its intrinsics emulated by SIMDe.
 * The real instructions are checked by bits.c, on a CPU that has them. */
#include <stdio.h>

#if defined(__x86_64__) && __has_include(<simde/x86/avx512.h>)

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "kernel/compare.h"
#include "kernel/reference.h"

static __m512i load_masked_bytes(uint64_t mask, const uint8_t *from)
{
    __m512i value = _mm512_setzero_si512();
    for (size_t i = 0; i < sizeof(value); i++) {
        if ((mask >> i) & 1) {
            ((uint8_t *)&value)[i] = from[i];
        }
    }
    return value;
}

static void store_masked_bytes(uint8_t *to, uint64_t mask, __m512i value)
{
    for (size_t i = 0; i < sizeof(value); i++) {
        if ((mask >> i) & 1) {
            to[i] = ((const uint8_t *)&value)[i];
        }
    }
}

static __m512i convert(const void *from, shc_dtype from_dtype, shc_dtype to_dtype, size_t count)
{
    __m512i converted = _mm512_setzero_si512();
    shc_kernel_input input = {from, from_dtype};
    reference_kernel.reduce(
        &(shc_reduction){&converted, to_dtype, SHC_SUM, &input, 1, 1, 1, count, false});
    return converted;
}

static __m512 convert_from_f16(__m256i halves)
{
    return (__m512)convert(&halves, SHC_F16, SHC_F32, 16);
}

static __m256i convert_to_f16(__m512 floats, int rounding)
{
    if (rounding != _MM_FROUND_TO_NEAREST_INT) {
        __builtin_trap();
    }
    return _mm512_castsi512_si256(convert(&floats, SHC_F32, SHC_F16, 16));
}

static __m128i convert_to_i8(__m512i wide)
{
    return _mm512_castsi512_si128(convert(&wide, SHC_I64, SHC_I8, 8));
}

/* SIMDe 0.7.4 lacks these. They replace a later version's too, so that all check the same thing. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm512_maskz_loadu_epi8
#undef _mm512_mask_storeu_epi8
#undef _mm512_stream_si512
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi64_epi8
#undef _mm512_cvtepi8_epi64
#undef _mm512_cvtepu8_epi64
#undef _mm512_cvtepi32_epi64
#define _mm512_maskz_loadu_epi8 load_masked_bytes
#define _mm512_mask_storeu_epi8 store_masked_bytes
#define _mm512_stream_si512 _mm512_store_si512
#define _mm512_cvtph_ps convert_from_f16
#define _mm512_cvtps_ph convert_to_f16
#define _mm512_cvtepi64_epi8 convert_to_i8
#define _mm512_cvtepi8_epi64(narrow) convert((__m128i[]){narrow}, SHC_I8, SHC_I64, 8)
#define _mm512_cvtepu8_epi64(narrow) convert((__m128i[]){narrow}, SHC_U8, SHC_I64, 8)
#define _mm512_cvtepi32_epi64(narrow) convert((__m256i[]){narrow}, SHC_I32, SHC_I64, 8)
/* NOLINTEND(bugprone-reserved-identifier) */

/* Inlining every emulated intrinsic into every loop would take minutes to compile. */
#define VECTOR_INLINE static inline
#define VECTOR_TARGET
#define shc_kernel_avx512 emulated_avx512
#include "kernel/avx512.c" /* NOLINT(bugprone-suspicious-include) */

int main(void)
{
    shc_kernel emulated = {.name = "emulated avx512", .reduce = emulated_avx512.reduce};
    compare_kernels(&emulated, &shc_kernel_portable, 3000);
    return compare_finish();
}

#else

int main(void)
{
    printf("1..0 # SKIP emulating AVX-512 needs SIMDe (Debian: libsimde-dev)\n");
    return 0;
}

#endif
