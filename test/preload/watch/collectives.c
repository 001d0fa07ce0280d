/* Makes collectives for other scenarios, and has those that make all of them correctly. */
#include "preload/watch/collectives.h"

#include <string.h>

enum {
    BUFFER_COUNT = 2 * COLLECTIVE_MOST_COUNT * MOST_RANKS + MOST_RANKS,
    UNTOUCHED = -1,
    NONSENSE = 12345
};

/* One rank's side of a collective. Block b of a buffer is for rank b, or from it. */
typedef struct trial {
    collective call;
    int rank;
    int ranks;
    MPI_Datatype type;
    MPI_Request request;
    int counts[MOST_RANKS];
    int offsets[MOST_RANKS];
    int checked_count; /* the rest of the receive buffer is undefined */
} trial;

static int send[BUFFER_COUNT];
static int recv[BUFFER_COUNT];
static int expected[BUFFER_COUNT];

/* A persistent request is made once. Before its second start, only the buffers are filled. */
#define MAKE(t, Name, name, ...)                                      \
    EXPECT((t)->request != MPI_REQUEST_NULL ||                        \
           ((t)->call.form == FORM_BLOCKING ? MPI_##Name(__VA_ARGS__) \
            : (t)->call.form == FORM_NONBLOCKING                      \
                ? MPI_I##name(__VA_ARGS__, &(t)->request)             \
                : PERSISTENT(Name)(__VA_ARGS__, MPI_INFO_NULL, &(t)->request)) == MPI_SUCCESS)

/* A buffer, count and type, or what stands for them where MPI must ignore them. */
#define UNLESS_IN_PLACE(is_in_place, buffer, count, type)                        \
    (is_in_place) ? MPI_IN_PLACE : (buffer), (is_in_place) ? NONSENSE : (count), \
        (is_in_place) ? MPI_DATATYPE_NULL : (type)
#define AT_ROOT(t, value, otherwise) (is_root(t) ? (value) : (otherwise))

static bool is_root(const trial *t)
{
    return t->rank == t->call.root;
}

static int element(int from, int to, int index)
{
    return 1 + from * 1000 + to * 100 + index % 97;
}

static void fill(int *block, int count, int from, int to)
{
    for (int i = 0; i < count; i++) {
        block[i] = element(from, to, i);
    }
}

/* Of the blocks for `to` that the first `ranks` ranks hold. */
static void fill_sums(int *block, int count, int ranks, int to)
{
    for (int i = 0; i < count; i++) {
        block[i] = 0;
        for (int from = 0; from < ranks; from++) {
            block[i] += element(from, to, i);
        }
    }
}

static void lay_out_evenly(trial *t)
{
    for (int b = 0; b < t->ranks; b++) {
        t->counts[b] = t->call.count;
        t->offsets[b] = b * t->call.count;
    }
}

/* In reverse order, with gaps, and with an empty block among any three. */
static void lay_out_unevenly(trial *t, int shift)
{
    for (int b = 0; b < t->ranks; b++) {
        t->counts[b] = t->call.count * ((b + shift) % 3);
        t->offsets[b] = (t->ranks - 1 - b) * (2 * t->call.count + 1);
    }
}

/* Returns whether this rank passes MPI_IN_PLACE. */
static bool prepare_gather(trial *t, bool is_receiver)
{
    bool is_in_place = t->call.is_in_place && is_receiver;
    fill(is_in_place ? recv + t->offsets[t->rank] : send, t->counts[t->rank], t->rank, 0);
    for (int from = 0; from < t->ranks && is_receiver; from++) {
        fill(expected + t->offsets[from], t->counts[from], from, 0);
    }
    return is_in_place;
}

static void allgather(trial *t)
{
    bool is_in_place = prepare_gather(t, true);
    MAKE(t, Allgather, allgather, UNLESS_IN_PLACE(is_in_place, send, t->call.count, t->type), recv,
         t->call.count, t->type, t->call.comm);
}

