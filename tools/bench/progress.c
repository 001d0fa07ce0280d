/* Progress, for a terminal or a pipe. */
#include "bench/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    LINE_COLUMNS = 79 /* a line that wraps cannot be rewritten */
};

progress_line progress_begin(bool is_shown)
{
    return (progress_line){is_shown, isatty(STDERR_FILENO), shc_now_ns()};
}

SHC_PRINTF(3, 0)
static void print(progress_line *line, bool stays, const char *format, va_list arguments)
{
    char text[LINE_COLUMNS + 1];
    vsnprintf(text, sizeof text, format, arguments);
    if (line->on_terminal) {
        fprintf(stderr, "%-*s%c", LINE_COLUMNS, text, stays ? '\n' : '\r');
    } else {
        fprintf(stderr, "%s\n", text);
    }
    line->printed_ns = shc_now_ns();
}

void progress_update(progress_line *line, const char *format, ...)
{
    uint64_t pause_ns = line->on_terminal ? 100 * SHC_MILLISECOND : 5 * SHC_SECOND;
    if (line->is_shown && shc_now_ns() - line->printed_ns >= pause_ns) {
        va_list arguments;
        va_start(arguments, format);
        print(line, false, format, arguments);
        va_end(arguments);
    }
}

void progress_done(progress_line *line, const char *format, ...)
{
    if (line->is_shown) {
        va_list arguments;
        va_start(arguments, format);
        print(line, true, format, arguments);
        va_end(arguments);
    }
}
