/* What the vector kernels are written in: the compiler's vector types, and the few operations
 * that each instruction set must spell for itself.
 *
 * A kernel's file defines VECTOR_BYTES and VECTOR_TARGET (the attribute that enables its
 * instructions), includes vector_loop.h, and defines the functions declared at the end of this
 * file. Nothing needs a compiler flag, so no instruction can leak into code that runs before
 * runs_here() has answered. Lanes are little-endian. */
#ifndef SHC_KERNEL_VECTOR_H
#define SHC_KERNEL_VECTOR_H

#include <stdint.h>

#include "base/dtype.h"

#ifndef VECTOR_INLINE
#define VECTOR_INLINE static inline __attribute__((always_inline)) VECTOR_TARGET
#endif
#define VECTOR_FUNCTION static __attribute__((noinline)) VECTOR_TARGET

/* A cast between these keeps the bits. A comparison gives lanes of all ones or all zeros. */
typedef float f32_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t i8_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t u8_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t i64_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64_lanes __attribute__((vector_size(VECTOR_BYTES)));

/* Lanes of any type. It is f32 underneath because GCC keeps a second register for a total that is
 * cast inside a loop, and the f32 loops matter most. */
typedef f32_lanes vector;

/* The unit of work, because one vector of 16-bit floats widens to two of f32. */
typedef struct pair {
    vector first;
    vector second;
} pair;

/* Fewer bytes than a vector holds, touching no others. Lanes beyond them load as zero. */
VECTOR_INLINE vector load_part(const uint8_t *from, size_t bytes);
VECTOR_INLINE void store_part(uint8_t *to, vector value, size_t bytes);

/* To an aligned address, past the cache if the CPU can. end_streaming() orders those stores. */
VECTOR_INLINE void store_streaming(uint8_t *to, vector value);
VECTOR_INLINE void end_streaming(void);

/* Between 16-bit floats and f32, keeping the order of the elements. */
VECTOR_INLINE pair widen_bf16(vector halves);
VECTOR_INLINE pair widen_f16(vector halves);
VECTOR_INLINE vector truncate_to_bf16(pair floats);
VECTOR_INLINE vector round_to_f16(pair floats);

/* Puts back in order the f32 elements that were split into even and odd ones. */
VECTOR_INLINE pair interleave(vector even, vector odd);

/* The same, rounded to bf16 in 16-bit lanes, which takes half the instructions. The top dropped bit
 * is the carry. A saturating subtraction of 1 where the kept bits are even clears it on a tie. */
VECTOR_INLINE vector interleave_to_bf16(vector even, vector odd);

VECTOR_INLINE bool any_nan(pair floats);

/* Between i64 lanes and as many i8, u8 or i32 at the start of a vector. */
VECTOR_INLINE vector widen_integers(vector narrow, shc_dtype dtype);
VECTOR_INLINE vector truncate_integers(vector wide, shc_dtype dtype);

#endif
