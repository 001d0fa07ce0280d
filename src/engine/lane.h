/* A lane runs one wave at a time: the steps of a schedule, on one slice of the data. This is the
 * only interpreter of schedules, for every algorithm and transport. */
#ifndef SHC_ENGINE_LANE_H
#define SHC_ENGINE_LANE_H

#include "engine/slice.h"

typedef struct shc_lane {
    int index;
    char *scratch;
    shc_request *request; /* NULL while it has no wave */
    const shc_step *step; /* the next to run */
    const shc_step *end;
    shc_transfer *transfers;
    shc_slice slice;
} shc_lane;

/* Gives a free lane the request's next wave. */
void shc_lane_start(shc_comm *comm, shc_lane *lane, shc_request *request);

/* Runs steps until one is blocked or the wave ends. Sets *moved if any ran. */
shc_status shc_lane_advance(shc_comm *comm, shc_lane *lane, bool *moved);

/* Drops the lane's wave, if it has one. */
void shc_lane_abandon(shc_comm *comm, shc_lane *lane);

#endif
