/* Each policy, by the counters of a second step. Expected figures follow from the definitions. */
#include "model/cases.h"

#include <string.h>

#include "model/toy.h"

enum {
    LAYERS = 6,
    E = 192 * 64 /* the elements of a layer, which any number of ranks here divides evenly */
};

#define USUAL "012345543210" /* forward and backward */
#define LAYER_BYTES (E * sizeof(float))

static void walk(const toy *net, const char *path)
{
    for (; *path != '\0'; path++) {
        toy_read(net, *path - '0');
    }
}

typedef struct policy {
    size_t prefetch;
    size_t live;
    size_t reuse;
} policy;

typedef struct outcome {
    uint64_t misses;
    uint64_t prefetch_hits;
    uint64_t reuse_hits;
    uint64_t wasted;
    uint64_t peak_layers;
} outcome;

static toy *layers(const test_rank *self, shc_comm *comm, policy chosen)
{
    shc_model_config config = toy_config();
    config.prefetch_elements = chosen.prefetch;
    config.max_live_elements = chosen.live;
    config.max_reuse_elements = chosen.reuse;
    return toy_stack(self, comm, config, LAYERS, E);
}

/* The first step takes the usual path, with no order to go by. */
static void expect_outcome(const test_rank *self, shc_comm *comm, policy chosen, const char *path,
                           outcome wanted)
{
    toy *net = layers(self, comm, chosen);
    walk(net, USUAL);
    expect_equal(toy_counters(net).misses, strlen(USUAL));
    toy_step(net);
    walk(net, path);
    expect_ok(shc_model_begin_update(net->model));

    shc_model_counters got = toy_counters(net);
    rank_note("prefetch %zu, live %zu, reuse %zu on %s", chosen.prefetch, chosen.live, chosen.reuse,
              path);
    expect_equal(got.misses - strlen(USUAL), wanted.misses);
    expect_equal(got.prefetch_hits, wanted.prefetch_hits);
    expect_equal(got.reuse_hits, wanted.reuse_hits);
    expect_equal(got.wasted_gathers, wanted.wasted);
    expect_equal(got.peak_live_elements, wanted.peak_layers * E);
    expect_equal(got.live_elements, 0);
    expect_equal(got.gathers, got.misses + wanted.prefetch_hits + wanted.wasted);
    expect_equal(got.gathered_bytes, got.gathers * LAYER_BYTES);
    expect_equal(toy_info(net).buffer_bytes, wanted.peak_layers * LAYER_BYTES);
    size_t read_cache = layout_hosts(self->layout) > 1 ? 16 * MIB : 0;
    size_t least = toy_info(net).buffer_bytes + toy_info(net).shard_bytes + read_cache;
    expect(got.peak_bytes >= least && got.peak_bytes <= least + 4 * KIB, "the peak is wrong");
    expect_ok(shc_model_end_update(net->model));
    toy_destroy(net);
}

static void prefetch_reaches_as_far_as_it_is_told(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    expect_outcome(self, comm, (policy){0, SIZE_MAX, 0}, USUAL, (outcome){12, 0, 0, 0, 1});
    /* The last layer is wanted again at once, and so stays. */
    expect_outcome(self, comm, (policy){1, SIZE_MAX, 0}, USUAL, (outcome){0, 11, 1, 0, 2});
    expect_outcome(self, comm, (policy){E, SIZE_MAX, 0}, USUAL, (outcome){0, 11, 1, 0, 2});
    expect_outcome(self, comm, (policy){E + 1, SIZE_MAX, 0}, USUAL, (outcome){0, 11, 1, 0, 3});
    expect_outcome(self, comm, (policy){SIZE_MAX, SIZE_MAX, 0}, USUAL, (outcome){0, 6, 6, 0, 6});
    expect_ok(shc_comm_destroy(comm));
}

