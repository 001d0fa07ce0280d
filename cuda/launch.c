/* Chooses the kernel, the grid and the parameter. Blocks are short and many, so that the GPU can
 * fit them in among the program's own. */
#include "launch.h"

#include <math.h>

#include "base/dtype.h"
#include "kernel/squares_order.h"
#include "parameters.h"

#define MOST_BLOCKS ((size_t)INT32_MAX)

#define NUMBER_OF(name, ...) KERNEL_##name,
enum {
    SHC_CUDA_KERNELS(NUMBER_OF) KERNEL_COUNT
};

_Static_assert(KERNEL_COUNT <= SHC_MOST_KERNELS, "launch.h promises fewer");
_Static_assert(SHC_SQUARES_MOST_SPANS * sizeof(double) <= SHC_WORKSPACE_BYTES, "a sum for each");

const char *const *shc_cuda_kernel_names(void)
{
#define NAME_OF(name, ...) #name,
    static const char *const names[] = {SHC_CUDA_KERNELS(NAME_OF) NULL};
    return names;
}

static void launch(const shc_launcher *launcher, int kernel, size_t blocks, size_t threads,
                   const void *parameter)
{
    launcher->launch(launcher->context,
                     &(shc_launch){kernel, (unsigned)blocks, (unsigned)threads, parameter});
}

/* The size of a block, for `rows` that each need `row_threads`. Little work is spread over all the
 * multiprocessors, since each has only its share of the bandwidth. */
static size_t choose_threads(const shc_launcher *launcher, size_t row_threads, size_t rows)
{
    size_t threads = SHC_MOST_THREADS;
    while (threads > SHC_LEAST_THREADS &&
           (row_threads <= threads / 2 ||
            rows * shc_divide_up(row_threads, threads) < (size_t)launcher->multiprocessors)) {
        threads /= 2;
    }
    return threads;
}

/* ---- Reductions ---- */

typedef struct reduce_kernel {
    int number;
    unsigned dtypes;
    size_t pack_elements;
    size_t thread_packs;
    bool shifts;
} reduce_kernel;

#define DESCRIBE(name, ...) {KERNEL_##name, __VA_ARGS__},
static const reduce_kernel reduce_kernels[] = {SHC_REDUCE_KERNELS(DESCRIBE)};

static bool starts_vector(const char *array, shc_dtype dtype, size_t index)
{
    return ((uintptr_t)array + index * shc_dtype_bytes(dtype)) % SHC_VECTOR_BYTES == 0;
}

static bool inputs_start_vectors(const shc_reduce_parameter *p, size_t index)
{
    for (int input = 0; input < p->input_count; input++) {
        if (!starts_vector(p->inputs[input], p->dtypes[input], index)) {
            return false;
        }
    }
    return true;
}

/* Finds the head and the body. Returns false if they need shifts, and the kernel has none. */
static bool cut(shc_reduce_parameter *p, const reduce_kernel *kernel)
{
    size_t pack = kernel->pack_elements;
    size_t head = p->elements; /* if the output is not aligned to its element */
    size_t margin = 0;
    for (size_t index = 0; index < pack; index++) {
        if (starts_vector(p->output, p->output_dtype, index)) {
            /* A shifted load takes in bytes on both sides, and those must be the input's own. */
            margin = inputs_start_vectors(p, index) ? 0 : pack;
            head = index + margin;
            if (margin == 0) {
                break;
            }
        }
    }
    p->head_elements = head;
    p->packs = p->elements > head + margin ? (p->elements - head - margin) / pack : 0;
    return margin == 0 || kernel->shifts;
}

static void launch_parameter(const shc_launcher *launcher, shc_reduce_parameter *p)
{
    unsigned dtypes = 0;
    for (int input = 0; input < p->input_count; input++) {
        dtypes |= SHC_ONLY(p->dtypes[input]);
    }
    /* The last kernel of each family takes anything. */
    const reduce_kernel *kernel = reduce_kernels;
    while ((dtypes & ~kernel->dtypes) != 0 ||
           kernel->pack_elements * shc_dtype_bytes(p->output_dtype) < SHC_VECTOR_BYTES ||
           !cut(p, kernel)) {
        kernel++;
    }
    size_t body_threads = shc_divide_up(p->packs, kernel->thread_packs);
    size_t end_threads = p->elements - p->packs * kernel->pack_elements;
    size_t threads = choose_threads(launcher, shc_max(body_threads, end_threads), 1);
    p->body_blocks = (unsigned)shc_divide_up(body_threads, threads);
    launch(launcher, kernel->number, p->body_blocks + shc_divide_up(end_threads, threads), threads,
           p);
}

static void add_input(shc_reduce_parameter *p, const void *array, shc_dtype dtype, size_t first)
{
    p->inputs[p->input_count] = (const char *)array + first * shc_dtype_bytes(dtype);
    p->dtypes[p->input_count++] = (uint8_t)dtype;
}

