/* One collective of a mix: its inputs, its expected result, and its buffers once it has failed. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults/mix.h"
#include "support/numbers.h"

enum {
    REDUCE_SCATTER,
    REDUCE_SCATTER_V,
    ALL_GATHER,
    ALL_GATHER_V,
    ALL_REDUCE,
    BROADCAST,
    BARRIER
};

enum {
    GUARD_BYTES = 64 << 10, /* at least a page */
    HALF_BYTES = MIX_BUFFER_BYTES + GUARD_BYTES,
    POISON = 0x5a /* in no dtype does this make a value that is expected */
};

static const char *const names[MIX_KINDS] = {
    "shc_reduce_scatter", "shc_reduce_scatter_v", "shc_all_gather", "shc_all_gather_v",
    "shc_all_reduce",     "shc_broadcast",        "shc_barrier"};

/* ---- Elements, which are small whole numbers ---- */

static uint32_t bits_of(shc_dtype dtype, int value)
{
    float real = (float)value;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    return dtype == SHC_I32 ? (uint32_t)value : dtype == SHC_BF16 ? bits >> 16 : bits;
}

static uint32_t load(const mix_call *call, size_t index)
{
    return call->dtype == SHC_BF16 ? ((const uint16_t *)call->recv)[index]
                                   : ((const uint32_t *)call->recv)[index];
}

static void fill(const mix_call *call, char *buffer, size_t bytes, int rank)
{
    size_t count = bytes / shc_dtype_size(call->dtype);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(call->dtype, mix_value(call->number, rank, i));
        if (call->dtype == SHC_BF16) {
            ((uint16_t *)buffer)[i] = (uint16_t)bits;
        } else {
            ((uint32_t *)buffer)[i] = bits;
        }
    }
}

/* The elements in the blocks before that rank's. */
static size_t start_of(const mix_call *call, int rank)
{
    size_t start = 0;
    for (int i = 0; i < rank; i++) {
        start += call->counts[i];
    }
    return start;
}

static int reduced(const mix_call *call, size_t index)
{
    int result = mix_value(call->number, call->team->members[0], index);
    for (int rank = 1; rank < call->team->ranks; rank++) {
        int value = mix_value(call->number, call->team->members[rank], index);
        result = call->op == SHC_SUM ? result + value : value > result ? value : result;
    }
    return result;
}

static shc_status check_result(mix *m, const mix_call *call)
{
    const mix_team *team = call->team;
    bool gathers = call->kind == ALL_GATHER || call->kind == ALL_GATHER_V;
    bool copies = gathers || call->kind == BROADCAST;
    size_t first = call->kind <= REDUCE_SCATTER_V ? start_of(call, team->rank) : 0;
    size_t count = call->recv_bytes / shc_dtype_size(call->dtype);
    int owner = gathers ? 0 : call->root;
    for (size_t i = 0, within = 0; i < count; i++, within++) {
        while (gathers && within == call->counts[owner]) {
            owner++;
            within = 0;
        }
        int value = copies ? mix_value(call->number, team->members[owner], within)
                           : reduced(call, first + i);
        if (load(call, i) != bits_of(call->dtype, value)) {
            return mix_complain(m,
                                "wrong data: %s of step %" PRIu64 " succeeded, and element %zu of "
                                "%zu has the bits %#x in place of %d",
                                names[call->kind], call->number, i, count, load(call, i), value);
        }
    }
    return SHC_OK;
}

/* ---- Buffers ---- */

static void protect(const mix_call *call, int protection)
{
    mprotect(call->memory, MIX_BUFFER_BYTES, protection);
    mprotect(call->memory + HALF_BYTES, MIX_BUFFER_BYTES, protection);
}

shc_status mix_call_open(mix *m, mix_call *call)
{
    void *memory =
        mmap(NULL, 2 * (size_t)HALF_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return mix_complain(m, "the test has no memory for its buffers");
    }
    call->memory = memory;
    protect(call, PROT_READ | PROT_WRITE);
    return SHC_OK;
}

