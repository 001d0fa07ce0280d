/* Random models, configs and policies, on which every rank takes its own path. Every factor is a
 * power of two, so the results must equal the unsharded reference exactly. */
#include "model/random.h"

#include <math.h>
#include <stdlib.h>

#include "model/cases.h"
#include "support/numbers.h"

enum {
    MOST_GROUPS = 8,
    MOST_PASSES = 3, /* so that a sum over MOST_RANKS stays exact in bf16 */
    UPDATES = 4
};

#define PICK(random, ...) \
    ((const int[]){__VA_ARGS__})[number_draw(random, SHC_COUNT_OF(((const int[]){__VA_ARGS__})))]

static size_t draw_size(uint64_t *random, size_t most_bits)
{
    return number_draw(random, (size_t)2 << number_draw(random, most_bits));
}

static int has_odd_size(void *context, const shc_parameter_info *parameter)
{
    (void)context;
    return parameter->elements % 2 == 1;
}

static shc_model_config random_config(const test_rank *self, uint64_t *random)
{
    bool mean_is_exact = (self->ranks & (self->ranks - 1)) == 0;
    shc_model_config config = toy_config();
    config.stage = PICK(random, 0, 1, 2, 3, 3, 3);
    config.shard_ranks = PICK(random, 0, 0, 1, 2, 3, 4, 8);
    if (config.shard_ranks > 0 && self->ranks % config.shard_ranks != 0) {
        config.shard_ranks = 0;
    }
    config.gradient_op = number_draw(random, 2) && mean_is_exact ? SHC_AVG : SHC_SUM;
    config.accumulation_steps = PICK(random, 1, 2, 4);
    config.gradient_dtype = PICK(random, SHC_F32, SHC_F32, SHC_DTYPE_DEFAULT, SHC_BF16);
    config.communication_dtype = PICK(random, SHC_DTYPE_DEFAULT, SHC_F32, SHC_BF16, SHC_F16);
    config.overlaps = PICK(random, true, true, false);
    config.bucket_bytes = 1 + 64 * draw_size(random, 14);
    config.bucket_elements = number_draw(random, 2) ? SIZE_MAX : draw_size(random, 17);
    config.predivide_factor = PICK(random, 1, 4);
    config.loss_scale = PICK(random, 1, 8);
    config.loss_scale_window = PICK(random, 0, 2);
    config.parameter_persistence_elements = draw_size(random, 12);
    config.model_persistence_elements = number_draw(random, 2) ? SIZE_MAX : draw_size(random, 13);
    config.persistence_rule = number_draw(random, 6) == 0 ? has_odd_size : NULL;
    config.max_gradient_norm = PICK(random, 0, 1e9); /* measured, but never reached */
    config.host_copy_bytes = number_draw(random, 2) ? 0 : 64 * draw_size(random, 15);

    uint64_t own = number_hash(*random, (uint64_t)self->rank, 0); /* ranks may differ in these */
    config.prefetch_elements = draw_size(&own, 19);
    config.max_live_elements = number_draw(&own, 2) ? SIZE_MAX : draw_size(&own, 18);
    config.max_reuse_elements = draw_size(&own, 19);
    return config;
}

