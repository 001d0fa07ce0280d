/* A bad argument is refused by name and changes nothing. Only one rank makes the bad calls, so a
 * refused call that took a turn in the sequence would show as a mismatch afterwards. */
#include "engine/cases.h"

#include <math.h>

#include "engine/trial.h"

#define expect_refused(call, ...) expect_error(call, SHC_ERR_ARGUMENT, __VA_ARGS__)

enum {
    ROOM = 8 * MOST_RANKS
};

typedef struct fixture {
    shc_comm *comm;
    int rank;
    int ranks;
    float send[ROOM];
    float recv[ROOM];
    size_t counts[MOST_RANKS];
} fixture;

static void try_bad_calls(const test_rank *self, void (*bad_calls)(fixture *))
{
    fixture with = {.comm = rank_open(self, NULL), .rank = self->rank, .ranks = self->ranks};
    for (size_t i = 0; i < ROOM; i++) {
        with.send[i] = 1;
        with.recv[i] = 2;
        with.counts[i % MOST_RANKS] = 2;
    }
    if (self->rank == 1) {
        bad_calls(&with);
    }
    for (size_t i = 0; i < ROOM; i++) {
        expect(with.send[i] == 1 && with.recv[i] == 2, "a refused call wrote element %zu", i);
    }
    trial_run(with.comm, (trial_spec){.kind = ALL_REDUCE, .count = 100});
    expect_ok(shc_comm_destroy(with.comm));
}

static void null_buffers(fixture *f)
{
    shc_comm *comm = f->comm;
    expect_refused(shc_reduce_scatter(NULL, f->recv, 2, SHC_F32, SHC_SUM, comm, NULL), "send");
    expect_refused(shc_reduce_scatter(f->send, NULL, 2, SHC_F32, SHC_SUM, comm, NULL), "recv");
    expect_refused(shc_all_gather(NULL, f->recv, 2, SHC_F32, comm, NULL), "send");
    expect_refused(shc_all_gather(f->send, NULL, 2, SHC_F32, comm, NULL), "recv");
    expect_refused(shc_all_reduce(NULL, f->recv, 2, SHC_F32, SHC_SUM, comm, NULL), "send");
    expect_refused(shc_all_reduce(f->send, NULL, 2, SHC_F32, SHC_SUM, comm, NULL), "recv");
    expect_refused(shc_broadcast(NULL, 2, SHC_F32, 0, comm, NULL), "buffer");
    expect_refused(shc_all_gather_v(NULL, f->recv, f->counts, SHC_F32, comm, NULL), "send");
    expect_refused(shc_all_gather_v(f->send, f->recv, NULL, SHC_F32, comm, NULL), "counts");
    expect_refused(shc_reduce_scatter_v(f->send, NULL, f->counts, SHC_F32, SHC_SUM, comm, NULL),
                   "recv");
    expect_refused(shc_reduce_scatter_v(f->send, f->recv, NULL, SHC_F32, SHC_SUM, comm, NULL),
                   "counts");
    expect_refused(shc_all_gather_many(NULL, 1, SHC_F32, comm, NULL), "buffers");
    expect_refused(shc_reduce_scatter_many(NULL, 1, SHC_F32, SHC_SUM, comm, NULL), "buffers");
    shc_buffer two[] = {{f->send, f->recv, 1}, {f->send + ROOM / 2, NULL, 1}};
    expect_refused(shc_all_gather_many(two, 2, SHC_F32, comm, NULL), "buffers[1]", "recv");
}

static void a_null_buffer_is_refused(const test_rank *self)
{
    try_bad_calls(self, null_buffers);
}

static void null_handles(fixture *f)
{
    shc_request *request = NULL;
    shc_comm *child = NULL;
    void *memory = NULL;
    int done = 0;
    expect_refused(shc_all_gather(f->send, f->recv, 2, SHC_F32, NULL, NULL), "comm");
    expect_refused(shc_all_gather_v(f->send, f->recv, f->counts, SHC_F32, NULL, NULL), "comm");
    expect_refused(shc_all_gather_many(NULL, 0, SHC_F32, NULL, NULL), "comm");
    expect_refused(shc_reduce_scatter(f->send, f->recv, 2, SHC_F32, SHC_SUM, NULL, NULL), "comm");
    expect_refused(shc_all_reduce(f->send, f->recv, 2, SHC_F32, SHC_SUM, NULL, NULL), "comm");
    expect_refused(shc_broadcast(f->recv, 2, SHC_F32, 0, NULL, NULL), "comm");
    expect_refused(shc_barrier(NULL, NULL), "comm");
    expect_refused(shc_ibarrier(NULL, NULL, &request), "comm");
    expect_refused(shc_comm_split(NULL, 0, 0, NULL, &child), "comm");
    expect_refused(shc_comm_split(f->comm, 0, 0, NULL, NULL), "child");
    expect_refused(shc_mem_alloc(NULL, 8, &memory), "comm");
    expect_refused(shc_mem_alloc(f->comm, 8, NULL), "memory");
    expect_refused(shc_mem_free(NULL, memory), "comm");
    expect_refused(shc_wait(NULL), "request");
    expect_refused(shc_test(NULL, &done), "request");
    expect_refused(shc_test(&request, NULL), "done");

    expect_ok(shc_wait(&request));
    expect_ok(shc_test(&request, &done));
    expect_equal(done, 1);
    expect_ok(shc_comm_destroy(NULL));
    expect_equal(shc_comm_rank(NULL), -1);
    expect_equal(shc_comm_size(NULL), -1);
}

