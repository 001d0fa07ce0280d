/* Ranks that disagree about a call. Every rank must hear of it by destroy at the latest, in words
 * that show both sides, and no call may succeed with wrong data. */
#include "engine/cases.h"

#include <stdio.h>

#include "diag/record.h"
#include "engine/trial.h"

typedef struct dispute {
    trial_spec usual;
    trial_spec odd;       /* what one rank calls instead */
    const char *words[3]; /* that the error must mention */
} dispute;

/* A rank that needed nothing from the odd one may have returned success, so it goes on. */
static void expect_mismatch(shc_comm *comm, shc_status status, const char *const *words)
{
    if (status != SHC_OK) {
        rank_expect_status(__FILE__, __LINE__, "the call", status, SHC_ERR_MISMATCH, words);
        rank_expect_status(__FILE__, __LINE__, "a later call", shc_barrier(comm, NULL),
                           SHC_ERR_MISMATCH, words);
    }
    rank_expect_status(__FILE__, __LINE__, "destroy", shc_comm_destroy(comm), SHC_ERR_MISMATCH,
                       words);
}

static void stage(const test_rank *self, const dispute *sides, int odd_rank, const char *setting)
{
    shc_comm *comm = rank_open(self, SETTINGS(setting));
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 10});
    rank_meet(self); /* or the failure could overtake a slow rank's good call */

    /* The odd rank's data is other than the rest expect, so it shows if it reaches a result. */
    trial_spec spec = self->rank == odd_rank ? sides->odd : sides->usual;
    spec.seed = self->rank == odd_rank ? 2 : 4;
    trial *call = trial_create(comm, spec);
    shc_status status = trial_call(call);
    if (status == SHC_OK) {
        trial_check(call);
    }
    expect_mismatch(comm, status, sides->words);
    trial_check_bounds(call);
    trial_free(call);
}

static void stage_at_both_ends(const test_rank *self, dispute sides)
{
    stage(self, &sides, 0, NULL);
    sides.odd.non_blocking = sides.usual.non_blocking = true;
    stage(self, &sides, self->ranks - 1, NULL);
}

static void different_operations_are_a_mismatch(const test_rank *self)
{
    stage_at_both_ends(self, (dispute){{.kind = REDUCE_SCATTER, .count = 1000},
                                       {.kind = ALL_GATHER, .count = 1000},
                                       {"reduce_scatter", "all_gather"}});
    stage_at_both_ends(
        self,
        (dispute){{.kind = BARRIER}, {.kind = BROADCAST, .count = 3}, {"barrier", "broadcast"}});
}

/* NCCL 1417 */
static void nearly_equal_counts_are_a_mismatch(const test_rank *self)
{
    static const char *const settings[] = {"SHC_ALGORITHM=direct", "SHC_ALGORITHM=ring",
                                           "SHC_ALGORITHM=hier", "SHC_ALGORITHM=log"};
    const dispute sides = {{.kind = ALL_REDUCE, .count = 409598},
                           {.kind = ALL_REDUCE, .count = 409600},
                           {"409598", "409600"}};
    for (int i = 0; i < 4; i++) {
        stage(self, &sides, i % self->ranks, settings[i]);
    }
}

/* The sides use different buffers of the transport, and across hosts different algorithms too, so
 * they may each wait for a rank that sends them nothing. */
static void a_small_count_against_a_large_one_is_a_mismatch(const test_rank *self)
{
    trial_spec small = {.kind = ALL_GATHER, .count = 13};
    trial_spec large = {.kind = ALL_GATHER, .count = 300007};
    stage_at_both_ends(self, (dispute){small, large, {"13", "300007"}});
    small.kind = large.kind = REDUCE_SCATTER;
    stage_at_both_ends(self, (dispute){large, small, {"13", "300007"}});
}

