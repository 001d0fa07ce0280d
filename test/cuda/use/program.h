/* What a CUDA program does around the library, in a rank that is a process. All ranks share GPU 0.
 * Nothing here needs the simulated driver, unless it says so. */
#ifndef SHC_TEST_CUDA_PROGRAM_H
#define SHC_TEST_CUDA_PROGRAM_H

#include "cuda/sim/sim.h"
#include "support/ranks.h"

#define expect_cuda(call) program_expect(__FILE__, __LINE__, #call, (call))
void program_expect(const char *file, int line, const char *call, CUresult result);

/* Makes the primary context of GPU 0 current. */
CUcontext program_start(void);

/* One that waits for no other. */
CUstream program_stream(void);

/* ---- Device memory. Its address is a pointer, as the library takes it. ---- */

static inline CUdeviceptr address_of(const void *memory)
{
    return (uintptr_t)memory;
}

static inline void *memory_at(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

void *device_allocate(size_t bytes);
void device_free(void *memory);

/* Both come after the stream's work, and have ended when they return. */
void device_write(CUstream stream, void *to, const void *from, size_t bytes);
void device_read(CUstream stream, void *to, const void *from, size_t bytes);

/* ---- Made-up floats. They are small whole numbers, so that sums are exact in any order. ---- */

/* Element i is the sum, over a run of ranks, of what each has at `first + i`. */
typedef struct series {
    uint64_t seed;
    int first_rank;
    int ranks;
    size_t first;
} series;

void series_write(CUstream stream, float *to, series values, size_t elements);
void series_expect(CUstream stream, const float *data, series values, size_t elements);

/* ---- Holding a stream, as a long kernel does ---- */

typedef struct latch latch;

/* Making and freeing one may wait for the whole device. */
latch *latch_create(void);
void latch_free(latch *gate);
void latch_hold(latch *gate, CUstream stream);
void latch_open(latch *gate);

/* ---- The simulated driver's counters, for the process. On a real one they stay 0. ---- */

typedef struct tally {
    int64_t counts[SIM_COUNTERS];
} tally;

tally tally_take(void);
int64_t tally_since(const tally *before, sim_counter counter);
int64_t tally_host_bytes_since(const tally *before);
void tally_expect_nothing_left(const tally *before);

/* Obstacles. The first is for a row in a table of cases. */
#define SIMULATED .obstacle = needs_simulator
const char *needs_simulator(void);
const char *needs_two_gpus(void);

#endif
