/* Where parameters lie: alignment, padding, odd shapes and persistence. */
#include "model/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/toy.h"
#include "support/numbers.h"

/* Three groups of odd sizes and mixed dtypes, in which the parameters of up to 5 elements persist.
 */
static toy *odd_model(const test_rank *self, shc_comm *comm)
{
    static const size_t sizes[] = {3, 1, 1001, 129, 7, 4097, 5, 255};
    shc_model_config config = toy_config();
    config.parameter_persistence_elements = 5;
    toy *net = toy_create(self, comm, config);
    for (size_t i = 0; i < 3 * SHC_COUNT_OF(sizes); i++) {
        int group = i % 8 == 0 ? toy_add_group(net, 0) : net->groups - 1;
        toy_add(net, group, i < 8 ? SHC_BF16 : (shc_dtype)(SHC_F32 + (i + i / 16) % 8),
                sizes[i % 8]);
    }
    toy_commit(net);
    return net;
}

/* Runs a step in which every rank submits every group, and reads all before and after. */
static void train_once(toy *net)
{
    toy_read_all(net);
    for (int group = net->groups - 1; group >= 0; group--) {
        toy_backward(net, group, 1);
    }
    toy_step(net);
    toy_read_all(net);
}

/* DeepSpeed 2700. toy.c checks the address of every view that it touches. */
static void views_are_aligned_for_odd_sizes_and_mixed_dtypes(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = odd_model(self, comm);
    expect_ok(shc_comm_destroy(comm)); /* the model has its own by now */
    train_once(net);
    toy_destroy(net);
}

/* Counts the owned elements that are not 0 on all ranks, and then sets every one to 1. */
static size_t count_and_scribble(const toy *net)
{
    size_t count = 0;
    for (int i = 0; i < toy_info(net).spans; i++) {
        shc_span span = SHC_SPAN_INIT;
        expect_ok(shc_model_span(net->model, i, &span));
        void *data = rank_download(span.data, span.elements * shc_dtype_size(span.dtype));
        for (size_t at = 0; at < span.elements; at++) {
            count += number_load(data, at, span.dtype) != 0;
        }
        free(data);
        toy_fill(span.data, span.dtype, span.elements, 1);
    }
    return rank_sum(net->self, count);
}

static const unsigned char *address_of(const toy *net, int parameter)
{
    const void *data = NULL;
    expect_ok(shc_model_data(net->model, parameter, &data));
    return data;
}

/* Both are resident bf16 parameters, and `next` must lie at the first boundary after the other. */
static void expect_zeros_between(const toy *net, int parameter, int next)
{
    size_t bytes = 2 * net->parameters[parameter].elements;
    const unsigned char *data = address_of(net, parameter);
    expect_equal(address_of(net, next) - data, shc_round_up(bytes, SHC_VIEW_ALIGNMENT));
    toy_expect(data + bytes, SHC_U8, 0, shc_round_up(bytes, SHC_VIEW_ALIGNMENT) - bytes,
               (const double[TOY_PERIOD]){0}, 0);
}

