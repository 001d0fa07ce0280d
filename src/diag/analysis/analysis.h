/* From a survey to a verdict. Pure: the same for a live job and a dead one. */
#ifndef SHC_DIAG_ANALYSIS_H
#define SHC_DIAG_ANALYSIS_H

#include "diag/analysis/ranks.h"
#include "diag/survey.h"

/* A party's position. Reports list parties in this order. */
typedef enum shc_role {
    SHC_ROLE_CALLED,      /* it is one side of a mismatch */
    SHC_ROLE_AHEAD,       /* it has made the call, which has left its record */
    SHC_ROLE_KILLED,      /* it ended without exit() */
    SHC_ROLE_EXITED,      /* with communicators open */
    SHC_ROLE_FINISHED,    /* it has called MPI_Finalize */
    SHC_ROLE_STOPPED,     /* by a signal or a debugger */
    SHC_ROLE_FROZEN,      /* its watchdog does not speak */
    SHC_ROLE_ABSENT,      /* it has not made the call */
    SHC_ROLE_OUTSIDE,     /* it has, but none of its threads is in the library to advance it */
    SHC_ROLE_STREAM,      /* it is in a stall, behind the program's work in its own CUDA stream */
    SHC_ROLE_GPU,         /* or because its GPU does not end the library's work */
    SHC_ROLE_SLOW,        /* the others wait for its data, and no more is known */
    SHC_ROLE_CUT_OFF,     /* it answers, but its host is on one side of a broken link */
    SHC_ROLE_REFUSED,     /* its host refuses connections to it */
    SHC_ROLE_UNREACHABLE, /* its host does not answer */
    SHC_ROLE_UNKNOWN,     /* there is no record of it, or none of it on this communicator */
    SHC_ROLE_WAITING,     /* it is in a stall */
    SHC_ROLE_END
} shc_role;

/* Ranks that are in the same position, and make one line of a report. */
typedef struct shc_party {
    shc_ranks ranks;
    const shc_state *speaker; /* the one whose call site is shown; NULL if nothing is known */
    bool is_culprit;
    shc_role role;

    /* The call that it disagrees about or waits in; else its last. Each is NULL or 0 if unknown. */
    const shc_comm_facts *comm;
    uint64_t sequence;
    const shc_signature *call;
    uint64_t site; /* a key of the speaker's */

    /* Only where it waits. */
    const shc_stall *stall; /* the speaker's */
    uint64_t waited_ns;     /* the longest */
    bool is_overdue;
    bool waits_for_culprit;
    size_t cycle;        /* equal within one, whose parties are in its order; else 0 */
    shc_ranks awaited;   /* who holds it up */
    shc_ranks waits_for; /* their parties, as places in the finding's `parties` */
} shc_party;

/* Two hosts between which nothing passes. */
typedef struct shc_broken_link {
    const char *from; /* a host's name, or "" */
    const char *from_address;
    const char *to;
    const char *to_address; /* with a port if a connection was tried */
    bool was_tried;         /* a watchdog failed to connect. Otherwise a call's data is overdue. */
} shc_broken_link;

/* It points into its survey. */
typedef struct shc_finding {
    shc_verdict verdict;
    shc_ranks culprits;
    shc_party *parties;
    size_t party_count;
    shc_broken_link *links;
    size_t link_count;
    shc_ranks missing; /* ranks that are known to exist, but not what they do */
    bool is_abridged;  /* there was too much to list in `missing` or `awaited` */

    /* A mismatch. */
    uint64_t parted_at; /* the first call at which histories are known to differ */
    bool is_exact;      /* the parties' calls are the first that differed */

    /* What the live job needs, to decide whether and when to report. */
    bool is_due;         /* a waiter is past its SHC_WARN_AFTER */
    bool is_overdue;     /* or past its SHC_TIMEOUT */
    uint64_t timeout_ns; /* which is this */
    bool is_news;        /* no warning has said as much */
    bool is_complete;    /* a mismatch: every member that still can has made the call */
    bool is_decided;     /* or at least, those still to come cannot change the culprits */
    bool needs_history;  /* they parted at a call that older entries might show */
    uint64_t proof;      /* a deadlock: equal in two surveys only if none of it moved in between */
} shc_finding;

/* The survey is sorted. Only a lack of memory is an error, and leaves nothing to free. */
SHC_PRIVATE shc_status shc_analyse(const shc_survey *survey, shc_finding *finding);
SHC_PRIVATE void shc_finding_free(shc_finding *finding);

/* As in reports: "dead_rank". */
SHC_PRIVATE const char *shc_verdict_name(shc_verdict verdict);

#endif
