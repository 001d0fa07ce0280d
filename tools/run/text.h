/* Builds the command's arguments and environment. */
#ifndef SHC_TOOLS_RUN_TEXT_H
#define SHC_TOOLS_RUN_TEXT_H

#include <string.h>

#include "base/error.h"

/* The caller frees the result. Both functions end the process if memory runs out. */
char *format_text(const char *format, ...) SHC_PRINTF(1, 2);

void set_variable(const char *name, const char *format, ...) SHC_PRINTF(2, 3);

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

#endif
