/* Non-blocking calls, and what makes calls advance. Where progress is missing, these cases hang
 * until SHC_TIMEOUT or the harness ends them. */
#include "engine/cases.h"

#include "engine/trial.h"
#include "support/numbers.h"

enum {
    OUTSTANDING = 48
};

static trial *start_long_call(shc_comm *comm, trial_kind kind, bool non_blocking)
{
    trial *call = trial_create(comm, (trial_spec){.kind = kind,
                                                  .count = count_for_total(kind, comm, 2 * MIB),
                                                  .non_blocking = non_blocking});
    expect_ok(trial_start(call));
    return call;
}

static void poll_until_done(trial *call)
{
    for (int done = 0; !done; rank_sleep_ms(0)) {
        expect_ok(shc_test(trial_request(call), &done));
        expect_equal(*trial_request(call) == NULL, done);
    }
}

static void many_requests(const test_rank *self, shc_comm *comm)
{
    trial *calls[OUTSTANDING];
    for (size_t i = 0; i < OUTSTANDING; i++) {
        trial_spec spec = {.kind = (trial_kind)(i % KINDS), .seed = i, .non_blocking = true};
        spec.count = count_for_total(spec.kind, comm, i % 7 == 0 ? 400009 : 1 + 31 * i);
        spec.root = (int)i % self->ranks;
        calls[i] = trial_create(comm, spec);
        expect_ok(trial_start(calls[i]));
        if (i == 5 || i == 11) {
            trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 100 + i});
        }
    }
    uint64_t random = (uint64_t)self->rank;
    for (size_t left = OUTSTANDING; left > 0; left--) {
        size_t chosen = number_draw(&random, left);
        if (left % 3 == 0) {
            poll_until_done(calls[chosen]);
        }
        trial_finish(calls[chosen]);
        calls[chosen] = calls[left - 1];
    }
}

static void each_rank_may_wait_for_many_requests_in_its_own_order(const test_rank *self)
{
    rank_try_algorithms(self, NULL, many_requests);
}

static void a_non_blocking_call_matches_a_blocking_one(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (trial_kind kind = 0; kind < KINDS; kind++) {
        trial_finish(start_long_call(comm, kind, (self->rank + kind) % 2 == 0));
    }
    expect_ok(shc_comm_destroy(comm));
}

static void calls_with_an_idle_rank(const test_rank *self, shc_comm *comm)
{
    static const trial_kind kinds[] = {REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE};
    for (int i = 0; i < 3; i++) {
        bool idle = self->rank == i % self->ranks;
        /* The others start only after the idle rank has left the library. */
        trial *call = idle ? start_long_call(comm, kinds[i], true) : NULL;
        rank_meet(self);
        call = idle ? call : start_long_call(comm, kinds[i], false);
        rank_meet(self);
        trial_finish(call);
    }
}

static void a_call_advances_while_its_rank_is_outside_the_library(const test_rank *self)
{
    rank_try_algorithms(self, NULL, calls_with_an_idle_rank);
}

static void testing_alone_completes_a_call(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *call = start_long_call(comm, ALL_REDUCE, true);
    poll_until_done(call);
    trial_finish(call);
    expect_ok(shc_comm_destroy(comm));
}

static void cross_two_communicators(const test_rank *self, shc_comm *first, shc_comm *second)
{
    /* Rank 0 waits on `second` for ranks that cannot come before it has served `first`. */
    trial *call = start_long_call(first, ALL_REDUCE, self->rank == 0);
    expect_ok(shc_barrier(second, NULL));
    trial_finish(call);
}

static void a_wait_advances_other_communicators(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *stranger = rank_open(self, NULL);
    shc_comm *child = NULL;
    expect_ok(shc_comm_split(world, 0, 0, NULL, &child));
    cross_two_communicators(self, world, stranger);
    cross_two_communicators(self, world, child);
    cross_two_communicators(self, child, world);
    expect_ok(shc_comm_destroy(child));
    expect_ok(shc_comm_destroy(stranger));
    expect_ok(shc_comm_destroy(world));
}

