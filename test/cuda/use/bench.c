/* Measures the reduce kernel against the driver's copy, and collectives between processes that
 * share GPU 0. It checks the result of everything that it times.
 *
 *     bench [RANKS [MOST_BYTES]] */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/dtype.h"
#include "cuda/use/work.h"
#include "memory/device.h"
#include "support/numbers.h"
#include "support/processes.h"

enum {
    MOST_INPUTS = 8,
    MOST_SAMPLES = 21,
    LAUNCHES = 10, /* in one sample, so that the GPU never waits for the host */
    PERIOD = 1021
};

#define LEAST_BYTES (64 * KIB)

static size_t most_bytes; /* of one array */
static int samples;

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, (size_t)samples, sizeof *values, compare);
    return values[samples / 2];
}

static void warn_if_simulated(void)
{
    if (sim_is_present()) {
        printf("THE DRIVER IS SIMULATED, SO THESE FIGURES MEAN NOTHING.\n");
    }
}

/* ---- The kernel ---- */

typedef struct kernel_bench {
    CUstream stream;
    shc_device device;
    CUevent events[3];
    char *inputs[MOST_INPUTS];
    char *output;
    char *copy;
    char *host;
} kernel_bench;

/* The sum of a run of inputs. That of all eight is exact in bf16. */
static void fill_host(const kernel_bench *b, shc_dtype dtype, int first_input, int inputs)
{
    size_t period_bytes = PERIOD * shc_dtype_bytes(dtype);
    for (size_t i = 0; i < PERIOD; i++) {
        double sum = 0;
        for (int input = first_input; input < first_input + inputs; input++) {
            sum += number_within(number_hash((uint64_t)input, i, 0), 30);
        }
        number_store(b->host, i, dtype, sum);
    }
    for (size_t at = period_bytes; at < most_bytes; at += period_bytes) {
        memcpy(b->host + at, b->host, shc_min(period_bytes, most_bytes - at));
    }
}

static void expect_sum(const kernel_bench *b, const char *data, shc_dtype dtype, int inputs)
{
    char *got = rank_allocate(most_bytes);
    fill_host(b, dtype, 0, inputs);
    device_read(b->stream, got, data, most_bytes);
    expect(memcmp(got, b->host, most_bytes) == 0, "a sum of %d inputs of %s is wrong", inputs,
           shc_dtype_name(dtype));
    free(got);
}

/* One sample of each, back to back, so that both see the same clocks. */
static void time_both(const kernel_bench *b, const shc_reduction *reduction, double *copy_seconds,
                      double *reduce_seconds)
{
    expect_cuda(cuEventRecord(b->events[0], b->stream));
    for (int i = 0; i < LAUNCHES; i++) {
        expect_cuda(cuMemcpyDtoDAsync(address_of(b->copy), address_of(b->inputs[0]), most_bytes,
                                      b->stream));
    }
    expect_cuda(cuEventRecord(b->events[1], b->stream));
    for (int i = 0; i < LAUNCHES; i++) {
        b->device.ops->reduce(&b->device, reduction);
    }
    expect_cuda(cuEventRecord(b->events[2], b->stream));
    expect_cuda(cuEventSynchronize(b->events[2]));
    expect_ok(shc_stream_status(b->device.stream));
    float milliseconds;
    expect_cuda(cuEventElapsedTime(&milliseconds, b->events[0], b->events[1]));
    *copy_seconds = milliseconds / 1e3 / LAUNCHES;
    expect_cuda(cuEventElapsedTime(&milliseconds, b->events[1], b->events[2]));
    *reduce_seconds = milliseconds / 1e3 / LAUNCHES;
}

static void measure_kernel(const kernel_bench *b, shc_dtype dtype, int input_count)
{
    shc_kernel_input inputs[MOST_INPUTS];
    for (int i = 0; i < input_count; i++) {
        fill_host(b, dtype, i, 1);
        device_write(b->stream, b->inputs[i], b->host, most_bytes);
        inputs[i] = (shc_kernel_input){b->inputs[i], dtype};
    }
    shc_reduction reduction = {b->output,   dtype, SHC_SUM, inputs,
                               input_count, 1,     1,       most_bytes / shc_dtype_bytes(dtype),
                               false};
    double copies[MOST_SAMPLES];
    double reductions[MOST_SAMPLES];
    time_both(b, &reduction, copies, reductions); /* to warm up */
    for (int i = 0; i < samples; i++) {
        time_both(b, &reduction, &copies[i], &reductions[i]);
    }
    expect_sum(b, b->copy, dtype, 1);
    expect_sum(b, b->output, dtype, input_count);

    double copy_rate = 2.0 * (double)most_bytes / median(copies);
    double reduce_rate = (input_count + 1.0) * (double)most_bytes / median(reductions);
    printf("%-6s %6d %12.1f %12.1f %7.3f\n", shc_dtype_name(dtype), input_count, reduce_rate / 1e9,
           copy_rate / 1e9, reduce_rate / copy_rate);
}

