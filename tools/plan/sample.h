/* The ranks of a described job whose costs are worked out, and their model's communicators.
 *
 * Examining all ranks takes time in the square of their number. So in a large job, they are those
 * of one largest host and of one smallest. */
#ifndef SHC_TOOLS_PLAN_SAMPLE_H
#define SHC_TOOLS_PLAN_SAMPLE_H

#include "engine/footprint.h"

#define SAMPLE_MOST_LOCAL_RANKS 256

/* A rank's place in one communicator. */
typedef struct sample_member {
    const shc_placement *placement;
    int rank;
    size_t bytes; /* of the communicator; 0 if the model needs none for this team */
    bool knows[SHC_ALGORITHM_END];
    shc_exports exports[SHC_ALGORITHM_END];
} sample_member;

typedef struct sample_rank {
    int rank;
    int host;
    sample_member all;
    sample_member shards;   /* among the ranks of its replica */
    sample_member replicas; /* among those with its shard */
} sample_rank;

typedef struct plan_sample {
    const shc_placement *job;
    const shc_settings *settings;
    int shard_ranks;
    int replicas;
    sample_rank *ranks; /* host by host */
    int rank_count;
    int host_count;
    shc_placement **parts; /* by replica, and then by shard; NULL until one is needed */
} plan_sample;

/* The caller has set the first three fields, and the rest are zeros. It is to be freed even if this
 * fails. */
shc_status sample_take(plan_sample *sample);
void sample_free(plan_sample *sample);

/* Plans a call as the engine would, and counts what the member sends to other hosts in it. A member
 * makes only one collective. */
shc_status sample_call(sample_member *member, const shc_settings *settings, const shc_task *task,
                       shc_algorithm_id *algorithm, uint64_t *sent_bytes);

#endif
