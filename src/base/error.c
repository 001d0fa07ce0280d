/* Error text and warnings. */
#include "base/error.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
        [SHC_ERR_ABORTED] = "SHC_ERR_ABORTED",
    };
    return (size_t)status < SHC_COUNT_OF(names) ? names[status] : "unknown status";
}

/* Reads the UTF-8 character at `at`, and returns its bytes, or 0 if there is none. */
static size_t read_character(const unsigned char *at, uint32_t *code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = at[0];
    if (at[0] < 0xc0 || at[0] >= 0xf8) {
        return at[0] < 0x80;
    }
    size_t bytes = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    *code &= 0x7fu >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if ((at[i] & 0xc0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (at[i] & 0x3fu);
    }
    bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code >= least[bytes] && *code <= 0x10ffff && !is_surrogate ? bytes : 0;
}

bool shc_is_utf8(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0';) {
        uint32_t code;
        size_t bytes = read_character(at, &code);
        if (bytes == 0) {
            return false;
        }
        at += bytes;
    }
    return true;
}

static bool is_printable(uint32_t code)
{
    bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool breaks_or_reorders = code == 0x61c || code == 0x200e || code == 0x200f ||
                              (code >= 0x2028 && code <= 0x202e) ||
                              (code >= 0x2066 && code <= 0x2069);
    return !is_control && !breaks_or_reorders;
}

void shc_make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at != '\0';) {
        uint32_t code;
        size_t bytes = read_character(at, &code);
        if (bytes == 0 || !is_printable(code)) {
            bytes = shc_max(bytes, 1);
            memset(at, '?', bytes);
        }
        at += bytes;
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

void shc_write_stderr(const char *text)
{
    enum {
        PATIENCE_MS = 1000
    };
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    for (size_t left = strlen(text); left > 0;) {
        /* A pipe that is ready takes PIPE_BUF bytes without blocking. */
        int ready = poll(&stream, 1, PATIENCE_MS);
        ssize_t written = ready > 0 ? write(stream.fd, text, shc_min(left, PIPE_BUF)) : ready;
        if (written > 0) {
            text += written;
            left -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            return;
        }
    }
}

void shc_warn(const char *format, ...)
{
    char line[SHC_ERROR_BYTES];
    char text[sizeof "shardcoll: \n" + sizeof line];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);
    snprintf(text, sizeof text, "shardcoll: %s\n", line);
    shc_write_stderr(text);
}

bool shc_speaks_for_job(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    /* Without torchrun's LOCAL_RANK, RANK may be the number of a whole container. */
    const char *rank = getenv("LOCAL_RANK") != NULL ? getenv("RANK") : NULL;
    for (size_t i = 0; rank == NULL && i < SHC_COUNT_OF(variables); i++) {
        rank = getenv(variables[i]);
    }
    return rank == NULL || strcmp(rank, "0") == 0;
}