/* The process ends after this, and its memory with it. */
static void bench_kernel(const test_rank *self, shc_comm *unused)
{
    (void)self, (void)unused;
    shc_gpu *gpu;
    shc_stream *adopted;
    expect_ok(shc_gpu_acquire(program_start(), &gpu));
    kernel_bench b = {.stream = program_stream(),
                      .output = device_allocate(most_bytes),
                      .copy = device_allocate(most_bytes),
                      .host = rank_allocate(most_bytes)};
    expect_ok(shc_stream_adopt(gpu, b.stream, &adopted));
    b.device = shc_stream_device(adopted);
    for (size_t i = 0; i < SHC_COUNT_OF(b.events); i++) {
        expect_cuda(cuEventCreate(&b.events[i], CU_EVENT_DEFAULT));
    }
    for (int i = 0; i < MOST_INPUTS; i++) {
        b.inputs[i] = device_allocate(most_bytes);
    }
    printf("\nThe reduce kernel and a device-to-device copy, on arrays of %zu bytes.\n"
           "A rate counts the bytes read and written, and is the median of %d samples.\n"
           "%-6s %6s %12s %12s %7s\n",
           most_bytes, samples, "dtype", "inputs", "reduce GB/s", "copy GB/s", "ratio");
    measure_kernel(&b, SHC_F32, 2);
    measure_kernel(&b, SHC_F32, MOST_INPUTS);
    measure_kernel(&b, SHC_BF16, 2);
    measure_kernel(&b, SHC_BF16, MOST_INPUTS);
    shc_stream_close(adopted);
    shc_gpu_release(gpu);
    free(b.host);
}

/* ---- Collectives ---- */

/* The slowest rank's. */
static double time_call(const device_call *call, shc_comm *comm)
{
    expect_ok(shc_barrier(comm, NULL));
    uint64_t start_ns = shc_now_ns();
    expect_ok(call_make(call, comm, NULL));
    expect_cuda(cuStreamSynchronize(call->stream));
    double seconds = (double)(shc_now_ns() - start_ns) / 1e9;
    expect_ok(shc_all_reduce(&seconds, &seconds, 1, SHC_F64, SHC_MAX, comm, NULL));
    return seconds;
}

static double measure_call(device_call *call, shc_comm *comm)
{
    double seconds[MOST_SAMPLES];
    call_run(call, comm);
    call_fill(call); /* so that the result of that will not pass for the timed calls' */
    for (int i = 0; i < samples; i++) {
        seconds[i] = time_call(call, comm);
    }
    call_check(call);
    return median(seconds);
}

/* It opens a communicator of its own, since one that is made with a context has other slices. */
static void bench_collectives(const test_rank *self, shc_comm *unused)
{
    (void)unused;
    shc_comm *comm;
    program_start();
    expect_ok(rank_try_open(self, NULL, &comm));
    size_t row_bytes = (size_t)self->ranks * sizeof(float);
    device_call call = call_create(self, program_stream(), most_bytes / row_bytes);
    if (self->rank == 0) {
        printf(
            "\nCollectives of f32 on %d processes, which share one GPU and so take turns on it.\n"
            "Bytes are the larger buffer's. A time is the median of %d, of the slowest rank.\n"
            "%12s %18s %8s %18s %8s\n",
            self->ranks, samples, "bytes", "reduce-scatter us", "GB/s", "all-gather us", "GB/s");
    }
    for (size_t bytes = LEAST_BYTES; bytes <= most_bytes; bytes *= 4) {
        call.count = bytes / row_bytes;
        call.kind = CALL_REDUCE_SCATTER;
        double scatter = measure_call(&call, comm);
        call.kind = CALL_ALL_GATHER;
        double gather = measure_call(&call, comm);
        double gigabytes = (double)call_bytes(&call) / 1e9;
        if (self->rank == 0) {
            printf("%12zu %18.1f %8.2f %18.1f %8.2f\n", call_bytes(&call), scatter * 1e6,
                   gigabytes / scatter, gather * 1e6, gigabytes / gather);
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Returns 0 unless it is a number within the limits. */
static size_t parse(const char *text, size_t least, size_t most)
{
    char *end;
    errno = 0;
    unsigned long long number = strtoull(text, &end, 10);
    return errno == 0 && *end == '\0' && number >= least && number <= most ? number : 0;
}

int main(int argc, char **argv)
{
    /* On a GPU, an array must be far larger than the cache. */
    size_t usual_bytes = sim_is_present() ? 256 * KIB : 256 * MIB;
    int ranks = argc > 1 ? (int)parse(argv[1], 2, MOST_RANKS) : 4;
    most_bytes = argc > 2 ? parse(argv[2], LEAST_BYTES, 4 * GIB) / 16 * 16 : usual_bytes;
    samples = sim_is_present() ? 1 : MOST_SAMPLES;
    if (argc > 3 || ranks == 0 || most_bytes == 0) {
        fprintf(stderr,
                "usage: bench [RANKS [MOST_BYTES]], with 2 to %d ranks and %zu to %zu bytes\n",
                MOST_RANKS, LEAST_BYTES, 4 * GIB);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    warn_if_simulated();
    bool is_right =
        processes_run(1, bench_kernel) == 0 && processes_run(ranks, bench_collectives) == 0;
    printf("\n%s\n", is_right ? "Every result was right." : "The benchmark has failed.");
    warn_if_simulated();
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
