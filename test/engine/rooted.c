/* Reduce, gather, scatter and the all-to-alls. */
#include "engine/cases.h"

#include <string.h>

#include "engine/trial.h"
#include "support/numbers.h"

/* More than the engine's pipeline holds at once, and not a whole number of chunks. */
#define PIPELINED_ELEMENTS (3 * MIB / sizeof(float) + 4099)

static void run_kinds(shc_comm *comm, trial_spec spec)
{
    for (spec.kind = REDUCE; spec.kind < ALL_KINDS; spec.kind++) {
        trial_run(comm, spec);
    }
}

static void short_calls(const test_rank *self, shc_comm *comm)
{
    run_kinds(comm, (trial_spec){.count = 1, .root = self->ranks - 1});
    run_kinds(comm, (trial_spec){.count = 1031,
                                 .root = self->ranks / 2,
                                 .in_place = true,
                                 .non_blocking = true,
                                 .label = "experts"});
}

static void rooted_calls_and_all_to_alls_are_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, short_calls);
}

static void reductions(const test_rank *self, shc_comm *comm)
{
    trial_spec spec = {.kind = REDUCE, .count = 301};
    for (spec.dtype = SHC_F32; spec.dtype <= SHC_I64; spec.dtype++) {
        for (spec.op = SHC_SUM; spec.op <= SHC_PROD; spec.op++) {
            spec.root = (int)(++spec.seed % (uint64_t)self->ranks);
            spec.in_place = spec.seed % 3 == 0;
            trial_run(comm, spec);
        }
    }
    trial_run(
        comm,
        (trial_spec){.kind = REDUCE, .count = 263, .dtype = SHC_F16, .op = SHC_AVG, .scale = 0.3});
    trial_run(comm, (trial_spec){.kind = REDUCE,
                                 .count = PIPELINED_ELEMENTS / 2,
                                 .dtype = SHC_BF16,
                                 .root = self->ranks / 2});
}

static void a_reduce_is_right_for_every_dtype_operator_and_root(const test_rank *self)
{
    rank_try_algorithms(self, NULL, reductions);
}

/* 256 + 1 is 256 in bf16, so a sum that is rounded at each hop stays there. */
static void small_terms(const test_rank *self, shc_comm *comm)
{
    enum {
        ONE = 0x3f80,
        TWO_FIFTY_SIX = 0x4380
    };
    for (int large = 0; large < self->ranks; large++) {
        uint16_t term = self->rank == large ? TWO_FIFTY_SIX : ONE;
        uint16_t sum = 0;
        expect_ok(shc_reduce(&term, &sum, 1, SHC_BF16, SHC_SUM, 0, comm, NULL));
        expect_equal(sum, self->rank == 0 ? TWO_FIFTY_SIX + (self->ranks - 1) / 2 : 0);
    }
}

static void a_reduce_does_not_round_on_the_way(const test_rank *self)
{
    rank_try_algorithms(self, "SHC_FP32_PARTIALS=1", small_terms);
}

