/* What acceleration gains, for each call and size. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/plugin.h"

#define CALL(name) (is_watched ? MPI_##name : PMPI_##name)

enum {
    PAGE_BYTES = 4096,
    LEAST_MEAN_BYTES = 16 << 10
};

typedef struct scene {
    int rank;
    int ranks;
    int block; /* elements for each rank */
    int *counts;
    int *offsets;
    float *send;
    float *recv[2]; /* by `is_watched` */
} scene;

static void reduce_scatter_block(void *context, bool is_watched, MPI_Comm comm)
{
    const scene *s = context;
    CALL(Reduce_scatter_block)(s->send, s->recv[is_watched], s->block, MPI_FLOAT, MPI_SUM, comm);
}

static void reduce_scatter(void *context, bool is_watched, MPI_Comm comm)
{
    const scene *s = context;
    CALL(Reduce_scatter)(s->send, s->recv[is_watched], s->counts, MPI_FLOAT, MPI_SUM, comm);
}

static void allgather(void *context, bool is_watched, MPI_Comm comm)
{
    const scene *s = context;
    CALL(Allgather)(s->send, s->block, MPI_FLOAT, s->recv[is_watched], s->block, MPI_FLOAT, comm);
}

static void allgatherv(void *context, bool is_watched, MPI_Comm comm)
{
    const scene *s = context;
    CALL(Allgatherv)
    (s->send, s->block, MPI_FLOAT, s->recv[is_watched], s->counts, s->offsets, MPI_FLOAT, comm);
}

static void allreduce(void *context, bool is_watched, MPI_Comm comm)
{
    const scene *s = context;
    CALL(Allreduce)(s->send, s->recv[is_watched], s->block * s->ranks, MPI_FLOAT, MPI_SUM, comm);
}

static const struct {
    const char *name;
    duel_step *step;
} cases[] = {
    {"Reduce_scatter_block", reduce_scatter_block},
    {"Reduce_scatter", reduce_scatter},
    {"Allgather", allgather},
    {"Allgatherv", allgatherv},
    {"Allreduce", allreduce},
};

enum {
    CASES = SHC_COUNT_OF(cases)
};

typedef struct summary {
    double least[CASES];
    double log_sum[CASES];
    int mean_sizes;
    bool is_right;
} summary;

/* On a page: a copy between buffers whose offsets in theirs differ slightly can be several times as
 * slow, which would hit MPI's direct copies and spare our staged ones. */
static void *allocate(size_t count, size_t element_bytes)
{
    void *memory = aligned_alloc(PAGE_BYTES, shc_round_up(count * element_bytes, PAGE_BYTES));
    if (memory == NULL) {
        shc_warn("out of memory for buffers of %s: lower --max",
                 format_bytes((double)(count * element_bytes)).text);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        exit(EXIT_FAILURE);
    }
    return memory;
}

/* The inputs are small whole numbers, so that every order of additions gives MPI's bits. */
static duel run_case(scene *s, size_t i, bool *is_right)
{
    size_t bytes = (size_t)s->block * (size_t)s->ranks * sizeof(float);
    memset(s->recv[false], 0, bytes);
    memset(s->recv[true], 0, bytes);
    duel result = duel_run(cases[i].step, s);
    int is_equal = memcmp(s->recv[false], s->recv[true], bytes) == 0;
    PMPI_Allreduce(MPI_IN_PLACE, &is_equal, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    *is_right &= is_equal != 0;
    return result;
}

static void run_size(scene *s, summary *all, json_object *rows)
{
    size_t bytes = (size_t)s->block * (size_t)s->ranks * sizeof(float);
    bool prints = rows == NULL && s->rank == 0;
    for (int rank = 0; rank < s->ranks; rank++) {
        s->counts[rank] = s->block;
        s->offsets[rank] = s->block * rank;
    }
    all->mean_sizes += bytes >= LEAST_MEAN_BYTES;
    if (prints) {
        printf("%-10s", format_bytes((double)bytes).text);
    }
    for (size_t i = 0; i < CASES; i++) {
        duel result = run_case(s, i, &all->is_right);
        all->least[i] = all->least[i] == 0 ? result.ratio : fmin(all->least[i], result.ratio);
        all->log_sum[i] += bytes >= LEAST_MEAN_BYTES ? log(result.ratio) : 0;
        if (prints) {
            printf("%*.2f%s", (int)strlen(cases[i].name) + 1, result.ratio,
                   i + 1 < CASES ? "" : "\n");
        } else if (rows != NULL) {
            json_object *row = put_object(rows, NULL);
            put_text(row, "call", cases[i].name);
            put_integer(row, "bytes", (int64_t)bytes);
            put_real(row, "plain_seconds", result.seconds[false]);
            put_real(row, "accelerated_seconds", result.seconds[true]);
            put_real(row, "speed_up", result.ratio);
        }
    }
}

static void print_summary(const summary *all)
{
    printf("%-10s", "least");
    for (size_t i = 0; i < CASES; i++) {
        printf("%*.2f", (int)strlen(cases[i].name) + 1, all->least[i]);
    }
    if (all->mean_sizes > 0) {
        printf("\n%-10s", "mean");
        for (size_t i = 0; i < CASES; i++) {
            printf("%*.2f", (int)strlen(cases[i].name) + 1, exp(all->log_sum[i] / all->mean_sizes));
        }
    }
    printf("\n\nThese are MPI's time over the plugin's, on f32, by the size of the whole buffer.\n"
           "The mean is geometric, from 16 KiB up. The results %s.\n",
           all->is_right ? "are MPI's" : "DIFFER from MPI's");
}

bool plugin_time_acceleration(size_t most_bytes, json_object *document)
{
    scene s = {0};
    summary all = {.is_right = true};
    MPI_Comm_rank(MPI_COMM_WORLD, &s.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &s.ranks);
    size_t elements = shc_max(most_bytes / sizeof(float), (size_t)s.ranks);
    s.counts = allocate(2 * (size_t)s.ranks, sizeof(int));
    s.offsets = s.counts + s.ranks;
    s.send = allocate(elements, sizeof(float));
    s.recv[false] = allocate(elements, sizeof(float));
    s.recv[true] = allocate(elements, sizeof(float));
    for (size_t i = 0; i < elements; i++) {
        s.send[i] = (float)((i + (size_t)s.rank) % 251 + 1);
    }
    json_object *rows = document != NULL ? put_array(document, "acceleration") : NULL;
    bool prints = rows == NULL && s.rank == 0;
    for (size_t i = 0; prints && i < CASES; i++) {
        printf("%s %s%s", i == 0 ? "speed-up  " : "", cases[i].name, i + 1 < CASES ? "" : "\n");
    }
    for (size_t block = 1; block * (size_t)s.ranks <= elements; block *= 2) {
        s.block = (int)block;
        run_size(&s, &all, rows);
    }
    if (prints) {
        print_summary(&all);
    } else if (document != NULL) {
        put_flag(document, "right", all.is_right);
    }
    free(s.counts);
    free(s.send);
    free(s.recv[false]);
    free(s.recv[true]);
    return all.is_right;
}
