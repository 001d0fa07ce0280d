/* Plans a call: the algorithm, by a latency-plus-bandwidth model, and the waves. A plan depends
 * only on the call's signature and on what the ranks agreed at creation, so all get the same. */
#ifndef SHC_SCHEDULE_PLAN_H
#define SHC_SCHEDULE_PLAN_H

#include "schedule/algorithm.h"
#include "schedule/message.h"

/* The start of each cell, where a message to another host gets its header. */
#define SHC_CELL_HEADER_BYTES 128

/* With SHC_ALGORITHM=auto, all collectives of all sizes together give a rank at most this many
 * peers on other hosts, in any job. SHC_FIXED_ORDER needs hier, and so lifts the bound. The
 * personal collectives are outside it. */
#define SHC_MOST_PEERS 128

typedef enum shc_origin {
    SHC_ORIGIN_ASSUMED,
    SHC_ORIGIN_DETECTED, /* by hwloc or by the transport */
    SHC_ORIGIN_SET
} shc_origin;

typedef struct shc_figure {
    double value;
    shc_origin origin;
} shc_figure;

/* What the cost model knows of the hardware. */
typedef struct shc_speeds {
    shc_figure nic_bytes_per_s;
    shc_figure hop_seconds; /* between hosts, as is the next */
    shc_figure message_seconds;
    shc_figure memory_bytes_per_s;
    shc_figure numa_bytes_per_s;
} shc_speeds;

typedef struct shc_task {
    shc_collective collective;
    shc_dtype dtype;
    shc_dtype output_dtype;
    shc_op op;             /* ignored where nothing is reduced */
    size_t block_elements; /* of the largest block */
} shc_task;

static inline bool shc_task_equals(const shc_task *a, const shc_task *b)
{
    return a->block_elements == b->block_elements && a->collective == b->collective &&
           a->dtype == b->dtype && a->output_dtype == b->output_dtype && a->op == b->op;
}

/* Seconds. The first two add to the largest of the other three, which overlap. */
typedef struct shc_cost {
    double latency;
    double messages;
    double nic;
    double numa;
    double memory;
    double total;
} shc_cost;

typedef struct shc_plan {
    shc_algorithm_id algorithm;
    bool is_one_hop;     /* it is direct's other all-reduce: see one_hop.h */
    bool trades_scratch; /* each wave leaves two ranks with each other's: see schedule.h */
    shc_slicing slices;
    shc_dtype dtypes[SHC_FORM_END];
    size_t slice_elements; /* wave k has elements k * slice_elements and on, of each block */
    size_t waves;          /* at least 1: an empty call still carries its signature */
    size_t cell_bytes;
    shc_load load;
    shc_cost cost;
} shc_plan;

/* A setting wins over what was detected. */
SHC_PRIVATE shc_speeds shc_plan_speeds(const shc_placement *placement,
                                       const shc_settings *settings);

/* The scratch memory of one lane. It does not depend on any message's size, and is at most 8 MiB
 * unless the settings rule out ring. */
size_t shc_lane_bytes(int ranks, const shc_settings *settings);

/* The same for a lane of a track, and for all of a rank's lanes together. */
size_t shc_track_lane_bytes(const shc_settings *settings);
size_t shc_scratch_bytes(int ranks, const shc_settings *settings);

/* The elements in each block of an all-reduce; the last blocks may have fewer, or none. */
SHC_PRIVATE size_t shc_all_reduce_block_elements(size_t elements, int ranks);

/* The plan for one given algorithm, which is not SHC_ALGORITHM_AUTO. */
SHC_PRIVATE shc_plan shc_plan_with(shc_algorithm_id algorithm, const shc_placement *placement,
                                   const shc_settings *settings, const shc_task *task);

/* Whether the settings and the layout let `algorithm` compete for this collective. */
SHC_PRIVATE bool shc_plan_allows(shc_algorithm_id algorithm, const shc_placement *placement,
                                 const shc_settings *settings, shc_collective collective);

/* The cheapest plan among those allowed. */
SHC_PRIVATE shc_plan shc_plan_choose(const shc_placement *placement, const shc_settings *settings,
                                     const shc_task *task);

/* Builds one rank's schedule for a plan of that collective. `root` is 0 where there is none. */
shc_status shc_plan_schedule(const shc_plan *plan, const shc_placement *placement,
                             shc_collective collective, int rank, int root, shc_schedule **result);

/* The plan for a message, to a host-mate or not. It has no cost. */
shc_plan shc_plan_message(const shc_settings *settings, bool is_remote, shc_dtype dtype,
                          size_t elements);

/* Refuses settings that contradict each other. */
SHC_PRIVATE shc_status shc_plan_check_settings(const shc_settings *settings);

#endif
