/* Cases of MPI_Allgather and MPI_Allgatherv. Data comes in units of four ints, which each shape of
 * datatype lays out in its own way. The whole buffer is compared, so gaps must stay as they were.
 */
#include <stdio.h>
#include <string.h>

#include "preload/use/job.h"

enum {
    UNIT_INTS = 4,
    LARGE_UNITS = LARGE_BYTES / (UNIT_INTS * sizeof(int))
};

typedef enum shape {
    INTS,
    CONTIGUOUS,
    VECTOR,
    STRUCT,
    REORDERED,
    RESIZED,
    ROW_OF_RESIZED,
    PACKED, /* between like machines, Open MPI packs ints as they are */
    BOTTOM,
    SHAPES
} shape;

static const struct {
    int per_unit; /* of the datatype */
    int stride_ints;
    int places[UNIT_INTS];
} shapes[SHAPES] = {
    [INTS] = {UNIT_INTS, 4, {0, 1, 2, 3}},   [CONTIGUOUS] = {1, 4, {0, 1, 2, 3}},
    [VECTOR] = {1, 5, {0, 1, 3, 4}},         [STRUCT] = {1, 5, {1, 3, 4, 5}},
    [REORDERED] = {1, 4, {3, 2, 0, 1}},      [RESIZED] = {UNIT_INTS, 8, {0, 2, 4, 6}},
    [ROW_OF_RESIZED] = {1, 8, {0, 2, 4, 6}}, [PACKED] = {UNIT_INTS * sizeof(int), 4, {0, 1, 2, 3}},
    [BOTTOM] = {1, 4, {0, 1, 2, 3}},
};

typedef enum placement {
    ALLGATHER,
    UNEVEN,
    SHIFTED, /* with no gap but before the first block */
    GAPPED,
    PERMUTED,
    ONLY_LAST,
    PLACEMENTS
} placement;

typedef struct gather {
    MPI_Comm comm;
    placement placement;
    int units; /* of the whole buffer, at least */
    shape send_shape;
    shape recv_shape;
    bool is_in_place;
    route wanted;
} gather;

/* ---- Datatypes ---- */

static MPI_Datatype make_type(shape kind, const void *data)
{
    MPI_Datatype type = kind == PACKED ? MPI_PACKED : MPI_INT;
    MPI_Datatype part;
    MPI_Aint address;
    switch (kind) {
    case CONTIGUOUS:
        MPI_Type_contiguous(UNIT_INTS, MPI_INT, &type);
        break;
    case VECTOR:
        MPI_Type_vector(2, 2, 3, MPI_INT, &type);
        break;
    case STRUCT:
        MPI_Type_create_struct(2, (int[]){1, 3}, (MPI_Aint[]){sizeof(int), 3 * sizeof(int)},
                               (MPI_Datatype[]){MPI_INT, MPI_INT}, &type);
        break;
    case REORDERED:
        MPI_Type_indexed(3, (int[]){1, 1, 2}, (int[]){3, 2, 0}, MPI_INT, &type);
        break;
    case RESIZED:
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
        break;
    case ROW_OF_RESIZED:
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &part);
        MPI_Type_contiguous(UNIT_INTS, part, &type);
        MPI_Type_free(&part);
        break;
    case BOTTOM:
        MPI_Get_address(data, &address);
        MPI_Type_create_hindexed_block(1, UNIT_INTS, &address, MPI_INT, &type);
        break;
    default:
        return type;
    }
    MPI_Type_commit(&type);
    return type;
}

static void free_type(MPI_Datatype type)
{
    if (type != MPI_INT && type != MPI_PACKED) {
        MPI_Type_free(&type);
    }
}

/* A struct's last int lies one past its stride. */
static buffer make_room(shape kind, int units)
{
    return buffer_make((size_t)(units * shapes[kind].stride_ints + (kind == STRUCT)) * sizeof(int));
}

static void write_block(buffer into, shape kind, int first_unit, int units, int rank)
{
    int *unit = (int *)into.data + first_unit * shapes[kind].stride_ints;
    for (int i = 0; i < units; i++, unit += shapes[kind].stride_ints) {
        for (int j = 0; j < UNIT_INTS; j++) {
            unit[shapes[kind].places[j]] = (int)noise(rank, (size_t)i * UNIT_INTS + (size_t)j);
        }
    }
}

/* ---- One call ---- */

/* In units. */
typedef struct blocks {
    int counts[MOST_RANKS];
    int offsets[MOST_RANKS];
    int end;
} blocks;

static blocks place_blocks(const gather *g, int ranks)
{
    int even = (g->units + ranks - 1) / ranks;
    blocks all = {.end = g->placement == SHIFTED ? 7 : 0};
    for (int i = 0; i < ranks; i++) {
        int rank = g->placement == PERMUTED ? ranks - 1 - i : i;
        all.counts[rank] = g->placement == ALLGATHER    ? even
                           : g->placement == ONLY_LAST  ? g->units * (rank == ranks - 1)
                           : rank % 3 == 1 || even == 0 ? 0
                                                        : 2 * even + rank;
        all.offsets[rank] = all.counts[rank] > 0 ? all.end : 0;
        all.end += all.counts[rank] + (g->placement == GAPPED ? rank + 1 : 0);
    }
    return all;
}

