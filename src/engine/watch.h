/* Watches a communicator for calls that disagree and for waits that last too long. The engine's
 * lock is held in all of these. */
#ifndef SHC_ENGINE_WATCH_H
#define SHC_ENGINE_WATCH_H

#include "diag/signature.h"

typedef struct shc_watch {
    bool moved;      /* since the last look */
    int waiters;     /* threads that wait on the communicator */
    bool is_tested;  /* or one has polled it in vain, since anything moved */
    bool is_leaving; /* all ranks are known to be in shc_comm_destroy() */

    uint64_t looked_ns;
    uint64_t stalled_ns;
    uint64_t waited_ns; /* the part of that in which a caller waited: only that times out */
    uint64_t next_comparison_ns; /* on the scale of `stalled_ns` */
    bool warned;
    int awaited; /* while stalled: the rank that this one waits for, or -1 */
    int culprit; /* and the one at the end of that rank's waits, as far as is known */

    /* The earliest known sign that another rank has parted ways with this one, while the call at
     * which it did so is still being looked for. */
    bool has_stranger;
    int stranger_rank;
    shc_signature stranger;
    shc_signature expected;
    uint64_t suspect; /* the latest call at which that can have been; 0 if unknown */
} shc_watch;

/* Returns SHC_ERR_MISMATCH if this rank made another call than `theirs` at that number. If only
 * their pasts differ, it shows that rank the call before, and so the two walk back. */
shc_status shc_watch_compare(shc_comm *comm, const shc_signature *theirs, int rank);

/* Data has come from `rank` under another signature than `ours`. It must never be used. This may
 * return SHC_OK for a while, as the call where the two parted is looked for. */
shc_status shc_watch_stranger(shc_comm *comm, const shc_signature *ours,
                              const shc_signature *theirs, int rank);

/* Something has moved, so a stall is over. */
void shc_watch_moved(shc_comm *comm);

/* The rank that keeps this one stalled, in the end, or -1. */
int shc_watch_culprit(const shc_comm *comm);

/* A rank on another host says that it is stalled behind `culprit`. */
void shc_watch_hear(shc_comm *comm, int rank, int culprit);

/* Called every so often. It warns of a long wait, and returns the error that ends one. */
shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns);

#endif
