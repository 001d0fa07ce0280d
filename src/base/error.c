/* Error text and warnings. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[SHC_ERROR_BYTES];

const char *shc_last_error(void)
{
    return last_error;
}

const char *shc_status_name(shc_status status)
{
    static const char *const names[] = {
        [SHC_OK] = "SHC_OK",
        [SHC_ERR_ARGUMENT] = "SHC_ERR_ARGUMENT",
        [SHC_ERR_MISMATCH] = "SHC_ERR_MISMATCH",
        [SHC_ERR_DEADLOCK] = "SHC_ERR_DEADLOCK",
        [SHC_ERR_TIMEOUT] = "SHC_ERR_TIMEOUT",
        [SHC_ERR_PEER] = "SHC_ERR_PEER",
        [SHC_ERR_MEMORY] = "SHC_ERR_MEMORY",
        [SHC_ERR_SYSTEM] = "SHC_ERR_SYSTEM",
        [SHC_ERR_STATE] = "SHC_ERR_STATE",
        [SHC_ERR_UNSUPPORTED] = "SHC_ERR_UNSUPPORTED",
        [SHC_ERR_INTERNAL] = "SHC_ERR_INTERNAL",
    };
    return (size_t)status < SHC_COUNT_OF(names) ? names[status] : "unknown status";
}

void shc_make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at != '\0'; at++) {
        if (*at < 0x20 || *at == 0x7f) {
            *at = '?';
        } else if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) { /* C1 controls, in UTF-8 */
            at[0] = at[1] = '?';
        }
    }
}

SHC_PRINTF(2, 0) static void format_line(char *line, const char *format, va_list arguments)
{
    /* The arguments may point into `line`. One byte more shows where a character was cut. */
    char text[SHC_ERROR_BYTES + 1];
    vsnprintf(text, sizeof text, format, arguments);
    shc_copy_text(line, SHC_ERROR_BYTES, text);
    shc_make_printable(line);
}

void shc_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(last_error, format, arguments);
    va_end(arguments);
}

void shc_warn(const char *format, ...)
{
    char line[SHC_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "shardcoll: %s\n", line);
}