static void allgatherv(trial *t)
{
    lay_out_unevenly(t, 1);
    bool is_in_place = prepare_gather(t, true);
    MAKE(t, Allgatherv, allgatherv, UNLESS_IN_PLACE(is_in_place, send, t->counts[t->rank], t->type),
         recv, t->counts, t->offsets, t->type, t->call.comm);
}

static void gather(trial *t)
{
    bool is_in_place = prepare_gather(t, is_root(t));
    MAKE(t, Gather, gather, UNLESS_IN_PLACE(is_in_place, send, t->call.count, t->type),
         AT_ROOT(t, recv, NULL), AT_ROOT(t, t->call.count, NONSENSE),
         AT_ROOT(t, t->type, MPI_DATATYPE_NULL), t->call.root, t->call.comm);
}

static void gatherv(trial *t)
{
    lay_out_unevenly(t, 1);
    bool is_in_place = prepare_gather(t, is_root(t));
    MAKE(t, Gatherv, gatherv, UNLESS_IN_PLACE(is_in_place, send, t->counts[t->rank], t->type),
         AT_ROOT(t, recv, NULL), AT_ROOT(t, t->counts, NULL), AT_ROOT(t, t->offsets, NULL),
         AT_ROOT(t, t->type, MPI_DATATYPE_NULL), t->call.root, t->call.comm);
}

static bool prepare_scatter(trial *t)
{
    bool is_in_place = t->call.is_in_place && is_root(t);
    for (int to = 0; to < t->ranks; to++) {
        fill(send + t->offsets[to], t->counts[to], t->rank, to);
    }
    fill(expected, is_in_place ? 0 : t->counts[t->rank], t->call.root, t->rank);
    return is_in_place;
}

static void scatter(trial *t)
{
    bool is_in_place = prepare_scatter(t);
    MAKE(t, Scatter, scatter, AT_ROOT(t, send, NULL), AT_ROOT(t, t->call.count, NONSENSE),
         AT_ROOT(t, t->type, MPI_DATATYPE_NULL),
         UNLESS_IN_PLACE(is_in_place, recv, t->call.count, t->type), t->call.root, t->call.comm);
}

static void scatterv(trial *t)
{
    lay_out_unevenly(t, 1);
    bool is_in_place = prepare_scatter(t);
    MAKE(t, Scatterv, scatterv, AT_ROOT(t, send, NULL), AT_ROOT(t, t->counts, NULL),
         AT_ROOT(t, t->offsets, NULL), AT_ROOT(t, t->type, MPI_DATATYPE_NULL),
         UNLESS_IN_PLACE(is_in_place, recv, t->counts[t->rank], t->type), t->call.root,
         t->call.comm);
}

/* Two ranks send each other equal amounts, as they must in place. There, the non-blocking forms of
 * Open MPI 4.1 and 5 mix up these uneven blocks. */
static void lay_out_pairs(trial *t)
{
    if (!t->call.is_in_place || t->call.form == FORM_BLOCKING) {
        lay_out_unevenly(t, t->rank);
    }
}

static bool prepare_alltoall(trial *t)
{
    for (int peer = 0; peer < t->ranks; peer++) {
        fill((t->call.is_in_place ? recv : send) + t->offsets[peer], t->counts[peer], t->rank,
             peer);
        fill(expected + t->offsets[peer], t->counts[peer], peer, t->rank);
    }
    return t->call.is_in_place;
}

static void alltoall(trial *t)
{
    bool is_in_place = prepare_alltoall(t);
    MAKE(t, Alltoall, alltoall, UNLESS_IN_PLACE(is_in_place, send, t->call.count, t->type), recv,
         t->call.count, t->type, t->call.comm);
}

static void alltoallv(trial *t)
{
    lay_out_pairs(t);
    if (prepare_alltoall(t)) {
        MAKE(t, Alltoallv, alltoallv, MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, recv, t->counts,
             t->offsets, t->type, t->call.comm);
    } else {
        MAKE(t, Alltoallv, alltoallv, send, t->counts, t->offsets, t->type, recv, t->counts,
             t->offsets, t->type, t->call.comm);
    }
}

