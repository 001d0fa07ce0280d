/* Cases of MPI_Allreduce, MPI_Reduce_scatter_block and MPI_Reduce_scatter. Values are whole numbers
 * whose results are exact in any order, so the expected ones come from 64-bit arithmetic. */
#include <stdio.h>
#include <string.h>

#include "preload/use/job.h"

typedef enum family {
    SIGNED,
    UNSIGNED,
    FLOATING
} family;

typedef struct element {
    const char *name;
    MPI_Datatype handle;
    size_t bytes;
    family family;
} element;

#define ELEMENT(handle, type, family) ((element){#handle, handle, sizeof(type), family})

typedef enum operator_kind {
    SUM,
    PRODUCT,
    MAXIMUM,
    MINIMUM,
    EXCLUSIVE_OR,
    LEFTMOST /* a user's, which does not commute */
} operator_kind;

typedef enum call_kind {
    ALLREDUCE,
    SCATTER_BLOCKS,
    SCATTER_UNEVENLY,
    SCATTER_TO_LAST,
    CALL_KINDS
} call_kind;

typedef struct reduction {
    MPI_Comm comm;
    call_kind call;
    element element;
    operator_kind op;
    int count; /* of the whole buffer, at least */
    bool is_in_place;
    route wanted;
} reduction;

static MPI_Op leftmost;

/* ---- Arithmetic ---- */

/* Wide unsigned numbers wrap round. Nothing else overflows, on up to MOST_RANKS ranks. */
static uint64_t value_of(const reduction *r, int rank, size_t index)
{
    family kind = r->element.family;
    int bits = 8 * (int)r->element.bytes;
    bool is_bounded = r->op <= PRODUCT && (kind != UNSIGNED || bits < 32);
    uint64_t random = noise(rank, index);
    if (r->op == PRODUCT && is_bounded) {
        uint64_t magnitude = index % 4 == (size_t)rank ? 1 + random % 100 : 1;
        return kind != UNSIGNED && random >> 63 ? -magnitude : magnitude;
    }
    bits = kind == FLOATING ? (bits == 32 ? 20 : 48) : is_bounded ? bits - 4 : bits;
    return kind == UNSIGNED ? random >> (64 - bits) : (uint64_t)((int64_t)random >> (64 - bits));
}

static uint64_t combine(const reduction *r, uint64_t a, uint64_t b)
{
    bool is_less = r->element.family == UNSIGNED ? a < b : (int64_t)a < (int64_t)b;
    switch (r->op) {
    case SUM:
        return a + b;
    case PRODUCT:
        return a * b;
    case MAXIMUM:
        return is_less ? b : a;
    case MINIMUM:
        return is_less ? a : b;
    case EXCLUSIVE_OR:
        return a ^ b;
    default:
        return a;
    }
}

static void store(const element *type, void *array, size_t index, uint64_t value)
{
    if (type->family == FLOATING && type->bytes == sizeof(float)) {
        ((float *)array)[index] = (float)(int64_t)value;
    } else if (type->family == FLOATING) {
        ((double *)array)[index] = (double)(int64_t)value;
    } else if (type->bytes == 1) {
        ((uint8_t *)array)[index] = (uint8_t)value;
    } else if (type->bytes == 2) {
        ((uint16_t *)array)[index] = (uint16_t)value;
    } else if (type->bytes == 4) {
        ((uint32_t *)array)[index] = (uint32_t)value;
    } else {
        ((uint64_t *)array)[index] = value;
    }
}

/* The reduction of those ranks' elements, from `start` on. */
static buffer compute(const reduction *r, int first_rank, int last_rank, size_t start, size_t count)
{
    buffer result = buffer_make(count * r->element.bytes);
    for (size_t i = 0; i < count; i++) {
        uint64_t value = value_of(r, first_rank, start + i);
        for (int rank = first_rank + 1; rank <= last_rank; rank++) {
            value = combine(r, value, value_of(r, rank, start + i));
        }
        store(&r->element, result.data, i, value);
    }
    return result;
}

/* ---- One call ---- */

