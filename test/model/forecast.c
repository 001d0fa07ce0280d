/* A forecast gives the very counters that real steps do. */
#include "model/forecast.h"

#include <stdio.h>

#include "engine/open.h"
#include "model/cases.h"
#include "model/choices.h"
#include "model/persistence.h"
#include "support/numbers.h"

enum {
    GROUPS = 9,
    REAL_STEPS = 3 /* one more than a forecast rehearses */
};

/* A model, and the same declaration for the forecast. */
typedef struct twins {
    shc_model *model;
    shc_declaration declaration;
} twins;

static size_t draw_from(uint64_t *random, const size_t *choices, size_t count)
{
    return choices[number_draw(random, count)];
}

#define DRAW(random, ...) \
    draw_from(random, (const size_t[]){__VA_ARGS__}, SHC_COUNT_OF(((const size_t[]){__VA_ARGS__})))

/* Half are of stage 3, which has the most to decide. */
static shc_model_config draw_config(uint64_t *random, int round, int ranks)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.stage = round % 2 == 0 ? 3 : round / 2 % 3;
    config.shard_ranks = (int)DRAW(random, 0, 0, ranks % 2 == 0 ? (size_t)ranks / 2 : 1);
    config.accumulation_steps = (int)DRAW(random, 1, 2, 3);
    config.gradient_dtype = (shc_dtype)DRAW(random, SHC_F32, SHC_DTYPE_DEFAULT);
    config.communication_dtype = (shc_dtype)DRAW(random, SHC_DTYPE_DEFAULT, SHC_F32, SHC_BF16);
    config.overlaps = (int)DRAW(random, 0, 1, 1);
    config.bucket_bytes = DRAW(random, 1, 20000, 60000, SIZE_MAX);
    config.parameter_persistence_elements = DRAW(random, 0, 100, 3000);
    config.prefetch_elements = DRAW(random, 0, 8000, SIZE_MAX);
    config.max_live_elements = DRAW(random, 15000, SIZE_MAX);
    config.max_reuse_elements = DRAW(random, 0, 20000, SIZE_MAX);
    return config;
}

static void add_parameter(twins *pair, int group, uint64_t *random)
{
    char name[16];
    int number = pair->declaration.parameter_count;
    snprintf(name, sizeof name, "p%d", number);
    shc_dtype dtype = (shc_dtype)DRAW(random, SHC_BF16, SHC_BF16, SHC_BF16, SHC_F32, SHC_I32);
    size_t elements = DRAW(random, 3, 100, 2500, 4001, 9000);
    expect_ok(shc_model_add_parameter(pair->model, group, name, dtype, 1, &elements, NULL));
    expect_ok(shc_declare_parameter(&pair->declaration, group, name, dtype, 1, &elements));
}

static twins declare(shc_comm *comm, int ranks, shc_model_config config, uint64_t *random)
{
    twins pair = {0};
    expect_ok(shc_model_create(comm, &config, &pair.model));
    expect_ok(shc_choices_read(&config, ranks, &pair.declaration.config));
    for (int group = 0; group < GROUPS; group++) {
        char name[16];
        snprintf(name, sizeof name, "g%d", group);
        expect_ok(shc_model_add_group(pair.model, name, 0, NULL));
        expect_ok(shc_declare_group(&pair.declaration, name, 0));
        for (size_t left = DRAW(random, 1, 2, 3); left > 0; left--) {
            add_parameter(&pair, group, random);
        }
    }
    expect_ok(shc_model_commit(pair.model));
    shc_persistence_decide(&pair.declaration);
    return pair;
}

static void run_pass(const twins *pair)
{
    const shc_parameter *parameters = pair->declaration.parameters;
    for (int group = 0; group < GROUPS; group++) {
        expect_ok(shc_model_acquire(pair->model, group));
        expect_ok(shc_model_release(pair->model, group));
    }
    for (int group = GROUPS - 1; group >= 0; group--) {
        expect_ok(shc_model_acquire(pair->model, group));
        for (int p = pair->declaration.groups[group].first_parameter; p >= 0;
             p = parameters[p].next_in_group) {
            void *gradient;
            expect_ok(parameters[p].is_frozen ? SHC_OK
                                              : shc_model_gradient(pair->model, p, &gradient));
        }
        expect_ok(shc_model_submit_gradients(pair->model, group));
        expect_ok(shc_model_release(pair->model, group));
    }
}

/* The counters before and after the last step. They are read in updates, when nothing moves. */
typedef struct readings {
    shc_model_counters before;
    shc_model_counters after;
} readings;

