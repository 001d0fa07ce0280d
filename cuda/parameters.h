/* What launch.c and the kernels agree on: which kernels there are, and their parameters. */
#ifndef SHC_CUDA_PARAMETERS_H
#define SHC_CUDA_PARAMETERS_H

#include <stdint.h>

#include "base/util.h"

enum {
    SHC_VECTOR_BYTES = 16, /* of one load or store */
    SHC_LEAST_THREADS = 64,
    SHC_MOST_THREADS = 256, /* in a block that reduces or copies */
    SHC_LAUNCH_INPUTS = 64,
    SHC_COPY_VECTORS = 4 /* for each thread */
};

/* Sets of dtypes. */
#define SHC_ONLY(dtype) (1U << (dtype))
#define SHC_FLOATS (SHC_ONLY(SHC_F32) | SHC_ONLY(SHC_BF16) | SHC_ONLY(SHC_F16))
#define SHC_WIDE_INTEGERS (SHC_ONLY(SHC_I32) | SHC_ONLY(SHC_I64))
#define SHC_INTEGERS (SHC_ONLY(SHC_I8) | SHC_ONLY(SHC_U8) | SHC_WIDE_INTEGERS)

/* EACH(name, the inputs' dtypes, elements in a pack, packs for each thread, shifts)
 *
 * A pack is a whole number of vectors in every operand. A kernel that shifts takes inputs that are
 * aligned otherwise than the output. The first kernel that fits is the fastest. */
#define SHC_REDUCE_KERNELS(EACH)                                  \
    EACH(shc_reduce_f32, SHC_ONLY(SHC_F32), 4, 2, false)          \
    EACH(shc_reduce_bf16, SHC_ONLY(SHC_BF16), 8, 2, false)        \
    EACH(shc_reduce_f16, SHC_ONLY(SHC_F16), 8, 2, false)          \
    EACH(shc_reduce_floats, SHC_FLOATS, 8, 1, true)               \
    EACH(shc_reduce_f64, SHC_ONLY(SHC_F64), 2, 2, true)           \
    EACH(shc_reduce_wide_integers, SHC_WIDE_INTEGERS, 4, 1, true) \
    EACH(shc_reduce_integers, SHC_INTEGERS, 16, 1, true)

/* EACH(name, dtype, whether it squares its terms) */
#define SHC_SUM_KERNELS(EACH)              \
    EACH(shc_squares_f32, SHC_F32, true)   \
    EACH(shc_squares_bf16, SHC_BF16, true) \
    EACH(shc_squares_f16, SHC_F16, true)   \
    EACH(shc_squares_f64, SHC_F64, true)   \
    EACH(shc_sum_spans, SHC_F64, false)

#define SHC_COPY_KERNELS(EACH) EACH(shc_copy_rows, SHC_COPY_VECTORS)

#define SHC_CUDA_KERNELS(EACH) SHC_REDUCE_KERNELS(EACH) SHC_SUM_KERNELS(EACH) SHC_COPY_KERNELS(EACH)

/* The elements are a head, a body of packs and a tail. The first blocks take the body, in which the
 * output's vectors are aligned. Each thread of the others takes one element of the head or tail. */
typedef struct shc_reduce_parameter {
    char *output;
    size_t elements;
    size_t head_elements;
    size_t packs;
    unsigned body_blocks;
    int divisor;
    double scale;
    double reciprocal; /* of the divisor if that is exact, or else 0 */
    shc_op op;
    shc_dtype output_dtype;
    int input_count;
    uint8_t dtypes[SHC_LAUNCH_INPUTS];
    const char *inputs[SHC_LAUNCH_INPUTS];
} shc_reduce_parameter;

/* As shc_rows. */
typedef struct shc_copy_parameter {
    char *to;
    size_t to_stride;
    const char *from;
    size_t from_stride;
    size_t bytes;
    unsigned row_blocks;
} shc_copy_parameter;

/* A block sums a span, with a thread for each vector of a row of lanes. */
typedef struct shc_sum_parameter {
    const char *data;
    size_t bytes;
    size_t span_bytes;
    double *sums; /* one for each block */
    bool adds;    /* to what is there */
} shc_sum_parameter;

#endif
