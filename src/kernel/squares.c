/* Keeps several sums side by side, which the compiler turns into vectors. */
#include "kernel/squares.h"

#include "base/dtype.h"

enum {
    SUMS = 8,
    BATCH_ELEMENTS = 2048
};

static void add_floats(double *restrict sums, const float *restrict values, size_t elements)
{
    size_t at = 0;
    for (; at + SUMS <= elements; at += SUMS) {
#pragma GCC unroll 8
        for (size_t i = 0; i < SUMS; i++) {
            sums[i] += (double)values[at + i] * values[at + i];
        }
    }
    for (; at < elements; at++) {
        sums[at % SUMS] += (double)values[at] * values[at];
    }
}

static void add_halves(const shc_kernel *kernel, double *sums, const char *data, shc_dtype dtype,
                       size_t elements)
{
    float wide[BATCH_ELEMENTS];
    for (size_t at = 0; at < elements; at += BATCH_ELEMENTS) {
        shc_kernel_input input = {data + at * shc_dtype_bytes(dtype), dtype};
        size_t count = shc_min(BATCH_ELEMENTS, elements - at);
        kernel->reduce(&(shc_reduction){.output = wide,
                                        .output_dtype = SHC_F32,
                                        .op = SHC_SUM,
                                        .inputs = &input,
                                        .input_count = 1,
                                        .divisor = 1,
                                        .scale = 1,
                                        .elements = count});
        add_floats(sums, wide, count);
    }
}

double shc_sum_squares(const shc_kernel *kernel, const void *data, shc_dtype dtype, size_t elements)
{
    double sums[SUMS] = {0};
    if (dtype == SHC_F64) {
        const double *values = data;
        for (size_t at = 0; at < elements; at++) {
            sums[at % SUMS] += values[at] * values[at];
        }
    } else if (dtype == SHC_F32) {
        add_floats(sums, data, elements);
    } else {
        add_halves(kernel, sums, data, dtype, elements);
    }
    double total = 0;
    for (size_t i = 0; i < SUMS; i++) {
        total += sums[i];
    }
    return total;
}
