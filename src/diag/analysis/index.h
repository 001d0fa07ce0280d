/* A survey by communicator: who is in each, how far each member has come, and whom it needs. */
#ifndef SHC_DIAG_INDEX_H
#define SHC_DIAG_INDEX_H

#include "diag/analysis/ranks.h"
#include "diag/survey.h"

/* One rank on one communicator. */
typedef struct shc_seat {
    uint64_t comm_id;
    int rank;
    bool has_stall; /* and its process can still be in it */
    bool is_needed; /* set by shc_roster_mark_needed() */
    const shc_state *state;
    const shc_comm_entry *entry; /* one without calls, if it has yet to come to a creation */
    struct shc_roster *roster;
    struct shc_seat *next_of_rank;
    uint64_t reach; /* the last call that it has posted, or may post without its program */
    /* In a stall without `needs`: the member that has not posted the call, at the end of a chain of
     * `awaited`, or NULL; and a hash of the epochs on the way there. */
    struct shc_seat *chain_end;
    uint64_t chain_hash;
    bool is_traced;
    /* In a wait for messages: the members that have yet to act. As its manner says, it needs any
     * one of them or all. */
    size_t first_partner;
    size_t partner_count;
    bool is_partner;    /* of any wait */
    bool may_be_queued; /* its send lacks a receive, but may only be behind other data */
} shc_seat;

typedef struct shc_roster {
    const shc_comm_facts *facts;
    shc_seat *seats; /* by rank */
    size_t count;
    shc_ranks unseated; /* members that are unknown, or have no entry for it */
    bool has_stall;
    uint32_t warned; /* as in the states of those that wait in it */
    bool is_suspect; /* the search for a straggler has come to it */
} shc_roster;

typedef struct shc_index {
    const shc_survey *survey;
    shc_seat *seats; /* by communicator, then rank */
    size_t seat_count;
    shc_roster *rosters;
    size_t roster_count;
    shc_seat **first_of_rank; /* in the order of the survey's states */
    shc_seat **partners;
    shc_comm_entry *blanks; /* one for each creation */
    shc_ranks stragglers;   /* in a past job: those that a timeout was blamed on */
    bool is_abridged;       /* some rosters lack their `unseated` */
} shc_index;

/* The index must be freed even if this fails. */
shc_status shc_index_build(shc_index *index, const shc_survey *survey);
void shc_index_free(shc_index *index);

/* partners.c: the last step of building it. */
shc_status shc_index_find_partners(shc_index *index);

static inline shc_seat *shc_index_partner(const shc_index *index, const shc_seat *waiter, size_t i)
{
    return index->partners[waiter->first_partner + i];
}

static inline shc_seat *shc_index_seats_of(const shc_index *index, const shc_state *state)
{
    return index->first_of_rank[state - index->survey->states];
}

/* Whether it has a stall whose `waiting` is at least `least`. */
static inline bool shc_seat_waits(const shc_seat *seat, shc_waiting least)
{
    return seat->has_stall && seat->entry->stall.waiting >= least;
}

/* The same, on any of the rank's communicators. */
bool shc_index_rank_waits(const shc_index *index, const shc_state *state, shc_waiting least);

/* Whether it has a stall that is its own stream's or its own GPU's. */
static inline bool shc_seat_waits_for_itself(const shc_seat *seat)
{
    return seat->has_stall && shc_manner_is_own(seat->entry->stall.manner);
}

/* Whether the rank will make no further call, though it has communicators open. */
bool shc_index_has_finished(const shc_index *index, const shc_state *state);

/* The call that its stall waits for the end of, or 0. */
static inline uint64_t shc_seat_sequence(const shc_seat *seat)
{
    const shc_stall *stall = &seat->entry->stall;
    return stall->needs != 0 ? stall->needs : stall->call.signature.sequence;
}

/* Whether a thread has waited in its stall for `limit_ns`, where 0 means never. */
static inline bool shc_seat_has_waited(const shc_seat *seat, uint64_t limit_ns)
{
    return shc_seat_waits(seat, SHC_WAITING_POLLED) && limit_ns != 0 &&
           seat->entry->stall.waited_ns >= limit_ns;
}

static inline bool shc_seat_is_due(const shc_seat *seat)
{
    return shc_seat_has_waited(seat, seat->entry->facts.warn_after_ns);
}

static inline bool shc_seat_is_overdue(const shc_seat *seat)
{
    return shc_seat_has_waited(seat, seat->entry->facts.timeout_ns);
}

/* Whether its stall may end though a member that it `needs` has not posted the call. */
static inline bool shc_seat_is_unsure(const shc_seat *seat)
{
    return seat->entry->stall.manner == SHC_MAY_WAIT_FOR_CALL;
}

/* Whether the stall of `waiter` waits for a further call of `member`'s. */
bool shc_seat_needs(const shc_index *index, const shc_seat *waiter, const shc_seat *member);

/* NULL if that rank has no entry. */
shc_seat *shc_roster_seat(const shc_roster *roster, int rank);

/* Sets each seat's `is_needed`: whether any seat that waits at least so needs it. */
void shc_roster_mark_needed(const shc_index *index, shc_roster *roster, shc_waiting least);

#endif
