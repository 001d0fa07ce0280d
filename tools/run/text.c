/* Builds the command's arguments and environment. */
#include "run/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void require_memory(bool has_memory)
{
    if (!has_memory) {
        shc_warn("out of memory for the command's environment");
        exit(EXIT_FAILURE);
    }
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    require_memory(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    return text;
}

void set_variable(const char *name, const char *format, ...)
{
    char *value;
    va_list arguments;
    va_start(arguments, format);
    require_memory(vasprintf(&value, format, arguments) >= 0 && setenv(name, value, 1) == 0);
    va_end(arguments);
    free(value);
}