static void barriers_with_a_late_rank(const test_rank *self, shc_comm *comm)
{
    for (int late = 0; late < self->ranks; late++) {
        shc_request *request = NULL;
        if (self->rank != late) {
            expect_ok(shc_ibarrier(comm, NULL, &request));
            for (int poll = 0, done = 0; poll < 5; poll++) {
                rank_sleep_ms(1);
                expect_ok(shc_test(&request, &done));
                expect(!done, "the barrier ended without rank %d", late);
            }
        }
        rank_meet(self);
        expect_ok(self->rank == late ? shc_barrier(comm, NULL) : shc_wait(&request));
    }
}

static void a_barrier_waits_for_every_rank(const test_rank *self)
{
    rank_try_algorithms(self, NULL, barriers_with_a_late_rank);
}

static void destroy_finishes_pending_calls(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *calls[] = {start_long_call(comm, ALL_GATHER, true),
                      start_long_call(comm, REDUCE_SCATTER, true)};
    expect_ok(shc_comm_destroy(comm));
    for (size_t i = 0; i < SHC_COUNT_OF(calls); i++) {
        trial_check(calls[i]);
        trial_free(calls[i]);
    }
}

static void fill_with(gpu_arrays arrays, const void *value)
{
    for (size_t i = 0; i < arrays.output_bytes / sizeof(int32_t); i++) {
        ((int32_t *)arrays.output)[i] = *(const int32_t *)value;
    }
}

static void expect_only(gpu_arrays arrays, const void *value)
{
    for (size_t i = 0; i < arrays.input_bytes / sizeof(int32_t); i++) {
        expect_equal(((const int32_t *)arrays.input)[i], *(const int32_t *)value);
    }
}

/* A root needs nothing from the others, so it is the rank most likely to run ahead. */
static void reused_buffers(const test_rank *self, shc_comm *comm)
{
    static const size_t counts[] = {2, 16 * KIB};
    void *shared = NULL;
    expect_ok(shc_mem_alloc(comm, counts[1] * sizeof(int32_t), &shared));
    int32_t *data = gpu_is_attached() ? gpu_allocate(counts[1] * sizeof *data) : shared;
    for (int32_t step = 0; step < 64; step++) {
        size_t count = counts[step / 32];
        bool sums = step % 32 >= 24;
        int32_t value = sums || self->rank == 0 ? step : -1;
        gpu_launch(fill_with, (gpu_arrays){.output = data, .output_bytes = count * sizeof *data},
                   &value, sizeof value);
        if (step % 32 == 0 && self->rank == self->ranks - 1) {
            rank_sleep_ms(5);
        }
        expect_ok(sums ? shc_all_reduce(data, data, count, SHC_I32, SHC_SUM, comm, GPU_OPTIONS)
                       : shc_broadcast(data, count, SHC_I32, 0, comm, GPU_OPTIONS));
        value = sums ? step * self->ranks : step;
        gpu_launch(expect_only, (gpu_arrays){.input = data, .input_bytes = count * sizeof *data},
                   &value, sizeof value);
    }
    gpu_free(data != shared ? data : NULL);
    expect_ok(shc_mem_free(comm, shared));
}

static void a_buffer_may_be_overwritten_as_soon_as_its_call_returns(const test_rank *self)
{
    rank_try_algorithms(self, NULL, reused_buffers);
}

const rank_case request_cases[] = {
    {CASE(each_rank_may_wait_for_many_requests_in_its_own_order),
     .on = ON_1 | ON_EACH_TRANSPORT | ON_FUNNELED, .full_on = ON_ALL},
    {CASE(a_non_blocking_call_matches_a_blocking_one), .on = ON_EACH_TRANSPORT},
    {CASE(a_call_advances_while_its_rank_is_outside_the_library), .on = ON_2 | ON_2X2,
     .full_on = ON_SMALL | ON_4X4},
    {CASE(testing_alone_completes_a_call), .on = ON_2 | ON_FUNNELED},
    {CASE(a_wait_advances_other_communicators), .on = ON_2 | ON_2X2 | ON_FUNNELED},
    {CASE(a_barrier_waits_for_every_rank), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(destroy_finishes_pending_calls), .on = ON_EACH_TRANSPORT | ON_FUNNELED},
    {CASE(a_buffer_may_be_overwritten_as_soon_as_its_call_returns), .on = ON_EACH_TRANSPORT},
    {0},
};