static void a_zero_count_against_another_is_a_mismatch(const test_rank *self)
{
    const trial_spec empty = {.kind = ALL_REDUCE};
    const trial_spec full = {.kind = ALL_REDUCE, .count = 777};
    stage(self, &(dispute){full, empty, {"0", "777"}}, 1, NULL);
    stage(self, &(dispute){empty, full, {"0", "777"}}, 1, NULL);
}

/* PyTorch 150433 */
static void different_dtypes_are_a_mismatch(const test_rank *self)
{
    stage_at_both_ends(self, (dispute){{.dtype = SHC_BF16, .count = 5000},
                                       {.dtype = SHC_F32, .count = 5000},
                                       {"bf16", "f32"}});
    stage_at_both_ends(self, (dispute){{.kind = ALL_GATHER, .dtype = SHC_BF16, .count = 4},
                                       {.kind = ALL_GATHER, .dtype = SHC_F16, .count = 4},
                                       {"bf16", "f16"}});
}

static void different_operators_are_a_mismatch(const test_rank *self)
{
    stage_at_both_ends(
        self,
        (dispute){{.op = SHC_SUM, .count = 100}, {.op = SHC_MAX, .count = 100}, {"sum", "max"}});
}

static void different_roots_are_a_mismatch(const test_rank *self)
{
    const trial_spec from_0 = {.kind = BROADCAST, .count = 8, .root = 0};
    const trial_spec from_1 = {.kind = BROADCAST, .count = 8, .root = 1};
    /* Two ranks send, and then none does. */
    stage(self, &(dispute){from_0, from_1, {"root 0", "root 1"}}, 1, NULL);
    stage(self, &(dispute){from_0, from_1, {"root 0", "root 1"}}, 0, NULL);
}

/* Megatron-LM 2218 */
static void different_labels_are_a_mismatch(const test_rank *self)
{
    stage_at_both_ends(self, (dispute){{.label = "bucket.a", .count = 100},
                                       {.label = "bucket.b", .count = 100},
                                       {"bucket.a", "bucket.b"}});
}

static void different_options_are_a_mismatch(const test_rank *self)
{
    const trial_spec usual = {.count = 100, .scale = 0.25};
    trial_spec odd = {.count = 100, .scale = 0.125};
    stage(self, &(dispute){usual, odd, {"0.25", "0.125"}}, 1, NULL);
    odd = (trial_spec){.count = 100, .scale = 0.25, .output_dtype = SHC_BF16};
    stage(self, &(dispute){usual, odd, {"f32", "bf16"}}, 1, NULL);
}

/* On 5 ranks, and for the list of buffers on any number, the two sides have the same total. */
static void different_uneven_counts_are_a_mismatch(const test_rank *self)
{
    static const trial_kind kinds[] = {ALL_GATHER_V, REDUCE_SCATTER_V, ALL_GATHER_MANY};
    for (size_t i = 0; i < SHC_COUNT_OF(kinds); i++) {
        const dispute sides = {
            {.kind = kinds[i], .count = 1000},
            {.kind = kinds[i], .count = 1000, .counts_seed = 2},
            {kinds[i] == ALL_GATHER_MANY || self->ranks == 5 ? "counts" : "count"}};
        stage(self, &sides, 1, NULL);
    }
}

static void a_rank_that_destroys_early_is_a_mismatch(const test_rank *self)
{
    for (int early = 0; early < self->ranks; early += self->ranks - 1) {
        shc_comm *comm = rank_open(self, NULL);
        float value = 1;
        shc_status status = SHC_OK;
        if (self->rank != early) {
            status = shc_all_reduce(&value, &value, 1, SHC_F32, SHC_SUM, comm, NULL);
            expect(status != SHC_OK, "an all-reduce succeeded without rank %d", early);
        }
        expect_mismatch(comm, status, SETTINGS("all_reduce", "shc_comm_destroy"));
    }
}

