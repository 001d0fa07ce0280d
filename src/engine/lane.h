/* A lane runs one wave at a time: the steps of a schedule, on one slice of the data. This is the
 * only interpreter of schedules, for every algorithm and transport. */
#ifndef SHC_ENGINE_LANE_H
#define SHC_ENGINE_LANE_H

#include "engine/slice.h"

/* Lending makes the call wait for its readers. Up to this, a copy is quicker. */
#define SHC_MOST_UNLENT_BYTES 4096

typedef struct shc_lane {
    int index;   /* among all of the communicator's. The tracks' follow the collectives'. */
    int channel; /* to a host-mate, and the tag to another host. In a collective it is `index`. */
    size_t scratch_offset; /* in a rank's scratch */
    bool is_traded;        /* each of two ranks has the other's part of it: see schedule.h */
    shc_request *request;  /* NULL while it has no wave */
    const shc_step *step;  /* the next to run */
    const shc_step *end;
    shc_transfer *transfers;
    shc_slice slice;
} shc_lane;

/* Where the data of that cell starts, in a rank's scratch. */
static inline size_t shc_lane_cell_offset(const shc_lane *lane, const shc_plan *plan, size_t cell)
{
    return lane->scratch_offset + cell * plan->cell_bytes + SHC_CELL_HEADER_BYTES;
}

/* Gives a free lane the request's next wave. */
void shc_lane_start(shc_comm *comm, shc_lane *lane, shc_request *request);

/* The same, for a wave whose letters an express call has posted. */
void shc_lane_take_over(shc_comm *comm, shc_lane *lane, shc_request *request);

/* Runs steps until one is blocked or the wave ends. Sets *moved if any ran. */
shc_status shc_lane_advance(shc_comm *comm, shc_lane *lane, bool *moved);

static inline void shc_lane_end_wave(shc_lane *lane, const shc_request *request)
{
    lane->is_traded ^= request->plan.trades_scratch;
    lane->request = NULL;
}

/* Drops the lane's wave, if it has one. */
void shc_lane_abandon(shc_comm *comm, shc_lane *lane);

/* These three are about the value of the step in hand. */

static inline shc_view *shc_lane_view(const shc_lane *lane)
{
    return &lane->slice.views[lane->step->value];
}

/* Its place in the lane's host memory, after a header. */
char *shc_lane_twin(const shc_lane *lane);

/* Whether the network takes it from device memory. */
bool shc_lane_goes_direct(const shc_comm *comm, const shc_lane *lane);

#endif