static void padding_is_zero_whatever_an_optimizer_writes(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = odd_model(self, comm);
    size_t float_elements = 0;
    for (const toy_parameter *p = net->parameters; p < net->parameters + net->count; p++) {
        float_elements += number_precision(p->dtype) > 0 ? p->elements : 0;
    }
    for (int update = 0; update < 2; update++) {
        expect_ok(shc_model_begin_update(net->model));
        expect_equal(count_and_scribble(net), float_elements);
        expect_ok(shc_model_end_update(net->model));
    }
    expect_ok(shc_model_acquire(net->model, 0));
    expect_zeros_between(net, 0, 1); /* persistent */
    expect_zeros_between(net, 2, 3);
    expect_zeros_between(net, 3, 4);
    expect_ok(shc_model_release(net->model, 0));
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void every_element_has_one_owner(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = odd_model(self, comm);
    expect_ok(shc_model_begin_update(net->model));
    for (int i = 0; i < net->count; i++) {
        shc_span own = SHC_SPAN_INIT;
        shc_span all[MOST_RANKS];
        expect_ok(shc_model_parameter_span(net->model, i, &own));
        rank_exchange(self, &own, all, sizeof own);
        size_t covered = 0;
        for (int rank = 0; rank < self->ranks; rank++) {
            expect(all[rank].elements == 0 || all[rank].first == covered, "p%d has a gap", i);
            covered += all[rank].elements;
        }
        expect_equal(covered, net->parameters[i].elements);
    }
    expect_ok(shc_model_end_update(net->model));
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* PyTorch 121509 */
static void few_elements_make_an_exact_round_trip(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (size_t elements = 1; elements <= 10; elements += 3) {
        toy *net = toy_stack(self, comm, toy_config(), 1, elements);
        toy_read_all(net);
        toy_backward(net, 0, 1);
        expect_ok(shc_model_begin_update(net->model));
        toy_expect_gradients(net);
        expect_equal(count_and_scribble(net), elements);
        expect_ok(shc_model_end_update(net->model));
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* DeepSpeed 8375 */
static void empty_parameters_and_scalars_keep_their_shapes(const test_rank *self)
{
    static const size_t empty[] = {0, 8};
    static const size_t deep[SHC_MAX_DIMENSIONS] = {2, 1, 3, 1, 2, 1, 1, 5};
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add_shaped(net, toy_add_group(net, 0), SHC_BF16, 2, empty);
    toy_add_group(net, 0);
    toy_add_shaped(net, toy_add_group(net, 0), SHC_F32, 0, NULL);
    toy_add_shaped(net, 2, SHC_F32, 2, empty);
    toy_add_shaped(net, 2, SHC_F32, SHC_MAX_DIMENSIONS, deep);
    toy_commit(net);
    train_once(net);

    shc_parameter_info info = toy_parameter_info(net, 0);
    expect(info.dimensions == 2 && info.shape[0] == 0 && info.shape[1] == 8 && info.elements == 0,
           "(0, 8) has lost its shape");
    info = toy_parameter_info(net, 1);
    expect(info.dimensions == 0 && info.elements == 1, "a scalar has lost its shape");
    info = toy_parameter_info(net, 3);
    expect_equal(info.residence, SHC_SHARDED);
    expect(memcmp(info.shape, deep, sizeof deep) == 0 && info.elements == 60 && info.group == 2 &&
               info.dtype == SHC_F32 && strcmp(info.name, "p3") == 0,
           "a sharded parameter is described wrongly");
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void a_model_may_be_empty(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int groups = 0; groups < 2; groups++) {
        toy *net = toy_create(self, comm, toy_config());
        if (groups > 0) {
            toy_add_group(net, 0);
        }
        toy_commit(net);
        train_once(net);
        expect_equal(toy_info(net).elements, 0);
        expect_equal(toy_info(net).version, 2);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* DeepSpeed 6719: a persistent parameter is resident before the first step. */
static void parameters_start_as_zeros_and_persistent_ones_never_move(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.parameter_persistence_elements = 1000;
    toy *net = toy_create(self, comm, config);
    toy_add(net, toy_add_group(net, 0), SHC_BF16, 768);
    toy_add(net, 0, SHC_BF16, 5000);
    expect_ok(shc_model_commit(net->model));
    const unsigned char *first = address_of(net, 0);
    for (int step = 0; step < 3; step++) {
        toy_expect_values(net, 0);
        train_once(net);
        expect(address_of(net, 0) == first, "a persistent parameter has moved");
        expect_equal(toy_parameter_info(net, 0).residence, SHC_PERSISTENT);
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* `expected` has a letter for each parameter: P if it persists. */
static void expect_persistent(toy *net, const char *expected)
{
    size_t elements = 0;
    int count = 0;
    toy_commit(net);
    for (int i = 0; i < net->count; i++) {
        bool persists = expected[i] == 'P';
        rank_note("p%d of %s", i, expected);
        expect_equal(toy_parameter_info(net, i).residence, persists ? SHC_PERSISTENT : SHC_SHARDED);
        elements += persists ? net->parameters[i].elements : 0;
        count += persists;
    }
    expect_equal(toy_info(net).persistent_elements, elements);
    expect_equal(toy_info(net).persistent_parameters, count);
    train_once(net);
    toy_destroy(net);
}

static void both_thresholds_decide_what_persists(const test_rank *self)
{
    static const size_t sizes[] = {100, 101, 99, 60, 51, 1};
    static const size_t limits[] = {SIZE_MAX, 250, 0};
    static const char *const outcomes[] = {"P-PPPP", "P-P-P-", "------"};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(limits); i++) {
        shc_model_config config = toy_config();
        config.parameter_persistence_elements = 100;
        config.model_persistence_elements = limits[i];
        toy *net = toy_create(self, comm, config);
        for (size_t at = 0; at < SHC_COUNT_OF(sizes); at++) {
            toy_add(net, at % 2 ? net->groups - 1 : toy_add_group(net, 0), SHC_F16, sizes[at]);
        }
        expect_persistent(net, outcomes[i]);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* ColossalAI 1092 */
static void a_contiguous_group_is_in_order_and_persists_whole_or_not_at_all(const test_rank *self)
{
    /* One is too large; all fit; each would fit, but together they pass the model's limit. */
    static const size_t sizes[3][3] = {{10, 500, 20}, {100, 3, 50}, {40, 40, 40}};
    shc_comm *comm = rank_open(self, NULL);
    shc_model_config config = toy_config();
    config.parameter_persistence_elements = 100;
    config.model_persistence_elements = 250;
    for (int pass = 0; pass < 2; pass++) {
        toy *net = toy_create(self, comm, config);
        for (int i = 0; i < 9; i++) {
            int group = i % 3 == 0 ? toy_add_group(net, SHC_GROUP_CONTIGUOUS) : i / 3;
            toy_add(net, group, SHC_BF16, sizes[group][i % 3]);
        }
        if (pass == 0) {
            expect_persistent(net, "---PPP---");
            continue;
        }
        toy_commit(net);
        for (int group = 0; group < 3; group++) {
            expect_ok(shc_model_acquire(net->model, group));
            expect_zeros_between(net, 3 * group, 3 * group + 1);
            expect_zeros_between(net, 3 * group + 1, 3 * group + 2);
            expect_ok(shc_model_release(net->model, group));
        }
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* `shapes` ends with {0}. One with no second extent is a vector. */
static void declare_layer(shc_model *model, const char *name, const size_t (*shapes)[2])
{
    int group = 0;
    expect_ok(shc_model_add_group(model, name, 0, &group));
    for (int i = 0; shapes[i][0] != 0; i++) {
        char full_name[32];
        snprintf(full_name, sizeof full_name, "%s.%d", name, i);
        expect_ok(shc_model_add_parameter(model, group, full_name, SHC_BF16, shapes[i][1] ? 2 : 1,
                                          shapes[i], NULL));
    }
}

/* With the default threshold: the biases and layer norms, 12 x 9,984 + 1,536 elements. */
static void gpt2_has_98_persistent_tensors_of_121344_elements(const test_rank *self)
{
    static const size_t embeddings[][2] = {{50257, 768}, {1024, 768}, {0}};
    static const size_t block[][2] = {{768},       {768}, {768, 2304}, {2304},      {768, 768},
                                      {768},       {768}, {768},       {768, 3072}, {3072},
                                      {3072, 768}, {768}, {0}};
    static const size_t final_norm[][2] = {{768}, {768}, {0}};
    shc_comm *comm = rank_open(self, NULL);
    shc_model *model = NULL;
    expect_ok(shc_model_create(comm, NULL, &model));
    declare_layer(model, "embeddings", embeddings);
    for (int layer = 0; layer < 12; layer++) {
        char name[16];
        snprintf(name, sizeof name, "h.%d", layer);
        declare_layer(model, name, block);
    }
    declare_layer(model, "ln_f", final_norm);
    expect_ok(shc_model_commit(model));

    shc_model_info info = SHC_MODEL_INFO_INIT;
    expect_ok(shc_model_describe(model, &info));
    expect_equal(info.parameters, 148);
    expect_equal(info.elements, 124439808);
    expect_equal(info.persistent_parameters, 98);
    expect_equal(info.persistent_elements, 121344);
    size_t equal_share = (2 + 4) * info.elements / (size_t)self->ranks; /* values and gradients */
    expect(info.shard_bytes >= equal_share && info.shard_bytes <= equal_share + MIB,
           "the shards take %zu bytes, for a share of %zu", info.shard_bytes, equal_share);
    expect_ok(shc_model_destroy(model));
    expect_ok(shc_comm_destroy(comm));
}

const rank_case layout_cases[] = {
    {CASE(views_are_aligned_for_odd_sizes_and_mixed_dtypes), .on = ON_ALL},
    {CASE(padding_is_zero_whatever_an_optimizer_writes), .on = ON_1 | ON_7 | ON_3_1_2},
    {CASE(every_element_has_one_owner), .on = ON_1 | ON_7 | ON_3_1_2},
    {CASE(few_elements_make_an_exact_round_trip), .on = ON_7 | ON_2X2},
    {CASE(empty_parameters_and_scalars_keep_their_shapes), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(a_model_may_be_empty), .on = ON_1 | ON_EACH_TRANSPORT},
    {CASE(parameters_start_as_zeros_and_persistent_ones_never_move), .on = ON_EACH_TRANSPORT},
    {CASE(both_thresholds_decide_what_persists), .on = ON_EACH_TRANSPORT},
    {CASE(a_contiguous_group_is_in_order_and_persists_whole_or_not_at_all), .on = ON_3},
    {CASE(gpt2_has_98_persistent_tensors_of_121344_elements), .on = ON_3},
    {0},
};
