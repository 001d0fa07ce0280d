/* Lifelines: idle connections to a few other ranks, which end when their process does.
 *
 * A launcher kills the rest of a job within a fraction of a second of a death, so the death must be
 * seen at once, and not after a stall. And when a rank was alone on its host, this is the only
 * proof there is: a refused connection may be a firewall's doing, but an orderly end of one is not.
 * A rank that goes of its own accord says farewell first. */
#ifndef SHC_DIAG_LIFELINE_H
#define SHC_DIAG_LIFELINE_H

#include "diag/watchdog/dial.h"

typedef enum shc_lifeline_stage {
    SHC_LIFELINE_NONE,
    SHC_LIFELINE_FAILED, /* nobody picked up */
    SHC_LIFELINE_DIALLED,
    SHC_LIFELINE_OFFERED, /* the other may yet hang up for reasons of its own */
    SHC_LIFELINE_HELD,
    SHC_LIFELINE_CUT,     /* with no farewell */
    SHC_LIFELINE_FAREWELL /* which others may need to hear of */
} shc_lifeline_stage;

typedef struct shc_lifeline {
    shc_lifeline_stage stage;
    int rank;
    uint64_t token;
    uint64_t due_ns; /* when to give a dial up, or to tell of the end; 0 if neither is to come */
    bool is_urgent;
    shc_dial dial;
    shc_link *link;
    shc_bytes farewell;
    shc_bytes will;      /* the other's */
    uint64_t wills_sent; /* ours */
} shc_lifeline;

enum {
    SHC_MOST_LIFELINES = 32
};

/* It starts as zeros. When it is full, a death is left to others to see. */
typedef struct shc_lifelines {
    shc_lifeline lines[SHC_MOST_LIFELINES];
    shc_bytes will;
    uint64_t wills; /* how often that has changed */
} shc_lifelines;

typedef struct shc_lifeline_news {
    bool has_news;  /* a rank has gone in a way that others may be waiting on */
    bool is_urgent; /* it died, or exited with an error */
    shc_few_ranks deaths;
} shc_lifeline_news;

/* Starts one to that rank, unless there is one. NULL if there is no room. */
shc_lifeline *shc_lifelines_offer(shc_lifelines *all, shc_switchboard *board,
                                  const shc_contact *self, const shc_contact *to);

/* Takes over a link on which `offer` has arrived. */
void shc_lifelines_accept(shc_lifelines *all, shc_link *link, const shc_bytes *offer);

/* Adds to `news`. Returns the time by which it must be called again. */
uint64_t shc_lifelines_advance(shc_lifelines *all, const shc_contact *self,
                               shc_lifeline_news *news);

void shc_lifelines_put_farewells(const shc_lifelines *all, shc_bytes *to);

/* Takes over `will`, which may be empty. */
void shc_lifelines_set_will(shc_lifelines *all, shc_bytes will);

/* Sends `farewell` on each, unless that is NULL, and ends them. */
void shc_lifelines_end(shc_lifelines *all, const shc_bytes *farewell);

/* Adds a rank, unless it is there or there is no room. */
void shc_few_ranks_add(shc_few_ranks *losses, int rank);

#endif
