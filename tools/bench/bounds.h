/* What a collective must move at the least, whatever its algorithm. Each is a fraction of the whole
 * unsharded buffer. */
#ifndef SHC_TOOLS_BENCH_BOUNDS_H
#define SHC_TOOLS_BENCH_BOUNDS_H

#include <math.h>

#include "schedule/schedule.h"

/* Through one rank's link. This turns a time into the bus bandwidth of nccl-tests. */
static inline double bus_fraction(shc_collective collective, int ranks)
{
    double others = (double)(ranks - 1) / ranks;
    return collective == SHC_BROADCAST ? 1 : collective == SHC_ALL_REDUCE ? 2 * others : others;
}

/* Out of the host that sends most. */
static inline double least_sent_fraction(shc_collective collective, const shc_placement *placement)
{
    double ranks = placement->ranks;
    double evenly = bus_fraction(collective, placement->host_count);
    if (placement->host_count == 1) {
        return 0;
    }
    if (collective == SHC_REDUCE_SCATTER) { /* a partial sum of each block that is not its own */
        return 1 - placement->fewest_local / ranks;
    }
    if (collective == SHC_ALL_GATHER) { /* its own blocks once, and its share of the forwarding */
        return fmax(placement->most_local / ranks, evenly);
    }
    return evenly;
}

#endif
