/* Each case lays its buffers out on the device as they lie on the host, with guard bytes around the
 * output, and compares every bit that comes back. */
#include "cuda/kernel_cases.h"

#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "kernel/builtin.h"
#include "kernel/compare.h"
#include "kernel/reference.h"
#include "kernel/sample.h"
#include "kernel/squares.h"

enum {
    GUARD_BYTES = RIG_ALIGNMENT,
    FILLER = 0x5a,
    MOST_INPUTS = 200
};

static const shc_dtype float_dtypes[] = {SHC_F32, SHC_BF16, SHC_F16, SHC_F64};

static const kernel_rig *rig;
static const shc_kernel *host_kernel;
static bool is_full;
static size_t launches[SHC_MOST_KERNELS];
static size_t broken_guards;

/* ---- Buffers ---- */

static uint64_t random_bits(void)
{
    static uint64_t state = 1;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

static size_t below(size_t limit)
{
    return random_bits() % limit;
}

/* Host memory at an offset from RIG_ALIGNMENT. */
static char *take(size_t bytes, size_t offset)
{
    char *memory = aligned_alloc(RIG_ALIGNMENT, shc_round_up(bytes + offset + 1, RIG_ALIGNMENT));
    if (memory == NULL) {
        printf("Bail out! cannot allocate %zu bytes\n", bytes);
        exit(EXIT_FAILURE);
    }
    return memory + offset;
}

static size_t offset_of(const void *address)
{
    return (uintptr_t)address % RIG_ALIGNMENT;
}

static void give_back(const void *memory)
{
    free((char *)memory - offset_of(memory));
}

static char *put_input(const void *data, size_t bytes)
{
    char *device = rig->allocate(bytes, offset_of(data));
    rig->upload(device, data, bytes);
    return device;
}

static char *put_output(const void *data, size_t bytes)
{
    char guard[GUARD_BYTES];
    memset(guard, FILLER, sizeof guard);
    char *device = rig->allocate(bytes + 2 * GUARD_BYTES, offset_of(data)) + GUARD_BYTES;
    rig->upload(device - GUARD_BYTES, guard, GUARD_BYTES);
    rig->upload(device, data, bytes);
    rig->upload(device + bytes, guard, GUARD_BYTES);
    return device;
}

/* Ends a case. */
static void get_output(void *data, const char *device, size_t bytes)
{
    char guards[2 * GUARD_BYTES];
    rig->download(guards, device - GUARD_BYTES, GUARD_BYTES);
    rig->download(data, device, bytes);
    rig->download(guards + GUARD_BYTES, device + bytes, GUARD_BYTES);
    for (size_t i = 0; i < sizeof guards; i++) {
        broken_guards += guards[i] != FILLER;
    }
    rig->free_all();
}

static void count_and_launch(void *context, const shc_launch *launch)
{
    (void)context;
    launches[launch->kernel]++;
    rig->launch(launch);
}

/* The number of multiprocessors decides the size of the blocks, so it varies. */
static shc_launcher make_launcher(void)
{
    static const int multiprocessors[] = {1, 4, 132};
    return (shc_launcher){count_and_launch, NULL, multiprocessors[below(3)],
                          rig->allocate(SHC_WORKSPACE_BYTES, 0)};
}

/* ---- Reductions ---- */

static void reduce_on_device(const shc_reduction *reduction)
{
    size_t bytes = reduction->elements * shc_dtype_bytes(reduction->output_dtype);
    shc_kernel_input inputs[MOST_INPUTS];
    shc_reduction there = *reduction;
    there.inputs = inputs;
    there.output = put_output(reduction->output, bytes);
    for (int i = 0; i < reduction->input_count; i++) {
        inputs[i] = reduction->inputs[i];
        inputs[i].data =
            inputs[i].data == reduction->output
                ? there.output
                : put_input(inputs[i].data, reduction->elements * shc_dtype_bytes(inputs[i].dtype));
    }
    shc_launcher launcher = make_launcher();
    shc_launch_reduce(&launcher, &there);
    get_output(reduction->output, there.output, bytes);
}

/* How a case's arrays lie. Random samples are seldom aligned alike, which real buffers are. */
typedef enum layout {
    ALIGNED,
    AT_ONE_INDEX, /* of aligned arrays */
    AT_ANY_INDEX,
    INPUTS_AT_ANY_BYTE,
    LAYOUT_COUNT
} layout;

static size_t draw_offset(layout how, shc_dtype dtype, size_t index, bool is_input)
{
    if (how == INPUTS_AT_ANY_BYTE && is_input) {
        return below(RIG_ALIGNMENT);
    }
    index = how == ALIGNED ? 0 : how == AT_ONE_INDEX ? index : below(RIG_ALIGNMENT);
    return index * shc_dtype_bytes(dtype) % RIG_ALIGNMENT;
}

/* Fills an array with random runs of a sample's input, so that it has no period. */
static void fill_from(char *to, size_t elements, shc_kernel_input input, size_t input_elements)
{
    size_t bytes = shc_dtype_bytes(input.dtype);
    for (size_t at = 0; at < elements;) {
        size_t first = below(input_elements);
        size_t count = shc_min(input_elements - first, elements - at);
        memcpy(to + at * bytes, (const char *)input.data + first * bytes, count * bytes);
        at += count;
    }
}

/* Runs a sample's arithmetic on its values, with other numbers of inputs and elements. */
static bool agrees_when_stretched(const shc_reduction *drawn, int input_count, size_t elements,
                                  layout how)
{
    shc_kernel_input inputs[MOST_INPUTS];
    size_t index = below(RIG_ALIGNMENT);
    for (int i = 0; i < input_count; i++) {
        shc_kernel_input from = drawn->inputs[i % drawn->input_count];
        char *data =
            take(elements * shc_dtype_bytes(from.dtype), draw_offset(how, from.dtype, index, true));
        fill_from(data, elements, from, drawn->elements);
        inputs[i] = (shc_kernel_input){data, from.dtype};
    }
    size_t bytes = elements * shc_dtype_bytes(drawn->output_dtype);
    char *expected = take(bytes, 0);
    char *output = take(bytes, draw_offset(how, drawn->output_dtype, index, false));
    shc_reduction reduction = {expected,       drawn->output_dtype, drawn->op, inputs, input_count,
                               drawn->divisor, drawn->scale,        elements,  false};
    host_kernel->reduce(&reduction);

    const shc_kernel_input *in_place = &inputs[below((size_t)input_count)];
    reduction.output = memset(output, FILLER, bytes);
    if (in_place->dtype == drawn->output_dtype && below(2) == 0) {
        reduction.output = (void *)in_place->data;
    }
    reduce_on_device(&reduction);
    bool agreed = memcmp(reduction.output, expected, bytes) == 0;
    if (!agreed) {
        printf("# %s of %d inputs of %zu elements to %s, in layout %d\n", shc_op_name(drawn->op),
               input_count, elements, shc_dtype_name(drawn->output_dtype), how);
    }
    for (int i = 0; i < input_count; i++) {
        give_back(inputs[i].data);
    }
    give_back(expected);
    give_back(output);
    return agreed;
}

static void draw_long_sample(sample *drawn)
{
    do {
        sample_draw(drawn, random_bits());
    } while (drawn->reduction.elements < 100);
}

static bool reduces_in_every_layout(void)
{
    for (int trial = 0; trial < (is_full ? 20000 : 1000); trial++) {
        sample drawn;
        draw_long_sample(&drawn);
        for (layout how = ALIGNED; how < LAYOUT_COUNT; how++) {
            size_t elements = below(below(4) == 0 ? 10000 : 80);
            if (!agrees_when_stretched(&drawn.reduction, 1 + (int)below(9), elements, how)) {
                return false;
            }
        }
    }
    return true;
}

/* Around the counts at which a launch is full, and with more elements than the workspace holds. */
static bool reduces_many_inputs(void)
{
    static const int counts[] = {63, 64, 65, 127, 128, MOST_INPUTS};
    for (size_t trial = 0; trial < (is_full ? 1200 : 120); trial++) {
        sample drawn;
        draw_long_sample(&drawn);
        size_t elements = below(5) == 0 ? SHC_WORKSPACE_BYTES / 4 + 1 + below(1000) : below(300);
        if (!agrees_when_stretched(&drawn.reduction, counts[trial % SHC_COUNT_OF(counts)], elements,
                                   (layout)below(LAYOUT_COUNT))) {
            return false;
        }
    }
    return true;
}

/* ---- Copies ---- */

static size_t extent_of(size_t stride, const shc_rows *rows)
{
    return rows->count > 0 ? (rows->count - 1) * stride + rows->bytes : 0;
}

/* What lies between the rows must stay as it was. */
static bool copies(shc_rows rows, size_t to_offset, size_t from_offset)
{
    size_t to_bytes = extent_of(rows.to_stride, &rows);
    size_t from_bytes = extent_of(rows.from_stride, &rows);
    char *to = memset(take(to_bytes, to_offset), FILLER, to_bytes);
    char *expected = memset(take(to_bytes, 0), FILLER, to_bytes);
    char *from = take(from_bytes, from_offset);
    for (size_t at = 0; at < from_bytes; at++) {
        from[at] = (char)random_bits();
    }
    for (size_t row = 0; row < rows.count; row++) {
        memcpy(expected + row * rows.to_stride, from + row * rows.from_stride, rows.bytes);
    }
    rows.to = put_output(to, to_bytes);
    rows.from = put_input(from, from_bytes);
    shc_launcher launcher = make_launcher();
    shc_launch_copy_rows(&launcher, &rows);
    get_output(to, rows.to, to_bytes);
    bool agreed = memcmp(to, expected, to_bytes) == 0;
    if (!agreed) {
        printf("# %zu rows of %zu bytes, from %zu + %zu i to %zu + %zu i\n", rows.count, rows.bytes,
               from_offset, rows.from_stride, to_offset, rows.to_stride);
    }
    give_back(to);
    give_back(expected);
    give_back(from);
    return agreed;
}

static bool copies_at_every_alignment(void)
{
    for (size_t offsets = 0; offsets < 16 * 16; offsets++) {
        for (size_t bytes = 0; bytes < 100; bytes++) {
            if (!copies((shc_rows){.bytes = bytes, .count = 1}, offsets / 16, offsets % 16)) {
                return false;
            }
        }
    }
    return true;
}

static bool copies_strided_rows(void)
{
    for (int trial = 0; trial < (is_full ? 10000 : 500); trial++) {
        size_t unit = below(2) == 0 ? 16 : 1;
        size_t bytes = below(below(4) == 0 ? 40000 : 200) / unit * unit;
        shc_rows rows = {.to_stride = bytes + below(2) * below(40) * unit,
                         .from_stride = below(8) == 0 ? 0 : bytes + below(2) * below(40) * unit,
                         .bytes = bytes,
                         .count = below(10)};
        if (!copies(rows, below(RIG_ALIGNMENT) / unit * unit, below(RIG_ALIGNMENT) / unit * unit)) {
            return false;
        }
    }
    return true;
}

/* ---- Squares ---- */

static double fold(const double *lanes, size_t lane, size_t distance)
{
    return distance == 1024
               ? lanes[lane]
               : fold(lanes, lane, 2 * distance) + fold(lanes, lane + distance, 2 * distance);
}

/* What squares_order.h says, an element at a time. */
static double reference_squares(shc_kernel_input input, size_t elements)
{
    size_t span = 32768;
    while (span * 4096 < elements) {
        span += 32768;
    }
    double spans[1024] = {0};
    for (size_t first = 0; first < elements; first += span) {
        double lanes[1024] = {0};
        for (size_t at = first; at < first + span && at < elements; at++) {
            double value = reference_decode(input.dtype, get_element(input.data, input.dtype, at));
            lanes[at % 1024] += value * value;
        }
        spans[first / span % 1024] += fold(lanes, 0, 1);
    }
    double total = fold(spans, 0, 1);
    return isnan(total) ? NAN : total;
}

static bool are_same(double a, double b)
{
    return get_element(&a, SHC_F64, 0) == get_element(&b, SHC_F64, 0);
}

/* The device adds to a total, which is zero half of the time so that it hides no bit. */
static bool squares_agree(shc_kernel_input input, size_t elements, bool asks_reference)
{
    double expected = asks_reference
                          ? reference_squares(input, elements)
                          : shc_sum_squares(host_kernel, input.data, input.dtype, elements);
    double on_host = shc_sum_squares(&shc_kernel_portable, input.data, input.dtype, elements);
    double before = (double)below(2) / 3;
    double total = before;
    char *device_total = put_output(&total, sizeof total);
    input.data = put_input(input.data, elements * shc_dtype_bytes(input.dtype));
    shc_launcher launcher = make_launcher();
    shc_launch_add_squares(&launcher, (double *)device_total, input, elements);
    get_output(&total, device_total, sizeof total);
    if (!are_same(on_host, expected) || !are_same(total, before + expected)) {
        printf("# %zu of %s: wanted %a, the host has %a; from %a the device has %a\n", elements,
               shc_dtype_name(input.dtype), expected, on_host, before, total);
        return false;
    }
    return true;
}

/* Of so many sizes that most additions round, and so any other order shows. */
static char *draw_terms(shc_dtype dtype, size_t elements, size_t first_index)
{
    enum {
        KINDS = 4096
    };
    size_t bytes = shc_dtype_bytes(dtype);
    double kinds[KINDS];
    for (size_t i = 0; i < KINDS; i++) {
        double value = ldexp((double)(int64_t)random_bits(), -63 - 20 + (int)below(35));
        set_element(kinds, dtype, i, reference_encode(dtype, value));
    }
    char *data = take(elements * bytes, first_index * bytes % RIG_ALIGNMENT);
    fill_from(data, elements, (shc_kernel_input){kinds, dtype}, KINDS);
    return data;
}

static bool sums_squares_of(shc_dtype dtype, size_t elements, size_t first_index)
{
    char *data = draw_terms(dtype, elements, first_index);
    bool agreed =
        squares_agree((shc_kernel_input){data, dtype}, elements, is_full || elements < 1000000);
    give_back(data);
    return agreed;
}

static bool sums_squares_in_order(void)
{
    static const size_t lengths[] = {0,    1,    2,    3,    7,    8,     9,     17,    33,    1023,
                                     1024, 1025, 4095, 4096, 4097, 32767, 32768, 32769, 100003};
    for (size_t d = 0; d < SHC_COUNT_OF(float_dtypes); d++) {
        for (size_t i = 0; i < SHC_COUNT_OF(lengths); i++) {
            for (size_t index = 0; index * shc_dtype_bytes(float_dtypes[d]) < 16; index++) {
                if (!sums_squares_of(float_dtypes[d], lengths[i], index)) {
                    return false;
                }
            }
        }
    }
    return true;
}

/* More spans than lanes, and then so many elements that spans grow. */
static bool sums_squares_of_many_spans(void)
{
    return sums_squares_of(SHC_BF16, 1030 * 32768 + 5, 0) &&
           (!is_full || sums_squares_of(SHC_BF16, 4096 * 32768 + 5, 1));
}

/* One special value among zeros, wherever it lies, decides the sum. */
static bool squares_see_every_overflow(shc_dtype dtype)
{
    enum {
        ELEMENTS = 32768 + 4099
    };
    uint64_t infinity = reference_encode(dtype, INFINITY);
    uint64_t sign = (uint64_t)1 << (8 * shc_dtype_bytes(dtype) - 1) % 64;
    const uint64_t specials[] = {infinity, sign | infinity, sign | (infinity + 1), infinity - 1, 1};
    const size_t places[] = {0, 5000, 32767, 32768, ELEMENTS - 1};
    size_t bytes = ELEMENTS * shc_dtype_bytes(dtype);
    bool agreed = true;
    for (size_t i = 0; i < SHC_COUNT_OF(specials) * SHC_COUNT_OF(places); i++) {
        char *data = memset(take(bytes, i % 2 * shc_dtype_bytes(dtype)), 0, bytes);
        set_element(data, dtype, places[i % SHC_COUNT_OF(places)],
                    specials[i / SHC_COUNT_OF(places)]);
        agreed = agreed && squares_agree((shc_kernel_input){data, dtype}, ELEMENTS, true);
        give_back(data);
    }
    return agreed;
}

static bool squares_see_special_values(void)
{
    bool agreed = true;
    for (size_t d = 0; d < SHC_COUNT_OF(float_dtypes); d++) {
        agreed = agreed && squares_see_every_overflow(float_dtypes[d]);
    }
    return agreed;
}

static bool host_squares_ignore_callers_mode(void)
{
    char *data = draw_terms(SHC_F32, 5000, 0);
    fesetround(FE_UPWARD);
    double sum = shc_sum_squares(host_kernel, data, SHC_F32, 5000);
    bool mode_kept = fegetround() == FE_UPWARD;
    fesetenv(FE_DFL_ENV);
    bool agreed = are_same(sum, reference_squares((shc_kernel_input){data, SHC_F32}, 5000));
    give_back(data);
    return agreed && mode_kept;
}

static bool every_kernel_has_run(void)
{
    const char *const *names = shc_cuda_kernel_names();
    bool all_have = true;
    for (size_t i = 0; names[i] != NULL; i++) {
        printf("# %s: %zu launches\n", names[i], launches[i]);
        all_have = all_have && launches[i] > 0;
    }
    return all_have;
}

void run_kernel_cases(const kernel_rig *given)
{
    const char *full = getenv("CHECK_FULL");
    is_full = full != NULL && strcmp(full, "1") == 0;
    rig = given;
    if (shc_kernel_choose("auto", &host_kernel) != SHC_OK) {
        printf("Bail out! %s\n", shc_last_error());
        exit(EXIT_FAILURE);
    }
    shc_kernel device = {.name = rig->name, .reduce = reduce_on_device};
    compare_kernels(&device, &reference_kernel, 2000);
    compare_report("reductions match the host's in every layout", reduces_in_every_layout());
    compare_report("reductions of many inputs match the host's", reduces_many_inputs());
    compare_report("a copy is exact at every alignment", copies_at_every_alignment());
    compare_report("a copy of rows leaves what lies between them", copies_strided_rows());
    compare_report("squares are added in one order everywhere", sums_squares_in_order());
    compare_report("so are the sums of many spans", sums_squares_of_many_spans());
    compare_report("squares show infinities, NaNs and denormals", squares_see_special_values());
    compare_report("the host's squares ignore the caller's rounding",
                   host_squares_ignore_callers_mode());
    compare_report("no kernel wrote beside its output", broken_guards == 0);
    compare_report("every kernel has run", every_kernel_has_run());
}
