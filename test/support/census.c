/* Ranks may be threads of one process, so they take turns: each would see the others' open files.
 */
#include "support/census.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static bool is_not_tcp(const char *descriptor)
{
    int domain = AF_UNSPEC;
    socklen_t bytes = sizeof domain;
    getsockopt((int)strtol(descriptor, NULL, 10), SOL_SOCKET, SO_DOMAIN, &domain, &bytes);
    return domain != AF_INET && domain != AF_INET6;
}

static int count_entries(const char *path, bool (*counts)(const char *name))
{
    DIR *folder = opendir(path);
    expect(folder != NULL, "cannot read %s", path);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        count += entry->d_name[0] != '.' && (counts == NULL || counts(entry->d_name));
    }
    closedir(folder);
    return count;
}

static int count_memfd_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    expect(maps != NULL, "cannot read /proc/self/maps");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps) != NULL;) {
        count += strstr(line, "/memfd:") != NULL;
    }
    fclose(maps);
    return count;
}

census census_take(const test_rank *self)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    rank_meet(self);
    pthread_mutex_lock(&turn);
    census now = {.descriptors = count_entries("/proc/self/fd", is_not_tcp),
                  .threads = count_entries("/proc/self/task", NULL),
                  .mappings = count_memfd_mappings()};
    pthread_mutex_unlock(&turn);
    rank_meet(self);
    return now;
}

void census_expect_as_before(const test_rank *self, census before)
{
    /* A thread that has been joined can stay in /proc a moment longer. */
    census now = census_take(self);
    for (int retry = 0; retry < 500 && rank_sum(self, now.threads > before.threads) > 0; retry++) {
        rank_sleep_ms(10);
        now = census_take(self);
    }
    expect_equal(now.descriptors, before.descriptors);
    expect_equal(now.mappings, before.mappings);
    expect(now.threads <= before.threads, "%d threads are left", now.threads - before.threads);
}

/* The number after `key` at the start of a line, or SIZE_MAX. */
static size_t read_number(const char *path, const char *key)
{
    size_t number = SIZE_MAX;
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        return number;
    }
    for (char line[256]; number == SIZE_MAX && fgets(line, sizeof line, file) != NULL;) {
        if (strncmp(line, key, strlen(key)) == 0) {
            char *end = NULL;
            size_t value = strtoull(line + strlen(key), &end, 10);
            number = end != line + strlen(key) ? value : SIZE_MAX;
        }
    }
    fclose(file);
    return number;
}

size_t census_available_bytes(void)
{
    size_t machine_kib = read_number("/proc/meminfo", "MemAvailable:");
    size_t group_bytes = shc_min(read_number("/sys/fs/cgroup/memory.max", ""),
                                 read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""));
    return shc_min(machine_kib, group_bytes / KIB) * KIB;
}
