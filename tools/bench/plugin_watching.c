/* What watching adds to MPI's shortest calls. */
#include <stdio.h>

#include "bench/plugin.h"

#define CALL(name) (is_watched ? MPI_##name : PMPI_##name)

typedef struct scene {
    int rank;
    int partner;
    double numbers[2];
    MPI_Request idle[2]; /* by `is_watched`: a receive that nothing matches */
} scene;

static void barrier(void *context, bool is_watched, MPI_Comm comm)
{
    (void)context;
    CALL(Barrier)(comm);
}

static void allreduce(void *context, bool is_watched, MPI_Comm comm)
{
    scene *s = context;
    CALL(Allreduce)(&s->numbers[0], &s->numbers[1], 1, MPI_DOUBLE, MPI_SUM, comm);
}

static void iallreduce(void *context, bool is_watched, MPI_Comm comm)
{
    scene *s = context;
    MPI_Request request;
    CALL(Iallreduce)(&s->numbers[0], &s->numbers[1], 1, MPI_DOUBLE, MPI_SUM, comm, &request);
    CALL(Wait)(&request, MPI_STATUS_IGNORE);
}

static void ping_pong(void *context, bool is_watched, MPI_Comm comm)
{
    scene *s = context;
    for (int turn = 0; turn < 2; turn++) {
        if (turn == s->rank % 2) {
            CALL(Send)(&s->numbers[0], 1, MPI_DOUBLE, s->partner, 0, comm);
        } else {
            CALL(Recv)(&s->numbers[1], 1, MPI_DOUBLE, s->partner, 0, comm, MPI_STATUS_IGNORE);
        }
    }
}

static void exchange_with(scene *s, int peer, bool is_watched, MPI_Comm comm)
{
    MPI_Request requests[2];
    CALL(Irecv)(&s->numbers[1], 1, MPI_DOUBLE, peer, 0, comm, &requests[0]);
    CALL(Isend)(&s->numbers[0], 1, MPI_DOUBLE, peer, 0, comm, &requests[1]);
    CALL(Waitall)(2, requests, MPI_STATUSES_IGNORE);
}

static void exchange(void *context, bool is_watched, MPI_Comm comm)
{
    exchange_with(context, ((scene *)context)->partner, is_watched, comm);
}

/* No wait for another rank can hide any of the cost. */
static void exchange_with_self(void *context, bool is_watched, MPI_Comm comm)
{
    exchange_with(context, ((scene *)context)->rank, is_watched, comm);
}

static void test_in_vain(void *context, bool is_watched, MPI_Comm comm)
{
    (void)comm;
    CALL(Test)(&((scene *)context)->idle[is_watched], &(int){0}, MPI_STATUS_IGNORE);
}

static void dup_and_free(void *context, bool is_watched, MPI_Comm comm)
{
    (void)context;
    MPI_Comm copy;
    CALL(Comm_dup)(comm, &copy);
    CALL(Comm_free)(&copy);
}

static const struct {
    const char *name;
    duel_step *step;
    int calls; /* that each rank makes */
} cases[] = {
    {"Barrier", barrier, 1},
    {"Allreduce", allreduce, 1},
    {"Iallreduce, Wait", iallreduce, 2},
    {"Send, Recv", ping_pong, 2},
    {"Irecv, Isend, Waitall", exchange, 3},
    {"the same, to itself", exchange_with_self, 3},
    {"Test, in vain", test_in_vain, 1},
    {"Comm_dup, Comm_free", dup_and_free, 2},
};

static void show(size_t i, const duel *result, json_object *rows)
{
    double extra_seconds = result->extra_seconds / cases[i].calls;
    if (rows == NULL) {
        printf("%-24s%10s%10s%8.2f%10.0f ns\n", cases[i].name,
               format_seconds(result->seconds[false]).text,
               format_seconds(result->seconds[true]).text, 1 / result->ratio, extra_seconds * 1e9);
        return;
    }
    json_object *row = put_object(rows, NULL);
    put_text(row, "calls", cases[i].name);
    put_real(row, "plain_seconds", result->seconds[false]);
    put_real(row, "watched_seconds", result->seconds[true]);
    put_real(row, "extra_seconds_per_call", extra_seconds);
}

void plugin_time_watching(json_object *document)
{
    scene s = {0};
    int ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &s.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    s.partner = (s.rank ^ 1) < ranks ? s.rank ^ 1 : MPI_PROC_NULL;
    PMPI_Irecv(NULL, 0, MPI_BYTE, s.rank, 1, MPI_COMM_WORLD, &s.idle[false]);
    MPI_Irecv(NULL, 0, MPI_BYTE, s.rank, 1, MPI_COMM_WORLD, &s.idle[true]);
    json_object *rows = document != NULL ? put_array(document, "watching") : NULL;
    if (rows == NULL && s.rank == 0) {
        printf("%-24s%10s%10s%8s%13s\n", "calls, on 8 bytes", "plain", "watched", "ratio",
               "added, each");
    }
    for (size_t i = 0; i < SHC_COUNT_OF(cases); i++) {
        duel result = duel_run(cases[i].step, &s);
        if (s.rank == 0) {
            show(i, &result, rows);
        }
    }
    for (int i = 0; i < 2; i++) {
        MPI_Cancel(&s.idle[i]);
    }
    MPI_Waitall(2, s.idle, MPI_STATUSES_IGNORE);
}
