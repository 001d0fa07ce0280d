/* Every collective gives the reference's result, with every algorithm. Each case varies one thing.
 */
#include "engine/cases.h"

#include "engine/trial.h"
#include "support/numbers.h"

/* More than the engine's pipeline holds at once, and not a whole number of chunks. */
#define PIPELINED_ELEMENTS (5 * MIB / sizeof(float) + 4099)

static int last_rank(shc_comm *comm)
{
    return shc_comm_size(comm) - 1;
}

static void run_every_kind(shc_comm *comm, trial_spec spec)
{
    spec.root = last_rank(comm);
    for (spec.kind = 0; spec.kind < KINDS; spec.kind++) {
        trial_run(comm, spec);
    }
}

static void short_calls(const test_rank *self, shc_comm *comm)
{
    (void)self;
    run_every_kind(comm, (trial_spec){.count = 1});
    run_every_kind(comm, (trial_spec){.count = 1031, .in_place = true, .non_blocking = true});
}

static void every_collective_is_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, short_calls);
}

static void long_calls(const test_rank *self, shc_comm *comm)
{
    for (trial_kind kind = 0; kind < BARRIER; kind++) {
        bool plain = kind == REDUCE_SCATTER || kind == ALL_GATHER || kind == ALL_REDUCE;
        if (plain || self->ranks < 8 || check_is_full()) {
            trial_run(comm, (trial_spec){.kind = kind,
                                         .count = count_for_total(kind, comm, PIPELINED_ELEMENTS),
                                         .root = self->ranks / 2,
                                         .in_place = kind % 2 == 0});
        }
    }
}

static void calls_of_many_chunks_are_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, long_calls);
}

/* These are written with streaming stores, unless they are in place. */
static void results_that_outgrow_the_cache_are_right(const test_rank *self)
{
    static const trial_spec specs[] = {
        {.kind = REDUCE_SCATTER, .dtype = SHC_BF16, .misalignment_bytes = 2},
        {.kind = ALL_GATHER, .dtype = SHC_F32, .misalignment_bytes = 1},
        {.kind = ALL_REDUCE, .dtype = SHC_F32, .memory = SHARED_MEMORY},
        {.kind = ALL_REDUCE, .dtype = SHC_F32, .memory = SHARED_MEMORY, .in_place = true}};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(specs); i++) {
        trial_spec spec = specs[i];
        size_t bytes = 32 * MIB / (size_t)self->ranks;
        spec.count = count_for_total(spec.kind, comm, bytes / shc_dtype_size(spec.dtype) + 77);
        trial_run(comm, spec);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Just below, at and above powers of two, where one way of moving data gives way to another. */
static void sizes(const test_rank *self, shc_comm *comm)
{
    (void)self;
    static const trial_kind kinds[] = {REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE, BROADCAST};
    for (size_t power = 2, turn = 0; power <= 256 * KIB; power *= 2, turn++) {
        for (size_t i = 0; i < SHC_COUNT_OF(kinds); i++) {
            trial_run(comm, (trial_spec){.kind = kinds[i], .count = power + (turn + i) % 3 - 1});
        }
    }
}

static void every_size_is_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, sizes);
}

static void forms(const test_rank *self, shc_comm *comm)
{
    (void)self;
    for (int form = 0; form < 4; form++) {
        trial_spec spec = {.in_place = form % 2, .non_blocking = form / 2, .label = "h.0.mlp"};
        spec.count = 3;
        run_every_kind(comm, spec);
        spec.count = 40009;
        run_every_kind(comm, spec);
    }
}

static void blocking_or_not_and_in_place_or_not_is_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, forms);
}

static void dtypes(const test_rank *self, shc_comm *comm)
{
    (void)self;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_I64; dtype++) {
        run_every_kind(comm, (trial_spec){.dtype = dtype, .count = 67});
        for (shc_op op = SHC_SUM; op <= SHC_PROD; op++) {
            trial_spec spec = {.dtype = dtype, .op = op, .count = 301, .seed = op};
            trial_run(comm, spec);
            spec.kind = ALL_REDUCE;
            trial_run(comm, spec);
        }
    }
}

static void every_dtype_and_operator_is_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, dtypes);
}