static void long_rooted_calls_and_all_to_alls_are_right(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (trial_kind kind = REDUCE; kind < ALL_KINDS; kind++) {
        for (trial_memory memory = 0; memory < MEMORIES; memory++) {
            trial_run(comm, (trial_spec){.kind = kind,
                                         .count = count_for_total(kind, comm, PIPELINED_ELEMENTS),
                                         .root = (int)(kind + memory) % self->ranks,
                                         .counts_seed = memory,
                                         .misalignment_bytes = memory,
                                         .in_place = memory == SHARED_MEMORY,
                                         .memory = memory});
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

static void rooted_calls_and_all_to_alls_convert_and_may_be_empty(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    run_kinds(comm, (trial_spec){.count = 40009, .dtype = SHC_BF16, .output_dtype = SHC_F32});
    run_kinds(comm, (trial_spec){.count = 263, .dtype = SHC_F32, .output_dtype = SHC_F16});
    for (uint64_t seed = 0; seed < 2; seed++) { /* whose parity makes empty buffers NULL */
        for (trial_kind kind = REDUCE; kind < ALL_KINDS; kind++) {
            for (size_t count = 0; count <= 5; count += 5) {
                trial *call =
                    trial_create(comm, (trial_spec){.kind = kind, .count = count, .seed = seed});
                expect_ok(trial_start(call));
                trial_finish(call);
            }
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

static void calls_of_all_kinds_may_be_pending_at_once(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    uint64_t random = 7;
    trial *calls[24];
    for (int round = 0; round < (check_is_full() ? 20 : 1); round++) {
        for (size_t i = 0; i < SHC_COUNT_OF(calls); i++) {
            trial_spec spec = {
                .kind = (trial_kind)(ALL_REDUCE + number_draw(&random, ALL_KINDS - ALL_REDUCE)),
                .seed = random,
                .non_blocking = true};
            spec.count = number_draw(&random, (size_t)2 << number_draw(&random, 16));
            spec.root = (int)number_draw(&random, (size_t)self->ranks);
            spec.counts_seed = (unsigned)number_draw(&random, 5);
            calls[i] = trial_create(comm, spec);
            expect_ok(trial_start(calls[i]));
        }
        for (size_t i = SHC_COUNT_OF(calls); i-- > 0;) {
            trial_finish(calls[i]);
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Rank 0 sends the last rank more than that has room for. */
static void counts_that_a_pair_disagrees_on_are_a_mismatch(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    size_t send_counts[MOST_RANKS];
    size_t recv_counts[MOST_RANKS];
    for (int rank = 0; rank < self->ranks; rank++) {
        send_counts[rank] = self->rank == 0 && rank == self->ranks - 1 ? 11 : 7;
        recv_counts[rank] = 7;
    }
    int32_t send[11 * MOST_RANKS];
    int32_t recv[11 * MOST_RANKS] = {0};
    memset(send, 1, sizeof send);
    expect_error(shc_all_to_all_v(send, send_counts, recv, recv_counts, SHC_I32, comm, NULL),
                 SHC_ERR_MISMATCH, "all_to_all_v", "i32 x 11 sent", "i32 x 7 expected");
    for (size_t i = 7 * (size_t)self->ranks; i < SHC_COUNT_OF(recv); i++) {
        expect_equal(recv[i], 0);
    }
    expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "all_to_all_v");
}

/* Whoever is not a root needs nobody, and may find out only at the next call. */
static void roots_that_differ_are_a_mismatch(const test_rank *self)
{
    for (trial_kind kind = REDUCE; kind <= SCATTER; kind++) {
        shc_comm *comm = rank_open(self, NULL);
        trial *call = trial_create(
            comm, (trial_spec){.kind = kind, .count = 9, .root = self->rank == 0 ? 1 : 0});
        (void)trial_call(call);
        expect_error(shc_barrier(comm, NULL), SHC_ERR_MISMATCH, "root 0", "root 1");
        trial_check_bounds(call);
        trial_drop(call);
        expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "root");
    }
}

static void bad_arguments_of_rooted_calls_and_all_to_alls_are_named(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    float data[4 * MOST_RANKS];
    float *other = data + 2 * MOST_RANKS;
    size_t ones[MOST_RANKS];
    size_t twos[MOST_RANKS];
    size_t vast[MOST_RANKS];
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        ones[rank] = 1;
        twos[rank] = 2;
        vast[rank] = SIZE_MAX / 2;
    }
    int me = self->rank;
    const shc_status bad = SHC_ERR_ARGUMENT;
    expect_error(shc_reduce(data, other, 1, SHC_F32, SHC_SUM, self->ranks, comm, NULL), bad,
                 "reduce", "root");
    expect_error(shc_reduce(data, other, 1, SHC_F32, 0, me, comm, NULL), bad, "op");
    expect_error(shc_reduce(data, NULL, 1, SHC_F32, SHC_SUM, me, comm, NULL), bad, "recv is NULL");
    expect_error(shc_reduce(data, data + 1, 2, SHC_F32, SHC_SUM, me, comm, NULL), bad,
                 "must be equal");
    expect_error(shc_gather(NULL, other, 1, SHC_F32, 0, comm, NULL), bad, "gather", "send is NULL");
    expect_error(shc_gather(data + 1, data, 2, SHC_F32, me, comm, NULL), bad, "own block of recv");
    expect_error(shc_gather(data, other, SIZE_MAX, SHC_F32, 0, comm, NULL), bad, "send_count");
    expect_error(shc_scatter(NULL, other, 1, SHC_F32, me, comm, NULL), bad, "scatter",
                 "send is NULL");
    expect_error(shc_scatter(data, data + 1, 2, SHC_F32, me, comm, NULL), bad, "own block of send");
    expect_error(shc_scatter(data, other, 1, SHC_F32, -1, comm, NULL), bad, "root is -1");
    expect_error(shc_all_to_all(data, data, 1, SHC_F32, comm, NULL), bad, "cannot work in place");
    expect_error(shc_all_to_all_v(data, ones, data, ones, SHC_F32, comm, NULL), bad, "overlap");
    expect_error(shc_all_to_all_v(data, NULL, other, ones, SHC_F32, comm, NULL), bad,
                 "send_counts");
    expect_error(shc_all_to_all_v(data, ones, other, vast, SHC_F32, comm, NULL), bad,
                 "recv_counts[0]");
    expect_error(shc_all_to_all_v(data, ones, other, twos, SHC_F32, comm, NULL), bad,
                 "caller keeps");
    expect_error(shc_all_to_all_v(data, ones, NULL, ones, SHC_F32, comm, NULL), bad,
                 "recv is NULL");
    short_calls(self, comm);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case rooted_cases[] = {
    {CASE(rooted_calls_and_all_to_alls_are_right), .on = ON_SMALL | ON_FUNNELED, .full_on = ON_ALL},
    {CASE(a_reduce_is_right_for_every_dtype_operator_and_root), .on = ON_3_1_2, .full_on = ON_ALL},
    {CASE(a_reduce_does_not_round_on_the_way), .on = ON_7 | ON_5X1, .is_host_only = true},
    {CASE(long_rooted_calls_and_all_to_alls_are_right), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(rooted_calls_and_all_to_alls_convert_and_may_be_empty), .on = ON_1 | ON_2X2,
     .full_on = ON_ALL},
    {CASE(calls_of_all_kinds_may_be_pending_at_once), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(counts_that_a_pair_disagrees_on_are_a_mismatch), .on = ON_2X2, .full_on = ON_2 | ON_3_1_2,
     .is_host_only = true},
    {CASE(roots_that_differ_are_a_mismatch), .full_on = ON_EACH_TRANSPORT},
    {CASE(bad_arguments_of_rooted_calls_and_all_to_alls_are_named), .on = ON_2,
     .is_host_only = true},
    {0},
};
