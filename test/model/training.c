/* Whole steps: what they cost, and models in several threads. */
#include "model/cases.h"

#include "model/random.h"
#include "support/allocations.h"
#include "support/census.h"
#include "support/numbers.h"

static toy *configured_layers(const test_rank *self, shc_comm *comm, shc_model_config config)
{
    config.parameter_persistence_elements = 1000;
    config.bucket_bytes = 300000;
    toy *net = toy_create(self, comm, config);
    for (size_t layer = 0; layer < 6; layer++) {
        toy_add(net, toy_add_group(net, 0), SHC_BF16, 30000 + 9001 * layer);
        toy_add(net, net->groups - 1, SHC_F32, 300);
    }
    toy_commit(net);
    return net;
}

static toy *layered_model(const test_rank *self, shc_comm *comm)
{
    return configured_layers(self, comm, toy_config());
}

static void take_usual_step(toy *net, uint64_t seed)
{
    for (int group = 0; group < net->groups; group++) {
        if (group + 1 < net->groups) {
            expect_ok(shc_model_prefetch(net->model, group + 1));
        }
        toy_read(net, group);
    }
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_read(net, group);
        toy_backward(net, group, seed);
    }
    toy_step(net);
}

static void one_step(const test_rank *self, shc_comm *comm)
{
    toy *net = layered_model(self, comm);
    take_usual_step(net, 0);
    toy_read_all(net);
    toy_destroy(net);
}

static void a_step_is_right_with_every_algorithm(const test_rank *self)
{
    rank_try_algorithms(self, NULL, one_step);
}

/* The second step is the first with the policies at work. */
static void a_repeated_step_allocates_nothing(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int stage = 0; stage <= 3; stage++) {
        shc_model_config config = toy_config();
        config.stage = stage;
        config.accumulation_steps = 2;
        config.gradient_dtype = SHC_F32;
        config.prefetch_elements = config.max_reuse_elements = 100000;
        toy *net = configured_layers(self, comm, config);
        take_usual_step(net, 0);
        take_usual_step(net, 1);
        allocations before = allocations_so_far(self);
        for (uint64_t step = 2; step < 4; step++) {
            take_usual_step(net, step);
        }
        rank_note("stage %d", stage);
        expect_equal(allocations_so_far(self).calls - before.calls, 0);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_leaves_nothing_behind(const test_rank *self)
{
    census before = census_take(self);
    shc_comm *comm = rank_open(self, NULL);
    for (int shard_ranks = 0; shard_ranks <= 3; shard_ranks += 3) {
        shc_model_config config = toy_config();
        config.shard_ranks = shard_ranks;
        config.host_copy_bytes = 100000;
        toy *net = configured_layers(self, comm, config);
        take_usual_step(net, 0);
        expect_ok(shc_model_acquire(net->model, 0));
        toy_submit(net, 5, 0, 0);
        toy_destroy(net); /* in the middle of a step */
    }
    expect_ok(shc_comm_destroy(comm));
    census_expect_as_before(self, before);
}

static void train_own_model(const test_rank *self, void *unused)
{
    (void)unused;
    for (uint64_t round = 0; round < 2; round++) {
        uint64_t seed = number_hash(round, (uint64_t)self->strand, 0);
        shc_comm *comm = rank_open(self, SETTINGS("SHC_THREADED=1"));
        toy *net = round == 0 ? layered_model(self, comm) : random_model(self, comm, seed);
        if (round == 0) {
            take_usual_step(net, seed);
        } else {
            random_training(net, seed);
        }
        toy_read_all(net);
        toy_destroy(net);
        expect_ok(shc_comm_destroy(comm));
    }
}

static void threads_create_train_and_destroy_models_at_once(const test_rank *self)
{
    rank_run_strands(self, train_own_model, NULL);
}

/* A committed model has a communicator of its own, so strand 0 may go on with the first. */
static void use_model_or_its_parent(const test_rank *self, void *users)
{
    void *own = ((void **)users)[self->strand];
    for (int32_t step = 0; self->strand == 0 && step < 200; step++) {
        int32_t sum = step;
        expect_ok(shc_all_reduce(&sum, &sum, 1, SHC_I32, SHC_SUM, own, NULL));
        expect_equal(sum, step * self->ranks);
    }
    for (int step = 0; self->strand != 0 && step < 2; step++) {
        take_usual_step(own, number_hash((uint64_t)step, (uint64_t)self->strand, 0));
    }
}

static void threads_use_a_communicator_and_its_models_at_once(const test_rank *self)
{
    void *users[STRANDS] = {rank_open(self, SETTINGS("SHC_THREADED=1"))};
    for (int strand = 1; strand < STRANDS; strand++) {
        users[strand] = layered_model(self, users[0]);
    }
    rank_run_strands(self, use_model_or_its_parent, users);
    for (int strand = 1; strand < STRANDS; strand++) {
        toy_read_all(users[strand]);
        toy_destroy(users[strand]);
    }
    expect_ok(shc_comm_destroy(users[0]));
}

const rank_case training_cases[] = {
    {CASE(a_step_is_right_with_every_algorithm), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(a_repeated_step_allocates_nothing), .on = ON_EACH_TRANSPORT,
     .obstacle = allocations_obstacle, .is_host_only = true},
    {CASE(a_model_leaves_nothing_behind), .on = ON_EACH_TRANSPORT},
    {CASE(threads_create_train_and_destroy_models_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {CASE(threads_use_a_communicator_and_its_models_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {0},
};
