/* Sets of ranks, and sorting. */
#ifndef SHC_DIAG_RANKS_H
#define SHC_DIAG_RANKS_H

#include "base/util.h"

/* Ranks of the whole job, ascending. */
typedef struct shc_ranks {
    int *items;
    size_t count;
    size_t capacity;
} shc_ranks;

/* Adds at the end. Ranks that are added out of order or twice need shc_ranks_sort() afterwards. */
SHC_PRIVATE shc_status shc_ranks_add(shc_ranks *ranks, int rank);
SHC_PRIVATE void shc_ranks_sort(shc_ranks *ranks);
bool shc_ranks_have(const shc_ranks *ranks, int rank);
SHC_PRIVATE void shc_ranks_free(shc_ranks *ranks);

/* Returns from a comparison function unless `a` and `b` are equal. */
#define SHC_ORDER_BY(a, b)             \
    do {                               \
        if ((a) != (b)) {              \
            return (a) < (b) ? -1 : 1; \
        }                              \
    } while (0)

#endif
