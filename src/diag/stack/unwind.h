/* Finds the callers in a snapshot of a thread. */
#ifndef SHC_DIAG_UNWIND_H
#define SHC_DIAG_UNWIND_H

#include "diag/stack/space.h"
#include "diag/stack/symbols.h"
#include "diag/survey.h"

typedef struct shc_backtrace {
    /* Innermost first, each inside its instruction. The one to spare shows that there are more. */
    uint64_t addresses[SHC_MOST_STACK_FRAMES + 1];
    size_t count;
    const char *problem; /* why it ends early, or NULL */
} shc_backtrace;

/* It has the innermost address at least. */
shc_backtrace shc_unwind(shc_symbols **symbols, shc_space *space, const shc_snapshot *snapshot);

#endif