toy *random_model(const test_rank *self, shc_comm *comm, uint64_t seed)
{
    uint64_t *random = &seed;
    toy *net = toy_create(self, comm, random_config(self, random));
    net->adds_gradients = number_hash(*random, (uint64_t)self->rank, 1) % 4 == 0;
    bool is_contiguous[MOST_GROUPS] = {0};
    for (size_t groups = 1 + number_draw(random, MOST_GROUPS); groups > 0; groups--) {
        is_contiguous[net->groups] = number_draw(random, 4) == 0;
        toy_add_group(net, is_contiguous[net->groups] ? SHC_GROUP_CONTIGUOUS : 0);
    }
    for (size_t count = number_draw(random, 4 * (size_t)net->groups); count > 0; count--) {
        int group = (int)number_draw(random, (size_t)net->groups);
        if (net->count > 0 && number_draw(random, 6) == 0) {
            toy_tie(net, group, (int)number_draw(random, (size_t)net->count));
            continue;
        }
        shc_dtype dtype =
            PICK(random, SHC_BF16, SHC_BF16, SHC_F32, SHC_F32, SHC_F16, SHC_F64, SHC_I32, SHC_U8);
        int parameter = toy_add(net, group, dtype, draw_size(random, 17));
        if (number_draw(random, 6) == 0 && !is_contiguous[group]) {
            toy_freeze(net, parameter);
        }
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

static void read_slice(const toy *net, uint64_t *random)
{
    int parameter = (int)number_draw(random, (size_t)net->count);
    const toy_parameter *about = &net->parameters[parameter];
    shc_parameter_slice slice = {.parameter = parameter, .dtype = about->dtype};
    slice.first = number_draw(random, about->elements + 1);
    slice.count = slice.destination_elements =
        number_draw(random, shc_min(about->elements - slice.first, 3000) + 1);
    slice.destination = gpu_allocate(slice.count * shc_dtype_size(slice.dtype));
    expect_ok(shc_model_gather_slices(net->model, &slice, 1));
    rank_note("a slice of p%d", parameter);
    toy_expect(slice.destination, slice.dtype, slice.first, slice.count,
               net->parameters[about->original].values, 0);
    gpu_free(slice.destination);
}

static void read_some_parameters(const toy *net, uint64_t *random)
{
    int parameters[3];
    for (size_t i = 0; i < SHC_COUNT_OF(parameters); i++) {
        parameters[i] = (int)number_draw(random, (size_t)net->count);
    }
    expect_ok(shc_model_acquire_parameters(net->model, parameters, SHC_COUNT_OF(parameters)));
    for (size_t i = 0; i < SHC_COUNT_OF(parameters); i++) {
        toy_expect_values(net, parameters[i]);
    }
    expect_ok(shc_model_release_parameters(net->model, parameters, SHC_COUNT_OF(parameters)));
}

/* What a rank may do at any time, with no other knowing. */
static void stray(const toy *net, uint64_t random)
{
    switch (net->count > 0 ? number_draw(&random, 12) : 0) {
    case 0:
    case 1:
        expect_ok(shc_model_prefetch(net->model, (int)number_draw(&random, (size_t)net->groups)));
        break;
    case 2:
        read_slice(net, &random);
        break;
    case 3:
        read_some_parameters(net, &random);
        break;
    case 4:
        toy_read_all(net); /* a forward pass of its own */
        break;
    case 5:
        expect_ok(shc_model_rewind(net->model));
        break;
    default:
        break;
    }
}

/* Every rank follows the path of every rank, for the reference, and walks only its own. */
static void follow_pass(toy *net, int rank, uint64_t random)
{
    int order[MOST_GROUPS] = {0};
    draw_order(&random, net->groups, order);
    size_t skip_in_4 = number_draw(&random, 3);
    for (int i = 0; i < net->groups; i++) {
        uint64_t skipped = number_draw(&random, 3) == 0 ? number_draw(&random, SIZE_MAX) : 0;
        if (number_draw(&random, 4) < skip_in_4) {
            continue;
        }
        toy_account(net, rank, order[i], random, skipped);
        if (rank == net->self->rank) {
            expect_ok(shc_model_acquire(net->model, order[i]));
            stray(net, number_hash(random, 1, 0));
            toy_read(net, order[i]);
            toy_submit(net, order[i], random, skipped);
            expect_ok(shc_model_release(net->model, order[i]));
            stray(net, number_hash(random, 2, 0));
        }
    }
}

static void expect_measures(const toy *net)
{
    int unused = 0;
    for (int i = 0; i < net->count; i++) {
        const toy_parameter *parameter = &net->parameters[i];
        unused += parameter->original == i && !parameter->is_frozen && !parameter->has_gradient;
    }
    shc_gradient_info info = SHC_GRADIENT_INFO_INIT;
    expect_ok(shc_model_measure_gradients(net->model, &info));
    expect(fabs(info.norm - toy_norm(net)) <= 1e-12 * info.norm, "the norm is %.17g, and not %.17g",
           info.norm, toy_norm(net));
    expect_equal(info.unused_parameters, unused);
    expect_equal(info.has_overflow, false);
}

/* Steps come in pairs with the same paths, so that the policies are right as often as wrong. */
void random_training(toy *net, uint64_t seed)
{
    for (uint64_t update = 0; update < UPDATES; update++) {
        uint64_t paths = number_hash(seed, update / 2, 0);
        uint64_t random = paths;
        for (uint64_t pass = 0; pass < MOST_PASSES; pass++) {
            for (int rank = 0; rank < net->self->ranks; rank++) {
                /* A rank's number of passes holds for the update, and may be none. */
                if (pass < number_hash(paths, 0, 1 + (uint64_t)rank) % (MOST_PASSES + 1)) {
                    follow_pass(net, rank, number_hash(random, pass, (uint64_t)rank));
                }
            }
            if (number_hash(paths, pass, 100 + (uint64_t)net->self->rank) % 2 == 0) {
                expect_ok(shc_model_end_pass(net->model));
            }
            if (number_draw(&random, 4) == 0) {
                expect_ok(shc_model_finish_gradients(net->model));
            }
        }
        expect_ok(shc_model_begin_update(net->model));
        toy_expect_gradients(net);
        expect_measures(net);
        toy_descend(net);
    }
    toy_read_all(net);
}

static void random_paths_through_random_models_match_the_reference(const test_rank *self)
{
    uint64_t models = (check_is_full() ? 1280 : 64) / shc_max((size_t)self->ranks, 4);
    shc_comm *comm = rank_open(self, NULL);
    const char *only = getenv("CHECK_MODEL");
    for (uint64_t i = 0; i < models; i++) {
        if (only != NULL && strtoull(only, NULL, 10) != i) {
            continue;
        }
        rank_name_round("CHECK_MODEL", i);
        uint64_t seed = number_hash(i, self->layout->mask, 0);
        toy *net = random_model(self, comm, seed);
        random_training(net, seed);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

const rank_case random_model_cases[] = {
    {CASE(random_paths_through_random_models_match_the_reference),
     .on = ON_1 | ON_2 | ON_7 | ON_EACH_TRANSPORT | ON_2X2 | ON_4X8, .full_on = ON_ALL},
    {0},
};
