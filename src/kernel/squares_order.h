/* The order in which squares are added, which the host and the GPU share. It depends on the number
 * of elements alone.
 *
 * The array is cut into spans. Element i of a span is added to lane i % SHC_SQUARES_LANES, in the
 * order of i. Then the upper half of the lanes is added to the lower half, until one is left. The
 * sums of the spans are added up in the same way, as one span. */
#ifndef SHC_KERNEL_SQUARES_ORDER_H
#define SHC_KERNEL_SQUARES_ORDER_H

#include "base/util.h"

enum {
    SHC_SQUARES_LANES = 1024,
    SHC_SQUARES_SPAN_STEP = 32 * SHC_SQUARES_LANES,
    SHC_SQUARES_MOST_SPANS = 4096
};

/* The length of every span but the last. */
static inline size_t shc_squares_span_elements(size_t elements)
{
    return shc_round_up(shc_divide_up(elements, SHC_SQUARES_MOST_SPANS), SHC_SQUARES_SPAN_STEP);
}

#endif