static int share_of(const reduction *r, int rank, int ranks)
{
    int even = (r->count + ranks - 1) / ranks;
    switch (r->call) {
    case SCATTER_BLOCKS:
        return even;
    case SCATTER_UNEVENLY:
        return rank % 3 == 1 || even == 0 ? 0 : 2 * even + rank;
    case SCATTER_TO_LAST:
        return rank == ranks - 1 ? r->count : 0;
    default:
        return r->count;
    }
}

static void call(const reduction *r, const void *send, void *recv, const int *counts)
{
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN, MPI_BXOR, leftmost};
    route_begin(r->comm, recv);
    if (r->call == ALLREDUCE) {
        MPI_Allreduce(send, recv, r->count, r->element.handle, ops[r->op], r->comm);
    } else if (r->call == SCATTER_BLOCKS) {
        MPI_Reduce_scatter_block(send, recv, counts[0], r->element.handle, ops[r->op], r->comm);
    } else {
        MPI_Reduce_scatter(send, recv, counts, r->element.handle, ops[r->op], r->comm);
    }
}

static bool try(const reduction *r)
{
    char title[128];
    snprintf(title, sizeof title, "call %d, operator %d, %d of %s%s", r->call, r->op, r->count,
             r->element.name, r->is_in_place ? ", in place" : "");
    int own = rank_in(r->comm);
    int ranks = size_of(r->comm);
    int counts[MOST_RANKS] = {0};
    size_t before = 0;
    size_t whole = 0;
    for (int rank = 0; rank < ranks; rank++) {
        counts[rank] = share_of(r, rank, ranks);
        before = rank == own ? whole : before;
        whole += (size_t)counts[rank];
    }
    before = r->call == ALLREDUCE ? 0 : before;
    whole = r->call == ALLREDUCE ? (size_t)r->count : whole;

    buffer input = compute(r, own, own, 0, whole);
    buffer wanted = compute(r, 0, ranks - 1, before, (size_t)counts[own]);
    buffer send = buffer_copy(input);
    buffer recv = r->is_in_place ? buffer_copy(input) : buffer_make(wanted.bytes);
    call(r, r->is_in_place ? MPI_IN_PLACE : send.data, recv.data, counts);
    bool was_accelerated = route_end(r->wanted, title);
    expect_same_bytes(recv.data, wanted.data, wanted.bytes, title);
    expect_same_bytes(send.data, input.data, input.bytes, title);
    buffer_free(input, title);
    buffer_free(wanted, title);
    buffer_free(send, title);
    buffer_free(recv, title);
    return was_accelerated;
}

static void try_each_call(MPI_Comm comm, element type, operator_kind op, int count, route wanted)
{
    for (int i = 0; i < 2 * CALL_KINDS; i++) {
        try(&(reduction){comm, i / 2, type, op, count, i % 2 != 0, wanted});
    }
}

/* Each call once. Two neighbouring operators cover both placements of each. */
static void try_large(element type, operator_kind op, route wanted)
{
    int count = (int)(LARGE_BYTES / type.bytes) + 3;
    for (call_kind kind = ALLREDUCE; kind <= SCATTER_UNEVENLY; kind++) {
        try(&(reduction){MPI_COMM_WORLD, kind, type, op, count, (kind + op) % 2 != 0, wanted});
    }
}

bool try_sum(MPI_Comm comm, size_t bytes, route wanted)
{
    return try(&(reduction){comm, ALLREDUCE, ELEMENT(MPI_DOUBLE, double, FLOATING), SUM,
                            (int)(bytes / sizeof(double)), false, wanted});
}

void try_all_reductions(MPI_Comm comm, route wanted)
{
    try_each_call(comm, ELEMENT(MPI_INT, int, SIGNED), SUM, LARGE_BYTES / sizeof(int) + 1, wanted);
}

/* ---- Cases ---- */

