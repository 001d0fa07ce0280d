/* A harness for support/ranks.h whose ranks are forked processes on this host. They need no MPI,
 * start in milliseconds, and can be killed. */
#ifndef SHC_TEST_PROCESSES_H
#define SHC_TEST_PROCESSES_H

#include "support/ranks.h"

/* Runs each case as a job of its own, on those of its layouts that have one host, and prints TAP.
 * `tables` ends with NULL. The caller must not have initialised CUDA. Returns its exit status. */
int processes_run_cases(const rank_case *const *tables);

enum {
    PROCESSES_TOO_LATE = 124 /* as timeout(1) has it */
};

typedef void (*process_body)(const test_rank *self, shc_comm *comm);

/* Returns 0 if all end well. Otherwise it kills the rest, as a launcher does, and returns the exit
 * status of the first that did not, or 128 plus its signal, or PROCESSES_TOO_LATE. */
int processes_run(int ranks, process_body body);

/* The same, but a rank that is killed does not count, and the others run on. */
int processes_run_on(int ranks, process_body body);

/* Zeroed memory that later children share. */
void *processes_share(size_t bytes);

#endif
