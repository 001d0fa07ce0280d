/* Takes the stacks of a process's threads, without their help. */
#ifndef SHC_DIAG_STACKS_H
#define SHC_DIAG_STACKS_H

#include "diag/stack/symbols.h"
#include "diag/survey.h"

/* `state` is of a rank on this host: this process, or a stopped one. Its stacks are so far only the
 * program's own frames. They become those of all its threads but the library's own, resolved, with
 * equal ones merged. What cannot be had, or not by the deadline, is said in a stack's `problem`.
 *
 * It waits for running threads for half of the time at most. The calling thread is left out.
 * Several threads may call at once, each with its own `symbols`. */
void shc_stacks_take(shc_state *state, shc_symbols **symbols, uint64_t deadline_ns);

#endif
