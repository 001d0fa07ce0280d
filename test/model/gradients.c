/* Gradient buckets: when they are reduced, what they hold, and how much memory they take. */
#include "model/cases.h"

#include <stdlib.h>

#include "model/model.h"
#include "model/toy.h"
#include "support/numbers.h"

#define GROUP_ELEMENTS (16 * KIB)
#define GROUP_BYTES (GROUP_ELEMENTS * sizeof(float))

static toy *stack_in_buckets(const test_rank *self, shc_comm *comm, int groups, size_t bucket_bytes)
{
    shc_model_config config = toy_config();
    config.bucket_bytes = bucket_bytes;
    return toy_stack(self, comm, config, groups, GROUP_ELEMENTS);
}

static void a_bucket_takes_whole_groups_up_to_its_size(const test_rank *self)
{
    const size_t sizes[] = {1, 2 * GROUP_BYTES - 1, 2 * GROUP_BYTES, 3 * GROUP_BYTES, SIZE_MAX};
    static const int buckets[] = {7, 7, 4, 3, 1};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(sizes); i++) {
        toy *net = stack_in_buckets(self, comm, 7, sizes[i]);
        expect_equal(toy_info(net).buckets, buckets[i]);
        for (int group = 6; group >= 0; group--) {
            toy_backward(net, group, i);
        }
        toy_step(net);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* The limit holds for each dtype, and frozen parameters do not count. */
static void a_bucket_may_be_sized_in_elements(const test_rank *self)
{
    static const size_t limits[] = {1999, 2000, 3000};
    static const int buckets[] = {6, 3, 2};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(limits); i++) {
        shc_model_config config = toy_config();
        config.bucket_elements = limits[i];
        toy *net = toy_create(self, comm, config);
        for (int group = 0; group < 6; group++) {
            toy_add(net, toy_add_group(net, 0), SHC_BF16, 1000);
            toy_add(net, group, SHC_F32, 900);
            toy_freeze(net, toy_add(net, group, SHC_BF16, 5000));
        }
        toy_commit(net);
        expect_equal(toy_info(net).buckets, buckets[i]);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void without_overlap_a_bucket_is_reduced_before_its_submit_returns(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.bucket_bytes = GROUP_BYTES;
    config.overlaps = false;
    toy *net = toy_stack(self, comm, config, 5, GROUP_ELEMENTS);
    uint64_t waited_ns = toy_counters(net).reduce_wait_ns;
    void *gradient = NULL;
    expect_ok(shc_model_gradient(net->model, 4, &gradient));
    expect_equal(toy_counters(net).reduce_wait_ns, waited_ns);
    for (int group = 4; group >= 0; group--) {
        toy_backward(net, group, 0);
        expect_equal(toy_counters(net).bucket_turns, 5 - group);
        expect_equal(toy_info(net).buffer_bytes, toy_counters(net).reduced_bytes / (5 - group));
    }
    expect(toy_counters(net).reduce_wait_ns > waited_ns, "no wait was counted");
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void buckets_are_reduced_as_they_fill(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, 8, 2 * GROUP_BYTES);
    uint64_t turns = toy_counters(net).bucket_turns;
    for (int group = 7; group >= 0; group -= 2) {
        toy_backward(net, group, 0);
        rank_meet(self);
        expect_equal(toy_counters(net).bucket_turns, turns);
        toy_backward(net, group - 1, 0);
        for (int waited_ms = 0; toy_counters(net).bucket_turns == turns; waited_ms++) {
            expect(waited_ms < 100000, "a full bucket was not reduced");
            rank_sleep_ms(1);
        }
        turns++;
    }
    expect_ok(shc_model_finish_gradients(net->model));
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* The others cannot reduce a bucket before rank 0 comes, and must not queue the whole model. */
static void memory_stays_bounded_behind_a_slow_rank(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, TOY_MOST_PARAMETERS, GROUP_BYTES);
    if (self->rank == 0) {
        rank_sleep_ms(100);
    }
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_read(net, group);
        toy_backward(net, group, 0);
        size_t bytes = toy_info(net).buffer_bytes;
        expect(bytes > 0 && bytes <= 8 * GROUP_BYTES, "the buffers take %zu bytes", bytes);
    }
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* PyTorch 158719, DeepSpeed 4808 and 7998. The second step reuses the first one's buffers. */
static void what_a_rank_leaves_out_counts_as_zero(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.bucket_bytes = 1;
    toy *net = toy_create(self, comm, config);
    for (int i = 0; i < 8; i++) {
        toy_add(net, i % 2 ? i / 2 : toy_add_group(net, 0), SHC_BF16, 3001);
    }
    toy_commit(net);
    for (int group = 3; group >= 0; group--) {
        toy_backward(net, group, 0);
    }
    toy_step(net);

    /* Rank 0 has no gradients at all. Each other one uses one expert, or a part of it. */
    for (int rank = 1; rank < self->ranks; rank++) {
        uint64_t skipped = rank % 2 ? 0x55 : 0;
        toy_account(net, rank, rank % 3, 1, skipped);
        if (rank == self->rank) {
            toy_submit(net, rank % 3, 1, skipped);
        }
    }
    toy_step(net);
    toy_step(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void gradients_are_averaged_by_default(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, (shc_model_config)SHC_MODEL_CONFIG_INIT);
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        toy_add(net, toy_add_group(net, 0), dtype, 100001);
        toy_add(net, net->groups - 1, dtype, 77);
    }
    toy_commit(net);
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_backward(net, group, 0);
    }
    expect_ok(shc_model_begin_update(net->model));
    toy_expect_gradients(net);
    expect_ok(shc_model_end_update(net->model));
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void add_two(gpu_arrays arrays, const void *unused)
{
    (void)unused;
    for (size_t i = 0; i < GROUP_ELEMENTS; i++) {
        ((float *)arrays.output)[i] += 2;
    }
}

/* An address holds until its own group is submitted. */
static void gradients_of_several_buckets_may_be_open_at_once(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, 8, GROUP_BYTES);
    float *tied = NULL;
    expect_ok(shc_model_gradient(net->model, 0, (void **)&tied));
    toy_fill(tied, SHC_F32, GROUP_ELEMENTS, 1);
    for (int group = 7; group > 0; group--) {
        toy_backward(net, group, 0);
    }
    gpu_launch(add_two, (gpu_arrays){.output = tied, .output_bytes = GROUP_BYTES}, NULL, 0);
    expect_ok(shc_model_submit_gradients(net->model, 0));
    for (size_t i = 0; i < TOY_PERIOD; i++) {
        net->parameters[0].gradient[i] = 3.0 * self->ranks;
    }
    net->parameters[0].has_gradient = true;
    toy_step(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_rank_that_never_finishes_is_named(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    toy *net = stack_in_buckets(self, comm, 2, GROUP_BYTES);
    int absent = self->ranks - 1;
    expect_ok(shc_comm_destroy(comm));
    shc_status status = SHC_OK;
    if (self->rank != absent) {
        toy_submit(net, 1, 0, 0);
        status = shc_model_finish_gradients(net->model);
    }
    rank_expect_timeout(self, absent, status);
    if (self->rank != absent) {
        expect_error(shc_model_acquire(net->model, 0), SHC_ERR_TIMEOUT, "SHC_TIMEOUT");
    }
    expect(shc_model_destroy(net->model) != SHC_OK, "a model that timed out ended well");
    free(net);
}

/* Rank 0 holds more gradients than it may, and the others are in no hurry to take them. */
static void a_collective_before_the_gradients_are_finished_is_a_deadlock(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, 8, GROUP_BYTES);
    rank_meet(self);
    shc_status status = SHC_OK;
    for (int group = 7; self->rank == 0 && group >= 0 && status == SHC_OK; group--) {
        status = shc_model_submit_gradients(net->model, group);
    }
    expect_error(self->rank == 0 ? status : shc_barrier(comm, NULL), SHC_ERR_DEADLOCK, "rank 0",
                 "world/model", "barrier");
    expect_error(shc_model_destroy(net->model), SHC_ERR_DEADLOCK, "deadlock");
    expect_error(shc_comm_destroy(comm), SHC_ERR_DEADLOCK, "deadlock");
    free(net);
}

/* Each pass has one busy rank, which submits far more buckets than it may hold. */
static void ranks_that_have_ended_a_pass_may_make_any_collective(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, 8, GROUP_BYTES);
    for (int pass = 0; pass < 4; pass++) {
        int busy = pass % self->ranks;
        for (int group = 7; group >= 0; group--) {
            toy_account(net, busy, group, (uint64_t)pass, 0);
            if (self->rank == busy) {
                toy_submit(net, group, (uint64_t)pass, 0);
            }
        }
        expect_ok(shc_model_end_pass(net->model));
        expect_ok(shc_barrier(comm, NULL));
        if (pass % 2 == 1) {
            toy_step(net);
        }
    }
    expect_equal(toy_counters(net).bucket_turns, 4 * 8);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* One rank at a time destroys, which would deadlock if that were still collective. */
static void a_closed_model_keeps_its_memory_and_is_destroyed_alone(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage < 3; stage++) {
        shc_model_config config = toy_config();
        config.stage = stage;
        config.shard_ranks = stage == 2 && self->ranks % 2 == 0 ? 2 : 0;
        toy *net = toy_stack(self, comm, config, 2, GROUP_ELEMENTS);
        const void *data;
        expect_ok(shc_model_data(net->model, 1, &data));
        if (self->rank == 0) {
            toy_submit(net, 1, 0, 0);
        }
        expect_ok(shc_model_close(net->model));
        expect(!shc_shm_own_board(&net->model->state.team.shards->shm)->gpu.has_mappings,
               "a host-mate's destroy would wait for this rank to unmap its GPU's memory");
        expect_error(shc_model_acquire(net->model, 0), SHC_ERR_STATE, "is closed");
        expect_error(shc_model_close(net->model), SHC_ERR_STATE, "is closed");
        for (int rank = 0; rank < self->ranks; rank++) {
            if (rank == self->rank) {
                toy_expect(data, SHC_F32, 0, GROUP_ELEMENTS, net->parameters[1].values, 0);
                toy_destroy(net);
            }
            expect_ok(shc_barrier(comm, NULL));
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_gather_from_a_rank_that_waits_in_its_update_is_a_deadlock(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = stack_in_buckets(self, comm, 2, GROUP_BYTES);
    expect_ok(shc_model_begin_update(net->model));
    rank_meet(self);
    shc_status status =
        self->rank == 0 ? shc_barrier(comm, NULL) : shc_model_end_update(net->model);
    status = status == SHC_OK ? shc_model_acquire(net->model, 0) : status;
    expect_error(status, SHC_ERR_DEADLOCK, "rank 0", "the gather of", "barrier");
    expect_error(shc_model_destroy(net->model), SHC_ERR_DEADLOCK, "deadlock");
    expect_error(shc_comm_destroy(comm), SHC_ERR_DEADLOCK, "deadlock");
    free(net);
}

const rank_case gradient_cases[] = {
    {CASE(a_bucket_takes_whole_groups_up_to_its_size), .on = ON_2 | ON_2X2},
    {CASE(a_bucket_may_be_sized_in_elements), .on = ON_2},
    {CASE(without_overlap_a_bucket_is_reduced_before_its_submit_returns), .on = ON_2 | ON_2X2},
    {CASE(buckets_are_reduced_as_they_fill), .on = ON_2 | ON_2X2},
    {CASE(memory_stays_bounded_behind_a_slow_rank), .on = ON_EACH_TRANSPORT},
    {CASE(what_a_rank_leaves_out_counts_as_zero), .on = ON_7 | ON_3_1_2, .full_on = ON_ALL},
    {CASE(gradients_are_averaged_by_default), .on = ON_EACH_TRANSPORT | ON_2X2},
    {CASE(gradients_of_several_buckets_may_be_open_at_once), .on = ON_EACH_TRANSPORT},
    {CASE(a_rank_that_never_finishes_is_named), .on = ON_2 | ON_2X2},
    {CASE(a_collective_before_the_gradients_are_finished_is_a_deadlock), .on = ON_3_1_2},
    {CASE(ranks_that_have_ended_a_pass_may_make_any_collective), .on = ON_2 | ON_3_1_2},
    {CASE(a_closed_model_keeps_its_memory_and_is_destroyed_alone), .on = ON_3 | ON_2X2},
    {CASE(a_gather_from_a_rank_that_waits_in_its_update_is_a_deadlock), .on = ON_3_1_2},
    {0},
};