static void the_live_limit_holds_back_prefetch_but_never_a_demand(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    expect_outcome(self, comm, (policy){2 * E, 2 * E, 0}, USUAL, (outcome){0, 11, 1, 0, 2});
    expect_outcome(self, comm, (policy){2 * E, E - 1, 0}, USUAL, (outcome){11, 0, 1, 0, 1});

    toy *net = layers(self, comm, (policy){E, 0, 0});
    for (int group = 0; group < LAYERS; group++) {
        expect_ok(shc_model_acquire(net->model, group));
    }
    expect_equal(toy_counters(net).live_elements, LAYERS * E);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* Between the two uses of the last layers lie 0, 2, 4 and more layers. */
static void a_group_stays_if_its_next_use_is_within_the_reuse_distance(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    expect_outcome(self, comm, (policy){0, 0, 1}, USUAL, (outcome){11, 0, 1, 0, 1});
    expect_outcome(self, comm, (policy){0, 0, 2 * E}, USUAL, (outcome){11, 0, 1, 0, 1});
    expect_outcome(self, comm, (policy){0, 0, 2 * E + 1}, USUAL, (outcome){10, 0, 2, 0, 2});
    expect_outcome(self, comm, (policy){0, 0, SIZE_MAX}, USUAL, (outcome){6, 0, 6, 0, 6});
    expect_ok(shc_comm_destroy(comm));
}

static void a_rank_that_leaves_the_order_finds_back_into_it(const test_rank *self)
{
    const policy two_ahead = {2 * E, SIZE_MAX, 0};
    shc_comm *comm = rank_open(self, NULL);
    /* It skips a layer both ways; uses one out of turn; jumps far ahead; and stops early. */
    expect_outcome(self, comm, two_ahead, "0134554310", (outcome){0, 9, 1, 2, 3});
    expect_outcome(self, comm, two_ahead, "0120345543210", (outcome){1, 11, 1, 0, 3});
    expect_outcome(self, comm, two_ahead, "045543210", (outcome){2, 6, 1, 2, 3});
    expect_outcome(self, comm, two_ahead, "01", (outcome){0, 2, 0, 2, 3});
    /* It repeats two layers; and the whole forward pass. Two misses find the place again. */
    expect_outcome(self, comm, two_ahead, "01201345543210", (outcome){2, 11, 1, 1, 4});
    expect_outcome(self, comm, two_ahead, "012345" USUAL, (outcome){2, 14, 2, 0, 5});
    expect_ok(shc_comm_destroy(comm));
}

static void a_list_of_parameters_is_one_use_of_each_group(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layers(self, comm, (policy){0, 0, 2 * E + 1});
    for (int step = 0; step < 2; step++) {
        for (const char *path = USUAL; *path != '\0'; path++) {
            const int thrice[] = {*path - '0', *path - '0', *path - '0'};
            expect_ok(shc_model_acquire_parameters(net->model, thrice, 3));
            expect_ok(shc_model_release_parameters(net->model, thrice, 3));
        }
        toy_step(net);
    }
    expect_equal(toy_counters(net).reuse_hits, 2);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_prefetch_keeps_a_group_that_is_there_already(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layers(self, comm, (policy){0, 0, 0});
    expect_ok(shc_model_acquire(net->model, 3));
    expect_ok(shc_model_prefetch(net->model, 3));
    expect_ok(shc_model_release(net->model, 3));
    expect_ok(shc_model_rewind(net->model));
    uint64_t waited_ns = toy_counters(net).gather_wait_ns;
    toy_read(net, 3);
    expect_equal(toy_counters(net).gathers, 1);
    expect_equal(toy_counters(net).gather_wait_ns, waited_ns);
    expect_equal(toy_counters(net).live_elements, 0);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void inference_gets_prefetch_by_rewinding(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layers(self, comm, (policy){E, SIZE_MAX, 0});
    for (int token = 0; token < 2 + self->rank; token++) {
        toy_read_all(net);
        expect_ok(shc_model_rewind(net->model));
    }
    expect_equal(toy_counters(net).misses, LAYERS);
    expect_equal(toy_counters(net).prefetch_hits, LAYERS * (1 + self->rank));
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void waiting_for_a_slow_owner_is_counted(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = layers(self, comm, (policy){0, 0, 0});
    expect_ok(shc_model_begin_update(net->model));
    uint64_t before_ns = toy_counters(net).gather_wait_ns;
    if (self->rank != 0) {
        expect_ok(shc_model_end_update(net->model));
    }
    rank_meet(self);
    if (self->rank == 0) {
        rank_sleep_ms(20);
        expect_ok(shc_model_end_update(net->model));
    }
    toy_read(net, 0);
    expect(toy_counters(net).gather_wait_ns > before_ns, "no wait was counted");
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void persistence_trades_gathers_for_memory(const test_rank *self)
{
    static const size_t thresholds[] = {E - 1, E, E};
    static const size_t limits[] = {SIZE_MAX, SIZE_MAX, 2 * E + 1};
    static const size_t persistent[] = {0, LAYERS, 2};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(thresholds); i++) {
        shc_model_config config = toy_config();
        config.parameter_persistence_elements = thresholds[i];
        config.model_persistence_elements = limits[i];
        toy *net = toy_stack(self, comm, config, LAYERS, E);
        expect_equal(toy_counters(net).gathered_bytes, persistent[i] * LAYER_BYTES);
        expect_equal(toy_info(net).buffer_bytes, persistent[i] * LAYER_BYTES);
        walk(net, USUAL);
        expect_equal(toy_counters(net).gathers, 2 * (LAYERS - persistent[i]));
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static int is_named(void *names, const shc_parameter_info *parameter)
{
    return strstr(names, parameter->name) != NULL && parameter->elements == E;
}

static void the_caller_may_decide_what_persists(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.persistence_rule = is_named;
    config.persistence_context = "p1 p4 p5";
    config.model_persistence_elements = 2 * E;
    toy *net = toy_stack(self, comm, config, LAYERS, E);
    for (int p = 0; p < LAYERS; p++) {
        expect_equal(toy_parameter_info(net, p).residence == SHC_PERSISTENT, p == 1 || p == 4);
    }
    walk(net, USUAL);
    expect_equal(toy_counters(net).gathers, 8);
    toy_destroy(net);

    config.persistence_context = self->rank == 1 ? "p0" : "";
    net = toy_create(self, comm, config);
    toy_add(net, toy_add_group(net, 0), SHC_F32, E);
    expect_error(shc_model_commit(net->model), SHC_ERR_MISMATCH, "p0", "persistent");
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case policy_cases[] = {
    {CASE(prefetch_reaches_as_far_as_it_is_told), .on = ON_2 | ON_2X2},
    {CASE(the_live_limit_holds_back_prefetch_but_never_a_demand), .on = ON_2},
    {CASE(a_group_stays_if_its_next_use_is_within_the_reuse_distance), .on = ON_2},
    {CASE(a_rank_that_leaves_the_order_finds_back_into_it), .on = ON_2 | ON_2X2},
    {CASE(a_list_of_parameters_is_one_use_of_each_group), .on = ON_2},
    {CASE(a_prefetch_keeps_a_group_that_is_there_already), .on = ON_2},
    {CASE(inference_gets_prefetch_by_rewinding), .on = ON_EACH_TRANSPORT},
    {CASE(waiting_for_a_slow_owner_is_counted), .on = ON_2},
    {CASE(persistence_trades_gathers_for_memory), .on = ON_2},
    {CASE(the_caller_may_decide_what_persists), .on = ON_2},
    {0},
};
