/* The case of thousands of short-lived communicators. MPI's own pools grow now and then, but a leak
 * grows in every round. So each rank must see one round after which it holds no more than before.
 */
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "preload/use/job.h"

enum {
    COMMS_PER_ROUND = 1000,
    BUSY_PER_ROUND = 4,
    MOST_ROUNDS = 8,
    SLACK_BYTES = 8 * COMMS_PER_ROUND /* less than the smallest allocation for each */
};

typedef struct holdings {
    long heap_bytes;
    long descriptors;
    long mappings;
    long threads;
} holdings;

static long count_entries(const char *path)
{
    DIR *folder = opendir(path);
    if (folder == NULL) {
        abort();
    }
    long count = 0;
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

static long count_lines(const char *path)
{
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        abort();
    }
    long count = 0;
    for (int next; (next = getc(file)) != EOF;) {
        count += next == '\n';
    }
    fclose(file);
    return count;
}

static holdings take_stock(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    struct mallinfo2 heap = mallinfo2();
    return (holdings){.heap_bytes = (long)(heap.uordblks + heap.hblkhd),
                      .descriptors = count_entries("/proc/self/fd"),
                      .mappings = count_lines("/proc/self/maps"),
                      .threads = count_entries("/proc/self/task")};
}

static void play_round(void)
{
    for (int i = 0; i < COMMS_PER_ROUND; i++) {
        MPI_Comm comm;
        if (i % 3 == 0) {
            MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), &comm);
        } else {
            MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        }
        try_sum(comm, 64, ON_MPI);
        if (i % (COMMS_PER_ROUND / BUSY_PER_ROUND) == 0) {
            try_sum(comm, START_BYTES, ANYWHERE);
            try_both_gathers(comm, ON_SHARDCOLL);
        }
        MPI_Comm_free(&comm);
    }
}

void short_lived_communicators_leak_nothing(void)
{
    play_round();
    holdings now = take_stock();
    int is_steady = false;
    int are_all_steady = false;
    for (int round = 1; !are_all_steady; round++) {
        holdings before = now;
        play_round();
        now = take_stock();
        is_steady |= now.heap_bytes <= before.heap_bytes + SLACK_BYTES &&
                     now.descriptors <= before.descriptors && now.mappings <= before.mappings &&
                     now.threads <= before.threads;
        expect(is_steady || round < MOST_ROUNDS,
               "every round leaks; the last left %ld bytes, %ld descriptors, %ld mappings and %ld "
               "threads",
               now.heap_bytes - before.heap_bytes, now.descriptors - before.descriptors,
               now.mappings - before.mappings, now.threads - before.threads);
        MPI_Allreduce(&is_steady, &are_all_steady, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    }
}
