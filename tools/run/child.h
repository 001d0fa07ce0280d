/* Runs the command so that signals and the exit status pass as if we were not there. */
#ifndef SHC_TOOLS_RUN_CHILD_H
#define SHC_TOOLS_RUN_CHILD_H

#include <signal.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

/* A process that tells which signals were for our whole group. */
typedef struct witness {
    pid_t pid; /* 0 if there is none */
    int input; /* it ends when this closes */
} witness;

typedef struct child {
    pid_t pid;
    int wait_status;  /* once it has ended */
    int interruption; /* the first signal that asked the job to end, or 0 */
    sigset_t mask;    /* as we were started */
    witness witness;
} child;

/* If the command cannot be run, the child says why and ends with 127 or 126, as in a shell. */
shc_status child_start(child *job, char **command);

/* Passes on signals for about that long at most. True once the child has ended: signals then act
 * on this process again. */
bool child_wait(child *job, uint64_t patience_ns);

/* Returns the child's exit status, or dies of the signal that killed it. */
int child_end_alike(const child *job);

#endif
