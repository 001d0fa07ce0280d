/* A visit carries an order to some ranks, and brings back their states by a deadline.
 *
 * It spreads as a tree that exists only while it lasts. A station answers for itself, asks each
 * host-mate, and divides the other hosts into a few branches. Whichever rank of a branch picks up
 * first does the same for that branch, so no rank or host is essential. A host-mate that does not
 * pick up has its record read. Any other rank that does not gets a state that says so. */
#ifndef SHC_DIAG_VISIT_H
#define SHC_DIAG_VISIT_H

#include "diag/watchdog/station.h"

typedef struct shc_visit shc_visit;

/* Takes over `contacts`. With `via`, it only asks that rank to make the visit. NULL means that
 * memory has run out. */
shc_visit *shc_visit_start(shc_station *station, const shc_order *order, shc_contact *contacts,
                           size_t count, const shc_contact *via);

/* Has the answer of each branch parsed into `survey` as it comes, since all together may be too
 * long for one message. The first failure goes to *status. */
void shc_visit_collect(shc_visit *visit, shc_survey *survey, shc_status *status);

/* Does what can be done now. Returns 0 once the visit is over, and otherwise the time by which it
 * must be called again. It blocks only to resolve sites and take stacks, if the order says so. */
uint64_t shc_visit_advance(shc_visit *visit);

/* Those that were not collected, as wire.h packs them. */
const shc_bytes *shc_visit_states(const shc_visit *visit);

void shc_visit_free(shc_visit *visit);

#endif
