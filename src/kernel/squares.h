/* The sum of squares, for a norm. */
#ifndef SHC_KERNEL_SQUARES_H
#define SHC_KERNEL_SQUARES_H

#include "kernel/kernel.h"

/* Of floats that are aligned to their size, in fp64 and in the order of squares_order.h, whatever
 * the kernel and the thread's floating-point mode. Unless they are f64, the sum is finite exactly
 * if all of them are. A NaN is positive and quiet, with no payload. */
double shc_sum_squares(const shc_kernel *kernel, const void *data, shc_dtype dtype,
                       size_t elements);

#endif
