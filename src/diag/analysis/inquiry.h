/* What the searches for each verdict share. A search that succeeds sets the finding's verdict, and
 * names the ranks that have a part in it. One that does not names nobody. */
#ifndef SHC_DIAG_INQUIRY_H
#define SHC_DIAG_INQUIRY_H

#include "diag/analysis/analysis.h"
#include "diag/analysis/index.h"

/* A rank's part. Those that agree in the first four fields become one party. */
typedef struct shc_part {
    shc_role role;
    bool is_culprit;
    const shc_roster *roster;
    uint64_t key;

    int rank;
    const shc_state *state; /* NULL if it is not known */
    const shc_seat *seat;   /* where it waits */
    uint64_t sequence;
    const shc_signature *call;
    uint64_t site;
    size_t cycle;
    size_t turn;
    size_t party; /* its place, once parties are formed */
} shc_part;

typedef struct shc_inquiry {
    const shc_survey *survey;
    shc_index index;
    shc_ranks lost; /* in anybody's `losses` */
    shc_finding *finding;
    shc_part *parts;
    size_t part_count;
    size_t part_capacity;
    size_t link_capacity;
    shc_status status; /* the first failure. What is added after that is dropped. */
} shc_inquiry;

/* ---- parties.c ---- */

/* Keeps the first failure, and says whether all is still well. */
bool shc_inquiry_check(shc_inquiry *inquiry, shc_status status);

/* The rank's state, or NULL unless that is known. */
const shc_state *shc_inquiry_known(const shc_inquiry *inquiry, int rank);

void shc_inquiry_add(shc_inquiry *inquiry, shc_part part);

/* A rank that is told from others of its role by its phase, its last call and its exit status. */
void shc_inquiry_add_rank(shc_inquiry *inquiry, int rank, shc_role role, bool is_culprit);

shc_part shc_part_of_waiter(const shc_seat *seat);

/* Turns the parts into the finding's parties, in the order of a report. */
void shc_inquiry_form_parties(shc_inquiry *inquiry);

/* Once parties are marked as culprits: lists those ranks, and whom each party waits for. */
void shc_inquiry_relate_parties(shc_inquiry *inquiry);

/* ---- The searches ---- */

void shc_find_mismatch(shc_inquiry *inquiry);
void shc_blame_smaller_sides(shc_finding *finding);

/* Looks either at ranks that had reported a failure of their own before they ended, or at others.
 */
void shc_find_dead_ranks(shc_inquiry *inquiry, bool after_failure);
bool shc_inquiry_has_ended(const shc_inquiry *inquiry, int rank);

void shc_find_deadlock(shc_inquiry *inquiry);
void shc_blame_smallest_in_cycles(shc_finding *finding);

/* Also finds faults of the network, since it is the same search that ends in either. */
void shc_find_straggler(shc_inquiry *inquiry);

/* These look at the rosters that are suspect, and say whether they have named culprits. */
bool shc_blame_polling_cycle(shc_inquiry *inquiry);
bool shc_blame_silent_hosts(shc_inquiry *inquiry);
bool shc_blame_broken_links(shc_inquiry *inquiry, shc_waiting least, shc_ranks *chain_ends);

#endif
