/* The stacks of a finding's culprits, with equal ones merged across ranks. */
#ifndef SHC_DIAG_THREADS_H
#define SHC_DIAG_THREADS_H

#include "diag/analysis/analysis.h"

typedef struct shc_shared_stack {
    const shc_stack *stack; /* as the first of the ranks has it */
    const shc_site *frames;
    shc_ranks ranks;
    bool has_main_thread;
    size_t threads;
} shc_shared_stack;

/* Computing ones first, then those of more ranks. */
typedef struct shc_shared_stacks {
    shc_shared_stack *items;
    size_t count;
    size_t capacity;
} shc_shared_stacks;

/* They must be freed even if this fails. */
SHC_PRIVATE shc_status shc_merge_stacks(const shc_survey *survey, const shc_finding *finding,
                                        shc_shared_stacks *stacks);
SHC_PRIVATE void shc_shared_stacks_free(shc_shared_stacks *stacks);

/* "computing", "blocked", "stopped" or "unknown". */
SHC_PRIVATE const char *shc_thread_state_name(shc_thread_state state);

#endif
