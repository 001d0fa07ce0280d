/* The formula of the benchmarks' values. It shares no arithmetic with the library's kernels. */
#include "bench/pattern.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/hash.h"

/* At each position of the tape, `active` consecutive ranks decide the result. */
typedef struct formula {
    shc_op op;
    uint64_t ranks;
    uint64_t active;
    uint64_t limit; /* of every partial result */
} formula;

typedef union element {
    uint8_t bits8;
    uint16_t bits16;
    uint32_t bits32;
    uint64_t bits64;
} element;

static formula make_formula(shc_dtype dtype, shc_op op, int ranks)
{
    uint64_t limit = shc_dtype_bytes(dtype) == 1 ? 127 : 256;
    uint64_t active = op == SHC_MIN || op == SHC_MAX ? 1 : op == SHC_PROD ? 4 : limit / 4;
    return (formula){op, (uint64_t)ranks, shc_min(active, (size_t)ranks), limit};
}

static uint64_t first_active(const formula *rule, size_t position)
{
    return position * rule->active % rule->ranks;
}

static uint64_t contribution(const formula *rule, size_t position, uint64_t rank)
{
    uint64_t noise = shc_hash_word(shc_hash_word(0, position), rank);
    bool active = (rank + rule->ranks - first_active(rule, position)) % rule->ranks < rule->active;
    switch (rule->op) {
    case SHC_MIN:
        return (active ? 1 : 64) + noise % 63;
    case SHC_MAX:
        return (active ? 64 : 1) + noise % 63;
    case SHC_PROD:
        return active ? 2 + noise % 2 : 1;
    default:
        return active ? 1 + noise % (rule->limit / rule->active) : 0;
    }
}

static double reduction(const formula *rule, size_t position)
{
    uint64_t result = rule->op == SHC_PROD;
    for (uint64_t i = 0; i < rule->active; i++) {
        uint64_t term =
            contribution(rule, position, (first_active(rule, position) + i) % rule->ranks);
        result = rule->op == SHC_PROD ? result * term : result + term;
    }
    return (double)result / (rule->op == SHC_AVG ? (double)rule->ranks : 1);
}

/* For 0, and for positive values in the dtype's normal range. Floats round to nearest even. */
static uint64_t encode(shc_dtype dtype, double value)
{
    static const struct {
        int fraction_bits;
        int bias;
    } floats[] = {
        [SHC_F32] = {23, 127}, [SHC_F64] = {52, 1023}, [SHC_BF16] = {7, 127}, [SHC_F16] = {10, 15}};
    if (!shc_dtype_is_float(dtype) || value == 0) {
        return (uint64_t)value;
    }
    int fraction_bits = floats[dtype].fraction_bits;
    int exponent = ilogb(value);
    uint64_t significand = (uint64_t)rint(ldexp(value, fraction_bits - exponent));
    /* The significand's leading 1 lands in the exponent, as does a carry from rounding. */
    return ((uint64_t)(exponent + floats[dtype].bias - 1) << fraction_bits) + significand;
}

static void store(unsigned char *to, size_t bytes, uint64_t bits)
{
    element value = bytes == 1   ? (element){.bits8 = (uint8_t)bits}
                    : bytes == 2 ? (element){.bits16 = (uint16_t)bits}
                    : bytes == 4 ? (element){.bits32 = (uint32_t)bits}
                                 : (element){.bits64 = bits};
    memcpy(to, &value, bytes);
}

static uint64_t load(const unsigned char *from, size_t bytes)
{
    element value = {.bits64 = 0};
    memcpy(&value, from, bytes);
    return bytes == 1   ? value.bits8
           : bytes == 2 ? value.bits16
           : bytes == 4 ? value.bits32
                        : value.bits64;
}

void pattern_init_reduced(value_pattern *pattern, shc_dtype dtype, shc_op op, int rank, int ranks)
{
    formula rule = make_formula(dtype, op, ranks);
    size_t bytes = shc_dtype_bytes(dtype);
    bool rounds = op == SHC_AVG && shc_dtype_is_float(dtype) && (ranks & (ranks - 1)) != 0;
    pattern->element_bytes = bytes;
    pattern->tolerance = rounds ? 2 : 0;
    for (size_t position = 0; position < PATTERN_TAPE; position++) {
        double own = (double)contribution(&rule, position, (uint64_t)rank);
        store(pattern->own + position * bytes, bytes, encode(dtype, own));
        store(pattern->reduced + position * bytes, bytes,
              encode(dtype, reduction(&rule, position)));
    }
}

void pattern_init_moved(value_pattern *pattern, shc_dtype dtype)
{
    pattern_init_reduced(pattern, dtype, SHC_SUM, 0, 1);
}

/* Takes the range's first elements, up to the end of their run. Returns their bytes, and says
 * where they are on a tape. A run is never at the same place in two nearby steps. */
static size_t take_run(const value_pattern *pattern, pattern_range *range, size_t *tape_offset)
{
    size_t within = range->first % PATTERN_RUN;
    size_t elements = shc_min(PATTERN_RUN - within, range->elements);
    uint64_t hash = shc_hash_word(shc_hash_word(0, range->stream), range->first / PATTERN_RUN);
    *tape_offset = ((hash + range->step) % PATTERN_STARTS + within) * pattern->element_bytes;
    range->first += elements;
    range->elements -= elements;
    return elements * pattern->element_bytes;
}

void pattern_fill(const value_pattern *pattern, pattern_range range, void *data)
{
    for (unsigned char *to = data; range.elements > 0;) {
        size_t offset;
        size_t bytes = take_run(pattern, &range, &offset);
        memcpy(to, pattern->own + offset, bytes);
        to += bytes;
    }
}

void pattern_poison(const value_pattern *pattern, size_t elements, void *data)
{
    memset(data, 0xff, elements * pattern->element_bytes); /* NaN, -1 or 255 */
}

static size_t count_differences(const value_pattern *pattern, const unsigned char *found,
                                const unsigned char *expected, size_t bytes)
{
    size_t wrong = 0;
    for (size_t at = 0; at < bytes; at += pattern->element_bytes) {
        uint64_t a = load(found + at, pattern->element_bytes);
        uint64_t b = load(expected + at, pattern->element_bytes);
        wrong += (a > b ? a - b : b - a) > pattern->tolerance;
    }
    return wrong;
}

size_t pattern_count_wrong(const value_pattern *pattern, pattern_range range, const void *data)
{
    size_t wrong = 0;
    for (const unsigned char *found = data; range.elements > 0;) {
        size_t offset;
        size_t bytes = take_run(pattern, &range, &offset);
        if (memcmp(found, pattern->reduced + offset, bytes) != 0) {
            wrong += count_differences(pattern, found, pattern->reduced + offset, bytes);
        }
        found += bytes;
    }
    return wrong;
}
