/* Correct programs whose ranks describe the same elements with different datatypes. */
#include <stdint.h>
#include <string.h>

#include "preload/watch/job.h"

enum {
    INTS = 12, /* in each description */
    ROOM = 4 * INTS
};

/* INTS ints, which lie `stride` apart. */
typedef struct description {
    MPI_Datatype type;
    int count;
    int stride;
} description;

static description commit(description d)
{
    MPI_Type_commit(&d.type);
    return d;
}

static description describe_by_blocks(int way)
{
    description d = {.count = 1, .stride = 1};
    const int lengths[] = {5, 0, 7};
    const MPI_Aint bytes[] = {0, 0, 5 * sizeof(int)};
    if (way == 0) {
        MPI_Type_indexed(3, lengths, (int[]){0, 5, 5}, MPI_INT, &d.type);
    } else if (way == 1) {
        MPI_Type_create_hindexed(3, lengths, bytes, MPI_INT, &d.type);
    } else if (way == 2) { /* an empty field is no part of a signature */
        MPI_Type_create_struct(3, lengths, bytes,
                               (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, MPI_INT32_T}, &d.type);
    } else if (way == 3) {
        MPI_Type_create_indexed_block(2, 6, (int[]){0, 6}, MPI_INT, &d.type);
    } else if (way == 4) {
        MPI_Type_create_hindexed_block(2, 3, (MPI_Aint[]){0, 6 * sizeof(int)}, MPI_2INT, &d.type);
    } else if (way == 5) {
        MPI_Type_create_subarray(2, (int[]){5, 4}, (int[]){3, 4}, (int[]){0, 0}, MPI_ORDER_C,
                                 MPI_INT, &d.type);
    } else {
        MPI_Type_create_darray(2, 0, 1, (int[]){2 * INTS}, (int[]){MPI_DISTRIBUTE_CYCLIC},
                               (int[]){1}, (int[]){2}, MPI_ORDER_C, MPI_INT, &d.type);
        d.stride = 2;
    }
    return d;
}

enum {
    WAYS = 13
};

static description describe(int way)
{
    description d = {.count = 1, .stride = 1};
    if (way == 0) {
        MPI_Type_dup(MPI_INT, &d.type);
        d.count = INTS;
    } else if (way == 1) {
        MPI_Type_contiguous(3, MPI_INT, &d.type);
        d.count = INTS / 3;
    } else if (way == 2) {
        MPI_Type_vector(INTS, 1, 3, MPI_INT, &d.type);
        d.stride = 3;
    } else if (way == 3) {
        MPI_Type_create_hvector(INTS, 1, 2 * sizeof(int), MPI_INT32_T, &d.type);
        d.stride = 2;
    } else if (way == 4) {
        MPI_Type_create_resized(MPI_INT, 0, 4 * sizeof(int), &d.type);
        d = (description){d.type, INTS, 4};
    } else if (way == 5) {
        MPI_Datatype inner;
        MPI_Type_contiguous(2, MPI_2INT, &inner);
        MPI_Type_contiguous(INTS / 4, inner, &d.type);
        MPI_Type_free(&inner);
    } else {
        d = describe_by_blocks(way - 6);
    }
    return commit(d);
}

/* The types are made anew in each round, so a handle comes to mean another. */
static void ranks_describe_ints_in_different_ways(void)
{
    for (int round = 0; round < WAYS; round++) {
        description d = describe((round + 5 * self.rank) % WAYS);
        int root = round % self.ranks;
        int spread[ROOM] = {0};
        for (int i = 0; i < INTS && self.rank == root; i++) {
            spread[(size_t)i * (size_t)d.stride] = round + i;
        }
        MPI_Bcast(spread, d.count, d.type, root, MPI_COMM_WORLD);
        int gathered[MOST_RANKS * INTS] = {0};
        int counts[MOST_RANKS];
        int offsets[MOST_RANKS];
        for (int rank = 0; rank < self.ranks; rank++) {
            counts[rank] = INTS;
            offsets[rank] = rank * INTS;
        }
        MPI_Gatherv(spread, d.count, d.type, gathered, counts, offsets, MPI_INT, root,
                    MPI_COMM_WORLD);
        MPI_Request request;
        MPI_Iallgather(spread, d.count, d.type, gathered, INTS, MPI_INT, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Type_free(&d.type);
        for (int i = 0; i < self.ranks * INTS; i++) {
            EXPECT(gathered[i] == round + i % INTS);
        }
    }
}

typedef struct particle {
    double mass;
    int kind;
} particle;

/* The chosen rank has a struct of two particles, the next a struct of one, the rest MPI's own. */
static void ranks_describe_mixed_elements_in_different_ways(void)
{
    const MPI_Aint at[] = {0, sizeof(double), sizeof(particle), sizeof(particle) + sizeof(double)};
    const MPI_Datatype fields[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE, MPI_INT};
    particle particles[6] = {{0}};
    MPI_Datatype type = MPI_DOUBLE_INT;
    if (is_in_pair()) {
        MPI_Type_create_struct(is_chosen() ? 4 : 2, (int[]){1, 1, 1, 1}, at, fields, &type);
        MPI_Type_commit(&type);
    }
    particles[5] = (particle){self.rank + 0.5, self.rank};
    MPI_Bcast(particles, is_chosen() ? 3 : 6, type, 1, MPI_COMM_WORLD);
    EXPECT(particles[5].mass == 1.5 && particles[5].kind == 1);
    if (is_in_pair()) {
        MPI_Type_free(&type);
    }
}

static void integers_of_one_size_match(void)
{
    const MPI_Datatype types[] = {MPI_INT64_T, MPI_LONG_LONG,
                                  sizeof(long) == 8 ? MPI_LONG : MPI_LONG_LONG};
    int64_t sum = self.rank;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, types[self.rank % 3], MPI_SUM, MPI_COMM_WORLD);
    EXPECT(sum == self.ranks * (self.ranks - 1) / 2);
}

