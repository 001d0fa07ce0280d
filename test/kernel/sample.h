/* Seeded random reductions, rich in the values and shapes that break kernels. Each buffer lies
 * between pages that fault, and often touches one. */
#ifndef SHC_TEST_KERNEL_SAMPLE_H
#define SHC_TEST_KERNEL_SAMPLE_H

#include <stdint.h>

#include "kernel/kernel.h"

enum {
    SAMPLE_MAX_INPUTS = 70,
    SAMPLE_MAX_ELEMENTS = 1200,
    SAMPLE_MARGIN_BYTES = 256,
    SAMPLE_FILLER = 0xa5 /* what the margins hold */
};

typedef struct sample {
    shc_reduction reduction;
    shc_kernel_input inputs[SAMPLE_MAX_INPUTS];
    const uint8_t *surroundings; /* the output and up to SAMPLE_MARGIN_BYTES on either side */
    size_t surroundings_bytes;
} sample;

/* Each call reuses the buffers of the one before. */
void sample_draw(sample *drawn, uint64_t seed);

#endif