void mix_call_close(mix_call *call)
{
    if (call->memory != NULL) {
        munmap(call->memory, 2 * (size_t)HALF_BYTES);
    }
}

void mix_touch(const mix *m)
{
    for (const mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        memset(call->memory, POISON, MIX_BUFFER_BYTES);
        memset(call->memory + HALF_BYTES, POISON, MIX_BUFFER_BYTES);
    }
}

static bool may_lend(const mix *m, const mix_call *call)
{
    for (const mix_call *other = m->calls; other < m->calls + MIX_CALLS; other++) {
        if (other != call && other->team == call->team && other->lends) {
            return false;
        }
    }
    return call->team->heap != NULL && call->send_bytes <= call->team->heap_bytes;
}

static void prepare(const mix *m, mix_call *call)
{
    size_t element_bytes = shc_dtype_size(call->dtype);
    size_t own_bytes = call->counts[call->team->rank] * element_bytes;
    size_t whole_bytes = start_of(call, call->team->ranks) * element_bytes;
    bool gathers = call->kind == ALL_GATHER || call->kind == ALL_GATHER_V;
    call->send_bytes = call->kind >= BROADCAST ? 0 : gathers ? own_bytes : whole_bytes;
    call->recv_bytes = call->kind <= REDUCE_SCATTER_V ? own_bytes : whole_bytes;
    call->lends = may_lend(m, call);
    call->send =
        call->lends ? call->team->heap : call->memory + MIX_BUFFER_BYTES - call->send_bytes;
    call->recv = call->memory + HALF_BYTES + MIX_BUFFER_BYTES - call->recv_bytes;
    fill(call, call->send, call->send_bytes, m->rank);
    memset(call->recv, POISON, call->recv_bytes);
    if (call->kind == BROADCAST && call->root == call->team->rank) {
        fill(call, call->recv, call->recv_bytes, m->rank);
    }
}

/* The buffers are the program's again. A rank that still read them would get poison. */
static shc_status conclude(mix *m, mix_call *call, shc_status status)
{
    memset(call->send, POISON, call->send_bytes);
    if (status == SHC_OK) {
        status = check_result(m, call);
    } else {
        memset(call->recv, POISON, call->recv_bytes);
        call->is_sealed = true;
        protect(call, m->protects ? PROT_NONE : PROT_READ | PROT_WRITE);
    }
    call->team = NULL;
    return status;
}

static bool is_poison(const char *buffer, size_t bytes)
{
    return bytes == 0 || (buffer[0] == POISON && memcmp(buffer, buffer + 1, bytes - 1) == 0);
}

void mix_call_check_seal(mix *m, mix_call *call)
{
    if (!call->is_sealed) {
        return;
    }
    bool is_intact = (m->protects && !call->lends) || is_poison(call->send, call->send_bytes);
    if (!is_intact || (!m->protects && !is_poison(call->recv, call->recv_bytes))) {
        mix_complain(m, "a buffer was touched after %s of step %" PRIu64 " had failed",
                     names[call->kind], call->number);
    }
    call->send_bytes = call->lends ? 0 : call->send_bytes;
}

/* ---- The call ---- */

static shc_status run(const mix_call *c, size_t count, shc_comm *comm)
{
    size_t whole = count * (size_t)c->team->ranks;
    switch (c->kind) {
    case REDUCE_SCATTER:
        return shc_reduce_scatter(c->send, c->recv, count, c->dtype, c->op, comm, NULL);
    case REDUCE_SCATTER_V:
        return shc_reduce_scatter_v(c->send, c->recv, c->counts, c->dtype, c->op, comm, NULL);
    case ALL_GATHER:
        return shc_all_gather(c->send, c->recv, count, c->dtype, comm, NULL);
    case ALL_GATHER_V:
        return shc_all_gather_v(c->send, c->recv, c->counts, c->dtype, comm, NULL);
    case ALL_REDUCE:
        return shc_all_reduce(c->send, c->recv, whole, c->dtype, c->op, comm, NULL);
    case BROADCAST:
        return shc_broadcast(c->recv, whole, c->dtype, c->root, comm, NULL);
    default:
        return shc_barrier(comm, NULL);
    }
}

