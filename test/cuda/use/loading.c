/* A program that does not link the driver. It has none, or loads it once the library is at work. */
#include <cuda.h>
#include <dlfcn.h>

#include "support/processes.h"

#define DRIVER "libcuda.so.1"
#define TEXT(name) #name

/* cuda.h turns some names into those of later versions. */
#define CALL(driver, name, ...) \
    expect_equal(((__typeof__(name) *)find(driver, TEXT(name)))(__VA_ARGS__), CUDA_SUCCESS)

static void *find(void *driver, const char *name)
{
    void *function = dlsym(driver, name);
    expect(function != NULL, "the driver has no %s", name);
    return function;
}

static void count_ranks_on_the_host(const test_rank *self, shc_comm *comm)
{
    int count = 1;
    expect_ok(shc_all_reduce(&count, &count, 1, SHC_I32, SHC_SUM, comm, NULL));
    expect_equal(count, self->ranks);
}

static void a_program_without_a_driver_gets_none(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    count_ranks_on_the_host(self, comm);
    expect_ok(shc_comm_destroy(comm));
    expect(dlopen(DRIVER, RTLD_LAZY | RTLD_NOLOAD) == NULL, "the driver has been loaded");
}

static void a_driver_may_be_loaded_late(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    count_ranks_on_the_host(self, comm);
    void *driver = dlopen(DRIVER, RTLD_LAZY | RTLD_LOCAL);
    expect(driver != NULL, "%s", dlerror());
    count_ranks_on_the_host(self, comm);

    CUcontext context;
    CUdeviceptr address;
    int count = 1;
    CALL(driver, cuInit, 0);
    CALL(driver, cuDevicePrimaryCtxRetain, &context, 0);
    CALL(driver, cuCtxSetCurrent, context);
    CALL(driver, cuMemAlloc, &address, sizeof count);
    CALL(driver, cuMemcpyHtoD, address, &count, sizeof count);
    void *buffer = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    expect_ok(shc_all_reduce(buffer, buffer, 1, SHC_I32, SHC_SUM, comm, NULL));
    CALL(driver, cuMemcpyDtoH, &count, address, sizeof count);
    expect_equal(count, self->ranks);
    count_ranks_on_the_host(self, comm);
    expect_ok(shc_comm_destroy(comm));
}

int main(void)
{
    static const rank_case cases[] = {
        {CASE(a_program_without_a_driver_gets_none), .on = ON_2},
        {CASE(a_driver_may_be_loaded_late), .on = ON_2},
        {0},
    };
    return processes_run_cases((const rank_case *const[]){cases, NULL});
}