static readings run_steps(const test_rank *self, const twins *pair)
{
    readings real = {.after = SHC_MODEL_COUNTERS_INIT};
    for (int step = 0; step < REAL_STEPS; step++) {
        for (int pass = 0; pass < pair->declaration.config.accumulation_steps; pass++) {
            run_pass(pair);
        }
        expect_ok(shc_model_begin_update(pair->model));
        real.before = real.after;
        expect_ok(shc_model_read_counters(pair->model, &real.after));
        rank_meet(self); /* or a host-mate's next step could make this rank fetch before that */
        expect_ok(shc_model_end_update(pair->model));
    }
    return real;
}

#define GROWTH(real, field) ((real)->after.field - (real)->before.field)

static bool is_local_partner(const test_rank *self, int shard_ranks, int rank)
{
    return rank / shard_ranks == self->rank / shard_ranks &&
           layout_host_of(self->layout, rank) == layout_host_of(self->layout, self->rank);
}

/* Over the ranks of this host that are in this replica. */
static uint64_t sum_locally(const test_rank *self, int shard_ranks, uint64_t own)
{
    uint64_t all[MOST_RANKS];
    uint64_t sum = 0;
    rank_exchange(self, &own, all, sizeof own);
    for (int rank = 0; rank < self->ranks; rank++) {
        sum += is_local_partner(self, shard_ranks, rank) ? all[rank] : 0;
    }
    return sum;
}

static void expect_same(const shc_model_counters *foreseen, const readings *real)
{
    expect_equal(foreseen->gathers, GROWTH(real, gathers));
    expect_equal(foreseen->misses, GROWTH(real, misses));
    expect_equal(foreseen->prefetch_hits, GROWTH(real, prefetch_hits));
    expect_equal(foreseen->reuse_hits, GROWTH(real, reuse_hits));
    expect_equal(foreseen->bucket_turns, GROWTH(real, bucket_turns));
    expect_equal(foreseen->reduced_bytes, GROWTH(real, reduced_bytes));
    expect_equal(foreseen->peak_live_elements, real->after.peak_live_elements);
    expect_equal(foreseen->peak_bytes, real->after.peak_bytes);
}

static void compare(const test_rank *self, shc_comm *comm, shc_model_config config,
                    uint64_t *random)
{
    twins pair = declare(comm, self->ranks, config, random);
    readings real = run_steps(self, &pair);
    expect_ok(shc_model_destroy(pair.model));

    int shard_ranks = pair.declaration.config.shard_ranks;
    uint64_t locals = sum_locally(self, shard_ranks, 1);
    shc_replica_site site = {(int)locals, (int)locals < shard_ranks, shc_comm_settings(comm)};
    shc_layout layout = {0};
    shc_forecast forecast;
    expect_ok(shc_layout_build(&layout, &pair.declaration, layout_hosts(self->layout) > 1));
    expect_ok(shc_forecast_step(&pair.declaration, &layout, &site, &forecast));
    shc_layout_free(&layout);
    shc_declaration_free(&pair.declaration);

    expect_same(&forecast.counters, &real);
    expect_equal(locals * (forecast.counters.gathered_bytes + forecast.refreshed_bytes) +
                     forecast.host_copied_bytes,
                 sum_locally(self, shard_ranks, GROWTH(&real, gathered_bytes)));
    /* A model this small stays in the read cache, which a forecast does not count on. */
    uint64_t fetched = sum_locally(self, shard_ranks, GROWTH(&real, fetched_bytes));
    if (config.max_reuse_elements == SIZE_MAX) {
        uint64_t served = forecast.served_gather_bytes + forecast.served_refresh_bytes;
        expect_equal(served * ((uint64_t)shard_ranks - locals), fetched);
    }
}

static void a_forecast_equals_the_counters_of_real_steps(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int round = 0; round < (check_is_full() ? 96 : 12); round++) {
        uint64_t random = 1000 * (uint64_t)self->ranks + (uint64_t)round;
        rank_note("round %d", round);
        compare(self, comm, draw_config(&random, round, self->ranks), &random);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* With room for some groups but not all, what is shared would depend on timing. */
static void a_forecast_knows_what_fits_in_the_hosts_copy(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int round = 0; round < 4; round++) {
        uint64_t random = (uint64_t)round;
        shc_model_config config = SHC_MODEL_CONFIG_INIT;
        config.parameter_persistence_elements = 100;
        config.host_copy_bytes = round % 2 == 0 ? 4 * MIB : 1;
        config.max_reuse_elements = round < 2 ? 0 : SIZE_MAX;
        rank_note("round %d", round);
        compare(self, comm, config, &random);
    }
    expect_ok(shc_comm_destroy(comm));
}

const rank_case forecast_cases[] = {
    {CASE(a_forecast_equals_the_counters_of_real_steps), .on = ON_2 | ON_2X2,
     .full_on = ON_1 | ON_EACH_TRANSPORT | ON_2X1, .is_host_only = true},
    {CASE(a_forecast_knows_what_fits_in_the_hosts_copy), .on = ON_3_1_2, .full_on = ON_3,
     .is_host_only = true},
    {0},
};
