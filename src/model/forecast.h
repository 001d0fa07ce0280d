/* What a training step will cost one rank, worked out with no job and none of the model's memory.
 * Pure.
 *
 * In each pass of that step, all ranks acquire and release every group in declared order, and then
 * again in reverse, submitting all its gradients. They keep pace with each other. */
#ifndef SHC_MODEL_FORECAST_H
#define SHC_MODEL_FORECAST_H

#include "model/layout.h"
#include "schedule/plan.h"

/* A forecast takes time in the product of the first two. The third keeps its sums within 64 bits.
 * The last two are for all passes of a step together. */
#define SHC_FORECAST_MOST_GROUPS 4096
#define SHC_FORECAST_MOST_USES ((size_t)1 << 18)
#define SHC_FORECAST_MOST_ELEMENTS ((size_t)1 << 48)

/* The ranks that share this rank's replica. */
typedef struct shc_replica_site {
    int local_ranks; /* on its host */
    bool spans_hosts;
    const shc_settings *settings;
} shc_replica_site;

typedef enum shc_memory_use {
    SHC_MEMORY_SHARDS,
    SHC_MEMORY_GRADIENT_SHARDS,
    SHC_MEMORY_PERSISTENT,
    SHC_MEMORY_BUFFERS, /* one pool, of private gathered copies and of whole gradients */
    SHC_MEMORY_RESULTS, /* of a reduction that cannot land in the gradient shards */
    SHC_MEMORY_HOST_COPY,
    SHC_MEMORY_READ_CACHE,
    SHC_MEMORY_USES
} shc_memory_use;

/* All figures are for one step after the first, which has no order to follow. */
typedef struct shc_forecast {
    /* Those that depend on timing are 0, and `gathered_bytes` has only private copies of groups. */
    shc_model_counters counters;
    uint64_t host_copied_bytes; /* into the host's copy, by all its ranks together */
    uint64_t refreshed_bytes;   /* of persistent parameters */
    /* Of one rank's shards, to each other host of its replica, if no read cache has them. */
    uint64_t served_gather_bytes;
    uint64_t served_refresh_bytes;
    size_t memory_bytes[SHC_MEMORY_USES]; /* they add up to the counters' peak */
} shc_forecast;

/* Tied parameters are refused. */
SHC_PRIVATE shc_status shc_forecast_step(const shc_declaration *declaration,
                                         const shc_layout *layout, const shc_replica_site *site,
                                         shc_forecast *forecast);

/* What reduces a bucket's parameters of one dtype. With none, the blocks are empty. */
typedef struct shc_bucket_tasks {
    shc_task within_replica;
    shc_task between_replicas;
} shc_bucket_tasks;

SHC_PRIVATE shc_bucket_tasks shc_forecast_bucket(const shc_declaration *declaration,
                                                 const shc_layout *layout, int bucket,
                                                 shc_dtype dtype, int replicas);

#endif