/* The dtype that a family is computed in, which holds a partial result exactly. */
static shc_dtype exact_dtype(shc_dtype dtype)
{
    return shc_dtype_uses_f32(dtype) ? SHC_F32 : dtype == SHC_F64 ? SHC_F64 : SHC_I64;
}

/* Whenever a parameter is full, its inputs are reduced into the workspace, which is then the first
 * input of the next. */
static void reduce_range(const shc_launcher *launcher, const shc_reduction *reduction, size_t first,
                         size_t elements)
{
    shc_reduce_parameter p = {.output = launcher->workspace,
                              .output_dtype = exact_dtype(reduction->output_dtype),
                              .elements = elements,
                              .op = reduction->op,
                              .divisor = 1,
                              .scale = 1,
                              .reciprocal = 1};
    for (int input = 0; input < reduction->input_count; input++) {
        if (p.input_count == SHC_LAUNCH_INPUTS) {
            launch_parameter(launcher, &p);
            p.input_count = 0;
            add_input(&p, p.output, p.output_dtype, 0);
        }
        add_input(&p, reduction->inputs[input].data, reduction->inputs[input].dtype, first);
    }
    p.output = (char *)reduction->output + first * shc_dtype_bytes(reduction->output_dtype);
    p.output_dtype = reduction->output_dtype;
    p.scale = reduction->scale;
    p.divisor = reduction->divisor;
    p.reciprocal = (p.divisor & (p.divisor - 1)) == 0 ? ldexp(1, -__builtin_ctz(p.divisor)) : 0;
    launch_parameter(launcher, &p);
}

void shc_launch_reduce(const shc_launcher *launcher, const shc_reduction *reduction)
{
    size_t most = MOST_BLOCKS / 2 * SHC_LEAST_THREADS;
    if (reduction->input_count > SHC_LAUNCH_INPUTS) {
        most = SHC_WORKSPACE_BYTES / shc_dtype_bytes(exact_dtype(reduction->output_dtype));
    }
    for (size_t first = 0; first < reduction->elements; first += most) {
        reduce_range(launcher, reduction, first, shc_min(most, reduction->elements - first));
    }
}

/* ---- Copies ---- */

void shc_launch_copy_rows(const shc_launcher *launcher, const shc_rows *rows)
{
    bool adjoin = rows->to_stride == rows->bytes && rows->from_stride == rows->bytes;
    size_t bytes = adjoin ? rows->bytes * rows->count : rows->bytes;
    size_t count = adjoin ? 1 : rows->count;
    if (bytes == 0) {
        return;
    }
    size_t row_threads = shc_divide_up(bytes, SHC_COPY_VECTORS * SHC_VECTOR_BYTES);
    size_t threads = choose_threads(launcher, row_threads, count);
    size_t row_blocks = shc_divide_up(row_threads, threads);
    size_t most_rows = MOST_BLOCKS / row_blocks;
    for (size_t row = 0; row < count; row += most_rows) {
        shc_copy_parameter p = {.to = rows->to + row * rows->to_stride,
                                .to_stride = rows->to_stride,
                                .from = rows->from + row * rows->from_stride,
                                .from_stride = rows->from_stride,
                                .bytes = bytes,
                                .row_blocks = (unsigned)row_blocks};
        launch(launcher, KERNEL_shc_copy_rows, shc_min(most_rows, count - row) * row_blocks,
               threads, &p);
    }
}

/* ---- Squares ---- */

static void launch_sum(const shc_launcher *launcher, int kernel, shc_kernel_input input,
                       size_t elements, size_t span_elements, double *sums)
{
    size_t element_bytes = shc_dtype_bytes(input.dtype);
    size_t spans = shc_divide_up(elements, span_elements);
    shc_sum_parameter p = {.data = input.data,
                           .bytes = elements * element_bytes,
                           .span_bytes = span_elements * element_bytes,
                           .sums = sums,
                           .adds = spans == 1};
    launch(launcher, kernel, spans, SHC_SQUARES_LANES * element_bytes / SHC_VECTOR_BYTES, &p);
}

void shc_launch_add_squares(const shc_launcher *launcher, double *total, shc_kernel_input input,
                            size_t elements)
{
    static const int kernels[] = {[SHC_F32] = KERNEL_shc_squares_f32,
                                  [SHC_F64] = KERNEL_shc_squares_f64,
                                  [SHC_BF16] = KERNEL_shc_squares_bf16,
                                  [SHC_F16] = KERNEL_shc_squares_f16};
    if (elements == 0) {
        return;
    }
    size_t span_elements = shc_squares_span_elements(elements);
    size_t spans = shc_divide_up(elements, span_elements);
    launch_sum(launcher, kernels[input.dtype], input, elements, span_elements,
               spans == 1 ? total : launcher->workspace);
    if (spans > 1) {
        launch_sum(launcher, KERNEL_shc_sum_spans, (shc_kernel_input){launcher->workspace, SHC_F64},
                   spans, spans, total);
    }
}
