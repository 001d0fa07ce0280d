/* The benchmarks' formula: it passes right results, and catches each kind of wrong one. The
 * reductions here round after every rank, which is the worst that a library could do. */
#include <math.h>
#include <stdint.h>

#include "bench/pattern.h"
#include "support/unit.h"

enum {
    ELEMENTS = 1000,
    STREAM = 7,
    STEP = 3,
    FIRST = 12345,
    NOBODY = -1
};

static const pattern_range range = {STREAM, STEP, FIRST, ELEMENTS};
static const int rank_counts[] = {1, 2, 3, 7, 32, 64, 65, 257};
static value_pattern pattern;

static float from_bf16(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Truncates, as some libraries do. */
static uint16_t to_bf16(float value)
{
    uint32_t wide;
    memcpy(&wide, &value, sizeof wide);
    return (uint16_t)(wide >> 16);
}

static float combine(shc_op op, float a, float b)
{
    return op == SHC_MIN    ? fminf(a, b)
           : op == SHC_MAX  ? fmaxf(a, b)
           : op == SHC_PROD ? a * b
                            : a + b;
}

/* Rank `odd` contributes `odd_range`, `times` times. Returns the wrong elements. */
static size_t reduce_bf16(shc_op op, int ranks, int odd, int times, pattern_range odd_range)
{
    uint16_t result[ELEMENTS];
    uint16_t input[ELEMENTS];
    bool is_first = true;
    for (int rank = 0; rank < ranks; rank++) {
        pattern_init_reduced(&pattern, SHC_BF16, op, rank, ranks);
        pattern_fill(&pattern, rank == odd ? odd_range : range, input);
        for (int time = 0; time < (rank == odd ? times : 1); time++, is_first = false) {
            for (int i = 0; i < ELEMENTS; i++) {
                result[i] = is_first
                                ? input[i]
                                : to_bf16(combine(op, from_bf16(result[i]), from_bf16(input[i])));
            }
        }
    }
    for (int i = 0; op == SHC_AVG && i < ELEMENTS; i++) {
        result[i] = to_bf16(from_bf16(result[i]) / (float)ranks);
    }
    return pattern_count_wrong(&pattern, range, result);
}

START_TEST(a_right_reduction_passes_however_it_rounds)
{
    for (shc_op op = SHC_SUM; op <= SHC_PROD; op++) {
        ck_assert_uint_eq(reduce_bf16(op, rank_counts[_i], NOBODY, 1, range), 0);
    }
}

START_TEST(a_missing_or_doubled_rank_spoils_the_sum)
{
    int ranks = rank_counts[_i];
    size_t least = ranks <= 64 ? ELEMENTS : ELEMENTS * 64 / (size_t)ranks / 2;
    for (int odd = 0; odd < ranks; odd += 1 + ranks / 2) {
        ck_assert_uint_ge(reduce_bf16(SHC_SUM, ranks, odd, 0, range), least);
        ck_assert_uint_ge(reduce_bf16(SHC_SUM, ranks, odd, 2, range), least);
    }
}

START_TEST(a_shifted_stale_or_foreign_contribution_spoils_the_sum)
{
    const pattern_range others[] = {{STREAM, STEP, FIRST + 1, ELEMENTS},
                                    {STREAM, STEP, FIRST + 65536, ELEMENTS},
                                    {STREAM, STEP - 1, FIRST, ELEMENTS},
                                    {STREAM + 1, STEP, FIRST, ELEMENTS}};
    int ranks = rank_counts[_i];
    for (size_t i = 0; i < SHC_COUNT_OF(others); i++) {
        ck_assert_uint_gt(reduce_bf16(SHC_SUM, ranks, ranks - 1, 1, others[i]), ELEMENTS / 4);
    }
}

START_TEST(a_missing_rank_spoils_every_operator)
{
    ck_assert_uint_gt(reduce_bf16((shc_op)_i, 7, 4, 0, range), ELEMENTS / 20);
}

START_TEST(sums_of_bytes_do_not_wrap)
{
    int ranks = rank_counts[_i];
    int sums[ELEMENTS] = {0};
    int8_t bytes[ELEMENTS];
    for (int rank = 0; rank < ranks; rank++) {
        pattern_init_reduced(&pattern, SHC_I8, SHC_SUM, rank, ranks);
        pattern_fill(&pattern, range, bytes);
        for (int i = 0; i < ELEMENTS; i++) {
            sums[i] += bytes[i];
        }
    }
    for (int i = 0; i < ELEMENTS; i++) {
        ck_assert(sums[i] > 0 && sums[i] <= INT8_MAX);
        bytes[i] = (int8_t)sums[i];
    }
    ck_assert_uint_eq(pattern_count_wrong(&pattern, range, bytes), 0);
}

static void fill_moved(shc_dtype dtype, void *data)
{
    pattern_init_moved(&pattern, dtype);
    pattern_fill(&pattern, range, data);
}

START_TEST(wide_dtypes_hold_the_same_numbers)
{
    int32_t i32[ELEMENTS];
    int64_t i64[ELEMENTS];
    float f32[ELEMENTS];
    double f64[ELEMENTS];
    uint16_t bf16[ELEMENTS];
    uint16_t f16[ELEMENTS];
    fill_moved(SHC_I32, i32);
    fill_moved(SHC_I64, i64);
    fill_moved(SHC_F32, f32);
    fill_moved(SHC_F64, f64);
    fill_moved(SHC_BF16, bf16);
    fill_moved(SHC_F16, f16);
    for (int i = 0; i < ELEMENTS; i++) {
        double from_f16 = ldexp(1024 + f16[i] % 1024, f16[i] / 1024 - 25);
        ck_assert(i32[i] >= 1 && i32[i] <= 256 && i64[i] == i32[i] && f64[i] == i32[i]);
        ck_assert(f32[i] == f64[i] && from_bf16(bf16[i]) == f32[i] && from_f16 == f64[i]);
    }
}

START_TEST(each_flipped_bit_and_each_poisoned_element_counts)
{
    unsigned char data[ELEMENTS * sizeof(uint64_t)];
    size_t bytes = ELEMENTS * shc_dtype_size((shc_dtype)_i);
    fill_moved((shc_dtype)_i, data);
    ck_assert_uint_eq(pattern_count_wrong(&pattern, range, data), 0);
    for (size_t at = 0; at < bytes; at++) {
        data[at] ^= 1 << at % 8;
        ck_assert_uint_eq(pattern_count_wrong(&pattern, range, data), 1);
        data[at] ^= 1 << at % 8;
    }
    pattern_poison(&pattern, ELEMENTS, data);
    ck_assert_uint_eq(pattern_count_wrong(&pattern, range, data), ELEMENTS);
}

START_TEST(values_do_not_depend_on_where_a_range_is_cut)
{
    float values[ELEMENTS];
    fill_moved(SHC_F32, values);
    for (size_t cut = 0; cut <= ELEMENTS; cut += 37) {
        pattern_range rest = {STREAM, STEP, FIRST + cut, ELEMENTS - cut};
        ck_assert_uint_eq(pattern_count_wrong(&pattern, rest, values + cut), 0);
    }
}

void unit_add_tests(TCase *tests)
{
    int counts = SHC_COUNT_OF(rank_counts);
    tcase_add_loop_test(tests, a_right_reduction_passes_however_it_rounds, 0, counts);
    tcase_add_loop_test(tests, a_missing_or_doubled_rank_spoils_the_sum, 1, counts);
    tcase_add_loop_test(tests, a_shifted_stale_or_foreign_contribution_spoils_the_sum, 0, counts);
    tcase_add_loop_test(tests, a_missing_rank_spoils_every_operator, SHC_SUM, SHC_PROD + 1);
    tcase_add_loop_test(tests, sums_of_bytes_do_not_wrap, 0, counts);
    tcase_add_test(tests, wide_dtypes_hold_the_same_numbers);
    tcase_add_loop_test(tests, each_flipped_bit_and_each_poisoned_element_counts, SHC_F32,
                        SHC_I64 + 1);
    tcase_add_test(tests, values_do_not_depend_on_where_a_range_is_cut);
}