static shc_status post(const mix_call *c, size_t count, shc_comm *comm, shc_request **request)
{
    size_t whole = count * (size_t)c->team->ranks;
    switch (c->kind) {
    case REDUCE_SCATTER:
        return shc_ireduce_scatter(c->send, c->recv, count, c->dtype, c->op, comm, NULL, request);
    case REDUCE_SCATTER_V:
        return shc_ireduce_scatter_v(c->send, c->recv, c->counts, c->dtype, c->op, comm, NULL,
                                     request);
    case ALL_GATHER:
        return shc_iall_gather(c->send, c->recv, count, c->dtype, comm, NULL, request);
    case ALL_GATHER_V:
        return shc_iall_gather_v(c->send, c->recv, c->counts, c->dtype, comm, NULL, request);
    case ALL_REDUCE:
        return shc_iall_reduce(c->send, c->recv, whole, c->dtype, c->op, comm, NULL, request);
    case BROADCAST:
        return shc_ibroadcast(c->recv, whole, c->dtype, c->root, comm, NULL, request);
    default:
        return shc_ibarrier(comm, NULL, request);
    }
}

/* It draws from a sequence of its own, since how much depends on the team. */
static void choose(const mix *m, mix_call *call)
{
    static const shc_dtype dtypes[] = {SHC_F32, SHC_BF16, SHC_I32};
    uint64_t random = number_hash(m->seed, call->number, 1);
    size_t ranks = (size_t)call->team->ranks;
    call->dtype = dtypes[number_draw(&random, SHC_COUNT_OF(dtypes))];
    call->op = number_draw(&random, 4) == 0 ? SHC_MAX : SHC_SUM;
    call->root = (int)number_draw(&random, ranks);
    size_t most = number_draw(&random, m->large_odds) == 0
                      ? MIX_BUFFER_BYTES / sizeof(float) / ranks
                      : (size_t)2 << number_draw(&random, 10);
    bool is_uneven = call->kind == REDUCE_SCATTER_V || call->kind == ALL_GATHER_V;
    for (size_t rank = 0; rank < ranks; rank++) {
        call->counts[rank] = call->kind == BARRIER    ? 0
                             : rank == 0 || is_uneven ? number_draw(&random, most)
                                                      : call->counts[0];
    }
}

shc_status mix_call_start(mix *m, mix_call *call, mix_team *team, int kind, bool blocks)
{
    if (team->comm == NULL) {
        return SHC_OK;
    }
    call->team = team;
    call->number = m->steps;
    call->kind = kind;
    choose(m, call);
    prepare(m, call);
    shc_status status;
    do {
        mix_note(m, names[kind]);
        status = blocks ? run(call, call->counts[0], team->comm)
                        : post(call, call->counts[0], team->comm, &call->request);
    } while (mix_tries_again(m, status));
    return blocks || status != SHC_OK ? conclude(m, call, status) : SHC_OK;
}

shc_status mix_call_finish(mix *m, mix_call *call, bool polls)
{
    enum {
        NAP_US = 200
    };
    if (call->team == NULL) {
        return SHC_OK;
    }
    mix_note(m, polls ? "shc_test" : "shc_wait");
    int done = 0;
    shc_status status = polls ? shc_test(&call->request, &done) : shc_wait(&call->request);
    while (polls && !done && status == SHC_OK) {
        usleep(NAP_US);
        status = shc_test(&call->request, &done);
    }
    mix_keep_failure(m, status);
    return conclude(m, call, status);
}
