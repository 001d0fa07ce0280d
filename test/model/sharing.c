/* Tied parameters and frozen ones. */
#include "model/cases.h"

#include "model/toy.h"

enum {
    ELEMENTS = 192 * 64, /* which any number of ranks here divides without padding */
    EMBEDDING = 0,       /* each is the number of a group, and of its parameter */
    LAYER = 1,
    HEAD = 2
};

#define GROUP_BYTES (ELEMENTS * sizeof(float))

static toy *language_model(const test_rank *self, shc_comm *comm)
{
    shc_model_config config = toy_config();
    config.bucket_bytes = 1;
    toy *net = toy_create(self, comm, config);
    toy_add(net, toy_add_group(net, 0), SHC_F32, ELEMENTS);
    toy_add(net, toy_add_group(net, 0), SHC_F32, ELEMENTS);
    toy_tie(net, toy_add_group(net, 0), EMBEDDING);
    toy_commit(net);
    return net;
}

static void a_tied_parameter_is_its_original_under_another_name(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = language_model(self, comm);
    shc_parameter_info info = toy_parameter_info(net, HEAD);
    expect(info.tied_to == EMBEDDING && info.group == HEAD && info.shape[0] == ELEMENTS,
           "a tied parameter is described wrongly");
    expect_equal(toy_parameter_info(net, EMBEDDING).tied_to, -1);
    expect_equal(toy_info(net).elements, 2 * ELEMENTS);

    const void *head = NULL;
    const void *embedding = NULL;
    expect_error(shc_model_data(net->model, HEAD, &head), SHC_ERR_STATE, "p2", "g2");
    expect_ok(shc_model_acquire(net->model, HEAD));
    expect_ok(shc_model_data(net->model, HEAD, &head));
    expect_ok(shc_model_data(net->model, EMBEDDING, &embedding));
    expect(head == embedding, "tied parameters have two copies");
    expect_error(shc_model_release(net->model, EMBEDDING), SHC_ERR_STATE, "g0");
    toy_read(net, EMBEDDING);
    toy_expect_values(net, HEAD);
    expect_ok(shc_model_release(net->model, HEAD));
    expect_equal(toy_parameter_info(net, HEAD).residence, SHC_SHARDED);
    expect_equal(toy_counters(net).gathers, 1);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void tied_gradients_add_up_and_travel_once(const test_rank *self)
{
    /* The groups that a step submits, and how many buckets that reduces. */
    static const char *const orders[] = {"210", "02", "2", "22", "2020"};
    static const int turns[] = {2, 2, 1, 2, 2};
    shc_comm *comm = rank_open(self, NULL);
    toy *net = language_model(self, comm);
    for (size_t step = 0; step < SHC_COUNT_OF(orders); step++) {
        uint64_t before = toy_counters(net).reduced_bytes;
        for (size_t i = 0; orders[step][i] != '\0'; i++) {
            toy_backward(net, orders[step][i] - '0', i);
        }
        toy_step(net);
        rank_note("order %s", orders[step]);
        expect_equal(toy_counters(net).reduced_bytes - before, turns[step] * GROUP_BYTES);
    }
    void *gradient = NULL;
    expect_ok(shc_model_gradient(net->model, HEAD, &gradient));
    expect_error(shc_model_begin_update(net->model), SHC_ERR_STATE, "g2", "lost");
    toy_backward(net, HEAD, 9);
    toy_step(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* As in ALBERT. */
static void layers_that_share_all_weights_need_three_layers_of_gradients(const test_rank *self)
{
    enum {
        LAYERS = 12,
        TENSORS = 4
    };
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    for (int layer = 0; layer < LAYERS; layer++) {
        toy_add_group(net, 0);
        for (int i = 0; i < TENSORS; i++) {
            (void)(layer == 0 ? toy_add(net, 0, SHC_F32, ELEMENTS) : toy_tie(net, layer, i));
        }
    }
    toy_commit(net);
    for (int last = 0; last <= 1; last++) { /* with the originals' own gradients, and without */
        for (int layer = LAYERS - 1; layer >= last; layer--) {
            toy_backward(net, layer, (uint64_t)layer);
        }
        toy_step(net);
    }
    expect_equal(toy_info(net).buffer_bytes, 3 * TENSORS * GROUP_BYTES);
    expect_equal(toy_counters(net).reduced_bytes, 2 * TENSORS * GROUP_BYTES);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* As with LoRA at stage 2: a large frozen weight, and a small one that is trained. */
static void a_frozen_parameter_costs_no_gradient_and_no_refresh(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.stage = 2;
    toy *net = toy_create(self, comm, config);
    toy_freeze(net, toy_add(net, toy_add_group(net, 0), SHC_F32, 10 * ELEMENTS));
    toy_add(net, 0, SHC_F32, ELEMENTS);
    toy_commit(net);
    void *gradient = NULL;
    expect_error(shc_model_gradient(net->model, 0, &gradient), SHC_ERR_ARGUMENT, "p0", "frozen");
    expect_equal(toy_parameter_info(net, 0).is_frozen, true);
    expect_equal(toy_info(net).spans, 1);
    expect_equal(toy_info(net).shard_bytes, 12 * GROUP_BYTES / (size_t)self->ranks);

    uint64_t before = toy_counters(net).gathered_bytes;
    toy_backward(net, 0, 0);
    expect_ok(shc_model_begin_update(net->model));
    toy_descend(net);
    expect_equal(toy_counters(net).gathered_bytes - before, GROUP_BYTES);
    expect_equal(toy_counters(net).reduced_bytes, GROUP_BYTES);
    toy_read_all(net);

    /* One rank writes to it, and all must see that. */
    expect_ok(shc_model_begin_update(net->model));
    if (self->rank == 0) {
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_parameter_span(net->model, 0, &span));
        toy_fill(span.data, SHC_F32, 1, -7);
    }
    expect_ok(shc_model_end_update(net->model));
    const void *data = NULL;
    expect_ok(shc_model_data(net->model, 0, &data));
    expect_equal(toy_load(data, 0, SHC_F32), -7);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_contiguous_group_cannot_be_frozen_in_part(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add(net, toy_add_group(net, SHC_GROUP_CONTIGUOUS), SHC_F32, 100);
    toy_freeze(net, toy_add(net, 0, SHC_F32, 100));
    expect_error(shc_model_commit(net->model), SHC_ERR_ARGUMENT, "g0", "p0", "p1");
    toy_freeze(net, 0);
    toy_commit(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void ranks_that_freeze_or_tie_differently_fail_at_commit(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int ties = 0; ties < 2; ties++) {
        toy *net = toy_create(self, comm, toy_config());
        toy_add(net, toy_add_group(net, 0), SHC_F32, 100);
        if (ties && self->rank == 1) {
            toy_tie(net, 0, 0);
        } else if (toy_add(net, 0, SHC_F32, 100) && self->rank == 1) {
            toy_freeze(net, 1);
        }
        expect_error(shc_model_commit(net->model), SHC_ERR_MISMATCH, ties ? "tied" : "frozen");
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

const rank_case sharing_cases[] = {
    {CASE(a_tied_parameter_is_its_original_under_another_name), .on = ON_EACH_TRANSPORT},
    {CASE(tied_gradients_add_up_and_travel_once), .on = ON_EACH_TRANSPORT},
    {CASE(layers_that_share_all_weights_need_three_layers_of_gradients), .on = ON_2},
    {CASE(a_frozen_parameter_costs_no_gradient_and_no_refresh), .on = ON_EACH_TRANSPORT},
    {CASE(a_contiguous_group_cannot_be_frozen_in_part), .on = ON_2},
    {CASE(ranks_that_freeze_or_tie_differently_fail_at_commit), .on = ON_2},
    {0},
};
