/* Counts holdings. */
#include "faults/holdings.h"

#include <dirent.h>
#include <limits.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHARED_NAME "/memfd:shardcoll"

static long count_lines(const char *path, const char *part)
{
    FILE *file = fopen(path, "r");
    long count = 0;
    for (char line[PATH_MAX]; file != NULL && fgets(line, sizeof line, file) != NULL;) {
        count += strstr(line, part) != NULL;
    }
    if (file != NULL) {
        fclose(file);
    }
    return count;
}

static long read_status(const char *key)
{
    FILE *file = fopen("/proc/self/status", "r");
    long number = 0;
    for (char line[256]; file != NULL && fgets(line, sizeof line, file) != NULL;) {
        number = strstr(line, key) == line ? strtol(line + strlen(key), NULL, 10) : number;
    }
    if (file != NULL) {
        fclose(file);
    }
    return number;
}

static long count_descriptors(const char *part)
{
    DIR *folder = opendir("/proc/self/fd");
    long count = 0;
    for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        char target[PATH_MAX] = "";
        count += readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
                 strstr(target, part) != NULL;
    }
    if (folder != NULL) {
        closedir(folder);
    }
    return count;
}

holdings holdings_take(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (holdings){.heap_kib = (long)((heap.uordblks + heap.hblkhd) / 1024),
                      .resident_kib = read_status("VmRSS:"),
                      .mappings = count_lines("/proc/self/maps", ""),
                      .descriptors = count_descriptors(""),
                      .threads = read_status("Threads:"),
                      .shared_mappings = count_lines("/proc/self/maps", SHARED_NAME),
                      .shared_descriptors = count_descriptors(SHARED_NAME)};
}

/* mpirun removes these once the job is over. */
static bool is_of_mpi(const char *name)
{
    return strstr(name, "vader_segment.") == name || strstr(name, "sm_segment.") == name;
}

void holdings_find_remains(char *text, size_t capacity)
{
    text[0] = '\0';
    if (count_lines("/proc/sysvipc/shm", "") > 1) {
        snprintf(text, capacity, "a segment of System V is left");
    }
    DIR *folder = opendir("/dev/shm");
    for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        if (entry->d_name[0] != '.' && !is_of_mpi(entry->d_name)) {
            snprintf(text, capacity, "/dev/shm/%s is left", entry->d_name);
        }
    }
    if (folder != NULL) {
        closedir(folder);
    }
}
