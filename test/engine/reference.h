/* What each rank puts into a trial, and what must come out.
 *
 * Data repeats with a prime period, so that a large buffer is as quick to check as to copy, while
 * data that is off by a block or a chunk still shows. Floats are chosen so that no order of
 * operations rounds, which makes all results exact except those with an inexact factor. */
#ifndef SHC_TEST_REFERENCE_H
#define SHC_TEST_REFERENCE_H

#include "engine/trial.h"

enum {
    PERIOD = 251
};

typedef struct pattern {
    shc_dtype dtype;
    bool numeric; /* compared by value and within `slack`, and not bit for bit */
    unsigned char bytes[PERIOD * sizeof(int64_t)];
    double slack[PERIOD];
} pattern;

/* `spec` has no field left to default. */
void reference_input(const trial_spec *spec, int rank, pattern *input);
void reference_copy(const trial_spec *spec, int rank, pattern *output);
void reference_reduction(const trial_spec *spec, int ranks, pattern *output);

/* `data` is `count` elements of the endless pattern, from element `first` on. */
void pattern_fill(const pattern *source, void *data, size_t first, size_t count);
void pattern_expect(const pattern *wanted, const void *data, size_t first, size_t count,
                    const char *what);

#endif