static void a_null_handle_is_refused(const test_rank *self)
{
    try_bad_calls(self, null_handles);
}

static void null_requests(fixture *f)
{
    const shc_buffer one = {f->send, f->recv, 2};
    const float *send = f->send;
    float *recv = f->recv;
    shc_comm *comm = f->comm;
    expect_refused(shc_ireduce_scatter(send, recv, 2, SHC_F32, SHC_SUM, comm, NULL, NULL),
                   "request");
    expect_refused(shc_ireduce_scatter_v(send, recv, f->counts, SHC_F32, SHC_SUM, comm, NULL, NULL),
                   "request");
    expect_refused(shc_ireduce_scatter_many(&one, 1, SHC_F32, SHC_SUM, comm, NULL, NULL),
                   "request");
    expect_refused(shc_iall_gather(send, recv, 2, SHC_F32, comm, NULL, NULL), "request");
    expect_refused(shc_iall_gather_v(send, recv, f->counts, SHC_F32, comm, NULL, NULL), "request");
    expect_refused(shc_iall_gather_many(&one, 1, SHC_F32, comm, NULL, NULL), "request");
    expect_refused(shc_iall_reduce(send, recv, 2, SHC_F32, SHC_SUM, comm, NULL, NULL), "request");
    expect_refused(shc_ibroadcast(recv, 2, SHC_F32, 0, comm, NULL, NULL), "request");
    expect_refused(shc_ibarrier(comm, NULL, NULL), "request");
}

static void a_null_request_is_refused(const test_rank *self)
{
    try_bad_calls(self, null_requests);
}

static void unknown_values(fixture *f)
{
    static const int unknown[] = {0, 9, -1, 257, INT32_MAX};
    shc_request *request = NULL;
    shc_comm *comm = f->comm;
    for (size_t i = 0; i < SHC_COUNT_OF(unknown); i++) {
        shc_dtype dtype = (shc_dtype)unknown[i];
        shc_op op = (shc_op)unknown[i];
        rank_note("value %d", unknown[i]);
        expect_refused(shc_all_gather(f->send, f->recv, 2, dtype, comm, NULL), "dtype");
        expect_refused(shc_all_gather_many(NULL, 0, dtype, comm, NULL), "dtype");
        expect_refused(shc_broadcast(f->recv, 0, dtype, 0, comm, NULL), "dtype");
        expect_refused(shc_all_reduce(f->send, f->recv, 2, dtype, SHC_SUM, comm, NULL), "dtype");
        expect_refused(shc_all_reduce(f->send, f->recv, 2, SHC_F32, op, comm, NULL), "op");
        expect_refused(shc_ireduce_scatter(f->send, f->recv, 2, SHC_F32, op, comm, NULL, &request),
                       "op");
        expect(request == NULL, "a refused call gave a request");
    }
    expect_refused(shc_broadcast(f->recv, 2, SHC_F32, -1, comm, NULL), "root");
    expect_refused(shc_broadcast(f->recv, 2, SHC_F32, f->ranks, comm, NULL), "root");
    expect_refused(shc_mem_free(comm, f->send), "memory");
    shc_comm *child = NULL;
    expect_refused(shc_comm_split(comm, -2, 0, NULL, &child), "color");
}

static void an_unknown_dtype_operator_or_root_is_refused(const test_rank *self)
{
    try_bad_calls(self, unknown_values);
}

static void overflowing_counts(fixture *f)
{
    /* The last two wrap to almost nothing: times the element's size, and times the ranks too. */
    const size_t blocks[] = {SIZE_MAX, SIZE_MAX / 4 + 1, SIZE_MAX / 4 / (size_t)f->ranks + 1};
    shc_comm *comm = f->comm;
    for (size_t i = 0; i < SHC_COUNT_OF(blocks); i++) {
        shc_buffer one = {f->send, f->recv, blocks[i]};
        rank_note("count %zu", blocks[i]);
        expect_refused(shc_all_gather(f->send, f->recv, blocks[i], SHC_F32, comm, NULL),
                       "send_count");
        expect_refused(
            shc_reduce_scatter(f->send, f->recv, blocks[i], SHC_F32, SHC_SUM, comm, NULL),
            "recv_count");
        expect_refused(shc_all_gather_many(&one, 1, SHC_F32, comm, NULL), "buffers[0]", "count");
    }
    expect_refused(shc_all_reduce(f->recv, f->recv, blocks[1], SHC_F32, SHC_SUM, comm, NULL),
                   "count");
    expect_refused(shc_broadcast(f->recv, blocks[1], SHC_F32, 0, comm, NULL), "count");
    f->counts[0] = f->counts[2] = SIZE_MAX / 2 + 1;
    expect_refused(shc_all_gather_v(f->send, f->recv, f->counts, SHC_U8, comm, NULL), "counts");
    expect_refused(shc_reduce_scatter_v(f->send, f->recv, f->counts, SHC_U8, SHC_SUM, comm, NULL),
                   "counts");
}

