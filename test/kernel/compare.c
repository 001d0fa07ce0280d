/* The checks that every kernel goes through. */
#include "kernel/compare.h"

#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "kernel/float_mode.h"
#include "kernel/reference.h"
#include "kernel/sample.h"

enum {
    HALF_COUNT = 1 << 16,
    FULL_FACTOR = 20
};

typedef struct contest {
    const shc_kernel *candidate;
    const shc_kernel *oracle;
    void (*leave_default_mode)(void); /* before the candidate runs, or NULL */
} contest;

static int checks;
static int failures;

static bool same_elements(const shc_reduction *reduction, const void *expected)
{
    shc_dtype dtype = reduction->output_dtype;
    if (memcmp(reduction->output, expected, reduction->elements * shc_dtype_bytes(dtype)) == 0) {
        return true;
    }
    size_t at = 0;
    while (get_element(reduction->output, dtype, at) == get_element(expected, dtype, at)) {
        at++;
    }
    printf("# %s * %a / %d, element %zu of %zu: wanted %s %" PRIx64 ", got %" PRIx64 "\n",
           shc_op_name(reduction->op), reduction->scale, reduction->divisor, at,
           reduction->elements, shc_dtype_name(dtype), get_element(expected, dtype, at),
           get_element(reduction->output, dtype, at));
    return false;
}

/* The control bits, or just the rounding mode where C offers no more. */
static uint64_t current_mode(void)
{
#ifdef SHC_HAVE_FLOAT_MODE
    return shc_float_mode() & ~(uint64_t)SHC_FLOAT_MODE_FLAGS;
#else
    return (uint64_t)fegetround();
#endif
}

static bool agrees(const contest *between, const shc_reduction *reduction)
{
    static float expected[HALF_COUNT];
    shc_reduction aside = *reduction;
    aside.output = expected;
    between->oracle->reduce(&aside);

    if (between->leave_default_mode != NULL) {
        between->leave_default_mode();
    }
    uint64_t mode = current_mode();
    between->candidate->reduce(reduction);
    bool mode_kept = current_mode() == mode;
    fesetenv(FE_DFL_ENV);
    if (!mode_kept) {
        printf("# the caller's floating-point mode changed\n");
    }
    return same_elements(reduction, expected) && mode_kept;
}

static bool agrees_on_conversion(const contest *between, shc_kernel_input input, shc_dtype to)
{
    static float output[HALF_COUNT];
    shc_reduction reduction = {output, to, SHC_SUM, &input, 1, 1, 1.0, HALF_COUNT, false};
    return agrees(between, &reduction);
}

static bool converts_every_half(const contest *between, shc_dtype dtype)
{
    static uint16_t halves[HALF_COUNT];
    for (size_t i = 0; i < HALF_COUNT; i++) {
        halves[i] = (uint16_t)i;
    }
    shc_kernel_input input = {halves, dtype};
    return agrees_on_conversion(between, input, SHC_F32) &&
           agrees_on_conversion(between, input, SHC_BF16) &&
           agrees_on_conversion(between, input, SHC_F16);
}

/* The f32 that is halfway between each half and the next, and the f32 on either side of it. */
static bool rounds_around_every_tie(const contest *between, shc_dtype dtype)
{
    static float ties[HALF_COUNT];
    bool agreed = true;
    for (int nudge = -1; nudge <= 1; nudge++) {
        for (size_t i = 0; i < HALF_COUNT; i++) {
            /* Measured between an even half and an odd one, the gap is finite up to the largest. */
            double gap = reference_decode(dtype, i | 1) - reference_decode(dtype, i & ~(size_t)1);
            ties[i] = (float)(reference_decode(dtype, i) + gap / 2);
            set_element(ties, SHC_F32, i, get_element(ties, SHC_F32, i) + (uint64_t)nudge);
        }
        agreed = agreed && agrees_on_conversion(between, (shc_kernel_input){ties, SHC_F32}, dtype);
    }
    return agreed;
}

static bool surroundings_untouched(const sample *drawn)
{
    const shc_reduction *reduction = &drawn->reduction;
    const uint8_t *output = reduction->output;
    const uint8_t *end = output + reduction->elements * shc_dtype_bytes(reduction->output_dtype);
    for (size_t i = 0; i < drawn->surroundings_bytes; i++) {
        const uint8_t *byte = drawn->surroundings + i;
        if ((byte < output || byte >= end) && *byte != SAMPLE_FILLER) {
            printf("# the byte at %td from the output was overwritten\n", byte - output);
            return false;
        }
    }
    return true;
}

static bool agrees_on_samples(const contest *between, int trials)
{
    for (int seed = 0; seed < trials; seed++) {
        sample drawn;
        sample_draw(&drawn, (uint64_t)seed);
        drawn.reduction.is_far = seed % 2 == 1;
        if (!agrees(between, &drawn.reduction) || !surroundings_untouched(&drawn)) {
            printf("# seed %d, with %d inputs\n", seed, drawn.reduction.input_count);
            return false;
        }
    }
    return true;
}

static void flush_denormals(void)
{
#if defined(__x86_64__)
    shc_set_float_mode(shc_float_mode() | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    shc_set_float_mode(shc_float_mode() | 0x5080000); /* FZ, FZ16, and the other f16 format */
#endif
}

static void round_upward(void)
{
    fesetround(FE_UPWARD);
}

static void round_downward(void)
{
    fesetround(FE_DOWNWARD);
}

static void trap_exceptions(void)
{
    feenableexcept(FE_ALL_EXCEPT);
}

static bool ignores_callers_mode(contest between, int trials)
{
    void (*const modes[])(void) = {flush_denormals, round_upward, round_downward, trap_exceptions};
    for (size_t i = 0; i < SHC_COUNT_OF(modes); i++) {
        between.leave_default_mode = modes[i];
        if (!agrees_on_samples(&between, trials)) {
            printf("# in mode %zu\n", i);
            return false;
        }
    }
    return true;
}

void compare_report(const char *what, bool passed)
{
    failures += !passed;
    printf("%s %d - %s\n", passed ? "ok" : "not ok", ++checks, what);
    fflush(stdout); /* an overrun in the next check ends the program */
}

static void report(const contest *between, const char *what, bool passed)
{
    char line[200];
    snprintf(line, sizeof line, "%s matches %s %s", between->candidate->name, between->oracle->name,
             what);
    compare_report(line, passed);
}

void compare_kernels(const shc_kernel *candidate, const shc_kernel *oracle, int trials)
{
    const char *full = getenv("CHECK_FULL");
    if (full != NULL && strcmp(full, "1") == 0) {
        trials *= FULL_FACTOR;
    }
    contest between = {candidate, oracle, NULL};
    report(&between, "on every bf16", converts_every_half(&between, SHC_BF16));
    report(&between, "on every f16", converts_every_half(&between, SHC_F16));
    report(&between, "around every bf16 tie", rounds_around_every_tie(&between, SHC_BF16));
    report(&between, "around every f16 tie", rounds_around_every_tie(&between, SHC_F16));
    report(&between, "on random reductions, within bounds", agrees_on_samples(&between, trials));
    report(&between, "in any floating-point mode", ignores_callers_mode(between, trials / 10));
}

int compare_finish(void)
{
    printf("1..%d\n", checks);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
