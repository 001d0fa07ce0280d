/* Adds squares in the order of squares_order.h. The compiler turns the lanes into vectors. */
#include "kernel/squares.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "kernel/float_mode.h"
#include "kernel/squares_order.h"

enum {
    LANES = SHC_SQUARES_LANES,
    BATCH_ROWS = 4, /* that are added while a lane is in a register */
    BATCH_ELEMENTS = BATCH_ROWS * LANES
};

typedef struct job {
    shc_reduction reduction; /* of one input, to one f64 */
    const shc_kernel *kernel;
} job;

static void add_floats(double *restrict lanes, const float *restrict values, size_t elements)
{
    if (elements < BATCH_ELEMENTS) {
        for (size_t at = 0; at < elements; at++) {
            lanes[at % LANES] += (double)values[at] * values[at];
        }
        return;
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        double sum = lanes[lane];
#pragma GCC unroll 4
        for (size_t row = 0; row < BATCH_ROWS; row++) {
            double value = values[row * LANES + lane];
            sum += value * value;
        }
        lanes[lane] = sum;
    }
}

static void add_batch(const shc_kernel *kernel, double *lanes, shc_kernel_input input,
                      size_t elements)
{
    if (input.dtype == SHC_F64) {
        const double *values = input.data;
        for (size_t at = 0; at < elements; at++) {
            lanes[at % LANES] += values[at] * values[at];
        }
    } else if (input.dtype == SHC_F32) {
        add_floats(lanes, input.data, elements);
    } else {
        float wide[BATCH_ELEMENTS];
        kernel->reduce(&(shc_reduction){.output = wide,
                                        .output_dtype = SHC_F32,
                                        .op = SHC_SUM,
                                        .inputs = &input,
                                        .input_count = 1,
                                        .divisor = 1,
                                        .scale = 1,
                                        .elements = elements});
        add_floats(lanes, wide, elements);
    }
}

/* Zeroes the lanes that `terms` reach, and returns their number as a power of two. The others would
 * hold zeros, which change no sum. */
static size_t open_lanes(double *lanes, size_t terms)
{
    size_t count = 1;
    while (count < shc_min(terms, LANES)) {
        count *= 2;
    }
    memset(lanes, 0, count * sizeof *lanes);
    return count;
}

static double fold_lanes(double *lanes, size_t count)
{
    for (size_t half = count / 2; half > 0; half /= 2) {
        for (size_t lane = 0; lane < half; lane++) {
            lanes[lane] += lanes[half + lane];
        }
    }
    return lanes[0];
}

static double sum_span(const job *work, size_t first, size_t elements)
{
    const shc_kernel_input *input = work->reduction.inputs;
    double lanes[LANES];
    size_t lane_count = open_lanes(lanes, elements);
    for (size_t at = 0; at < elements; at += BATCH_ELEMENTS) {
        const char *data = (const char *)input->data + (first + at) * shc_dtype_bytes(input->dtype);
        add_batch(work->kernel, lanes, (shc_kernel_input){data, input->dtype},
                  shc_min(BATCH_ELEMENTS, elements - at));
    }
    return fold_lanes(lanes, lane_count);
}

static void sum_spans(const shc_reduction *reduction)
{
    size_t span_elements = shc_squares_span_elements(reduction->elements);
    size_t spans = shc_divide_up(reduction->elements, span_elements);
    double lanes[LANES];
    size_t lane_count = open_lanes(lanes, spans);
    for (size_t span = 0; span < spans; span++) {
        size_t first = span * span_elements;
        lanes[span % LANES] += sum_span((const job *)reduction, first,
                                        shc_min(span_elements, reduction->elements - first));
    }
    double total = fold_lanes(lanes, lane_count);
    *(double *)reduction->output = isnan(total) ? (double)NAN : total;
}

double shc_sum_squares(const shc_kernel *kernel, const void *data, shc_dtype dtype, size_t elements)
{
    double total = 0;
    shc_kernel_input input = {data, dtype};
    job work = {{.output = &total, .inputs = &input, .elements = elements}, kernel};
    if (elements > 0) {
        shc_reduce_in_default_mode(sum_spans, &work.reduction);
    }
    return total;
}
