/* What a step costs the busiest of the examined ranks and hosts. */
#ifndef SHC_TOOLS_PLAN_COSTS_H
#define SHC_TOOLS_PLAN_COSTS_H

#include "model/forecast.h"
#include "plan/sample.h"

typedef enum traffic_kind {
    TRAFFIC_GATHERS,
    TRAFFIC_REFRESH,
    TRAFFIC_REDUCE_SCATTERS,
    TRAFFIC_ALL_REDUCES,
    TRAFFIC_KINDS
} traffic_kind;

typedef struct plan_traffic {
    uint64_t bytes[TRAFFIC_KINDS];
    uint64_t all_bytes;
} plan_traffic;

/* SHC_ALGORITHM_AUTO where a team of one rank has nothing to exchange. */
typedef struct bucket_algorithms {
    shc_algorithm_id reduce_scatter;
    shc_algorithm_id all_reduce;
} bucket_algorithms;

typedef struct plan_costs {
    shc_layout layout;
    size_t optimizer_elements; /* of a rank's spans */

    /* Of the first rank that has the most memory. */
    int rank;
    shc_forecast forecast;
    size_t communicator_bytes;
    size_t rank_bytes;
    plan_traffic moved;            /* whole buffers, whether they cross hosts or not */
    bucket_algorithms *algorithms; /* by bucket */

    size_t host_bytes; /* of the host that has the most memory */
    plan_traffic sent; /* to other hosts, by the host that sends the most */
} plan_costs;

/* `costs` starts as zeros, and is to be freed even if this fails. */
shc_status costs_find(plan_costs *costs, const shc_declaration *declaration, plan_sample *sample);
void costs_free(plan_costs *costs);

/* The same under another persistence threshold, in brief. */
typedef struct threshold_costs {
    size_t threshold;
    int persistent_tensors;
    size_t persistent_elements;
    size_t rank_bytes;
    uint64_t gathers;
    uint64_t read_bytes; /* in gathers and the refresh */
    uint64_t sent_bytes;
} threshold_costs;

threshold_costs costs_summarise(const plan_costs *costs, size_t threshold);

/* It leaves the declaration as it was. */
shc_status costs_try_threshold(shc_declaration *declaration, plan_sample *sample, size_t threshold,
                               threshold_costs *summary);

#endif
