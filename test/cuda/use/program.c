/* Plain calls of the driver, each of which must succeed. */
#include "cuda/use/program.h"

#include <stdlib.h>

#include "support/numbers.h"

void program_expect(const char *file, int line, const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        const char *name = NULL;
        cuGetErrorName(result, &name);
        rank_fail(file, line, "%s gave %s", call, name != NULL ? name : "an unknown error");
    }
}

CUcontext program_start(void)
{
    CUdevice device;
    CUcontext context;
    expect_cuda(cuInit(0));
    expect_cuda(cuDeviceGet(&device, 0));
    expect_cuda(cuDevicePrimaryCtxRetain(&context, device));
    expect_cuda(cuCtxSetCurrent(context));
    return context;
}

CUstream program_stream(void)
{
    CUstream stream;
    expect_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* ---- Device memory ---- */

void *device_allocate(size_t bytes)
{
    CUdeviceptr address;
    expect_cuda(cuMemAlloc(&address, bytes));
    return memory_at(address);
}

void device_free(void *memory)
{
    expect_cuda(cuMemFree(address_of(memory)));
}

void device_write(CUstream stream, void *to, const void *from, size_t bytes)
{
    expect_cuda(cuMemcpyHtoDAsync(address_of(to), from, bytes, stream));
    expect_cuda(cuStreamSynchronize(stream));
}

void device_read(CUstream stream, void *to, const void *from, size_t bytes)
{
    expect_cuda(cuMemcpyDtoHAsync(to, address_of(from), bytes, stream));
    expect_cuda(cuStreamSynchronize(stream));
}

/* ---- Made-up floats ---- */

/* They repeat, which makes long ones cheap. No slice or block is a multiple of this prime. */
enum {
    PERIOD = 1021
};

static void make_period(series values, float period[PERIOD])
{
    for (size_t i = 0; i < PERIOD; i++) {
        period[i] = 0;
        for (int rank = values.first_rank; rank < values.first_rank + values.ranks; rank++) {
            uint64_t bits = number_hash(values.seed, (uint64_t)rank, (values.first + i) % PERIOD);
            period[i] += (float)number_within(bits, 1000);
        }
    }
}

void series_write(CUstream stream, float *to, series values, size_t elements)
{
    float period[PERIOD];
    make_period(values, period);
    float *host = rank_allocate(elements * sizeof *host);
    for (size_t i = 0; i < elements; i++) {
        host[i] = period[i % PERIOD];
    }
    device_write(stream, to, host, elements * sizeof *host);
    free(host);
}

void series_expect(CUstream stream, const float *data, series values, size_t elements)
{
    float period[PERIOD];
    make_period(values, period);
    float *host = rank_allocate(elements * sizeof *host);
    device_read(stream, host, data, elements * sizeof *host);
    for (size_t i = 0; i < elements; i++) {
        expect(host[i] == period[i % PERIOD], "element %zu of %zu is %g, and not %g", i, elements,
               host[i], period[i % PERIOD]);
    }
    free(host);
}

/* ---- Latches, which are in pinned memory ---- */

struct latch {
    uint32_t openings;
};

latch *latch_create(void)
{
    void *memory;
    expect_cuda(cuMemHostAlloc(&memory, sizeof(latch), CU_MEMHOSTALLOC_DEVICEMAP));
    latch *gate = memory;
    gate->openings = 0;
    return gate;
}

void latch_free(latch *gate)
{
    expect_cuda(cuMemFreeHost(gate));
}

void latch_hold(latch *gate, CUstream stream)
{
    expect_cuda(cuStreamWaitValue32(stream, address_of(&gate->openings), gate->openings + 1,
                                    CU_STREAM_WAIT_VALUE_GEQ));
}

/* Pairs with the stream's load. */
void latch_open(latch *gate)
{
    __atomic_fetch_add(&gate->openings, 1, __ATOMIC_RELEASE);
}

/* ---- Counters ---- */

tally tally_take(void)
{
    tally now = {{0}};
    for (sim_counter counter = 0; sim_is_present() && counter < SIM_COUNTERS; counter++) {
        now.counts[counter] = sim_count(SIM_PROCESS, counter);
    }
    return now;
}

int64_t tally_since(const tally *before, sim_counter counter)
{
    return tally_take().counts[counter] - before->counts[counter];
}

int64_t tally_host_bytes_since(const tally *before)
{
    return tally_since(before, SIM_BYTES_FROM_HOST) + tally_since(before, SIM_BYTES_TO_HOST);
}

void tally_expect_nothing_left(const tally *before)
{
    expect_equal(tally_since(before, SIM_LIVE_ALLOCATIONS), 0);
    expect_equal(tally_since(before, SIM_LIVE_REGISTRATIONS), 0);
    expect_equal(tally_since(before, SIM_LIVE_MAPPINGS), 0);
    expect_equal(tally_since(before, SIM_LIVE_STREAMS), 0);
    expect_equal(tally_since(before, SIM_LIVE_EVENTS), 0);
    expect_equal(tally_since(before, SIM_LIVE_MODULES), 0);
}

const char *needs_simulator(void)
{
    return sim_is_present() ? NULL : "it needs the simulated driver";
}

const char *needs_two_gpus(void)
{
    int gpus = 0;
    expect_cuda(cuInit(0));
    expect_cuda(cuDeviceGetCount(&gpus));
    return gpus >= 2 ? NULL : "it needs two GPUs";
}
