/* Reduces gradient buckets in one agreed order, whatever path each rank takes.
 *
 * Turn t belongs to bucket t % buckets. A rank puts a group's gradient into the next turn of its
 * bucket, and is absent from the turns that it passes on the way, which counts as zero. That
 * depends on program order alone, never on timing.
 *
 * Before each reduction the ranks vote: each names the next turn in which it is present, or says
 * that it has finished, and the earliest wins. So a turn from which all are absent costs nothing,
 * and a rank that has finished keeps answering until all have.
 *
 * The engine's lock is held in all of these but the first and the last. */
#ifndef SHC_MODEL_TURNS_H
#define SHC_MODEL_TURNS_H

#include "engine/comm.h"
#include "memory/pool.h"
#include "model/layout.h"

/* One being reduced, one behind it to keep the links busy, and one being filled. */
enum {
    SHC_HELD_TURNS = 3
};

/* This rank's part in a turn. The arrays are by group, from its bucket's first. */
typedef struct shc_turn {
    int64_t number;
    int members;
    bool *has;
    shc_block **blocks; /* NULL counts as zeros */
} shc_turn;

typedef struct shc_turns {
    shc_service service;
    shc_comm *comm;
    const shc_declaration *declaration;
    const shc_layout *layout;
    char *gradient_shards;
    bool *is_written; /* by bucket: its gradient shards hold this step's, and not stale data */
    uint64_t reduced;

    /* A ring. The turn at `closed` is being filled; those before it are launched, retired and
     * emptied in that order. The caller empties one only when it needs the place, so what the pool
     * has to give does not depend on timing, and a repeated step never makes it grow. */
    shc_turn held[SHC_HELD_TURNS];
    uint64_t emptied;
    uint64_t retired;
    uint64_t launched;
    uint64_t closed;
    int64_t next_number;
    bool finishing;
    uint64_t site; /* of the program's latest call, which the service's calls are put down to */

    shc_request *vote;
    int64_t ballot;

    /* The turn that is being reduced. It has one request for each dtype. */
    int bucket; /* or -1 */
    shc_request *reductions[SHC_F16 + 1];
    shc_buffer *buffers;
    char *zeros; /* what absent groups send; never written, so it takes no memory */
    size_t zero_bytes;
    char *addends; /* laid out as the gradient shards; where a bucket's later turns land */
} shc_turns;

/* `turns` starts as zeros, and is to be freed, after `comm`, even if this fails. */
shc_status shc_turns_start(shc_turns *turns, shc_comm *comm, const shc_declaration *declaration,
                           const shc_layout *layout);

/* Waits until few enough turns are unreduced for the caller to take more memory. */
shc_status shc_turns_make_room(shc_turns *turns);

/* Takes over *block, which may be NULL, as the gradient of a group that has a bucket. */
shc_status shc_turns_submit(shc_turns *turns, int group, shc_block **block);

/* Collective. Afterwards the gradient shards hold all that has been submitted since the reset. */
shc_status shc_turns_finish(shc_turns *turns);

/* Starts the gradient shards from zero. No turn is under way. */
void shc_turns_reset(shc_turns *turns);

void shc_turns_free(shc_turns *turns, const shc_device *device);

#endif