static void a_count_that_overflows_is_refused(const test_rank *self)
{
    try_bad_calls(self, overflowing_counts);
}

static void overlaps(fixture *f)
{
    /* The caller's block starts at element 2: these are another's, a shifted one and the last. */
    const size_t offsets[] = {0, 3, 2 * (size_t)f->ranks - 1};
    float *whole = f->recv;
    shc_comm *comm = f->comm;
    for (size_t i = 0; i < SHC_COUNT_OF(offsets); i++) {
        float *block = whole + offsets[i];
        rank_note("offset %zu", offsets[i]);
        expect_refused(shc_all_gather(block, whole, 2, SHC_F32, comm, NULL), "send", "recv");
        expect_refused(shc_all_gather_v(block, whole, f->counts, SHC_F32, comm, NULL), "send",
                       "recv");
        expect_refused(shc_reduce_scatter(whole, block, 2, SHC_F32, SHC_SUM, comm, NULL), "send",
                       "recv");
    }
    expect_refused(shc_all_reduce(whole, whole + 1, 2, SHC_F32, SHC_SUM, comm, NULL), "send",
                   "recv");
    expect_refused(shc_all_reduce(whole + 1, whole, 2, SHC_F32, SHC_SUM, comm, NULL), "send",
                   "recv");

    shc_buffer outputs_meet[] = {{f->send, whole, 2}, {f->send + 2, whole + 2 * f->ranks - 1, 2}};
    expect_refused(shc_all_gather_many(outputs_meet, 2, SHC_F32, comm, NULL), "buffers[0]",
                   "buffers[1]");
    shc_buffer output_meets_input[] = {{f->send, whole + 1, 2}, {whole, whole + ROOM / 2, 2}};
    expect_refused(shc_reduce_scatter_many(output_meets_input, 2, SHC_F32, SHC_SUM, comm, NULL),
                   "buffers[0]", "buffers[1]");
}

static void a_wrong_overlap_is_refused(const test_rank *self)
{
    try_bad_calls(self, overlaps);
}

static shc_status reduce_with(fixture *f, shc_dtype dtype, shc_op op, shc_options options)
{
    options.size = sizeof options;
    return shc_all_reduce(f->send, f->recv, 2, dtype, op, f->comm, &options);
}

static void bad_options(fixture *f)
{
    expect_refused(reduce_with(f, SHC_F32, SHC_SUM, (shc_options){.scale = NAN}), "scale");
    expect_refused(reduce_with(f, SHC_F32, SHC_SUM, (shc_options){.scale = INFINITY}), "scale");
    expect_refused(reduce_with(f, SHC_F32, SHC_MAX, (shc_options){.scale = 2}), "scale");
    expect_refused(reduce_with(f, SHC_I32, SHC_SUM, (shc_options){.scale = 2}), "scale");
    expect_refused(reduce_with(f, SHC_F32, SHC_SUM, (shc_options){.output_dtype = (shc_dtype)99}),
                   "output_dtype");
    expect_refused(reduce_with(f, SHC_F32, SHC_SUM, (shc_options){.output_dtype = SHC_F64}),
                   "output_dtype");
    expect_refused(reduce_with(f, SHC_I32, SHC_SUM, (shc_options){.output_dtype = SHC_F32}),
                   "output_dtype");

    shc_options options = {.size = 0};
    expect_refused(shc_barrier(f->comm, &options), "options->size");
    options = (shc_options){.size = sizeof options, .scale = 2};
    expect_refused(shc_all_gather(f->send, f->recv, 2, SHC_F32, f->comm, &options), "scale");
    options = (shc_options){.size = sizeof options, .output_dtype = SHC_F16};
    expect_refused(shc_all_reduce(f->recv, f->recv, 2, SHC_BF16, SHC_SUM, f->comm, &options),
                   "in place");
    expect_refused(shc_broadcast(f->recv, 2, SHC_F32, 0, f->comm, &options), "output_dtype");
}

static void bad_options_are_refused(const test_rank *self)
{
    try_bad_calls(self, bad_options);
}

const rank_case argument_cases[] = {
    {CASE(a_null_buffer_is_refused), .on = ON_3},
    {CASE(a_null_handle_is_refused), .on = ON_3},
    {CASE(a_null_request_is_refused), .on = ON_3},
    {CASE(an_unknown_dtype_operator_or_root_is_refused), .on = ON_EACH_TRANSPORT},
    {CASE(a_count_that_overflows_is_refused), .on = ON_3 | ON_2X2},
    {CASE(a_wrong_overlap_is_refused), .on = ON_3},
    {CASE(bad_options_are_refused), .on = ON_3},
    {0},
};
