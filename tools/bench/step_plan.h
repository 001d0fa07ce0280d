/* What persists and which groups share a bucket, by the rules of shardcoll_model.h. The baseline
 * follows this plan, and the report describes it. The library also counts the few bytes that pad
 * its shards, so it may close a bucket that is full to the brim one group sooner. */
#ifndef SHC_TOOLS_BENCH_STEP_PLAN_H
#define SHC_TOOLS_BENCH_STEP_PLAN_H

#include "parameters.h"

/* For `config.host_copy_bytes`. */
#define STEP_PLAN_CHOOSES SIZE_MAX

typedef struct step_group {
    size_t sharded_bytes;  /* of its parameters that do not persist, each aligned */
    size_t gradient_bytes; /* of all of them */
    int bucket;            /* buckets are numbered as they fill, from the last group */
} step_group;

typedef struct step_plan {
    const parameter_list *list;
    shc_dtype dtype;
    shc_model_config config;

    step_group *groups;
    int buckets;
    int persistent_parameters;
    size_t persistent_elements;
    size_t persistent_bytes; /* each parameter aligned */
    size_t sharded_bytes;
    int largest_group;
    int first_kept_group; /* those from it on fit in the host's copy together */
    size_t kept_bytes;
    size_t largest_bucket_bytes;
} step_plan;

/* Fills in all that follows `config`. */
shc_status step_plan_complete(step_plan *plan);
void step_plan_free(step_plan *plan);

bool step_plan_persists(const step_plan *plan, int parameter);
size_t step_plan_view_bytes(const step_plan *plan, int parameter);

/* An estimate of one rank's peak memory, for whichever side needs more. */
double step_plan_rank_bytes(const step_plan *plan, int ranks, int hosts);

#endif
