/* What a test can ask of the simulated driver, beyond the calls of cuda.h. The functions are weak,
 * so a program that asks sim_is_present() first runs on a real driver too. docs/testing.md lists
 * the environment variables. */
#ifndef SHC_TEST_SIM_H
#define SHC_TEST_SIM_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_API __attribute__((weak, visibility("default")))

/* Every byte of a fresh allocation. It makes a NaN of every floating-point type. */
#define SIM_POISON 0xff

typedef enum sim_scope {
    SIM_THREAD, /* the calling thread's calls, and the work that it queues */
    SIM_PROCESS
} sim_scope;

/* ---- Failures ---- */

typedef struct sim_failure {
    const char *function; /* such as "cuMemAlloc", without a version; NULL for any */
    uint64_t nth;         /* 1 is the next call */
    CUresult result;
    bool repeats; /* every later call fails too */
} sim_failure;

/* A call that fails does nothing. Each scope has one failure at a time, whose name must last as
 * long. cuGetErrorName() never fails. */
SIM_API void sim_fail(sim_scope scope, sim_failure failure);

/* Returns how many calls have failed since sim_fail(). */
SIM_API uint64_t sim_stop_failing(sim_scope scope);

/* While `fails`, this process can neither export nor open a handle. */
SIM_API void sim_fail_ipc(bool fails);

/* As if a kernel had faulted: work is dropped, and calls return `result` from now on. */
SIM_API void sim_break_context(CUcontext context, CUresult result);

/* ---- Counters ---- */

typedef enum sim_counter {
    SIM_CALLS,
    /* By copies and kernels, once they have run. Managed memory counts as the device's. */
    SIM_BYTES_FROM_HOST,
    SIM_BYTES_TO_HOST,
    SIM_BYTES_BY_NETWORK,
    SIM_LAUNCHES,
    SIM_PAGEABLE_COPIES,
    SIM_IPC_OPENS,
    /* Also those within cuMemFree(), cuMemFreeHost(), cuModuleUnload() and a context's end. */
    SIM_DEVICE_SYNCHRONISATIONS,
    /* Waits for one stream or event, also those within copies. */
    SIM_STREAM_SYNCHRONISATIONS,
    SIM_CONTEXTS_CREATED,
    /* Those made less those ended, so a thread's may be negative. */
    SIM_LIVE_ALLOCATIONS,
    SIM_LIVE_REGISTRATIONS,
    SIM_LIVE_MAPPINGS,
    SIM_LIVE_STREAMS,
    SIM_LIVE_EVENTS,
    SIM_LIVE_MODULES,
    SIM_COUNTERS
} sim_counter;

SIM_API int64_t sim_count(sim_scope scope, sim_counter counter);

/* ---- For a simulated network ---- */

/* As memcpy(), but either side may be device memory. Like a NIC, it acts at once and waits for no
 * stream. Returns false if a range of device memory is not within one live allocation. */
SIM_API bool sim_network_copy(void *to, const void *from, size_t bytes);

static inline bool sim_is_present(void)
{
    return sim_count != NULL;
}

#endif
