/* What this process and this machine hold, according to /proc. */
#ifndef SHC_TEST_CENSUS_H
#define SHC_TEST_CENSUS_H

#include "support/ranks.h"

typedef struct census {
    int descriptors; /* other than TCP sockets, which MPI opens when it first needs them */
    int threads;
    int mappings; /* of memfds */
} census;

/* Both are collective. */
census census_take(const test_rank *self);
void census_expect_as_before(const test_rank *self, census before);

/* The memory that can still be used, within the control group's limit if there is one. */
size_t census_available_bytes(void);

#endif