static void alltoallw(trial *t)
{
    static MPI_Datatype types[MOST_RANKS];
    lay_out_pairs(t);
    bool is_in_place = prepare_alltoall(t);
    for (int peer = 0; peer < t->ranks; peer++) {
        types[peer] = t->type;
        t->offsets[peer] *= (int)sizeof(int);
    }
    if (is_in_place) {
        MAKE(t, Alltoallw, alltoallw, MPI_IN_PLACE, NULL, NULL, NULL, recv, t->counts, t->offsets,
             types, t->call.comm);
    } else {
        MAKE(t, Alltoallw, alltoallw, send, t->counts, t->offsets, types, recv, t->counts,
             t->offsets, types, t->call.comm);
    }
}

static void bcast(trial *t)
{
    fill(recv, AT_ROOT(t, t->call.count, 0), t->rank, 0);
    fill(expected, t->call.count, t->call.root, 0);
    MAKE(t, Bcast, bcast, recv, t->call.count, t->type, t->call.root, t->call.comm);
}

/* The result is the sum of the first `summed` ranks. Returns the send buffer. */
static const void *prepare_reduce(trial *t, bool is_in_place, int summed)
{
    fill(is_in_place ? recv : send, t->call.count, t->rank, 0);
    fill_sums(expected, t->call.count, summed, 0);
    t->checked_count = summed > 0 ? t->checked_count : 0;
    return is_in_place ? MPI_IN_PLACE : send;
}

static void allreduce(trial *t)
{
    const void *input = prepare_reduce(t, t->call.is_in_place, t->ranks);
    MAKE(t, Allreduce, allreduce, input, recv, t->call.count, t->type, MPI_SUM, t->call.comm);
}

static void reduce(trial *t)
{
    const void *input =
        prepare_reduce(t, t->call.is_in_place && is_root(t), AT_ROOT(t, t->ranks, 0));
    MAKE(t, Reduce, reduce, input, AT_ROOT(t, recv, NULL), t->call.count, t->type, MPI_SUM,
         t->call.root, t->call.comm);
}

static void scan(trial *t)
{
    const void *input = prepare_reduce(t, t->call.is_in_place, t->rank + 1);
    MAKE(t, Scan, scan, input, recv, t->call.count, t->type, MPI_SUM, t->call.comm);
}

static void exscan(trial *t)
{
    const void *input = prepare_reduce(t, t->call.is_in_place, t->rank);
    MAKE(t, Exscan, exscan, input, recv, t->call.count, t->type, MPI_SUM, t->call.comm);
}

static const void *prepare_reduce_scatter(trial *t)
{
    int *block = t->call.is_in_place ? recv : send;
    for (int to = 0; to < t->ranks; block += t->counts[to++]) {
        fill(block, t->counts[to], t->rank, to);
    }
    fill_sums(expected, t->counts[t->rank], t->ranks, t->rank);
    t->checked_count = t->call.is_in_place ? t->counts[t->rank] : t->checked_count;
    return t->call.is_in_place ? MPI_IN_PLACE : send;
}

static void reduce_scatter(trial *t)
{
    lay_out_unevenly(t, 1);
    const void *input = prepare_reduce_scatter(t);
    MAKE(t, Reduce_scatter, reduce_scatter, input, recv, t->counts, t->type, MPI_SUM, t->call.comm);
}

static void reduce_scatter_block(trial *t)
{
    const void *input = prepare_reduce_scatter(t);
    MAKE(t, Reduce_scatter_block, reduce_scatter_block, input, recv, t->call.count, t->type,
         MPI_SUM, t->call.comm);
}

static void barrier(trial *t)
{
    MAKE(t, Barrier, barrier, t->call.comm);
}

static void check_result(const trial *t)
{
    const collective *c = &t->call;
    for (int i = 0; i < t->checked_count && !c->has_wrong_data; i++) {
        if (recv[i] != expected[i]) {
            give_up("element %d is %d, and not %d: kind %d, form %d, count %d, root %d of %d%s", i,
                    recv[i], expected[i], c->kind, c->form, c->count, c->root, t->ranks,
                    c->is_in_place ? ", in place" : "");
        }
    }
}

