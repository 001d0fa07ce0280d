/* What is promised about rounding and the order of additions, on data that does round. */
#include "engine/cases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "support/numbers.h"

enum {
    SHORT_ELEMENTS = 1024,
    LONG_ELEMENTS = 600000,
    NOISE_PERIOD = 1021
};

/* Element `index` of a rank's input. */
typedef double formula(int rank, int ranks, size_t index);

/* `source` is asked for one period, which then repeats. */
static void *make_input(const test_rank *self, formula *source, shc_dtype dtype, size_t count)
{
    size_t bytes = shc_dtype_size(dtype);
    char *input = rank_allocate(count * bytes);
    for (size_t i = 0; i < shc_min(count, NOISE_PERIOD); i++) {
        number_store(input, i, dtype, source(self->rank, self->ranks, i));
    }
    for (size_t i = NOISE_PERIOD; i < count; i += NOISE_PERIOD) {
        memcpy(input + i * bytes, input, shc_min(NOISE_PERIOD, count - i) * bytes);
    }
    void *buffer = gpu_upload(input, count * bytes);
    free(input);
    return buffer;
}

/* Reduces with all-reduce into results[0], and with reduce-scatter and all-gather into [1]. */
static void reduce_both_ways(const test_rank *self, shc_comm *comm, formula *source,
                             shc_dtype dtype, shc_op op, double results[2][NOISE_PERIOD])
{
    size_t block = shc_divide_up(NOISE_PERIOD, (size_t)self->ranks);
    size_t count = block * (size_t)self->ranks;
    char *input = make_input(self, source, dtype, count);
    char *whole = gpu_allocate(count * shc_dtype_size(dtype));
    char *own = input + (size_t)self->rank * block * shc_dtype_size(dtype);
    rank_note("%s of %s", shc_op_name(op), shc_dtype_name(dtype));
    expect_ok(shc_all_reduce(input, whole, count, dtype, op, comm, GPU_OPTIONS));
    expect_ok(shc_reduce_scatter(input, own, block, dtype, op, comm, GPU_OPTIONS));
    expect_ok(shc_all_gather(own, input, block, dtype, comm, GPU_OPTIONS));
    for (int way = 0; way < 2; way++) {
        void *result = rank_download(way == 0 ? whole : input, count * shc_dtype_size(dtype));
        for (size_t i = 0; i < NOISE_PERIOD; i++) {
            results[way][i] = number_load(result, i, dtype);
        }
        free(result);
    }
    gpu_free(whole);
    gpu_free(input);
}

/* Each result must be within `relative_error` of the exact one, rounded once. */
static void expect_sums(const test_rank *self, shc_comm *comm, formula *source, shc_dtype dtype,
                        shc_op op, double relative_error)
{
    double results[2][NOISE_PERIOD];
    reduce_both_ways(self, comm, source, dtype, op, results);
    for (size_t i = 0; i < NOISE_PERIOD; i++) {
        double exact = 0;
        for (int rank = 0; rank < self->ranks; rank++) {
            exact += source(rank, self->ranks, i);
        }
        exact /= op == SHC_AVG ? self->ranks : 1;
        for (int way = 0; way < 2; way++) {
            double got = results[way][i];
            expect(got == number_round(dtype, exact) || fabs(got - exact) <= relative_error * exact,
                   "element %zu is %.9g, where the exact result is %.9g", i, got, exact);
        }
    }
}

static double one_large_addend(int rank, int ranks, size_t index)
{
    return (size_t)rank == index % (size_t)ranks ? 256 : 1;
}

static void sum_of_256_and_ones(const test_rank *self, shc_comm *comm)
{
    expect_equal(self->ranks, 32);
    expect_sums(self, comm, one_large_addend, SHC_BF16, SHC_SUM, 1.5 / 287); /* 286 or 288 */
}

/* NCCL 1026: rounding at every hop gives 256. */
static void a_bf16_sum_keeps_its_small_addends(const test_rank *self)
{
    rank_try_algorithms(self, NULL, sum_of_256_and_ones);
}

static double thirty_thousand(int rank, int ranks, size_t index)
{
    (void)rank, (void)ranks, (void)index;
    return 30000;
}

static void mean_of_large_halves(const test_rank *self, shc_comm *comm)
{
    expect_sums(self, comm, thirty_thousand, SHC_F16, SHC_AVG, 0);
}

