/* Progress, on stderr. A terminal gets one line that is rewritten. A pipe, which is what mpirun
 * gives a rank, gets plain lines, and few of them. */
#ifndef SHC_TOOLS_BENCH_PROGRESS_H
#define SHC_TOOLS_BENCH_PROGRESS_H

#include <stdint.h>

#include "base/error.h"

typedef struct progress_line {
    bool is_shown;
    bool on_terminal;
    uint64_t printed_ns;
} progress_line;

progress_line progress_begin(bool is_shown);

/* Says where things stand, unless something was said a moment ago. */
void progress_update(progress_line *line, const char *format, ...) SHC_PRINTF(2, 3);

/* Says that a stage is done, in a line that stays. */
void progress_done(progress_line *line, const char *format, ...) SHC_PRINTF(2, 3);

#endif
