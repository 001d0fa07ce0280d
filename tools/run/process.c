/* Reads about another process in /proc. */
#include "run/process.h"

#include <stdlib.h>

#include "run/text.h"

FILE *process_open(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return fopen(path, "re");
}

uint64_t process_number(pid_t pid, const char *row, int base)
{
    FILE *status = process_open(pid, "status");
    if (status == NULL) {
        return 0;
    }
    uint64_t number = 0;
    for (char line[256]; fgets(line, sizeof line, status) != NULL;) {
        if (starts_with(line, row)) {
            number = strtoull(line + strlen(row), NULL, base);
        }
    }
    fclose(status);
    return number;
}
