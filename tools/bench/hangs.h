/* Surveys of made-up jobs that hang, for timing the analysis. */
#ifndef SHC_TOOLS_BENCH_HANGS_H
#define SHC_TOOLS_BENCH_HANGS_H

#include "diag/survey.h"

typedef enum hang_id {
    HANG_MISMATCH,  /* the odd rank makes another call than the rest */
    HANG_STRAGGLER, /* it has not come */
    HANG_DEADLOCK,  /* it waits on another communicator */
    HANG_CYCLE,     /* each rank waits for the next, on a communicator of the two */
    HANG_COUNT
} hang_id;

/* Hosts have 8 ranks, and each rank shows its last 4 calls. The caller frees the survey. */
shc_status hang_make(hang_id hang, int ranks, int odd_rank, shc_survey *survey);

#endif
