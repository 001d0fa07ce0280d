/* Reduces one bucket at a time into the gradient shards: a reduce-scatter within the replica, and
 * then an all-reduce between replicas. The engine's lock is held in all but the first two. */
#ifndef SHC_MODEL_REDUCER_H
#define SHC_MODEL_REDUCER_H

#include "memory/pool.h"
#include "model/layout.h"
#include "model/team.h"

typedef struct shc_reducer {
    const shc_team *team;
    const shc_declaration *declaration;
    const shc_layout *layout;
    shc_model_counters *counters;
    shc_device device; /* on a GPU, a stream of its own, by which its calls are ordered too */
    shc_mark *end;
    char *shards;
    bool *is_written; /* by bucket: its shards hold this step's gradients, and not stale ones */
    char *results;    /* for those that must be added to the shards, or converted */
    bool has_used_results;
    char *zeros; /* what absent groups send; never written, so it takes no memory */
    size_t zero_bytes;
    shc_buffer *buffers;

    int bucket; /* that is being reduced, or -1 */
    bool has_calls_to_post;
    shc_request *requests[SHC_F16 + 1]; /* by the parameters' dtype */
    uint64_t site;
} shc_reducer;

/* The caller has set the first four fields, and the rest are zeros. It is to be freed, after the
 * team has ended, even if this fails. Its memory is that of `device`, whose `gpu` may be NULL. */
shc_status shc_reducer_open(shc_reducer *reducer, const shc_device *device, shc_gpu *gpu);
void shc_reducer_free(shc_reducer *reducer, const shc_device *device);

/* `blocks` are by group from the bucket's first, in the form that is sent. NULL counts as zeros,
 * for one or for all. They are whole at the mark. The calls are put down to `site`. */
shc_status shc_reducer_start(shc_reducer *reducer, int bucket, shc_block *const *blocks,
                             const shc_mark *written, uint64_t site);

shc_status shc_reducer_advance(shc_reducer *reducer, bool *moved);

/* The communicator of a call that it is waiting for, or NULL. */
shc_comm *shc_reducer_awaited(const shc_reducer *reducer);

/* These two need it to be idle. The first gives the shards their factor, once for all turns, and
 * zeroes those that nothing has been reduced into; `user`'s later work finds them so. */
shc_status shc_reducer_settle(shc_reducer *reducer, const shc_device *user);
void shc_reducer_reset(shc_reducer *reducer);

#endif
