/* The collectives' arithmetic, one element at a time, as shardcoll.h describes it. */
#include "engine/reference.h"

#include <math.h>
#include <string.h>

#include "support/numbers.h"

static int least_precision(const trial_spec *spec)
{
    return (int)shc_min((size_t)number_precision(spec->dtype),
                        (size_t)number_precision(spec->output_dtype));
}

static uint64_t input_bits(const trial_spec *spec, int rank, size_t index)
{
    uint64_t bits = number_hash(spec->seed, (uint64_t)rank, index);
    return spec->op == SHC_PROD ? bits | 1 : bits; /* even factors would soon wrap to 0 */
}

/* An operand of a floating-point reduction. A sum of MOST_RANKS of them is exact. */
static double operand(const trial_spec *spec, int rank, size_t index)
{
    static const double factors[] = {1, -1, 1, -1, 2, -2, 0.5, -0.5};
    uint64_t bits = input_bits(spec, rank, index) >> 1;
    unsigned exact_limit = 1U << shc_min((size_t)least_precision(spec), 30);
    if (spec->op == SHC_PROD) {
        return factors[bits % SHC_COUNT_OF(factors)];
    }
    bool adds = spec->op == SHC_SUM || spec->op == SHC_AVG;
    return number_within(bits, adds ? exact_limit / MOST_RANKS : exact_limit);
}

void reference_input(const trial_spec *spec, int rank, pattern *input)
{
    input->dtype = spec->dtype;
    input->numeric = false;
    for (size_t i = 0; i < PERIOD; i++) {
        uint64_t bits = input_bits(spec, rank, i);
        if (kind_reduces(spec->kind) && number_precision(spec->dtype) > 0) {
            number_store(input->bytes, i, spec->dtype, operand(spec, rank, i));
        } else if (spec->output_dtype != spec->dtype) {
            number_store(input->bytes, i, spec->dtype, number_within(bits, 1U << 14) / 64);
        } else {
            integer_store(input->bytes, i, spec->dtype, bits); /* a copy keeps even NaNs' bits */
        }
    }
}

void reference_copy(const trial_spec *spec, int rank, pattern *output)
{
    reference_input(spec, rank, output);
    if (spec->output_dtype != spec->dtype) {
        pattern input;
        reference_input(spec, rank, &input);
        output->dtype = spec->output_dtype;
        for (size_t i = 0; i < PERIOD; i++) {
            number_store(output->bytes, i, output->dtype, number_load(input.bytes, i, input.dtype));
        }
    }
}

static int64_t integer_operand(const trial_spec *spec, int rank, size_t index)
{
    int64_t element;
    integer_store(&element, 0, spec->dtype, input_bits(spec, rank, index));
    return integer_load(&element, 0, spec->dtype);
}

static int64_t reduce_integers(const trial_spec *spec, int ranks, size_t index)
{
    int64_t result = integer_operand(spec, 0, index);
    for (int rank = 1; rank < ranks; rank++) {
        int64_t next = integer_operand(spec, rank, index);
        if (spec->op == SHC_MIN || spec->op == SHC_MAX) {
            result = (next < result) == (spec->op == SHC_MIN) ? next : result;
        } else if (spec->op == SHC_PROD) {
            result = (int64_t)((uint64_t)result * (uint64_t)next);
        } else {
            result = (int64_t)((uint64_t)result + (uint64_t)next);
        }
    }
    return spec->op == SHC_AVG ? result / ranks : result;
}

static double reduce_floats(const trial_spec *spec, int ranks, size_t index, double *slack)
{
    double result = operand(spec, 0, index);
    double magnitude = fabs(result);
    for (int rank = 1; rank < ranks; rank++) {
        double next = operand(spec, rank, index);
        magnitude += fabs(next);
        if (spec->op == SHC_MIN || spec->op == SHC_MAX) {
            result = spec->op == SHC_MIN ? fmin(result, next) : fmax(result, next);
        } else {
            result = spec->op == SHC_PROD ? result * next : result + next;
        }
    }
    double factor = (spec->scale != 0 ? spec->scale : 1) / (spec->op == SHC_AVG ? ranks : 1);
    int exponent;
    bool exact = fabs(frexp(factor, &exponent)) == 0.5;
    /* The factor is rounded, partial results may be, the result is, and so is this reference. */
    *slack = exact ? 0 : 4 * ldexp(magnitude * fabs(factor), -least_precision(spec));
    return result * factor;
}

void reference_reduction(const trial_spec *spec, int ranks, pattern *output)
{
    output->dtype = spec->output_dtype;
    output->numeric = number_precision(spec->dtype) > 0;
    for (size_t i = 0; i < PERIOD; i++) {
        if (output->numeric) {
            number_store(output->bytes, i, output->dtype,
                         reduce_floats(spec, ranks, i, &output->slack[i]));
        } else {
            integer_store(output->bytes, i, output->dtype,
                          (uint64_t)reduce_integers(spec, ranks, i));
        }
    }
}

void pattern_fill(const pattern *source, void *data, size_t first, size_t count)
{
    size_t bytes = shc_dtype_size(source->dtype);
    for (size_t done = 0, run; done < count; done += run) {
        size_t phase = (first + done) % PERIOD;
        run = shc_min(PERIOD - phase, count - done);
        memcpy((char *)data + done * bytes, source->bytes + phase * bytes, run * bytes);
    }
}

static bool element_matches(const pattern *wanted, size_t phase, const void *data, size_t index)
{
    if (!wanted->numeric) {
        return integer_load(data, index, wanted->dtype) ==
               integer_load(wanted->bytes, phase, wanted->dtype);
    }
    double got = number_load(data, index, wanted->dtype);
    double value = number_load(wanted->bytes, phase, wanted->dtype);
    return got == value || fabs(got - value) <= wanted->slack[phase];
}

void pattern_expect(const pattern *wanted, const void *data, size_t first, size_t count,
                    const char *what)
{
    shc_dtype dtype = wanted->dtype;
    size_t bytes = shc_dtype_size(dtype);
    for (size_t done = 0, run; done < count; done += run) {
        size_t phase = (first + done) % PERIOD;
        run = shc_min(PERIOD - phase, count - done);
        if (memcmp((const char *)data + done * bytes, wanted->bytes + phase * bytes, run * bytes) ==
            0) {
            continue;
        }
        for (size_t i = 0; i < run; i++) {
            expect(element_matches(wanted, phase + i, data, done + i),
                   "element %zu of %zu in %s is %.17g, and not %.17g", done + i, count, what,
                   number_load(data, done + i, dtype),
                   number_load(wanted->bytes, phase + i, dtype));
        }
    }
}
