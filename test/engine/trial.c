/* Lays out a trial's buffers in one region, makes the call, and checks every byte of the region. */
#include "engine/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "engine/reference.h"
#include "support/numbers.h"

enum {
    GUARD_BYTES = 256,
    UNTOUCHED = 0xa5,
    RECLAIMED = 0x5a,
    FEW_BUFFERS = 5
};

/* One pair of buffers. Only a _many call has several. */
typedef struct piece {
    size_t counts[MOST_RANKS];
    size_t firsts[MOST_RANKS + 1];
    size_t recv_counts[MOST_RANKS]; /* of an all-to-all */
    size_t send_elements;
    size_t recv_elements;
    size_t send_offset; /* in the region */
    size_t recv_offset;
} piece;

typedef struct area {
    size_t offset;
    size_t bytes;
} area;

struct trial {
    trial_spec spec;
    shc_comm *comm;
    int rank;
    int ranks;
    shc_request *request;
    piece *pieces;
    shc_buffer *buffers;
    shc_buffer *lent_buffers; /* what the library sees: wiped as soon as the call has started */
    area *areas;              /* ascending; all between them is guard */
    size_t area_count;
    unsigned char *memory; /* what the library is given */
    unsigned char *region; /* its image, which on the host is the memory itself */
    size_t region_bytes;
    void *shared;
};

static bool kind_scatters(trial_kind kind)
{
    return kind == REDUCE_SCATTER || kind == REDUCE_SCATTER_V || kind == REDUCE_SCATTER_MANY ||
           kind == SCATTER;
}

static bool kind_gathers(trial_kind kind)
{
    return kind == ALL_GATHER || kind == ALL_GATHER_V || kind == ALL_GATHER_MANY || kind == GATHER;
}

static bool kind_transposes(trial_kind kind)
{
    return kind == ALL_TO_ALL || kind == ALL_TO_ALL_V;
}

bool kind_reduces(trial_kind kind)
{
    return (kind_scatters(kind) && kind != SCATTER) || kind == ALL_REDUCE || kind == REDUCE;
}

size_t count_for_total(trial_kind kind, shc_comm *comm, size_t elements)
{
    bool has_blocks = kind_scatters(kind) || kind_gathers(kind) || kind_transposes(kind);
    return has_blocks ? shc_divide_up(elements, (size_t)shc_comm_size(comm)) : elements;
}

static void note_call(const trial *call)
{
    static const char *const names[] = {
        "reduce_scatter",  "reduce_scatter_v", "reduce_scatter_many", "all_gather",  "all_gather_v",
        "all_gather_many", "all_reduce",       "broadcast",           "barrier",     "reduce",
        "gather",          "scatter",          "all_to_all",          "all_to_all_v"};
    const trial_spec *spec = &call->spec;
    rank_note("%s%s of %zu %s to %s, %s, scale %g, root %d, %s, misaligned by %zu, memory %d",
              spec->non_blocking ? "i" : "", names[spec->kind], spec->count,
              shc_dtype_name(spec->dtype), shc_dtype_name(spec->output_dtype),
              shc_op_name(spec->op), spec->scale, spec->root,
              spec->in_place ? "in place" : "two buffers", spec->misalignment_bytes, spec->memory);
}

static trial_spec with_defaults(trial_spec spec)
{
    bool many = spec.kind == REDUCE_SCATTER_MANY || spec.kind == ALL_GATHER_MANY;
    spec.dtype = spec.dtype != 0 ? spec.dtype : SHC_F32;
    spec.op = spec.op != 0 ? spec.op : SHC_SUM;
    spec.output_dtype = spec.output_dtype != 0 ? spec.output_dtype : spec.dtype;
    spec.buffers = !many ? 1 : spec.buffers != 0 ? spec.buffers : FEW_BUFFERS;
    spec.in_place = (spec.in_place && !kind_transposes(spec.kind)) || spec.kind == BROADCAST;
    spec.count = spec.kind == BARRIER ? 0 : spec.count;
    return spec;
}

