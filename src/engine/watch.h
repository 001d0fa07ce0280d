/* A communicator's part in the diagnostics: it shows its stalls in the rank's record, and alerts
 * the watchdog, whose verdict fails it. The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_WATCH_H
#define SHC_ENGINE_WATCH_H

#include "engine/dispute.h"
#include "engine/timer.h"
#include "transport/network.h"

typedef struct shc_watch {
    shc_timer timer; /* whose entry is in the record, or else `unrecorded` */
    shc_comm_entry unrecorded;

    bool is_hidden;     /* as by shc_comm_hide() */
    bool moved;         /* since the last look */
    int waiters;        /* threads that wait on the communicator */
    bool is_testing;    /* this pass is made by one that polls it */
    uint64_t tested_ns; /* when one last did, or 0 if something has moved since */

    /* The request of the latest test or timed wait, unless a plain wait has come since. */
    const shc_request *tested;
    uint64_t paused_ns; /* when that timed wait gave up, or 0 */

    /* The first data that came under another signature than the one that was expected. */
    int stranger_rank; /* or -1 */
    shc_signature stranger;
    shc_signature expected;

    /* The first transfer that did not end well. */
    int broken_rank; /* or -1 */
    shc_transfer broken;
    uint64_t broken_ns;

    shc_dispute disputes[2]; /* as the receiver, and as the sender */
} shc_watch;

/* All but its id and its members. */
shc_comm_facts shc_watch_facts(const shc_comm *comm);

/* `members` are its ranks in the job, ascending. */
void shc_watch_open(shc_comm *comm, uint64_t id, const int *members);
void shc_watch_close(shc_comm *comm);

/* Says that a service posts calls as earlier ones end, without the program. */
void shc_watch_expect_own_calls(shc_comm *comm);

/* The request's entry in the record, or one like it if that is gone. */
shc_call_entry shc_watch_call(const shc_request *request, const shc_signature *call);

/* Data has come from `rank` under another signature than `ours`. It must never be used, so the call
 * stalls until the verdict comes. */
void shc_watch_stranger(shc_comm *comm, const shc_signature *ours, const shc_signature *theirs,
                        int rank);

/* A transfer with `rank` has broken, or had the wrong length. That too waits for the verdict, which
 * knows whether the rank has died or made another call. */
void shc_watch_broken(shc_comm *comm, const shc_transfer *transfer, int rank);

/* Something has moved, so a stall is over. */
void shc_watch_moved(shc_comm *comm);

/* A timed wait has given up, and may or may not be followed by another. */
void shc_watch_pause(shc_comm *comm, uint64_t now_ns);

/* Called every so often; `is_caller` if by a thread that is in a call on this communicator. It
 * returns an error only if a verdict is long overdue. */
shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns, bool is_caller);

#endif