static void call(const gather *g, blocks all, buffer send, buffer recv)
{
    int send_count = all.counts[rank_in(g->comm)] * shapes[g->send_shape].per_unit;
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        all.counts[rank] *= shapes[g->recv_shape].per_unit;
        all.offsets[rank] *= shapes[g->recv_shape].per_unit;
    }
    MPI_Datatype made = make_type(g->send_shape, send.data);
    MPI_Datatype send_type = g->is_in_place ? MPI_DATATYPE_NULL : made;
    MPI_Datatype type = make_type(g->recv_shape, recv.data);
    void *from = g->is_in_place ? MPI_IN_PLACE : g->send_shape == BOTTOM ? MPI_BOTTOM : send.data;
    void *to = g->recv_shape == BOTTOM ? MPI_BOTTOM : recv.data;
    route_begin(g->comm, to);
    if (g->placement == ALLGATHER) {
        MPI_Allgather(from, send_count, send_type, to, all.counts[0], type, g->comm);
    } else {
        MPI_Allgatherv(from, send_count, send_type, to, all.counts, all.offsets, type, g->comm);
    }
    free_type(made);
    free_type(type);
}

static void try(const gather *g)
{
    char title[128];
    snprintf(title, sizeof title, "placement %d of %d units, from shape %d to shape %d%s",
             g->placement, g->units, g->send_shape, g->recv_shape,
             g->is_in_place ? ", in place" : "");
    int own = rank_in(g->comm);
    int ranks = size_of(g->comm);
    blocks all = place_blocks(g, ranks);
    buffer input = make_room(g->send_shape, all.counts[own]);
    buffer wanted = make_room(g->recv_shape, all.end);
    buffer recv = make_room(g->recv_shape, all.end);
    write_block(input, g->send_shape, 0, all.counts[own], own);
    for (int rank = 0; rank < ranks; rank++) {
        write_block(wanted, g->recv_shape, all.offsets[rank], all.counts[rank], rank);
    }
    if (g->is_in_place) {
        write_block(recv, g->recv_shape, all.offsets[own], all.counts[own], own);
    }
    buffer send = buffer_copy(input);
    call(g, all, send, recv);
    route_end(g->wanted, title);
    expect_same_bytes(recv.data, wanted.data, wanted.bytes, title);
    expect_same_bytes(send.data, input.data, input.bytes, title);
    buffer_free(input, title);
    buffer_free(wanted, title);
    buffer_free(send, title);
    buffer_free(recv, title);
}

static void try_each_placement(MPI_Comm comm, int units, shape send, shape recv, route wanted)
{
    for (int i = 0; i < 2 * PLACEMENTS; i++) {
        try(&(gather){comm, i / 2, units, send, recv, i % 2 != 0, wanted});
    }
}

void try_both_gathers(MPI_Comm comm, route wanted)
{
    try_each_placement(comm, LARGE_UNITS, VECTOR, VECTOR, wanted);
}

/* ---- Cases ---- */

void gathers_of_any_count_and_placement_are_right(void)
{
    const int units[] = {0, 1, 65, LARGE_UNITS + 1, 150001};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        try_each_placement(MPI_COMM_WORLD, units[i], INTS, INTS,
                           units[i] >= LARGE_UNITS ? ON_SHARDCOLL : ANYWHERE);
    }
}

void every_datatype_is_gathered(void)
{
    for (shape kind = INTS; kind < SHAPES; kind++) {
        try_each_placement(MPI_COMM_WORLD, LARGE_UNITS, kind, kind, ON_SHARDCOLL);
    }
}

/* Each rank sends each shape, and receives it as each. */
void ranks_may_pass_different_datatypes(void)
{
    int rank = rank_in(MPI_COMM_WORLD);
    for (int i = 0; i < SHAPES * SHAPES; i++) {
        shape send = (i + rank) % SHAPES;
        shape recv = (i / SHAPES + 2 * rank) % SHAPES;
        try(&(gather){MPI_COMM_WORLD, ALLGATHER, LARGE_UNITS, send, recv, false, ON_SHARDCOLL});
        try(&(gather){MPI_COMM_WORLD, i % PLACEMENTS, LARGE_UNITS, send, recv, i % 5 == 0,
                      ON_SHARDCOLL});
    }
}

/* MPI_DOUBLE_INT is predefined, and yet has a gap. Odd ranks keep the two the other way round. */
void padded_structures_are_gathered(void)
{
    enum {
        PAIRS = LARGE_BYTES / sizeof(double),
        PAIR_BYTES = 2 * sizeof(double)
    };
    int own = rank_in(MPI_COMM_WORLD);
    size_t pairs = PAIRS * (size_t)size_of(MPI_COMM_WORLD);
    MPI_Aint places[] = {own % 2 * (MPI_Aint)sizeof(double),
                         (1 - own % 2) * (MPI_Aint)sizeof(double)};
    MPI_Datatype swapped;
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT},
                           &swapped);
    MPI_Type_commit(&swapped);
    buffer wanted = buffer_make(pairs * PAIR_BYTES);
    buffer recv = buffer_make(wanted.bytes);
    for (size_t i = 0; i < pairs; i++) {
        *(double *)(wanted.data + i * PAIR_BYTES + places[0]) = (double)i / 4;
        *(int *)(wanted.data + i * PAIR_BYTES + places[1]) = (int)noise(0, i);
    }
    MPI_Datatype type = own % 2 == 0 ? MPI_DOUBLE_INT : swapped;
    route_begin(MPI_COMM_WORLD, recv.data);
    MPI_Allgather(wanted.data + own * PAIRS * PAIR_BYTES, PAIRS, type, recv.data, PAIRS, type,
                  MPI_COMM_WORLD);
    route_end(ON_SHARDCOLL, "pairs");
    expect_same_bytes(recv.data, wanted.data, wanted.bytes, "pairs");
    buffer_free(wanted, "pairs");
    buffer_free(recv, "pairs");
    MPI_Type_free(&swapped);
}