static void a_mismatch_fails_the_calls_behind_it(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *calls[6];
    shc_status statuses[SHC_COUNT_OF(calls)];
    char odd_rank[16];
    snprintf(odd_rank, sizeof odd_rank, "%d", self->ranks - 1);
    for (size_t i = 0; i < SHC_COUNT_OF(calls); i++) {
        trial_spec spec = {.kind = ALL_REDUCE, .count = 100000, .non_blocking = true};
        spec.label = i == 0 && self->rank == self->ranks - 1 ? "odd" : "usual";
        calls[i] = trial_create(comm, spec);
        statuses[i] = trial_start(calls[i]);
    }
    for (size_t i = 0; i < SHC_COUNT_OF(calls); i++) {
        shc_status status = statuses[i] != SHC_OK ? statuses[i] : shc_wait(trial_request(calls[i]));
        expect_error(status, SHC_ERR_MISMATCH, "odd", "usual", odd_rank);
        expect(*trial_request(calls[i]) == NULL, "a failed wait left the request set");
        trial_check_bounds(calls[i]);
        trial_free(calls[i]); /* ASan would see a later use */
    }
    void *memory = NULL;
    shc_comm *child = NULL;
    expect_error(shc_mem_alloc(comm, 100, &memory), SHC_ERR_MISMATCH, "odd");
    expect_error(shc_comm_split(comm, 0, 0, NULL, &child), SHC_ERR_MISMATCH, "odd");
    expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "odd");
}

static void a_communicator_with_no_room_in_the_record_is_still_checked(const test_rank *self)
{
    shc_comm *world = rank_open(self, NULL);
    shc_comm *children[SHC_RECORD_COMMS] = {0};
    for (int i = 0; i < SHC_RECORD_COMMS; i++) {
        expect_ok(shc_comm_split(world, 0, 0, NULL, &children[i]));
    }
    rank_meet(self);
    shc_options options = SHC_OPTIONS_INIT;
    options.label = self->rank == 0 ? "odd" : "usual";
    expect_error(shc_barrier(children[SHC_RECORD_COMMS - 1], &options), SHC_ERR_MISMATCH, "odd",
                 "usual");
    for (int i = 0; i < SHC_RECORD_COMMS; i++) {
        expect_error(shc_comm_destroy(children[i]), SHC_ERR_MISMATCH, "odd");
    }
    expect_error(shc_comm_destroy(world), SHC_ERR_MISMATCH, "odd");
}

const rank_case mismatch_cases[] = {
    {CASE(different_operations_are_a_mismatch), .on = ON_EACH_TRANSPORT | ON_FUNNELED,
     .full_on = ON_2 | ON_2X1 | ON_LARGE},
    {CASE(nearly_equal_counts_are_a_mismatch), .on = ON_EACH_TRANSPORT, .full_on = ON_LARGE},
    {CASE(a_small_count_against_a_large_one_is_a_mismatch), .on = ON_EACH_TRANSPORT | ON_4X4,
     .full_on = ON_5X1 | ON_7 | ON_2X8},
    {CASE(a_zero_count_against_another_is_a_mismatch), .on = ON_EACH_TRANSPORT},
    {CASE(different_dtypes_are_a_mismatch), .on = ON_EACH_TRANSPORT},
    {CASE(different_operators_are_a_mismatch), .on = ON_EACH_TRANSPORT},
    {CASE(different_roots_are_a_mismatch), .on = ON_EACH_TRANSPORT | ON_2X1},
    {CASE(different_labels_are_a_mismatch), .on = ON_EACH_TRANSPORT},
    {CASE(different_options_are_a_mismatch), .on = ON_EACH_TRANSPORT},
    {CASE(different_uneven_counts_are_a_mismatch), .on = ON_EACH_TRANSPORT | ON_5X1},
    {CASE(a_rank_that_destroys_early_is_a_mismatch), .on = ON_EACH_TRANSPORT, .full_on = ON_4X8},
    {CASE(a_mismatch_fails_the_calls_behind_it), .on = ON_EACH_TRANSPORT},
    {CASE(a_communicator_with_no_room_in_the_record_is_still_checked), .on = ON_2},
    {0},
};
