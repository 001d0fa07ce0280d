/* A circle is a guest's communicator, as the record shows it. Calls on one circle must not overlap,
 * except for shc_circle_log(). */
#ifndef SHC_GUEST_CIRCLE_H
#define SHC_GUEST_CIRCLE_H

#include "engine/timer.h"

/* It must stay in place while it is open. */
typedef struct shc_circle {
    uint64_t id;
    uint64_t posted;
    uint64_t digest;
    shc_comm_entry unrecorded; /* for when the record has no room */

    /* The monitor's. */
    shc_timer timer;
    const struct shc_waiter *waiter; /* whose wait its stall shows */
    bool has_warned;
} shc_circle;

typedef struct shc_circle_config {
    const shc_settings *settings; /* NULL for no deadlines */
    uint64_t id;                  /* the same on all its ranks, and on no other circle of theirs */
    const char *name;
    unsigned flags; /* SHC_COMM_THREADED is added if the settings say so */
    int size;
    const int *members; /* their ranks in the job, in any order; NULL if they are not known yet */
} shc_circle_config;

SHC_PRIVATE void shc_circle_open(shc_circle *circle, const shc_circle_config *config);

/* Takes it out of the record. It can still be used, and may be closed again. */
SHC_PRIVATE void shc_circle_close(shc_circle *circle);

static inline bool shc_circle_is_recorded(const shc_circle *circle)
{
    return circle->timer.entry != &circle->unrecorded;
}

static inline const shc_comm_facts *shc_circle_facts(const shc_circle *circle)
{
    return &circle->timer.entry->facts;
}

static inline shc_tally *shc_circle_tally(const shc_circle *circle)
{
    return &circle->timer.entry->tally;
}

SHC_PRIVATE void shc_circle_set_name(shc_circle *circle, const char *name);
SHC_PRIVATE void shc_circle_add_flags(shc_circle *circle, unsigned flags);

/* Records the next collective, and fills in its sequence and past. Returns its number in the
 * record. Unless it `starts` at once, shc_circle_start() says when it does. */
SHC_PRIVATE uint64_t shc_circle_post(shc_circle *circle, shc_signature *call, uint64_t site,
                                     bool starts);

/* The same for a send or a receive, whose sequence stays 0. */
SHC_PRIVATE uint64_t shc_circle_log(const shc_circle *circle, const shc_signature *call,
                                    uint64_t site, bool starts);

SHC_PRIVATE void shc_circle_start(shc_circle *circle, uint64_t number, uint64_t sequence);
SHC_PRIVATE void shc_circle_end(shc_circle *circle, uint64_t number, uint64_t sequence);

#endif