static void nothing_matches_nothing_of_any_type(void)
{
    MPI_Datatype empty;
    MPI_Type_contiguous(0, is_chosen() ? MPI_FLOAT : MPI_CHAR, &empty);
    MPI_Type_commit(&empty);
    MPI_Bcast(large_recv, 0, is_chosen() ? MPI_DOUBLE : MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Bcast(large_recv, 1, empty, 0, MPI_COMM_WORLD);
    MPI_Type_free(&empty);
}

/* The chosen rank has packed what the others pass as ints, and unpacks what it gets. */
static void packed_bytes_match_their_elements(void)
{
    int values[] = {self.rank, 20, 30};
    char packed[sizeof values];
    int bytes = 0;
    MPI_Pack(values, 3, MPI_INT, packed, sizeof packed, &bytes, MPI_COMM_WORLD);
    void *buffer = is_chosen() ? (void *)packed : values;
    int count = is_chosen() ? bytes : 3;
    MPI_Datatype type = is_chosen() ? MPI_PACKED : MPI_INT;
    int counts[MOST_RANKS];
    int offsets[MOST_RANKS];
    for (int rank = 0; rank < self.ranks; rank++) {
        counts[rank] = 3;
        offsets[rank] = 3 * rank;
    }
    MPI_Gatherv(buffer, count, type, large_recv, counts, offsets, MPI_INT, rank_at(1),
                MPI_COMM_WORLD);
    MPI_Allgather(buffer, count, type, large_recv, 3, MPI_INT, MPI_COMM_WORLD);
    EXPECT(large_recv[offsets[self.chosen]] == self.chosen);
    MPI_Bcast(buffer, count, type, rank_at(1), MPI_COMM_WORLD);
    if (is_chosen()) {
        MPI_Unpack(packed, bytes, &(int){0}, values, 3, MPI_INT, MPI_COMM_WORLD);
    }
    EXPECT(values[0] == rank_at(1) && values[2] == 30);
}

static void keep_the_first(void *first, void *second, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(second, first, (size_t)*count * sizeof(int));
}

/* Their handles and addresses differ from rank to rank. */
static void users_operators_match(void)
{
    MPI_Op ops[MOST_RANKS];
    for (int i = 0; i <= self.rank; i++) {
        MPI_Op_create(keep_the_first, 0, &ops[i]);
    }
    int value = self.rank + 10;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, ops[self.rank], MPI_COMM_WORLD);
    EXPECT(value == 10);
    for (int i = 0; i <= self.rank; i++) {
        MPI_Op_free(&ops[i]);
    }
    particle heaviest = {self.rank, self.rank};
    MPI_Allreduce(MPI_IN_PLACE, &heaviest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    EXPECT(heaviest.kind == self.ranks - 1);
}

const scenario datatype_scenarios[] = {
    {SCENARIO(ranks_describe_ints_in_different_ways)},
    {SCENARIO(ranks_describe_mixed_elements_in_different_ways)},
    {SCENARIO(integers_of_one_size_match)},
    {SCENARIO(nothing_matches_nothing_of_any_type)},
    {SCENARIO(packed_bytes_match_their_elements)},
    {SCENARIO(users_operators_match)},
    {0},
};
