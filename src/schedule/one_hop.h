/* An all-reduce within a host in which every rank sums all of the data itself. It takes one hop
 * where direct's halves take two. Between two ranks it is no more work either. */
#ifndef SHC_SCHEDULE_ONE_HOP_H
#define SHC_SCHEDULE_ONE_HOP_H

#include "schedule/algorithm.h"

static inline bool shc_one_hop_suits(const shc_placement *placement)
{
    return placement->host_count == 1 && placement->ranks > 1;
}

/* As shc_algorithm_load() and shc_algorithm_schedule(). */
shc_load shc_one_hop_load(const shc_placement *placement, const double *width);
shc_status shc_one_hop_schedule(const shc_placement *placement, int rank, shc_schedule **result);

#endif
