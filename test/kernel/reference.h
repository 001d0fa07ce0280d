/* What kernel.h promises, computed slowly and with none of the kernels' methods. */
#ifndef SHC_TEST_KERNEL_REFERENCE_H
#define SHC_TEST_KERNEL_REFERENCE_H

#include <stdint.h>

#include "kernel/kernel.h"

extern const shc_kernel reference_kernel;

/* Between the encoding of a float dtype and its value, rounding to nearest even. */
double reference_decode(shc_dtype dtype, uint64_t bits);
uint64_t reference_encode(shc_dtype dtype, double value);

/* The bits of one element of an array at any address. */
uint64_t get_element(const void *array, shc_dtype dtype, size_t index);
void set_element(void *array, shc_dtype dtype, size_t index, uint64_t bits);

#endif
