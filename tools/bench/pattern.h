/* The values that the benchmarks send, and the results that they must get.
 *
 * A value is a function of (rank, stream, step, index). Each rank has a short tape of small whole
 * numbers, and every run of PATTERN_RUN elements is the piece of that tape which a hash of the
 * stream, the step and the run selects. So filling is memcpy(), and checking is memcmp() against a
 * second tape, which holds the reduction of all the ranks' tapes.
 *
 * Every partial result, in any order, is a whole number of at most 256 (127 in 8-bit dtypes), so
 * no dtype ever rounds it. All terms of a sum are positive, so one that is missing or doubled
 * changes it. Up to 64 ranks (31) all add to every element; more take turns, 64 (31) at a time. */
#ifndef SHC_TOOLS_BENCH_PATTERN_H
#define SHC_TOOLS_BENCH_PATTERN_H

#include <stdint.h>

#include "base/util.h"

enum {
    PATTERN_RUN = 256,
    PATTERN_STARTS = 4096,
    PATTERN_TAPE = PATTERN_STARTS + PATTERN_RUN
};

typedef struct value_pattern {
    size_t element_bytes;
    /* In units of the last place. It is 0 but for a floating-point mean over a number of ranks
     * that is not a power of two, which has to be rounded, and may be rounded twice. */
    uint64_t tolerance;
    unsigned char own[PATTERN_TAPE * sizeof(uint64_t)];
    unsigned char reduced[PATTERN_TAPE * sizeof(uint64_t)];
} value_pattern;

/* Some consecutive elements of a tensor, at one step. */
typedef struct pattern_range {
    uint64_t stream; /* tells tensors apart */
    uint64_t step;
    size_t first;
    size_t elements;
} pattern_range;

/* For data that is reduced over `ranks`. */
void pattern_init_reduced(value_pattern *pattern, shc_dtype dtype, shc_op op, int rank, int ranks);

/* For data that is only moved, so that one rank checks what another has filled. */
void pattern_init_moved(value_pattern *pattern, shc_dtype dtype);

/* Writes this rank's values. `data` points to element `range.first`, here and below. */
void pattern_fill(const value_pattern *pattern, pattern_range range, void *data);

/* Writes what is never a right result. */
void pattern_poison(const value_pattern *pattern, size_t elements, void *data);

size_t pattern_count_wrong(const value_pattern *pattern, pattern_range range, const void *data);

#endif
