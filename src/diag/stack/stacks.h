/* Takes the stacks of a process's threads, without their help. */
#ifndef SHC_DIAG_STACKS_H
#define SHC_DIAG_STACKS_H

#include "diag/stack/symbols.h"
#include "diag/survey.h"

/* `state` is of a rank on this host: this process, or a stopped one. Its stacks are so far only the
 * program's own frames. They become those of all its threads but the library's own, resolved, with
 * equal ones merged. What cannot be had, or not by the deadline, is said in a stack's `problem`. */
void shc_stacks_take(shc_state *state, shc_symbols **symbols, uint64_t deadline_ns);

#endif