/* Uneven blocks and many buffers include empty, tiny and long ones side by side. */
static size_t block_count(const trial_spec *spec, size_t buffer, int rank)
{
    size_t count = spec->count;
    if (count > 0 && (spec->kind == REDUCE_SCATTER_V || spec->kind == ALL_GATHER_V ||
                      spec->kind == ALL_TO_ALL_V)) {
        const size_t lengths[] = {2 * count + 1, 0, count, 1, count + count / 2};
        return lengths[((size_t)rank + spec->counts_seed) % SHC_COUNT_OF(lengths)];
    }
    if (count > 0 && spec->buffers > 1) {
        const size_t lengths[] = {count / 4, 1, 0, count - count / 4, 3};
        return lengths[(buffer + spec->counts_seed) % SHC_COUNT_OF(lengths)];
    }
    return count;
}

/* What one rank sends another in an all-to-all. The two ways differ. */
static size_t pair_count(const trial_spec *spec, int from, int to)
{
    return block_count(spec, 0, 2 * from + to);
}

static size_t add_area(trial *call, size_t elements, shc_dtype dtype)
{
    /* Areas are misaligned differently, and so are ranks. */
    size_t turn = 1 + call->area_count + (size_t)call->rank;
    size_t offset = call->region_bytes + call->spec.misalignment_bytes * turn % SHC_CACHE_LINE;
    area added = {offset, elements * shc_dtype_size(dtype)};
    call->areas[call->area_count++] = added;
    call->region_bytes = shc_round_up(added.offset + added.bytes + GUARD_BYTES, GUARD_BYTES);
    return offset;
}

static void lay_out_all_to_all(trial *call)
{
    piece *part = call->pieces;
    for (int rank = 0; rank < call->ranks; rank++) {
        part->send_elements += part->counts[rank] = pair_count(&call->spec, call->rank, rank);
        part->recv_elements += part->recv_counts[rank] = pair_count(&call->spec, rank, call->rank);
    }
    part->send_offset = add_area(call, part->send_elements, call->spec.dtype);
    part->recv_offset = add_area(call, part->recv_elements, call->spec.output_dtype);
}

/* A buffer that only the root needs is empty elsewhere, so any use of it hits a guard. */
static void leave_to_root(trial *call, piece *part)
{
    trial_kind kind = call->spec.kind;
    if (call->rank != call->spec.root && kind >= REDUCE) {
        *(kind == SCATTER ? &part->send_elements : &part->recv_elements) = 0;
        call->spec.in_place = false;
    }
}

static void lay_out(trial *call, size_t buffer)
{
    const trial_spec *spec = &call->spec;
    piece *part = &call->pieces[buffer];
    if (kind_transposes(spec->kind)) {
        lay_out_all_to_all(call);
        return;
    }
    for (int rank = 0; rank < call->ranks; rank++) {
        part->counts[rank] = block_count(spec, buffer, rank);
        part->firsts[rank + 1] = part->firsts[rank] + part->counts[rank];
    }
    size_t own = part->counts[call->rank];
    size_t own_offset = part->firsts[call->rank] * shc_dtype_size(spec->dtype);
    part->send_elements = kind_scatters(spec->kind) ? part->firsts[call->ranks] : own;
    part->recv_elements = kind_gathers(spec->kind) ? part->firsts[call->ranks] : own;
    leave_to_root(call, part);
    if (!spec->in_place) {
        part->send_offset = add_area(call, part->send_elements, spec->dtype);
        part->recv_offset = add_area(call, part->recv_elements, spec->output_dtype);
        return;
    }
    size_t whole = add_area(call, shc_max(part->send_elements, part->recv_elements), spec->dtype);
    part->send_offset = whole + (kind_gathers(spec->kind) ? own_offset : 0);
    part->recv_offset = whole + (kind_scatters(spec->kind) ? own_offset : 0);
}

