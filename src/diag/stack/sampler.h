/* Takes a snapshot of a running thread of this process, and cuts none of its system calls short. */
#ifndef SHC_DIAG_SAMPLER_H
#define SHC_DIAG_SAMPLER_H

#include "diag/stack/cpu.h"

typedef struct shc_sample shc_sample;

/* Why no thread can be sampled on this machine, or NULL. */
const char *shc_sampler_obstacle(void);

/* The CPU time that a thread of this process has used. */
uint64_t shc_sampler_cpu_ns(int thread);

/* Has the thread take a snapshot of itself when it has next run for a tick. `blocked_signals` is
 * its mask. Gives NULL, and says why in *problem, if that cannot be arranged now. */
shc_sample *shc_sample_start(int thread, uint64_t blocked_signals, const char **problem);

/* NULL until the thread has taken it. It lasts until shc_sample_end(). */
const shc_snapshot *shc_sample_snapshot(shc_sample *sample);

/* Never waits, whatever the thread is doing. */
void shc_sample_end(shc_sample *sample);

#endif
