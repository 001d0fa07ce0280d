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
 * A rank that ends a pass skips to a far turn, which is the same for every rank's nth pass, and
 * keeps answering that it is absent until then. So others can end that pass without its program.
 *
 * The engine's lock is held in all of these but the first and the last. */
#ifndef SHC_MODEL_TURNS_H
#define SHC_MODEL_TURNS_H

#include "model/reducer.h"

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
    shc_mark *written;  /* where the program's stream has written them all */
} shc_turn;

typedef struct shc_turns {
    shc_service service;
    shc_comm *comm; /* of all ranks */
    shc_reducer *reducer;
    const shc_layout *layout;
    bool overlaps;

    /* A ring. The turn at `closed` is being filled; those before it are launched, retired and
     * emptied in that order. The caller empties one only when it needs the place, so what the pool
     * has to give does not depend on timing, and a repeated step never makes it grow. */
    shc_turn held[SHC_HELD_TURNS];
    uint64_t emptied;
    uint64_t retired;
    uint64_t launched;
    uint64_t closed;
    int64_t next_number;
    int64_t next_pass; /* its first turn, until all ranks have come that far; otherwise 0 */
    bool finishing;
    uint64_t site; /* of the program's latest call, which the service's calls are put down to */

    shc_request *vote;
    int64_t ballot;
} shc_turns;

/* `turns` starts as zeros, and is to be freed, after the team has ended, even if this fails. */
shc_status shc_turns_start(shc_turns *turns, shc_reducer *reducer);

/* Waits until few enough turns are unreduced for the caller to take more memory. */
shc_status shc_turns_make_room(shc_turns *turns);

/* Takes over *block, which may be NULL, as what a group that has a bucket is to send, once
 * `writer` has done its work so far. */
shc_status shc_turns_submit(shc_turns *turns, int group, const shc_device *writer,
                            shc_block **block);

/* It never waits. */
void shc_turns_end_pass(shc_turns *turns);

/* Collective. Afterwards the gradient shards hold all that has been submitted. */
shc_status shc_turns_finish(shc_turns *turns);

void shc_turns_free(shc_turns *turns);

#endif