/* Horovod 1699: the sum alone is beyond f16. */
static void an_f16_mean_does_not_overflow(const test_rank *self)
{
    rank_try_algorithms(self, NULL, mean_of_large_halves);
}

/* Positive, exact in both 16-bit formats, and with sums that are exact only in fp32. */
static double eight_bits(int rank, int ranks, size_t index)
{
    uint64_t bits = number_hash((uint64_t)rank, (uint64_t)ranks, index);
    return ldexp(128 + (double)(bits % 128), -(int)(bits / 128 % 7));
}

static void sums_rounded_twice(const test_rank *self, shc_comm *comm)
{
    for (shc_dtype dtype = SHC_BF16; dtype <= SHC_F16; dtype++) {
        double half_step = ldexp(1, -number_precision(dtype));
        expect_sums(self, comm, eight_bits, dtype, SHC_SUM, half_step * (2 + half_step));
    }
}

static void sums_of_halves_round_at_most_twice(const test_rank *self)
{
    rank_try_algorithms(self, NULL, sums_rounded_twice);
}

static void sums_rounded_once(const test_rank *self, shc_comm *comm)
{
    expect_sums(self, comm, eight_bits, SHC_BF16, SHC_SUM, 0);
    expect_sums(self, comm, eight_bits, SHC_F16, SHC_SUM, 0);
}

static void fp32_partials_round_once(const test_rank *self)
{
    rank_try_algorithms(self, "SHC_FP32_PARTIALS=1", sums_rounded_once);
}

static double a_nan_in_odd_elements(int rank, int ranks, size_t index)
{
    return index % 2 == 1 && (size_t)rank == index / 2 % (size_t)ranks ? NAN : 1;
}

static void reductions_of_nans(const test_rank *self, shc_comm *comm)
{
    double results[2][NOISE_PERIOD];
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        for (shc_op op = SHC_SUM; op <= SHC_PROD; op++) {
            reduce_both_ways(self, comm, a_nan_in_odd_elements, dtype, op, results);
            for (size_t i = 0; i < 2 * (size_t)NOISE_PERIOD; i++) {
                double got = results[i % 2][i / 2];
                expect((isnan(got) != 0) == (i / 2 % 2 == 1), "element %zu is %g", i / 2, got);
            }
        }
    }
}

static void a_nan_on_any_rank_gives_nan(const test_rank *self)
{
    rank_try_algorithms(self, NULL, reductions_of_nans);
}

/* Of both signs and many magnitudes, so that another order of additions gives other bits. */
static double noise(int rank, int ranks, size_t index)
{
    uint64_t bits = number_hash((uint64_t)rank, (uint64_t)ranks, index);
    return ldexp(number_within(bits, 1U << 24), -20 - (int)(bits >> 60));
}

static uint64_t digest(const void *buffer, size_t bytes)
{
    char *data = rank_download(buffer, bytes);
    uint64_t sum = 0;
    for (size_t i = 0; i < bytes / sizeof sum; i++) {
        uint64_t word;
        memcpy(&word, data + i * sizeof word, sizeof word);
        sum = (sum ^ word ^ sum >> 32) * UINT64_C(0x100000001b3);
    }
    free(data);
    return sum;
}

/* One rank is late, another on each run, and every other run is in place in shared memory. The
 * others then take the rank's own kind of memory, which must not change a bit. */
static uint64_t digest_of_run(const test_rank *self, shc_comm *comm, const void *input,
                              shc_dtype dtype, size_t count, int run)
{
    size_t bytes = count * shc_dtype_size(dtype);
    void *shared = NULL;
    expect_ok(shc_mem_alloc(comm, bytes, &shared));
    gpu_read(shared, input, bytes);
    void *output = run % 2 == 0 && gpu_is_attached() ? gpu_allocate(bytes) : shared;
    if (self->rank == (self->ranks - run) % self->ranks) {
        rank_sleep_ms(3);
    }
    expect_ok(
        shc_all_reduce(run % 2 ? output : input, output, count, dtype, SHC_SUM, comm, GPU_OPTIONS));
    uint64_t result = digest(output, bytes);
    expect(result != digest(input, bytes), "the all-reduce changed nothing");
    gpu_free(output != shared ? output : NULL);
    expect_ok(shc_mem_free(comm, shared));
    return result;
}

