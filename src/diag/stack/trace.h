/* Catches each thread of a process at one moment, and finds its callers. */
#ifndef SHC_DIAG_TRACE_H
#define SHC_DIAG_TRACE_H

#include "diag/stack/unwind.h"

typedef struct shc_trace {
    shc_stack stack; /* without frames, and without a problem: that is the backtrace's */
    shc_backtrace backtrace;
} shc_trace;

typedef struct shc_traces {
    shc_space space; /* which gives the addresses their meaning */
    shc_trace *threads;
    size_t count;
} shc_traces;

/* Leaves out the library's threads and the caller. It looks at each thread once even after the
 * deadline. Gives NULL, or else why there are no traces to free. */
const char *shc_traces_take(shc_traces *traces, int process, shc_symbols **symbols,
                            uint64_t deadline_ns);

void shc_traces_free(shc_traces *traces);

#endif
