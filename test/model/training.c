/* Whole steps: seeded random models on which every rank takes its own path, and what a step costs.
 */
#include "model/cases.h"

#include "model/toy.h"
#include "support/allocations.h"
#include "support/census.h"
#include "support/numbers.h"

enum {
    MOST_GROUPS = 8,
    MOST_PASSES = 3, /* so that a sum over MOST_RANKS stays exact in bf16 */
    UPDATES = 3
};

static size_t draw_size(uint64_t *random, size_t most_bits)
{
    return number_draw(random, (size_t)2 << number_draw(random, most_bits));
}

static toy *random_model(const test_rank *self, shc_comm *comm, uint64_t random)
{
    static const shc_dtype dtypes[] = {SHC_BF16, SHC_BF16, SHC_F32, SHC_F32,
                                       SHC_F16,  SHC_F64,  SHC_I32, SHC_U8};
    bool mean_is_exact = (self->ranks & (self->ranks - 1)) == 0;
    shc_model_config config = toy_config();
    config.bucket_bytes = 1 + 64 * draw_size(&random, 14);
    config.parameter_persistence_elements = draw_size(&random, 12);
    config.model_persistence_elements = number_draw(&random, 2) ? SIZE_MAX : draw_size(&random, 13);
    config.gradient_op = number_draw(&random, 2) && mean_is_exact ? SHC_AVG : SHC_SUM;
    config.gradient_dtype = number_draw(&random, 2) ? SHC_F32 : SHC_DTYPE_DEFAULT;

    toy *net = toy_create(self, comm, config);
    for (size_t groups = 1 + number_draw(&random, MOST_GROUPS); groups > 0; groups--) {
        toy_add_group(net, number_draw(&random, 4) == 0 ? SHC_GROUP_CONTIGUOUS : 0);
    }
    for (size_t count = number_draw(&random, 4 * (size_t)net->groups); count > 0; count--) {
        int group = (int)number_draw(&random, (size_t)net->groups);
        shc_dtype dtype = dtypes[number_draw(&random, SHC_COUNT_OF(dtypes))];
        toy_add(net, group, dtype, draw_size(&random, 17));
    }
    toy_commit(net);
    return net;
}

/* Backward, forward, or shuffled. */
static void draw_order(uint64_t *random, int groups, int *order)
{
    size_t style = number_draw(random, 3);
    for (int i = 0; i < groups; i++) {
        size_t other = style == 0 ? 0 : style == 1 ? (size_t)i : number_draw(random, (size_t)i + 1);
        for (size_t at = (size_t)i; at > other; at--) {
            order[at] = order[at - 1];
        }
        order[other] = i;
    }
}

/* Every rank follows the path of every rank, for the reference, and walks only its own. */
static void follow_pass(toy *net, int rank, uint64_t random)
{
    int order[MOST_GROUPS] = {0};
    draw_order(&random, net->groups, order);
    size_t skip_in_4 = number_draw(&random, 3);
    for (int i = 0; i < net->groups; i++) {
        int ahead = (int)number_draw(&random, (size_t)net->groups);
        uint64_t skipped = number_draw(&random, 3) == 0 ? number_draw(&random, SIZE_MAX) : 0;
        if (number_draw(&random, 4) < skip_in_4) {
            continue;
        }
        toy_account(net, rank, order[i], random, skipped);
        if (rank == net->self->rank) {
            expect_ok(shc_model_acquire(net->model, order[i]));
            expect_ok(shc_model_prefetch(net->model, ahead));
            toy_read(net, order[i]);
            toy_submit(net, order[i], random, skipped);
            expect_ok(shc_model_release(net->model, order[i]));
        }
    }
}

static void train_randomly(toy *net, uint64_t seed)
{
    for (uint64_t update = 0; update < UPDATES; update++) {
        uint64_t random = number_hash(seed, update, 0);
        for (uint64_t pass = 0; pass < MOST_PASSES; pass++) {
            for (int rank = 0; rank < net->self->ranks; rank++) {
                /* A rank's number of passes holds for the update, and may be none. */
                if (pass < number_hash(seed, update, 1 + (uint64_t)rank) % (MOST_PASSES + 1)) {
                    follow_pass(net, rank, number_hash(random, pass, (uint64_t)rank));
                }
            }
            if (number_draw(&random, 4) == 0) {
                expect_ok(shc_model_finish_gradients(net->model));
            }
        }
        toy_step(net);
    }
    toy_read_all(net);
}

static void random_paths_through_random_models_match_the_reference(const test_rank *self)
{
    uint64_t models = (check_is_full() ? 640 : 32) / shc_max((size_t)self->ranks, 4);
    shc_comm *comm = rank_open(self, NULL);
    for (uint64_t i = 0; i < models; i++) {
        uint64_t seed = number_hash(i, self->layout->mask, 0);
        toy *net = random_model(self, comm, seed);
        train_randomly(net, seed);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static toy *layered_model(const test_rank *self, shc_comm *comm)
{
    shc_model_config config = toy_config();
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

static void a_repeated_step_allocates_nothing(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layered_model(self, comm);
    take_usual_step(net, 0);
    allocations before = allocations_so_far(self);
    for (uint64_t step = 1; step < 4; step++) {
        take_usual_step(net, step);
    }
    expect_equal(allocations_so_far(self).calls - before.calls, 0);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_leaves_nothing_behind(const test_rank *self)
{
    census before = census_take(self);
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layered_model(self, comm);
    take_usual_step(net, 0);
    expect_ok(shc_model_acquire(net->model, 0));
    toy_submit(net, 5, 0, 0);
    toy_destroy(net); /* in the middle of a step */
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
            train_randomly(net, seed);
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
    {CASE(random_paths_through_random_models_match_the_reference), .on = ON_ALL},
    {CASE(a_step_is_right_with_every_algorithm), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(a_repeated_step_allocates_nothing), .on = ON_EACH_TRANSPORT,
     .obstacle = allocations_obstacle},
    {CASE(a_model_leaves_nothing_behind), .on = ON_EACH_TRANSPORT},
    {CASE(threads_create_train_and_destroy_models_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {CASE(threads_use_a_communicator_and_its_models_at_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {0},
};
