/* Reads /proc and /sys. */
#include "bench/host.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_BYTES = 512,
    SENT_BYTES_COLUMN = 9 /* after the eight of what was received */
};

/* The number after `prefix` on the first line that starts with it. */
static double read_number(const char *path, const char *prefix)
{
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return NAN;
    }
    double number = NAN;
    char line[LINE_BYTES];
    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            char *end;
            double parsed = strtod(line + strlen(prefix), &end);
            number = end > line + strlen(prefix) ? parsed : NAN;
            break;
        }
    }
    fclose(file);
    return number;
}

double host_sent_bytes(const char *path)
{
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return NAN;
    }
    double total = 0;
    char line[LINE_BYTES];
    while (fgets(line, sizeof line, file) != NULL) {
        char *at = strchr(line, ':');
        if (at == NULL || strncmp(line + strspn(line, " "), "lo:", 3) == 0) {
            continue;
        }
        at++;
        for (int column = 1; column < SENT_BYTES_COLUMN; column++) {
            strtod(at, &at);
        }
        total += strtod(at, NULL);
    }
    fclose(file);
    return total;
}

double host_available_bytes(void)
{
    /* fmin() passes over a NAN, such as a limit of "max". */
    double limit = fmin(read_number("/sys/fs/cgroup/memory.max", ""),
                        read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""));
    return fmin(read_number("/proc/meminfo", "MemAvailable:") * 1024, limit);
}

double host_proportional_bytes(void)
{
    return read_number("/proc/self/smaps_rollup", "Pss:") * 1024;
}
