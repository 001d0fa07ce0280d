/* A communicator's part in the diagnostics: it shows its stalls in the rank's record, and alerts
 * the watchdog, whose verdict fails it. The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_WATCH_H
#define SHC_ENGINE_WATCH_H

#include "diag/watchdog/watchdog.h"

typedef struct shc_watch {
    shc_comm_entry *entry; /* in the record, or else `unrecorded` */
    shc_comm_entry unrecorded;

    bool moved;     /* since the last look */
    int waiters;    /* threads that wait on the communicator */
    bool is_tested; /* or one has polled it in vain, since anything moved */
    uint64_t looked_ns;
    shc_stall stall;        /* as last shown; its epoch is 0 while there is none */
    uint64_t shown_ns;      /* since when */
    uint64_t next_alert_ns; /* on the scale of its `stalled_ns` */
    uint64_t alert_gap_ns;

    /* The first data that came under another signature than the one that was expected. */
    int stranger_rank; /* or -1 */
    shc_signature stranger;
    shc_signature expected;
} shc_watch;

/* `members` are its ranks in the job, ascending. */
void shc_watch_open(shc_comm *comm, uint64_t id, const int *members);
void shc_watch_close(shc_comm *comm);

/* Says that a service posts calls as earlier ones end, without the program. */
void shc_watch_expect_own_calls(shc_comm *comm);

/* Data has come from `rank` under another signature than `ours`. It must never be used, so the call
 * stalls until the verdict comes. */
void shc_watch_stranger(shc_comm *comm, const shc_signature *ours, const shc_signature *theirs,
                        int rank);

/* Something has moved, so a stall is over. */
void shc_watch_moved(shc_comm *comm);

/* Called every so often; `is_caller` if by a thread that is in a call on this communicator. It
 * returns an error only if a verdict is long overdue. */
shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns, bool is_caller);

#endif
