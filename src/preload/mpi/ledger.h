/* Finds mismatches in the v and w collectives, whose amounts only a sender and its receiver know.
 * Each rank keeps a sum of what it has sent to each other, and of what it has expected from it. */
#ifndef SHC_PRELOAD_LEDGER_H
#define SHC_PRELOAD_LEDGER_H

#include "preload/mpi/collective.h"

/* Returns false for want of memory. */
bool ledger_start(void);

/* Adds the shares of a call that has been posted. */
void ledger_enter(const collective *call);

/* The sums can no longer be trusted, so no rank's are compared at the end. */
void ledger_void(void);

/* Collective, and so is the next. They do not return from a mismatch, unless the job is to run on.
 * This compares the shares of one call. */
void ledger_check(const collective *call);

/* And this those of all. */
void ledger_conclude(void);

#endif
