/* From a survey to a verdict. Pure: the same for a live job and a dead one. */
#ifndef SHC_DIAG_ANALYSIS_H
#define SHC_DIAG_ANALYSIS_H

#include "diag/survey.h"

/* Ranks of the whole job, ascending. */
typedef struct shc_ranks {
    int *items;
    size_t count;
    size_t capacity;
} shc_ranks;

/* Ranks that are in the same position, and make one line of a report. */
typedef struct shc_party {
    shc_ranks ranks;
    const shc_state *speaker; /* the one whose call site is shown; NULL if nothing is known */
    bool is_culprit;
} shc_party;

/* It points into its survey. */
typedef struct shc_finding {
    shc_verdict verdict;
    shc_ranks culprits;
    shc_party *parties;
    size_t party_count;

    /* What the live job needs, to decide whether and when to report. */
    bool is_due;        /* a waiter is past its SHC_WARN_AFTER */
    bool is_overdue;    /* or past its SHC_TIMEOUT */
    bool is_complete;   /* a mismatch: every member that still can has made the call */
    bool is_decided;    /* or at least, those still to come cannot change the culprits */
    bool needs_history; /* they parted at a call that older entries might show */
    uint64_t proof;     /* a deadlock: equal in two surveys only if none of it moved in between */
} shc_finding;

/* The survey is sorted. Only a lack of memory is an error. */
SHC_PRIVATE shc_status shc_analyse(const shc_survey *survey, shc_finding *finding);
SHC_PRIVATE void shc_finding_free(shc_finding *finding);

/* As in reports: "dead_rank". */
SHC_PRIVATE const char *shc_verdict_name(shc_verdict verdict);

#endif
