/* Results that can be worked out by hand, from every kernel that runs here and from the reference
 * that the other tests trust. */
#include "kernel/reference.h"
#include "support/unit.h"

enum {
    MOST_INPUTS = 32,
    ELEMENTS = 531 /* whole steps of the widest kernel, and a tail */
};

typedef struct known_answer {
    const char *why;
    shc_dtype dtype;
    shc_op op;
    uint64_t first; /* input */
    uint64_t other; /* each of the rest */
    int input_count;
    int divisor;
    double scale;
    uint64_t expected;
} known_answer;

static const known_answer answers[] = {
    {"256 + 31 ones is 288", SHC_BF16, SHC_SUM, 0x4380, 0x3f80, 32, 1, 1, 0x4390},
    {"256 + 1 ties down to even", SHC_BF16, SHC_SUM, 0x4380, 0x3f80, 2, 1, 1, 0x4380},
    {"258 + 1 ties up to even", SHC_BF16, SHC_SUM, 0x4381, 0x3f80, 2, 1, 1, 0x4382},
    {"the mean of 30000 is finite", SHC_F16, SHC_AVG, 0x7753, 0x7753, 4, 4, 1, 0x7753},
    {"65504 + 16 overflows", SHC_F16, SHC_SUM, 0x7bff, 0x4c00, 2, 1, 1, 0x7c00},
    {"65504 + 15 does not", SHC_F16, SHC_SUM, 0x7bff, 0x4b80, 2, 1, 1, 0x7bff},
    {"denormals add", SHC_F32, SHC_SUM, 1, 2, 2, 1, 1, 3},
    {"denormals add", SHC_BF16, SHC_SUM, 1, 2, 2, 1, 1, 3},
    {"denormals add", SHC_F64, SHC_SUM, 1, 2, 2, 1, 1, 3},
    {"scaling rounds before dividing", SHC_F32, SHC_SUM, 1, 0, 1, 2, 2.75, 2},
    {"the scale is rounded first", SHC_F32, SHC_SUM, 0x3fffffff, 0, 1, 1, 1 + 0x1p-24, 0x3fffffff},
    {"5 / 3 is not 5 * (1 / 3)", SHC_F32, SHC_AVG, 0x40a00000, 0, 3, 3, 1, 0x3fd55555},
    {"-0 + -0 is -0", SHC_BF16, SHC_SUM, 0x8000, 0x8000, 2, 1, 1, 0x8000},
    {"-0 is below +0", SHC_F32, SHC_MIN, 0, 0x80000000, 2, 1, 1, 0x80000000},
    {"+0 is above -0", SHC_F16, SHC_MAX, 0, 0x8000, 2, 1, 1, 0},
    {"inf - inf is the one NaN", SHC_F32, SHC_SUM, 0x7f800000, 0xff800000, 2, 1, 1, 0x7fc00000},
    {"a copy drops a payload", SHC_BF16, SHC_SUM, 0xff81, 0, 1, 1, 1, 0x7fc0},
    {"NaN beats infinity", SHC_F16, SHC_MAX, 0xfc01, 0x7c00, 3, 1, 1, 0x7e00},
    {"NaN beats zero", SHC_F64, SHC_MIN, 0, UINT64_MAX, 2, 1, 1, 0x7ff8000000000000},
    {"127 + 1 wraps", SHC_I8, SHC_SUM, 127, 1, 2, 1, 1, 0x80},
    {"a mean does not wrap", SHC_U8, SHC_AVG, 255, 255, 32, 32, 1, 255},
    {"255 is above 1", SHC_U8, SHC_MAX, 255, 1, 2, 1, 1, 255},
    {"-7 / 2 is -3", SHC_I32, SHC_AVG, 0xfffffff9, 0, 2, 2, 1, 0xfffffffd},
    {"the least times -1 wraps", SHC_I64, SHC_PROD, INT64_MIN, UINT64_MAX, 2, 1, 1, INT64_MIN},
    {"the least divides", SHC_I64, SHC_AVG, INT64_MIN, 0, 2, 2, 1, INT64_MIN / 2},
};

static void assert_answer(const shc_kernel *kernel, const known_answer *known)
{
    uint64_t first[ELEMENTS];
    uint64_t other[ELEMENTS];
    uint64_t output[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++) {
        set_element(first, known->dtype, i, known->first);
        set_element(other, known->dtype, i, known->other);
        set_element(output, known->dtype, i, ~known->expected);
    }
    shc_kernel_input inputs[MOST_INPUTS];
    for (int i = 0; i < known->input_count; i++) {
        inputs[i] = (shc_kernel_input){i == 0 ? first : other, known->dtype};
    }
    kernel->reduce(&(shc_reduction){output, known->dtype, known->op, inputs, known->input_count,
                                    known->divisor, known->scale, ELEMENTS, false});
    for (size_t i = 0; i < ELEMENTS; i++) {
        uint64_t got = get_element(output, known->dtype, i);
        ck_assert_msg(got == known->expected, "%s: %s gave %llx at %zu", known->why, kernel->name,
                      (unsigned long long)got, i);
    }
}

START_TEST(every_kernel_gives_the_known_answers)
{
    for (const shc_kernel *const *each = shc_kernels(); *each != NULL; each++) {
        if (!(*each)->runs_here()) {
            continue;
        }
        for (size_t i = 0; i < SHC_COUNT_OF(answers); i++) {
            assert_answer(*each, &answers[i]);
        }
    }
}

START_TEST(the_reference_gives_the_known_answers)
{
    for (size_t i = 0; i < SHC_COUNT_OF(answers); i++) {
        assert_answer(&reference_kernel, &answers[i]);
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, every_kernel_gives_the_known_answers);
    tcase_add_test(tests, the_reference_gives_the_known_answers);
}
