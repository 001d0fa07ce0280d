/* What it costs to record a call. */
#ifndef SHC_TOOLS_BENCH_RECORDING_H
#define SHC_TOOLS_BENCH_RECORDING_H

#include "base/util.h"

typedef struct recording_cost {
    double call_seconds;   /* of one that starts at once, as a blocking call does */
    double queued_seconds; /* of one that waits behind another, and so has a third time */
    double clock_seconds;  /* of clock_gettime(), for comparison */
} recording_cost;

/* Takes about a tenth of a second, and a record of its own under SHC_DIR. */
shc_status recording_measure(recording_cost *cost);

#endif
