/* One collective call on made-up data, checked against reference.c. Its buffers lie between guard
 * bytes. Private ones are the rank's kind of memory, and are written and read on its stream. */
#ifndef SHC_TEST_TRIAL_H
#define SHC_TEST_TRIAL_H

#include "support/ranks.h"

typedef enum trial_kind {
    REDUCE_SCATTER,
    REDUCE_SCATTER_V,
    REDUCE_SCATTER_MANY,
    ALL_GATHER,
    ALL_GATHER_V,
    ALL_GATHER_MANY,
    ALL_REDUCE,
    BROADCAST,
    BARRIER,
    KINDS, /* of sharded training. The rest have cases of their own. */
    REDUCE = KINDS,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    ALL_TO_ALL_V,
    ALL_KINDS
} trial_kind;

typedef enum trial_memory {
    PRIVATE_MEMORY,
    SHARED_MEMORY, /* from shc_mem_alloc() */
    SHARED_ON_ODD_RANKS,
    MEMORIES
} trial_memory;

/* A field that is 0 asks for the plain thing: a blocking f32 sum between two private buffers. */
typedef struct trial_spec {
    trial_kind kind;
    shc_dtype dtype;
    shc_op op;
    int root;
    size_t count;   /* as the plain call takes it; uneven blocks and many buffers vary around it */
    size_t buffers; /* in a _many call; 0 is a few */
    const char *label;
    double scale;
    shc_dtype output_dtype;
    trial_memory memory;
    size_t misalignment_bytes;
    uint64_t seed;        /* of the data */
    unsigned counts_seed; /* of the lengths of uneven blocks */
    bool in_place;
    bool non_blocking;
} trial_spec;

typedef struct trial trial;

bool kind_reduces(trial_kind kind);

/* The count that makes the call's larger buffer about `elements` long. */
size_t count_for_total(trial_kind kind, shc_comm *comm, size_t elements);

/* Makes and fills the buffers. This and trial_free() are collective if the memory is shared. */
trial *trial_create(shc_comm *comm, trial_spec spec);
void trial_free(trial *call);

/* Frees a trial whose communicator has failed. Shared memory goes with the communicator. */
void trial_drop(trial *call);

/* Gives the buffers their first contents again. */
void trial_fill(trial *call);

/* Writes over the buffers, as a program may once its call has ended. They must then stay so. */
void trial_reclaim(trial *call);
void trial_check_reclaimed(const trial *call);

/* None of these allocates. A call that is not in place may be made again. */
shc_status trial_start(trial *call);
shc_request **trial_request(trial *call); /* points to NULL if the call was blocking */
shc_status trial_call(trial *call);       /* starts and waits */

/* The guards and inputs must be as they were, and for trial_check() the outputs must be right. */
void trial_check_bounds(const trial *call);
void trial_check(const trial *call);

/* Waits for a call that was started, checks it and frees it. */
void trial_finish(trial *call);

/* All of the above. Runs that differ get different data, so that stale data cannot pass. */
void trial_run(shc_comm *comm, trial_spec spec);

#endif
