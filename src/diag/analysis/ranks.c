/* Sets of ranks, as sorted arrays. */
#include "diag/analysis/ranks.h"

#include <stdlib.h>

#include "base/error.h"

shc_status shc_ranks_add(shc_ranks *ranks, int rank)
{
    SHC_TRY(shc_reserve(&ranks->items, &ranks->capacity, ranks->count + 1, sizeof rank));
    ranks->items[ranks->count++] = rank;
    return SHC_OK;
}

static int by_value(const void *left, const void *right)
{
    SHC_ORDER_BY(*(const int *)left, *(const int *)right);
    return 0;
}

void shc_ranks_sort(shc_ranks *ranks)
{
    shc_sort(ranks->items, ranks->count, sizeof *ranks->items, by_value);
    size_t kept = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        if (kept == 0 || ranks->items[i] != ranks->items[kept - 1]) {
            ranks->items[kept++] = ranks->items[i];
        }
    }
    ranks->count = kept;
}

bool shc_ranks_have(const shc_ranks *ranks, int rank)
{
    return ranks->count > 0 &&
           bsearch(&rank, ranks->items, ranks->count, sizeof rank, by_value) != NULL;
}

void shc_ranks_free(shc_ranks *ranks)
{
    free(ranks->items);
    *ranks = (shc_ranks){0};
}