void every_accelerated_type_and_operator_is_right(void)
{
    const element with_all_four[] = {
        ELEMENT(MPI_FLOAT, float, FLOATING),     ELEMENT(MPI_DOUBLE, double, FLOATING),
        ELEMENT(MPI_REAL, float, FLOATING),      ELEMENT(MPI_DOUBLE_PRECISION, double, FLOATING),
        ELEMENT(MPI_SIGNED_CHAR, char, SIGNED),  ELEMENT(MPI_UNSIGNED_CHAR, char, UNSIGNED),
        ELEMENT(MPI_INT8_T, int8_t, SIGNED),     ELEMENT(MPI_UINT8_T, uint8_t, UNSIGNED),
        ELEMENT(MPI_INT, int, SIGNED),           ELEMENT(MPI_INT32_T, int32_t, SIGNED),
        ELEMENT(MPI_LONG, long, SIGNED),         ELEMENT(MPI_LONG_LONG, long long, SIGNED),
        ELEMENT(MPI_INT64_T, int64_t, SIGNED),   ELEMENT(MPI_INTEGER, MPI_Fint, SIGNED),
        ELEMENT(MPI_AINT, MPI_Aint, SIGNED),     ELEMENT(MPI_COUNT, MPI_Count, SIGNED),
        ELEMENT(MPI_OFFSET, MPI_Offset, SIGNED),
    };
    const element with_sum_and_product[] = {
        ELEMENT(MPI_UNSIGNED, int, UNSIGNED),
        ELEMENT(MPI_UNSIGNED_LONG, long, UNSIGNED),
        ELEMENT(MPI_UNSIGNED_LONG_LONG, long long, UNSIGNED),
        ELEMENT(MPI_UINT32_T, uint32_t, UNSIGNED),
        ELEMENT(MPI_UINT64_T, uint64_t, UNSIGNED),
    };
    for (operator_kind op = SUM; op <= MINIMUM; op++) {
        for (size_t i = 0; i < COUNT_OF(with_all_four); i++) {
            try_large(with_all_four[i], op, ON_SHARDCOLL);
        }
        for (size_t i = 0; op <= PRODUCT && i < COUNT_OF(with_sum_and_product); i++) {
            try_large(with_sum_and_product[i], op, ON_SHARDCOLL);
        }
    }
}

void reductions_of_any_count_are_right(void)
{
    const int counts[] = {0, 1, 5, 257, 2049, 40001, 700001};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        try_each_call(MPI_COMM_WORLD, ELEMENT(MPI_FLOAT, float, FLOATING), SUM, counts[i],
                      counts[i] * sizeof(float) >= LARGE_BYTES ? ON_SHARDCOLL : ANYWHERE);
    }
}

/* Taken for signed numbers, the unsigned ones would have another maximum. */
void other_types_and_operators_go_to_mpi(void)
{
    try_large(ELEMENT(MPI_SHORT, short, SIGNED), SUM, ON_MPI);
    try_large(ELEMENT(MPI_UINT16_T, uint16_t, UNSIGNED), MAXIMUM, ON_MPI);
    try_large(ELEMENT(MPI_UNSIGNED, int, UNSIGNED), MAXIMUM, ON_MPI);
    try_large(ELEMENT(MPI_UINT64_T, uint64_t, UNSIGNED), MINIMUM, ON_MPI);
    try_large(ELEMENT(MPI_INT, int, SIGNED), EXCLUSIVE_OR, ON_MPI);
    try_large(ELEMENT(MPI_BYTE, char, UNSIGNED), EXCLUSIVE_OR, ON_MPI);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static void keep_left(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(right, left, (size_t)*count * sizeof(int));
}

void a_users_operator_goes_to_mpi(void)
{
    MPI_Op_create(keep_left, false, &leftmost);
    try_large(ELEMENT(MPI_INT, int, SIGNED), LEFTMOST, ON_MPI);
    MPI_Op_free(&leftmost);
}

void pairs_with_locations_go_to_mpi(void)
{
    static int pairs[LARGE_BYTES / sizeof(int)][2];
    int rank = rank_in(MPI_COMM_WORLD);
    int ranks = size_of(MPI_COMM_WORLD);
    for (int i = 0; i < (int)COUNT_OF(pairs); i++) {
        pairs[i][0] = i % ranks == rank ? i : -1;
        pairs[i][1] = rank;
    }
    route_begin(MPI_COMM_WORLD, pairs);
    MPI_Allreduce(MPI_IN_PLACE, pairs, COUNT_OF(pairs), MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
    route_end(ON_MPI, "MPI_MAXLOC");
    for (int i = 0; i < (int)COUNT_OF(pairs); i++) {
        expect(pairs[i][0] == i && pairs[i][1] == i % ranks, "pair %d is wrong", i);
    }
}
