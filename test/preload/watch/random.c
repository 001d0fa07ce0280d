/* Seeded random programs. All ranks draw the same steps, and each takes its part of them in order.
 * That cannot deadlock, even if no send is buffered and every collective synchronises. */
#include <stdlib.h>

#include "preload/watch/collectives.h"

enum {
    GROUPS = 4, /* the first is the world */
    STEPS = 300,
    MOST_PENDING = 8,
    MOST_COUNT = 30000,
    SHARED_TAGS = 3,
    STALL_MS = 1800 /* once in a program: long enough for the plugin to look into it */
};

/* A message or reduction that this rank has begun. */
typedef struct transfer {
    int data[MOST_COUNT];
    int count; /* of the elements that it receives */
    int expected;
} transfer;

static unsigned draws;
static MPI_Comm groups[GROUPS];
static int group_sizes[GROUPS];
static MPI_Request requests[MOST_PENDING];
static transfer transfers[MOST_PENDING];

/* No branch that depends on the rank may draw. */
static int draw(int limit)
{
    return rand_r(&draws) % limit;
}

static void open_groups(void)
{
    groups[0] = MPI_COMM_WORLD;
    group_sizes[0] = self.ranks;
    for (int g = 1; g < GROUPS; g++) {
        int outsider = draw(self.ranks + 1);
        int key = rank_after(self.rank, draw(self.ranks));
        MPI_Comm_split(MPI_COMM_WORLD, self.rank == outsider ? MPI_UNDEFINED : 0, key, &groups[g]);
        group_sizes[g] = self.ranks - (outsider < self.ranks);
    }
}

static void check_ended_transfers(void)
{
    for (int slot = 0; slot < MOST_PENDING; slot++) {
        transfer *t = &transfers[slot];
        for (; requests[slot] == MPI_REQUEST_NULL && t->count > 0; t->count--) {
            EXPECT(t->data[t->count - 1] == t->expected);
        }
    }
}

/* Ends that slot's request, and perhaps others. */
static void end_transfer(int slot, int way)
{
    int indices[MOST_PENDING];
    int result;
    while (requests[slot] != MPI_REQUEST_NULL) {
        if (way == 0) {
            MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
        } else if (way == 1) {
            MPI_Waitall(MOST_PENDING, requests, MPI_STATUSES_IGNORE);
        } else if (way == 2) {
            MPI_Waitany(MOST_PENDING, requests, indices, MPI_STATUS_IGNORE);
        } else if (way == 3) {
            MPI_Waitsome(MOST_PENDING, requests, &result, indices, MPI_STATUSES_IGNORE);
        } else {
            MPI_Testany(MOST_PENDING, requests, indices, &result, MPI_STATUS_IGNORE);
        }
    }
    check_ended_transfers();
}

typedef struct message {
    MPI_Comm comm;
    int from;
    int to;
    int tag;
    int count;
    int slot;
} message;

static void send_message(const message *m, int step, int way)
{
    int *data = transfers[m->slot].data;
    for (int i = 0; i < m->count; i++) {
        data[i] = step;
    }
    if (way < 2) {
        (way == 0 ? MPI_Send : MPI_Ssend)(data, m->count, MPI_INT, m->to, m->tag, m->comm);
    } else {
        (way == 2 ? MPI_Isend : MPI_Issend)(data, m->count, MPI_INT, m->to, m->tag, m->comm,
                                            &requests[m->slot]);
    }
}

static void receive_message(const message *m, int step, int way)
{
    transfer *t = &transfers[m->slot];
    MPI_Message matched;
    t->count = m->count;
    t->expected = step;
    if (way == 0) {
        MPI_Recv(t->data, MOST_COUNT, MPI_INT, m->from, m->tag, m->comm, MPI_STATUS_IGNORE);
    } else if (way == 1) {
        MPI_Mprobe(m->from, m->tag, m->comm, &matched, MPI_STATUS_IGNORE);
        MPI_Imrecv(t->data, MOST_COUNT, MPI_INT, &matched, &requests[m->slot]);
    } else {
        if (way == 2) {
            MPI_Probe(m->from, m->tag, m->comm, MPI_STATUS_IGNORE);
        }
        MPI_Irecv(t->data, MOST_COUNT, MPI_INT, m->from, m->tag, m->comm, &requests[m->slot]);
    }
}

/* A wildcard can match only this step's message: the source is open only if the tag is unique. */
static void step_message(int g, int step, int slot)
{
    int wildcard = draw(3);
    message m = {.comm = groups[g], .slot = slot};
    m.from = draw(group_sizes[g]);
    m.to = (m.from + 1 + draw(group_sizes[g] - 1)) % group_sizes[g];
    m.tag = wildcard == 1 ? SHARED_TAGS + step : draw(SHARED_TAGS);
    m.count = draw(draw(4) == 0 ? MOST_COUNT : 10);
    int send_way = draw(4);
    int receive_way = draw(5);
    int rank = m.comm == MPI_COMM_NULL ? -1 : rank_in(m.comm);
    if (rank == m.from) {
        send_message(&m, step, send_way);
    } else if (rank == m.to) {
        m.from = wildcard == 1 ? MPI_ANY_SOURCE : m.from;
        m.tag = wildcard == 2 ? MPI_ANY_TAG : m.tag;
        receive_message(&m, step, receive_way);
    }
}

static void step_collective(int g)
{
    collective c = {.comm = groups[g]};
    c.kind = draw(COLLECTIVE_KINDS);
    c.form = (collective_form)draw(FORMS);
    c.count = draw(draw(8) == 0 ? COLLECTIVE_MOST_COUNT : 10);
    c.root = draw(group_sizes[g]);
    c.is_in_place = draw(2) == 0;
    if (c.comm != MPI_COMM_NULL) {
        collective_run(&c);
    }
}

static void step_pending_reduction(int g, int step, int slot)
{
    transfer *t = &transfers[slot];
    if (groups[g] != MPI_COMM_NULL) {
        t->data[0] = step;
        t->count = 1;
        t->expected = step * group_sizes[g];
        MPI_Iallreduce(MPI_IN_PLACE, t->data, 1, MPI_INT, MPI_SUM, groups[g], &requests[slot]);
    }
}

static void take_step(int step, bool has_stall)
{
    int delayed = draw(self.ranks);
    int delay_ms = draw(20) == 0 ? draw(10) : 0;
    if (delayed == self.rank) {
        sleep_ms(has_stall ? STALL_MS : delay_ms);
    }
    int slot = draw(MOST_PENDING);
    end_transfer(slot, (draw(5) + self.rank) % 5);
    int g = draw(GROUPS);
    int kind = draw(10);
    if (kind == 0) {
        step_pending_reduction(g, step, slot);
    } else if (kind < 3) {
        step_collective(g);
    } else {
        step_message(g, step, slot);
    }
}

static void a_random_program_is_correct(void)
{
    draws = (unsigned)self.chosen;
    for (int slot = 0; slot < MOST_PENDING; slot++) {
        requests[slot] = MPI_REQUEST_NULL;
    }
    open_groups();
    int stalled_step = draw(STEPS);
    for (int step = 0; step < STEPS; step++) {
        take_step(step, step == stalled_step);
    }
    MPI_Waitall(MOST_PENDING, requests, MPI_STATUSES_IGNORE);
    check_ended_transfers();
    for (int g = 1; g < GROUPS; g++) {
        if (groups[g] != MPI_COMM_NULL) {
            MPI_Comm_free(&groups[g]);
        }
    }
}

const scenario random_scenarios[] = {
    {SCENARIO(a_random_program_is_correct)},
    {0},
};
