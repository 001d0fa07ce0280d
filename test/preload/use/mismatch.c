/* Rank 1 disagrees with the others about a call that is accelerated.
 *
 *     mismatch HOW FOLDER
 *
 * Each rank receives into the middle of the file FOLDER/RANK, which outlives it. Nothing may be
 * written to the file's first or last MiB. */
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GUARD_BYTES = 1 << 20,
    COUNT = 1 << 14,
    MOST_RANKS = 16
};

static int rank;
static int ranks;
static const char *folder;
static int sent[2 * COUNT * MOST_RANKS];

static void *guarded(int ints)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", folder, rank);
    size_t bytes = (size_t)ints * sizeof(int) + 2 * GUARD_BYTES;
    int file = open(path, O_RDWR | O_CREAT, 0600);
    char *whole = file >= 0 && ftruncate(file, (off_t)bytes) == 0
                      ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    if (whole == MAP_FAILED) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* all files exist before the job can end */
    return whole + GUARD_BYTES;
}

/* The odd rank swaps two other ranks' counts, so the total is the same. */
static void gather_unevenly(bool is_odd)
{
    int counts[MOST_RANKS] = {0};
    int offsets[MOST_RANKS];
    int total = 0;
    for (int i = 0; i < ranks; i++) {
        counts[i] = i == (is_odd ? 0 : 2) ? 2 * COUNT : COUNT;
        offsets[i] = total;
        total += counts[i];
    }
    MPI_Allgatherv(sent, counts[rank], MPI_INT, guarded(total), counts, offsets, MPI_INT,
                   MPI_COMM_WORLD);
}

static void disagree(const char *how, bool is_odd)
{
    MPI_Comm world = MPI_COMM_WORLD;
    int count = is_odd ? COUNT : 2 * COUNT;
    if (strcmp(how, "count") == 0) {
        MPI_Allreduce(sent, guarded(count), count, MPI_INT, MPI_SUM, world);
    } else if (strcmp(how, "block") == 0) {
        MPI_Allgather(sent, count, MPI_INT, guarded(count * ranks), count, MPI_INT, world);
    } else if (strcmp(how, "blocks") == 0) {
        gather_unevenly(is_odd);
    } else if (strcmp(how, "type") == 0) {
        MPI_Reduce_scatter_block(sent, guarded(COUNT), COUNT, is_odd ? MPI_FLOAT : MPI_INT, MPI_SUM,
                                 world);
    } else if (strcmp(how, "gathered-type") == 0) { /* shardcoll moves the same bytes for both */
        MPI_Datatype type = is_odd ? MPI_FLOAT : MPI_INT;
        MPI_Allgather(sent, COUNT, type, guarded(COUNT * ranks), COUNT, type, world);
    } else if (strcmp(how, "route") == 0) { /* the odd rank's call goes to MPI */
        MPI_Allreduce(sent, guarded(COUNT), COUNT, MPI_INT, is_odd ? MPI_BOR : MPI_SUM, world);
    } else if (strcmp(how, "call") == 0 && is_odd) {
        MPI_Reduce_scatter_block(sent, guarded(COUNT), COUNT, MPI_INT, MPI_SUM, world);
    } else {
        MPI_Allgather(sent, COUNT, MPI_INT, guarded(COUNT * ranks), COUNT, MPI_INT, world);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || ranks < 3 || ranks > MOST_RANKS) {
        fputs("usage: mismatch HOW FOLDER, on 3 to 16 ranks\n", stderr);
        return 2;
    }
    folder = argv[2];
    memset(sent, 1, sizeof sent);
    disagree(argv[1], rank == 1);
    return MPI_Finalize();
}
