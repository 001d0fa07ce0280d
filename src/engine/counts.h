/* The counts of an all_to_all_v, of which each rank knows only its own. A request that goes ahead
 * of the call's, under the same signature, exchanges them. Then each pair has compared theirs, and
 * all ranks know the largest, and so how many waves the call has. The engine's lock is held. */
#ifndef SHC_ENGINE_COUNTS_H
#define SHC_ENGINE_COUNTS_H

#include "engine/call.h"

/* What one rank tells another. */
typedef struct shc_counts {
    uint64_t sends;
    uint64_t expects;
    uint64_t largest; /* of all its blocks */
} shc_counts;

/* The call that exchanges the counts of `request`. */
shc_status shc_counts_prepare(shc_request *request, shc_call *exchange);

/* Once that has ended: plans the request and lets it start, unless a peer's counts differ. */
shc_status shc_counts_settle(shc_request *request);

#endif