/* Their partial results are wider than their elements, so chunks hold fewer of them. */
static void widening_calls(const test_rank *self, shc_comm *comm)
{
    static const trial_spec specs[] = {
        {.kind = REDUCE_SCATTER, .dtype = SHC_BF16},
        {.kind = ALL_REDUCE, .dtype = SHC_F16, .output_dtype = SHC_F32},
        {.kind = ALL_REDUCE, .dtype = SHC_I8, .op = SHC_AVG},
        {.kind = ALL_GATHER, .dtype = SHC_BF16, .output_dtype = SHC_F32},
        {.kind = REDUCE_SCATTER_V, .dtype = SHC_F32, .output_dtype = SHC_BF16},
    };
    (void)self;
    for (size_t i = 0; i < SHC_COUNT_OF(specs); i++) {
        trial_spec spec = specs[i];
        spec.count = count_for_total(spec.kind, comm, PIPELINED_ELEMENTS);
        trial_run(comm, spec);
    }
}

static void narrow_dtypes_are_right_over_many_chunks(const test_rank *self)
{
    rank_try_algorithms(self, NULL, widening_calls);
}

static void scales(const test_rank *self, shc_comm *comm)
{
    static const double factors[] = {0.125, -2, 0.3};
    (void)self;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        for (size_t i = 0; i < SHC_COUNT_OF(factors); i++) {
            trial_spec spec = {.dtype = dtype, .scale = factors[i], .count = 263, .seed = i};
            trial_run(comm, spec);
            spec.kind = ALL_REDUCE;
            spec.op = SHC_AVG;
            trial_run(comm, spec);
        }
    }
}

static void scale_multiplies_sums_and_means(const test_rank *self)
{
    rank_try_algorithms(self, NULL, scales);
}

static void conversions(const test_rank *self, shc_comm *comm)
{
    static const shc_dtype convertible[] = {SHC_F32, SHC_BF16, SHC_F16};
    (void)self;
    for (size_t pair = 0; pair < 9; pair++) {
        trial_spec spec = {.dtype = convertible[pair / 3], .output_dtype = convertible[pair % 3]};
        spec.count = 263;
        spec.seed = pair;
        for (spec.kind = 0; spec.kind <= ALL_REDUCE; spec.kind++) {
            spec.op = (shc_op)(SHC_SUM + (pair + spec.kind) % 5);
            trial_run(comm, spec);
        }
    }
}

static void the_output_dtype_converts(const test_rank *self)
{
    rank_try_algorithms(self, NULL, conversions);
}

static void empty_calls(const test_rank *self, shc_comm *comm)
{
    for (uint64_t seed = 0; seed < 2; seed++) {
        for (trial_kind kind = 0; kind < BARRIER; kind++) {
            /* Not trial_run(), since the seed's parity decides whether the buffers are NULL. */
            trial *call = trial_create(comm, (trial_spec){.kind = kind, .seed = seed});
            expect_ok(trial_start(call));
            trial_finish(call);
        }
    }
    expect_ok(shc_all_gather_many(NULL, 0, SHC_F32, comm, NULL));
    expect_ok(shc_reduce_scatter_many(NULL, 0, SHC_F32, SHC_SUM, comm, NULL));
    run_every_kind(comm, (trial_spec){.count = 0, .non_blocking = true});
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = (size_t)self->ranks - 1});
}

static void zero_counts_touch_nothing(const test_rank *self)
{
    rank_try_algorithms(self, NULL, empty_calls);
}

static void odd_addresses(const test_rank *self, shc_comm *comm)
{
    static const shc_dtype wide[] = {SHC_BF16, SHC_F32, SHC_F64, SHC_I64};
    (void)self;
    for (size_t i = 0; i < SHC_COUNT_OF(wide); i++) {
        run_every_kind(comm, (trial_spec){.dtype = wide[i],
                                          .count = 4099,
                                          .misalignment_bytes = 2 * i + 1,
                                          .in_place = i % 2,
                                          .memory = i < 2 ? PRIVATE_MEMORY : SHARED_MEMORY});
    }
}

static void buffers_need_no_alignment(const test_rank *self)
{
    rank_try_algorithms(self, NULL, odd_addresses);
}

static void shared_buffers(const test_rank *self, shc_comm *comm)
{
    for (trial_memory memory = SHARED_MEMORY; memory < MEMORIES; memory++) {
        run_every_kind(comm, (trial_spec){.count = 5, .memory = memory});
        for (trial_kind kind = 0; kind < BARRIER; kind++) {
            trial_run(comm, (trial_spec){.kind = kind,
                                         .count = count_for_total(kind, comm, 600011),
                                         .root = 1 % self->ranks,
                                         .in_place = (kind + memory) % 2,
                                         .memory = memory});
        }
    }
}

static void shared_memory_on_all_or_some_ranks_is_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, shared_buffers);
}

