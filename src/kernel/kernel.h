/* Reduce, scale and convert, in one pass over any number of inputs. There is a kernel for each
 * instruction set, and all give the same bits. */
#ifndef SHC_KERNEL_KERNEL_H
#define SHC_KERNEL_KERNEL_H

#include "base/util.h"

typedef struct shc_kernel_input {
    const void *data;
    shc_dtype dtype;
} shc_kernel_input;

/* output[i] = round(((inputs[0][i] op inputs[1][i]) op ...) * scale / divisor)
 *
 * The inputs and the output may differ in dtype, within one of three families:
 *   f32, bf16, f16     computed in fp32, with `scale` rounded to fp32 first
 *   f64                computed in fp64
 *   i8, u8, i32, i64   computed in wrapping 64-bit integers, and cut to the output's width;
 *                      `scale` is 1, and the division rounds toward zero
 *
 * Floats round to nearest even and keep denormals. Every NaN result is the output dtype's positive
 * quiet NaN with no payload. MIN and MAX pass NaN on, and put -0 below +0.
 *
 * Nothing needs to be aligned, not even to its element. The output may be the very same range as
 * an input of its dtype; otherwise it overlaps none. */
typedef struct shc_reduction {
    void *output;
    shc_dtype output_dtype;
    shc_op op; /* SHC_AVG adds, as SHC_SUM does: `divisor` makes it a mean */
    const shc_kernel_input *inputs;
    int input_count; /* at least 1 */
    int divisor;     /* at least 1 */
    double scale;
    size_t elements;
    /* A hint: the output will have left the cache before it is read, so it need not enter it. A
     * later release by this thread publishes it all the same. */
    bool is_far;
} shc_reduction;

typedef struct shc_kernel {
    const char *name;
    bool (*runs_here)(void);
    void (*reduce)(const shc_reduction *reduction);
} shc_kernel;

/* The kernels of this build, fastest first and NULL-terminated. */
SHC_PRIVATE const shc_kernel *const *shc_kernels(void);

/* Finds the kernel that SHC_KERNEL names. "auto" is the fastest that this CPU runs. */
SHC_PRIVATE shc_status shc_kernel_choose(const char *name, const shc_kernel **kernel);

#endif
