/* Launches the ranks of a plan, and judges what they leave on the board. */
#ifndef SHC_TEST_FAULTS_RUN_H
#define SHC_TEST_FAULTS_RUN_H

#include "faults/plan.h"

typedef enum run_result {
    RUN_BAD,
    RUN_RIGHT,   /* every survivor got right results to the end */
    RUN_ERROR,   /* or some got an error, in time */
    RUN_FOREIGN, /* and the victim was ended by another library, which it had starved */
    RUN_SKIPPED,
    RUN_RESULTS
} run_result;

typedef struct outcome {
    run_result result;
    double seconds; /* from the fault until the last survivor had destroyed everything */
    int kept_mappings;
    bool has_recovered;
    bool was_repeated; /* since it timed out before its fault */
    uint64_t allocations;
    char text[512];         /* what was bad, or the first error */
    char details[24 << 10]; /* each rank's end, and what they printed */
} outcome;

/* It changes the process's environment and namespaces, so it needs a process of its own. */
void run_plan(plan p, outcome *result);

#endif