static void run_once(trial *t)
{
    static void (*const kinds[COLLECTIVE_KINDS])(trial *) = {allgather,
                                                             allgatherv,
                                                             allreduce,
                                                             alltoall,
                                                             alltoallv,
                                                             alltoallw,
                                                             bcast,
                                                             exscan,
                                                             gather,
                                                             gatherv,
                                                             reduce,
                                                             reduce_scatter,
                                                             reduce_scatter_block,
                                                             scan,
                                                             scatter,
                                                             scatterv,
                                                             barrier};
    t->checked_count = t->ranks * (2 * t->call.count + 1);
    for (int i = 0; i < t->checked_count; i++) {
        recv[i] = expected[i] = UNTOUCHED;
    }
    lay_out_evenly(t);
    kinds[t->call.kind](t);
    if (t->call.form == FORM_PERSISTENT) {
        MPI_Start(&t->request);
    }
    if (t->call.form != FORM_BLOCKING) {
        MPI_Wait(&t->request, MPI_STATUS_IGNORE);
    }
    check_result(t);
}

void collective_run(const collective *c)
{
    trial t = {.call = *c,
               .rank = rank_in(c->comm),
               .ranks = size_of(c->comm),
               .type = c->passes_floats ? MPI_FLOAT : MPI_INT,
               .request = MPI_REQUEST_NULL};
    run_once(&t);
    if (c->form == FORM_PERSISTENT) {
        run_once(&t);
        MPI_Request_free(&t.request);
    }
    EXPECT(t.request == MPI_REQUEST_NULL);
}

static void run_all(MPI_Comm comm, int count)
{
    collective c = {.comm = comm, .count = count};
    for (c.kind = 0; c.kind < COLLECTIVE_KINDS; c.kind++) {
        for (int variant = 0; variant < 2 * FORMS; variant++) {
            c.form = (collective_form)(variant / 2);
            c.is_in_place = variant % 2 == 1;
            c.root = (c.root + 1) % size_of(comm);
            collective_run(&c);
        }
    }
}

static void every_collective_in_every_form(void)
{
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, is_chosen(), -self.rank, &reversed);
    run_all(MPI_COMM_WORLD, 3);
    run_all(MPI_COMM_WORLD, 0);
    run_all(MPI_COMM_WORLD, COLLECTIVE_MOST_COUNT);
    run_all(reversed, 2);
    run_all(MPI_COMM_SELF, 1);
    MPI_Comm_free(&reversed);
}

/* ---- Neighbours: each rank sends as many ints as its number, plus one, where the form allows ----
 */

typedef struct neighbours {
    int count;
    int ranks[2];
} neighbours;

static void expect_from_neighbours(trial *t, neighbours n, const int *counts, const int *offsets)
{
    if (t->call.form == FORM_PERSISTENT) {
        MPI_Start(&t->request);
    }
    MPI_Wait(&t->request, MPI_STATUS_IGNORE);
    if (t->call.form == FORM_PERSISTENT) {
        MPI_Request_free(&t->request);
    }
    for (int b = 0; b < n.count; b++) {
        for (int i = 0; i < counts[b]; i++) {
            EXPECT(recv[offsets[b] + i] == (n.ranks[b] == MPI_PROC_NULL ? UNTOUCHED : n.ranks[b]));
            recv[offsets[b] + i] = UNTOUCHED;
        }
    }
}

