/* An algorithm: pure functions from a placement to a schedule, and to the load that it causes. An
 * all-reduce is the algorithm's reduce-scatter followed by its all-gather. */
#ifndef SHC_SCHEDULE_ALGORITHM_H
#define SHC_SCHEDULE_ALGORITHM_H

#include "schedule/schedule.h"

/* What one wave asks of the busiest rank or link: upper bounds, and close ones for equal hosts.
 * Bytes are for each element of a block. */
typedef struct shc_load {
    int cells;
    int local_hops; /* messages that follow one another, within hosts and between them */
    int network_hops;
    int local_messages; /* that one rank sends */
    int network_messages;
    int network_fanout;  /* hosts that one NIC sends to at once */
    double nic_bytes;    /* through one NIC, one way */
    double numa_bytes;   /* out of one NUMA node, to host-mates */
    double memory_bytes; /* that one rank reads and writes */
} shc_load;

typedef struct shc_algorithm {
    const char *name;
    /* Fills in the schedule's `order`. NULL keeps it in rank order. */
    void (*arrange)(shc_schedule *schedule);
    void (*reduce_scatter)(shc_schedule *schedule);
    /* `own` is the value that holds this rank's block. */
    void (*all_gather)(shc_schedule *schedule, int own);
    void (*broadcast)(shc_schedule *schedule);
    /* It uses the connections of the broadcast, the other way. */
    void (*reduce)(shc_schedule *schedule);
    /* For any of those four. `width` has the bytes of an element in each form. */
    shc_load (*load)(const shc_placement *placement, shc_collective collective,
                     const double *width);
    /* No rank has more peers on other hosts, over all of those and all roots. */
    int (*peers)(const shc_placement *placement);
} shc_algorithm;

extern const shc_algorithm shc_direct;
extern const shc_algorithm shc_ring;
extern const shc_algorithm shc_hier;
extern const shc_algorithm shc_log;

SHC_PRIVATE const char *shc_algorithm_name(shc_algorithm_id id);
SHC_PRIVATE const char *shc_collective_name(shc_collective collective);

/* In the rest, `id` is not SHC_ALGORITHM_AUTO. */
int shc_algorithm_peers(shc_algorithm_id id, const shc_placement *placement);
shc_load shc_algorithm_load(shc_algorithm_id id, const shc_placement *placement,
                            shc_collective collective, const double *width);

/* Builds and compiles one rank's schedule. `root` is 0 where there is none. */
shc_status shc_algorithm_schedule(shc_algorithm_id id, const shc_placement *placement,
                                  shc_collective collective, int rank, int root,
                                  shc_schedule **result);

#endif
