/* shc_model_abort() from a second thread. The last rank stays away until the others have heard. */
#include "model/cases.h"

#include <sched.h>

#include "model/toy.h"

#define REASON "the loss is NaN"

enum {
    GROUPS = 4,
    ELEMENTS = 50021
};

typedef struct scene {
    toy *net;
    shc_status (*call)(const test_rank *self, toy *net); /* which waits for the last rank */
    bool has_absent_rank;
    unsigned delay_ms;
} scene;

static void expect_aborted(shc_status status)
{
    expect_error(status, SHC_ERR_ABORTED, "rank 0", REASON);
}

static void call_or_abort(const test_rank *self, void *argument)
{
    const scene *on = argument;
    if (self->strand == 0 && (self->rank != self->ranks - 1 || !on->has_absent_rank)) {
        expect_aborted(on->call(self, on->net));
    } else if (self->strand == 1 && self->rank == 0) {
        rank_sleep_ms(on->delay_ms);
        expect_ok(shc_model_abort(on->net->model, REASON));
    }
}

/* The model's parent must go on. */
static void play(const test_rank *self, shc_comm *parent, scene on)
{
    rank_meet(self);
    rank_run_strands(self, call_or_abort, &on);
    rank_meet(self);
    expect_aborted(shc_model_destroy(on.net->model));
    on.net->model = NULL;
    toy_destroy(on.net);

    int32_t sum = self->rank;
    expect_ok(shc_all_reduce(&sum, &sum, 1, SHC_I32, SHC_SUM, parent, NULL));
    expect_equal(sum, self->ranks * (self->ranks - 1) / 2);
}

/* Every other one has replicas, where the ranks allow, and so several communicators. */
static toy *small_buckets(const test_rank *self, shc_comm *comm, size_t number)
{
    shc_model_config config = toy_config();
    config.shard_ranks = number % 2 == 0 ? 0 : self->ranks % 2 == 0 ? 2 : 1;
    config.host_copy_bytes = number % 4 >= 2 ? MIB : 0;
    config.bucket_bytes = 1;
    return toy_stack(self, comm, config, GROUPS, ELEMENTS);
}

static shc_status finish_gradients(const test_rank *self, toy *net)
{
    (void)self;
    return shc_model_finish_gradients(net->model);
}

static shc_status begin_update(const test_rank *self, toy *net)
{
    (void)self;
    return shc_model_begin_update(net->model);
}

static shc_status submit(toy *net, int group)
{
    void *gradient = NULL;
    SHC_TRY(shc_model_gradient(net->model, group, &gradient));
    toy_fill(gradient, SHC_F32, ELEMENTS, 1);
    return shc_model_submit_gradients(net->model, group);
}

/* A rank holds only a few buckets, so this soon waits for room. */
static shc_status submit_for_ever(const test_rank *self, toy *net)
{
    (void)self;
    for (;;) {
        for (int group = GROUPS - 1; group >= 0; group--) {
            SHC_TRY(submit(net, group));
        }
    }
}

static void an_abort_ends_the_waits_of_a_model(const test_rank *self)
{
    shc_status (*const calls[])(const test_rank *, toy *) = {finish_gradients, begin_update,
                                                             submit_for_ever};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < 2 * SHC_COUNT_OF(calls); i++) {
        play(self, comm, (scene){small_buckets(self, comm, i), calls[i / 2], true, 20});
    }
    expect_ok(shc_comm_destroy(comm));
}

/* A gather that succeeds must be right, though the owners are failing or gone. */
static shc_status train_for_ever(const test_rank *self, toy *net)
{
    for (int group = self->rank % GROUPS;; group = (group + 1) % GROUPS) {
        const void *data = NULL;
        SHC_TRY(shc_model_prefetch(net->model, (group + 1) % GROUPS));
        SHC_TRY(shc_model_acquire(net->model, group));
        SHC_TRY(shc_model_data(net->model, group, &data));
        toy_expect(data, SHC_F32, 0, ELEMENTS, net->parameters[group].values, 0);
        SHC_TRY(submit(net, group));
        SHC_TRY(shc_model_release(net->model, group));
    }
}

static void a_gather_that_meets_an_abort_is_right_or_aborted(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (unsigned round = 0; round < (check_is_full() ? 60 : 4); round++) {
        play(self, comm,
             (scene){small_buckets(self, comm, round), train_for_ever, false, round * 13 % 50});
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_goes_on_when_its_parent_is_aborted(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = small_buckets(self, comm, 1);
    toy *declared = toy_create(self, comm, toy_config());
    expect_error(shc_model_abort(declared->model, REASON), SHC_ERR_STATE, "shc_model_abort");
    expect_error(shc_model_abort(NULL, REASON), SHC_ERR_ARGUMENT, "model");
    toy_destroy(declared);

    rank_meet(self);
    if (self->rank == 0) {
        expect_ok(shc_comm_abort(comm, REASON));
    }
    expect_aborted(shc_comm_destroy(comm));
    toy_backward(net, 0, 1);
    toy_step(net);
    toy_read_all(net);
    toy_destroy(net);
}

/* The abort is refused until the commit is over, and so never meets a half-built model. */
static void commit_or_abort(const test_rank *self, void *argument)
{
    toy *net = argument;
    if (self->strand == 0) {
        expect_ok(shc_model_commit(net->model));
    } else if (self->strand == 1) {
        while (shc_model_abort(net->model, REASON) == SHC_ERR_STATE) {
            sched_yield();
        }
    }
}

static void an_abort_waits_for_the_commit(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int i = 0; i < 20; i++) {
        toy *net = toy_create(self, comm, toy_config());
        toy_add(net, toy_add_group(net, 0), SHC_F32, ELEMENTS);
        rank_run_strands(self, commit_or_abort, net);
        expect_aborted(shc_model_destroy(net->model));
        net->model = NULL;
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

const rank_case model_abort_cases[] = {
    {CASE(an_abort_ends_the_waits_of_a_model), .on = ON_EACH_TRANSPORT},
    {CASE(a_gather_that_meets_an_abort_is_right_or_aborted), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL},
    {CASE(a_model_goes_on_when_its_parent_is_aborted), .on = ON_EACH_TRANSPORT},
    {CASE(an_abort_waits_for_the_commit), .on = ON_1},
    {0},
};