static void roots_and_blocks(const test_rank *self, shc_comm *comm)
{
    for (int root = 0; root < self->ranks; root++) {
        trial_run(comm, (trial_spec){.kind = BROADCAST, .count = 9001, .root = root});
    }
    for (unsigned shift = 0; shift < 5; shift++) {
        trial_spec spec = {.count = 2003, .counts_seed = shift, .seed = shift};
        spec.in_place = shift % 2;
        spec.kind = REDUCE_SCATTER_V;
        trial_run(comm, spec);
        spec.kind = ALL_GATHER_V;
        trial_run(comm, spec);
    }
}

static void any_rank_may_be_the_root_or_have_an_empty_block(const test_rank *self)
{
    rank_try_algorithms(self, NULL, roots_and_blocks);
}

static void long_lists(const test_rank *self, shc_comm *comm)
{
    (void)self;
    trial_run(comm, (trial_spec){.kind = REDUCE_SCATTER_MANY, .count = 1201, .buffers = 1000});
    trial_run(comm, (trial_spec){.kind = ALL_GATHER_MANY, .count = 1201, .buffers = 1000});
}

static void a_thousand_buffers_make_one_call(const test_rank *self)
{
    rank_try_algorithms(self, NULL, long_lists);
}

static trial_spec random_spec(uint64_t *random, shc_comm *comm)
{
    trial_spec spec = {.kind = (trial_kind)number_draw(random, KINDS), .seed = *random};
    size_t most_elements = (size_t)2 << number_draw(random, 19);
    spec.count = count_for_total(spec.kind, comm, number_draw(random, most_elements));
    spec.dtype = (shc_dtype)(SHC_F32 + number_draw(random, 8));
    spec.op = (shc_op)(SHC_SUM + number_draw(random, 5));
    spec.root = (int)number_draw(random, (size_t)shc_comm_size(comm));
    spec.counts_seed = (unsigned)number_draw(random, 5);
    spec.in_place = number_draw(random, 2);
    spec.non_blocking = number_draw(random, 2);
    spec.misalignment_bytes = number_draw(random, 2) * number_draw(random, 8);
    spec.memory = (trial_memory)number_draw(random, MEMORIES);
    return spec;
}

static void random_calls(const test_rank *self, shc_comm *comm)
{
    static _Thread_local uint64_t random;
    for (size_t i = 0; i < (check_is_full() ? 1200 : 120) / shc_max((size_t)self->ranks, 4); i++) {
        trial_run(comm, random_spec(&random, comm));
    }
}

static void random_mixtures_are_right(const test_rank *self)
{
    rank_try_algorithms(self, NULL, random_calls);
}

const rank_case result_cases[] = {
    {CASE(every_collective_is_right), .on = ON_ALL | ON_FUNNELED},
    {CASE(calls_of_many_chunks_are_right), .on = ON_SMALL | ON_4X4 | ON_FUNNELED,
     .full_on = ON_ALL},
    {CASE(results_that_outgrow_the_cache_are_right), .on = ON_2, .full_on = ON_3 | ON_2X2,
     .is_host_only = true},
    {CASE(every_size_is_right), .on = ON_2 | ON_2X2, .full_on = ON_SMALL},
    {CASE(blocking_or_not_and_in_place_or_not_is_right), .on = ON_1 | ON_EACH_TRANSPORT,
     .full_on = ON_SMALL | ON_4X4},
    {CASE(every_dtype_and_operator_is_right), .on = ON_1 | ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(narrow_dtypes_are_right_over_many_chunks), .on = ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(scale_multiplies_sums_and_means), .on = ON_1 | ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(the_output_dtype_converts), .on = ON_1 | ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(zero_counts_touch_nothing), .on = ON_1 | ON_EACH_TRANSPORT, .full_on = ON_ALL},
    {CASE(buffers_need_no_alignment), .on = ON_EACH_TRANSPORT, .full_on = ON_SMALL | ON_4X4},
    {CASE(shared_memory_on_all_or_some_ranks_is_right), .on = ON_2 | ON_EACH_TRANSPORT,
     .full_on = ON_ALL},
    {CASE(any_rank_may_be_the_root_or_have_an_empty_block), .on = ON_7 | ON_3_1_2 | ON_5X1,
     .full_on = ON_ALL},
    {CASE(a_thousand_buffers_make_one_call), .on = ON_EACH_TRANSPORT, .full_on = ON_SMALL},
    {CASE(random_mixtures_are_right), .on = ON_SMALL | ON_2X8 | ON_4X8_BY_NODE, .full_on = ON_ALL},
    {0},
};