static void exchange_with_neighbours(MPI_Comm comm, collective_form form, neighbours sources)
{
    trial *t = &(trial){.call.form = form, .request = MPI_REQUEST_NULL};
    const int own[] = {self.rank + 1, self.rank + 1};
    const int theirs[] = {sources.ranks[0] < 0 ? 0 : sources.ranks[0] + 1,
                          sources.ranks[1] < 0 ? 0 : sources.ranks[1] + 1};
    const int ones[] = {1, 1};
    const int packed[] = {0, 1};
    const int spread[] = {0, MOST_RANKS};
    const MPI_Aint bytes[] = {0, MOST_RANKS * sizeof(int)};
    const MPI_Datatype types[] = {MPI_INT, MPI_INT};
    for (int i = 0; i < 2 * MOST_RANKS; i++) {
        send[i] = self.rank;
        recv[i] = UNTOUCHED;
    }
    MAKE(t, Neighbor_allgather, neighbor_allgather, send, 1, MPI_INT, recv, 1, MPI_INT, comm);
    expect_from_neighbours(t, sources, ones, packed);
    MAKE(t, Neighbor_alltoall, neighbor_alltoall, send, 1, MPI_INT, recv, 1, MPI_INT, comm);
    expect_from_neighbours(t, sources, ones, packed);
    MAKE(t, Neighbor_allgatherv, neighbor_allgatherv, send, own[0], MPI_INT, recv, theirs, spread,
         MPI_INT, comm);
    expect_from_neighbours(t, sources, theirs, spread);
    MAKE(t, Neighbor_alltoallv, neighbor_alltoallv, send, own, spread, MPI_INT, recv, theirs,
         spread, MPI_INT, comm);
    expect_from_neighbours(t, sources, theirs, spread);
    MAKE(t, Neighbor_alltoallw, neighbor_alltoallw, send, own, bytes, types, recv, theirs, bytes,
         types, comm);
    expect_from_neighbours(t, sources, theirs, spread);
}

/* On a line, whose ends lack a neighbour, and on a ring that runs one way. */
static void every_neighbour_collective_in_every_form(void)
{
    MPI_Comm line;
    neighbours sides = {.count = 2};
    MPI_Cart_create(MPI_COMM_WORLD, 1, &self.ranks, (int[]){0}, 0, &line);
    MPI_Cart_shift(line, 0, 1, &sides.ranks[0], &sides.ranks[1]);

    MPI_Comm ring;
    neighbours previous = {.count = 1, .ranks = {rank_after(self.rank, -1)}};
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, previous.ranks, (int[]){1}, 1,
                                   (int[]){rank_after(self.rank, 1)}, (int[]){1}, MPI_INFO_NULL, 0,
                                   &ring);
    for (collective_form form = 0; form < FORMS; form++) {
        exchange_with_neighbours(line, form, sides);
        exchange_with_neighbours(ring, form, previous);
    }
    MPI_Comm_free(&ring);
    MPI_Comm_free(&line);
}

/* More than a record has room for, and each rank ends them in its own order. */
static void many_collectives_are_pending_at_once(void)
{
    enum {
        PENDING = 1200
    };
    static MPI_Request requests[PENDING];
    for (int i = 0; i < PENDING; i++) {
        send[i] = i;
        MPI_Iallreduce(&send[i], &recv[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
    }
    sum_ranks(MPI_COMM_WORLD);
    for (int i = 0; i < PENDING; i++) {
        int index = self.rank % 2 == 0 ? i : PENDING - 1 - i;
        MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
        EXPECT(recv[index] == index * self.ranks);
    }
}

/* MPI matches persistent collectives as they are made, and not as they are started. */
static void persistent_collectives_start_in_any_order(void)
{
    MPI_Request requests[2];
    MPI_Comm comm = open_group("persistent", true);
    send[0] = self.rank;
    PERSISTENT(Allreduce)(send, &recv[0], 1, MPI_INT, MPI_MAX, comm, MPI_INFO_NULL, &requests[0]);
    PERSISTENT(Allgather)
    (send, 1, MPI_INT, &recv[1], 1, MPI_INT, comm, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 3; round++) {
        memset(recv, 0, (MOST_RANKS + 1) * sizeof recv[0]);
        if (round == 0) {
            MPI_Startall(2, requests);
        } else {
            MPI_Start(&requests[self.rank % 2]);
            MPI_Start(&requests[1 - self.rank % 2]);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        EXPECT(recv[0] == self.ranks - 1 && recv[self.ranks] == self.ranks - 1);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&comm);
}

const scenario collective_scenarios[] = {
    {SCENARIO(every_collective_in_every_form)},
    {SCENARIO(every_neighbour_collective_in_every_form)},
    {SCENARIO(many_collectives_are_pending_at_once)},
    {SCENARIO(persistent_collectives_start_in_any_order)},
    {0},
};
