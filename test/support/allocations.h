/* Counts calls of malloc(), mmap() and their kin, by standing in for them. In a program that loads
 * libshardcoll.so only that library's calls count, since MPI allocates as it likes. */
#ifndef SHC_TEST_ALLOCATIONS_H
#define SHC_TEST_ALLOCATIONS_H

#include "support/ranks.h"

typedef struct allocations {
    uint64_t calls;
    uint64_t bytes;
} allocations;

/* Why nothing can be counted in this build, or NULL. */
const char *allocations_obstacle(void);

/* Collective. What the process has allocated so far, read while no rank is doing anything else. */
allocations allocations_so_far(const test_rank *self);

#endif