static void allocate_region(trial *call)
{
    trial_memory memory = call->spec.memory;
    bool shared = memory == SHARED_MEMORY || (memory == SHARED_ON_ODD_RANKS && call->rank % 2 == 1);
    if (memory != PRIVATE_MEMORY) {
        expect_ok(shc_mem_alloc(call->comm, shared ? call->region_bytes : 0, &call->shared));
    }
    call->memory = shared ? call->shared : gpu_allocate(call->region_bytes);
    call->region = shared || !gpu_is_attached() ? call->memory : rank_allocate(call->region_bytes);
}

static void write_region(const trial *call)
{
    if (call->region != call->memory) {
        gpu_write(call->memory, call->region, call->region_bytes);
    }
}

static void read_region(const trial *call)
{
    if (call->region != call->memory) {
        gpu_read(call->region, call->memory, call->region_bytes);
    }
}

/* Each buffer of a call starts elsewhere in the pattern. */
static size_t phase_of(size_t buffer)
{
    return 17 * buffer;
}

void trial_fill(trial *call)
{
    pattern input;
    memset(call->region, UNTOUCHED, call->region_bytes);
    reference_input(&call->spec, call->rank, &input);
    for (size_t buffer = 0; buffer < call->spec.buffers; buffer++) {
        const piece *part = &call->pieces[buffer];
        unsigned char *send = call->memory + part->send_offset;
        unsigned char *recv = call->memory + part->recv_offset;
        bool null_if_empty = call->spec.seed % 2 == 1;
        pattern_fill(&input, call->region + part->send_offset, phase_of(buffer),
                     part->send_elements);
        call->buffers[buffer] = (shc_buffer){
            .send = null_if_empty && part->send_elements == 0 ? NULL : send,
            .recv = null_if_empty && part->recv_elements == 0 ? NULL : recv,
            .count = part->counts[call->rank],
        };
    }
    write_region(call);
}

trial *trial_create(shc_comm *comm, trial_spec spec)
{
    spec = with_defaults(spec);
    trial *call = rank_allocate(sizeof *call);
    *call = (trial){
        .spec = spec,
        .comm = comm,
        .rank = shc_comm_rank(comm),
        .ranks = shc_comm_size(comm),
        .pieces = rank_allocate(spec.buffers * sizeof(piece)),
        .buffers = rank_allocate(spec.buffers * sizeof(shc_buffer)),
        .lent_buffers = rank_allocate(spec.buffers * sizeof(shc_buffer)),
        .areas = rank_allocate(2 * spec.buffers * sizeof(area)),
        .region_bytes = GUARD_BYTES,
    };
    note_call(call);
    for (size_t buffer = 0; buffer < spec.buffers; buffer++) {
        lay_out(call, buffer);
    }
    allocate_region(call);
    trial_fill(call);
    return call;
}

void trial_drop(trial *call)
{
    if (call->region != call->memory) {
        free(call->region);
    }
    if (call->memory != call->shared) {
        gpu_free(call->memory);
    }
    free(call->areas);
    free(call->lent_buffers);
    free(call->buffers);
    free(call->pieces);
    free(call);
}

void trial_free(trial *call)
{
    if (call->spec.memory != PRIVATE_MEMORY) {
        expect_ok(shc_mem_free(call->comm, call->shared));
    }
    trial_drop(call);
}

void trial_reclaim(trial *call)
{
    memset(call->region, RECLAIMED, call->region_bytes);
    write_region(call);
    gpu_finish();
}

void trial_check_reclaimed(const trial *call)
{
    note_call(call);
    read_region(call);
    expect(call->region[0] == RECLAIMED &&
               memcmp(call->region, call->region + 1, call->region_bytes - 1) == 0,
           "a buffer was written after its call had ended");
}

