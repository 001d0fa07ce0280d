/* Draws the random reductions of sample.h. */
#include "kernel/sample.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/dtype.h"
#include "kernel/reference.h"

enum {
    ARENA_BYTES = 64 * 1024 /* whole pages, whatever their size */
};

#define ONE_OF(array) ((array)[below(SHC_COUNT_OF(array))])

static uint64_t random_state;

/* SplitMix64. */
static uint64_t random_bits(void)
{
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static size_t below(size_t limit)
{
    return (size_t)(((unsigned __int128)random_bits() * limit) >> 64);
}

static uint8_t *arena(int index)
{
    static uint8_t *arenas[SAMPLE_MAX_INPUTS + 1];
    if (arenas[index] == NULL) {
        uint8_t *fence = mmap(NULL, 3 * ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (fence == MAP_FAILED ||
            mprotect(fence + ARENA_BYTES, ARENA_BYTES, PROT_READ | PROT_WRITE) != 0) {
            perror("cannot map a guarded buffer");
            exit(EXIT_FAILURE);
        }
        arenas[index] = fence + ARENA_BYTES;
    }
    return arenas[index];
}

/* Against the first guard page, against the last, or at any byte of a cache line between. */
static size_t draw_offset(size_t bytes)
{
    const size_t offsets[] = {0, ARENA_BYTES - bytes, SAMPLE_MARGIN_BYTES + below(SHC_CACHE_LINE)};
    return ONE_OF(offsets);
}

/* The encoding of infinity, whose lowest set bit is also the least normal number. */
static uint64_t exponent_mask(shc_dtype dtype)
{
    static const uint64_t masks[SHC_I64 + 1] = {[SHC_F16] = 0x7c00,
                                                [SHC_BF16] = 0x7f80,
                                                [SHC_F32] = 0x7f800000,
                                                [SHC_F64] = 0x7ff0000000000000};
    return masks[dtype];
}

static uint64_t draw_element(shc_dtype dtype, size_t percent_wild)
{
    uint64_t sign = (uint64_t)below(2) << ((8 * shc_dtype_bytes(dtype) - 1) % 64);
    uint64_t infinity = exponent_mask(dtype);
    uint64_t least_normal = infinity & -infinity;
    if (below(100) < percent_wild) {
        /* On and beside zero, infinity and the denormals; for integers, 0, -1 and the limits. */
        const uint64_t nudges[] = {0, 0, 1, UINT64_MAX};
        const uint64_t edges[] = {
            0, 0, infinity, least_normal, below(least_normal + 1), random_bits()};
        uint64_t edge = ONE_OF(edges);
        return (edge + ONE_OF(nudges)) ^ sign;
    }
    if (!shc_dtype_is_float(dtype)) {
        return (uint64_t)below(200) * 2 - 199; /* odd, so that no product wraps to zero */
    }
    /* From 0.5 to 2, so that every input shows in the result and long products stay finite. */
    uint64_t one = (infinity >> 1) & infinity;
    return (one - least_normal + below(2 * least_normal)) | sign;
}

static shc_dtype draw_relative(shc_dtype dtype)
{
    static const shc_dtype floats[] = {SHC_F32, SHC_BF16, SHC_F16};
    static const shc_dtype integers[] = {SHC_I8, SHC_U8, SHC_I32, SHC_I64};
    if (dtype == SHC_F64) {
        return dtype;
    }
    return shc_dtype_is_float(dtype) ? ONE_OF(floats) : ONE_OF(integers);
}

static void draw_arithmetic(shc_reduction *reduction)
{
    static const shc_op ops[] = {SHC_SUM, SHC_SUM, SHC_AVG, SHC_MIN, SHC_MAX, SHC_PROD};
    static const int divisors[] = {1, 2, 3, 7, 32, 70, 1 << 30, (1 << 24) + 1, INT32_MAX};
    static const double scales[] = {1,     1,      0.1,  -3,   0.5,      1 + 0x1p-30, 0x1.8p-126,
                                    1e-42, 1e-310, 3e38, 1e39, INFINITY, -0.0,        NAN};
    reduction->op = ONE_OF(ops);
    reduction->scale = 1;
    reduction->divisor = 1;
    if (below(2) != 0) {
        reduction->divisor = ONE_OF(divisors);
        if (shc_dtype_is_float(reduction->output_dtype)) {
            reduction->scale = ONE_OF(scales);
        }
    }
}

static void draw_inputs(sample *drawn)
{
    static const size_t percents_wild[] = {0, 2, 30, 100};
    const shc_reduction *reduction = &drawn->reduction;
    shc_dtype common =
        below(2) != 0 ? reduction->output_dtype : draw_relative(reduction->output_dtype);
    bool mixed = below(4) == 0;
    size_t percent_wild = ONE_OF(percents_wild);
    for (int input = 0; input < reduction->input_count; input++) {
        shc_dtype dtype = mixed ? draw_relative(common) : common;
        uint8_t *data = arena(input) + draw_offset(reduction->elements * shc_dtype_bytes(dtype));
        for (size_t i = 0; i < reduction->elements; i++) {
            set_element(data, dtype, i, draw_element(dtype, percent_wild));
        }
        drawn->inputs[input] = (shc_kernel_input){data, dtype};
    }
}

static void draw_output(sample *drawn)
{
    shc_reduction *reduction = &drawn->reduction;
    size_t bytes = reduction->elements * shc_dtype_bytes(reduction->output_dtype);
    size_t offset = draw_offset(bytes);
    size_t before = shc_min(SAMPLE_MARGIN_BYTES, offset);
    size_t after = shc_min(SAMPLE_MARGIN_BYTES, ARENA_BYTES - offset - bytes);
    uint8_t *output = arena(SAMPLE_MAX_INPUTS) + offset;
    reduction->output = output;
    drawn->surroundings = output - before;
    drawn->surroundings_bytes = before + bytes + after;
    memset(output - before, SAMPLE_FILLER, drawn->surroundings_bytes);

    shc_kernel_input *in_place = &drawn->inputs[below((size_t)reduction->input_count)];
    if (in_place->dtype == reduction->output_dtype && below(2) != 0) {
        in_place->data = memcpy(output, in_place->data, bytes);
    }
}

void sample_draw(sample *drawn, uint64_t seed)
{
    static const shc_dtype dtypes[] = {SHC_F32, SHC_F32, SHC_F32, SHC_BF16, SHC_BF16, SHC_F16,
                                       SHC_F64, SHC_I8,  SHC_U8,  SHC_I32,  SHC_I64};
    static const size_t most_inputs[] = {2, 2, 2, 4, 4, 8, 8, SAMPLE_MAX_INPUTS};
    static const size_t most_elements[] = {16, 140, 300, SAMPLE_MAX_ELEMENTS};
    random_state = seed;
    shc_reduction *reduction = &drawn->reduction;
    reduction->output_dtype = ONE_OF(dtypes);
    reduction->inputs = drawn->inputs;
    reduction->input_count = 1 + (int)below(ONE_OF(most_inputs));
    reduction->elements = below(ONE_OF(most_elements) + 1);
    draw_arithmetic(reduction);
    draw_inputs(drawn);
    draw_output(drawn);
}