static void repeated_all_reduces(const test_rank *self, shc_comm *comm)
{
    for (int variant = 0; variant < 4; variant++) {
        shc_dtype dtype = variant % 2 ? SHC_BF16 : SHC_F32;
        size_t count = variant / 2 ? LONG_ELEMENTS : SHORT_ELEMENTS;
        void *input = make_input(self, noise, dtype, count);
        rank_note("%zu %s", count, shc_dtype_name(dtype));
        uint64_t first = digest_of_run(self, comm, input, dtype, count, 0);
        for (int run = 1; run < 3; run++) {
            expect(digest_of_run(self, comm, input, dtype, count, run) == first,
                   "run %d gave other bits", run);
        }
        uint64_t all[MOST_RANKS];
        rank_exchange(self, &first, all, sizeof first);
        expect(all[0] == first, "rank 0 has other bits");
        gpu_free(input);
    }
}

static void all_reduce_gives_the_same_bits_on_every_rank_and_run(const test_rank *self)
{
    rank_try_algorithms(self, NULL, repeated_all_reduces);
}

static void expect_repetition(const void *buffer, shc_dtype dtype, size_t start, size_t count,
                              const void *period)
{
    void *output = rank_download(buffer, count * shc_dtype_size(dtype));
    for (size_t i = 0; i < count; i += 1 + i / 4096) {
        expect_equal(integer_load(output, i, dtype),
                     integer_load(period, (start + i) % NOISE_PERIOD, dtype));
    }
    free(output);
}

/* The inputs repeat, so every result must be a repetition of the first period of the first. */
static void expect_one_order(const test_rank *self, shc_comm *comm, shc_dtype dtype)
{
    size_t bytes = shc_dtype_size(dtype);
    void *input = make_input(self, noise, dtype, LONG_ELEMENTS);
    void *output = gpu_allocate(LONG_ELEMENTS * bytes);
    expect_ok(shc_all_reduce(input, output, NOISE_PERIOD, dtype, SHC_SUM, comm, GPU_OPTIONS));
    void *first = rank_download(output, NOISE_PERIOD * bytes);
    for (size_t count = LONG_ELEMENTS; count > 0; count /= 9) {
        rank_note("%zu %s", count, shc_dtype_name(dtype));
        expect_ok(shc_all_reduce(input, output, count, dtype, SHC_SUM, comm, GPU_OPTIONS));
        expect_repetition(output, dtype, 0, count, first);
        size_t block = count / (size_t)self->ranks;
        expect_ok(shc_reduce_scatter(input, output, block, dtype, SHC_SUM, comm, GPU_OPTIONS));
        expect_repetition(output, dtype, (size_t)self->rank * block, block, first);
    }
    free(first);
    gpu_free(output);
    gpu_free(input);
}

static void a_fixed_order_gives_the_same_bits_for_any_size(const test_rank *self)
{
    shc_comm *comm = rank_open(self, SETTINGS("SHC_FIXED_ORDER=1"));
    expect_one_order(self, comm, SHC_F32);
    expect_one_order(self, comm, SHC_BF16);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case arithmetic_cases[] = {
    {CASE(a_bf16_sum_keeps_its_small_addends), .on = ON_4X8, .full_on = ON_4X8_BY_NODE},
    {CASE(an_f16_mean_does_not_overflow), .on = ON_7 | ON_2X2 | ON_3_1_2 | ON_4X4},
    {CASE(sums_of_halves_round_at_most_twice), .on = ON_7 | ON_5X1 | ON_4X4, .full_on = ON_ALL},
    {CASE(fp32_partials_round_once), .on = ON_7 | ON_3_1_2 | ON_5X1 | ON_4X4, .full_on = ON_ALL},
    {CASE(a_nan_on_any_rank_gives_nan), .on = ON_EACH_TRANSPORT},
    {CASE(all_reduce_gives_the_same_bits_on_every_rank_and_run), .on = ON_3 | ON_3_1_2 | ON_5X1,
     .full_on = ON_7 | ON_LARGE},
    {CASE(a_fixed_order_gives_the_same_bits_for_any_size), .on = ON_7 | ON_3_1_2 | ON_5X1 | ON_4X4,
     .full_on = ON_ALL},
    {0},
};