/* Calls shc_NAME() or its non-blocking form. */
#define EITHER_FORM(call, name, ...)                                        \
    ((call)->spec.non_blocking ? shc_i##name(__VA_ARGS__, &(call)->request) \
                               : shc_##name(__VA_ARGS__))

static shc_status dispatch(trial *call, const size_t *counts, const shc_options *options)
{
    const shc_buffer *many = call->lent_buffers;
    const void *send = many->send;
    void *recv = many->recv;
    size_t count = many->count;
    shc_dtype dtype = call->spec.dtype;
    shc_op op = call->spec.op;
    int root = call->spec.root;
    shc_comm *comm = call->comm;
    switch (call->spec.kind) {
    case REDUCE_SCATTER:
        return EITHER_FORM(call, reduce_scatter, send, recv, count, dtype, op, comm, options);
    case REDUCE_SCATTER_V:
        return EITHER_FORM(call, reduce_scatter_v, send, recv, counts, dtype, op, comm, options);
    case REDUCE_SCATTER_MANY:
        return EITHER_FORM(call, reduce_scatter_many, many, call->spec.buffers, dtype, op, comm,
                           options);
    case ALL_GATHER:
        return EITHER_FORM(call, all_gather, send, recv, count, dtype, comm, options);
    case ALL_GATHER_V:
        return EITHER_FORM(call, all_gather_v, send, recv, counts, dtype, comm, options);
    case ALL_GATHER_MANY:
        return EITHER_FORM(call, all_gather_many, many, call->spec.buffers, dtype, comm, options);
    case ALL_REDUCE:
        return EITHER_FORM(call, all_reduce, send, recv, count, dtype, op, comm, options);
    case BROADCAST:
        return EITHER_FORM(call, broadcast, recv, count, dtype, root, comm, options);
    case REDUCE:
        return EITHER_FORM(call, reduce, send, recv, count, dtype, op, root, comm, options);
    case GATHER:
        return EITHER_FORM(call, gather, send, recv, count, dtype, root, comm, options);
    case SCATTER:
        return EITHER_FORM(call, scatter, send, recv, count, dtype, root, comm, options);
    case ALL_TO_ALL:
        return EITHER_FORM(call, all_to_all, send, recv, count, dtype, comm, options);
    case ALL_TO_ALL_V:
        return EITHER_FORM(call, all_to_all_v, send, counts, recv, counts + MOST_RANKS, dtype, comm,
                           options);
    default:
        return EITHER_FORM(call, barrier, comm, options);
    }
}

shc_status trial_start(trial *call)
{
    const trial_spec *spec = &call->spec;
    size_t counts[2 * MOST_RANKS];
    char label[64];
    memcpy(counts, call->pieces->counts, sizeof counts / 2);
    memcpy(counts + MOST_RANKS, call->pieces->recv_counts, sizeof counts / 2);
    memcpy(call->lent_buffers, call->buffers, spec->buffers * sizeof(shc_buffer));
    snprintf(label, sizeof label, "%s", spec->label != NULL ? spec->label : "");

    shc_options options = SHC_OPTIONS_INIT;
    options.label = spec->label != NULL ? label : NULL;
    options.scale = spec->scale;
    options.stream = gpu_stream();
    options.output_dtype = spec->output_dtype != spec->dtype ? spec->output_dtype : 0;
    bool plain = options.label == NULL && options.scale == 0 && options.output_dtype == 0 &&
                 options.stream == NULL;
    note_call(call);
    shc_status status = dispatch(call, counts, plain ? NULL : &options);

    /* The library promises to have copied these. */
    explicit_bzero(counts, sizeof counts);
    explicit_bzero(label, sizeof label);
    explicit_bzero(&options, sizeof options);
    explicit_bzero(call->lent_buffers, spec->buffers * sizeof(shc_buffer));
    return status;
}

shc_request **trial_request(trial *call)
{
    return &call->request;
}

shc_status trial_call(trial *call)
{
    SHC_TRY(trial_start(call));
    return call->spec.non_blocking ? shc_wait(&call->request) : SHC_OK;
}

static void check_guards(const trial *call)
{
    size_t at = 0;
    for (size_t i = 0; i <= call->area_count; i++) {
        area next = i < call->area_count ? call->areas[i] : (area){call->region_bytes, 0};
        for (; at < next.offset; at++) {
            expect(call->region[at] == UNTOUCHED, "a guard was written %zu bytes before area %zu",
                   next.offset - at, i);
        }
        at += next.bytes;
    }
}

static void check_input(const trial *call, const pattern *input, size_t buffer)
{
    const trial_spec *spec = &call->spec;
    const piece *part = &call->pieces[buffer];
    const unsigned char *send = call->region + part->send_offset;
    size_t phase = phase_of(buffer);
    if (!spec->in_place || kind_gathers(spec->kind) ||
        (spec->kind == BROADCAST && spec->root == call->rank)) {
        pattern_expect(input, send, phase, part->send_elements, "the input");
    } else if (kind_scatters(spec->kind)) {
        size_t after = part->firsts[call->rank + 1];
        pattern_expect(input, send, phase, part->firsts[call->rank], "the input before recv");
        pattern_expect(input, send + after * shc_dtype_size(spec->dtype), phase + after,
                       part->send_elements - after, "the input after recv");
    }
}

void trial_check_bounds(const trial *call)
{
    pattern input;
    note_call(call);
    read_region(call);
    check_guards(call);
    reference_input(&call->spec, call->rank, &input);
    for (size_t buffer = 0; buffer < call->spec.buffers; buffer++) {
        check_input(call, &input, buffer);
    }
}

static void check_gathered(const trial *call, int owner)
{
    pattern wanted;
    char what[32];
    reference_copy(&call->spec, owner, &wanted);
    snprintf(what, sizeof what, "block %d", owner);
    for (size_t buffer = 0; buffer < call->spec.buffers; buffer++) {
        const piece *part = &call->pieces[buffer];
        size_t offset = part->recv_offset + part->firsts[owner] * shc_dtype_size(wanted.dtype);
        pattern_expect(&wanted, call->region + offset, phase_of(buffer), part->counts[owner], what);
    }
}

static void check_transposed(const trial *call)
{
    const trial_spec *spec = &call->spec;
    const unsigned char *block = call->region + call->pieces->recv_offset;
    for (int owner = 0; owner < call->ranks; owner++) {
        pattern wanted;
        char what[32];
        reference_copy(spec, owner, &wanted);
        snprintf(what, sizeof what, "block %d", owner);
        size_t first = 0;
        for (int before = 0; before < call->rank; before++) {
            first += pair_count(spec, owner, before);
        }
        pattern_expect(&wanted, block, first, pair_count(spec, owner, call->rank), what);
        block += pair_count(spec, owner, call->rank) * shc_dtype_size(wanted.dtype);
    }
}

void trial_check(const trial *call)
{
    const trial_spec *spec = &call->spec;
    trial_check_bounds(call);
    if (kind_transposes(spec->kind)) {
        check_transposed(call);
        return;
    }
    if (spec->kind == GATHER && call->rank != spec->root) {
        return;
    }
    if (kind_gathers(spec->kind)) {
        for (int owner = 0; owner < call->ranks; owner++) {
            check_gathered(call, owner);
        }
        return;
    }
    pattern wanted;
    if (kind_reduces(spec->kind)) {
        reference_reduction(spec, call->ranks, &wanted);
    } else {
        reference_copy(spec, spec->root, &wanted);
    }
    for (size_t buffer = 0; buffer < spec->buffers; buffer++) {
        const piece *part = &call->pieces[buffer];
        size_t first = kind_scatters(spec->kind) ? part->firsts[call->rank] : 0;
        pattern_expect(&wanted, call->region + part->recv_offset, phase_of(buffer) + first,
                       part->recv_elements, "the output");
    }
}

void trial_finish(trial *call)
{
    note_call(call);
    expect_ok(shc_wait(&call->request));
    expect(call->request == NULL, "shc_wait() left the request set");
    trial_check(call);
    trial_free(call);
}

void trial_run(shc_comm *comm, trial_spec spec)
{
    spec.seed = number_hash(spec.seed, spec.count,
                            number_hash(spec.kind, spec.in_place + 2U * spec.non_blocking,
                                        spec.memory + MEMORIES * spec.misalignment_bytes));
    trial *call = trial_create(comm, spec);
    expect_ok(trial_start(call));
    trial_finish(call);
}
