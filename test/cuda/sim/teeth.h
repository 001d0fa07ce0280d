/* What the tests of the simulated driver share. Each test has a process of its own. */
#ifndef SHC_TEST_SIM_TEETH_H
#define SHC_TEST_SIM_TEETH_H

#include <stdlib.h>

#include "cuda/sim/sim.h"
#include "support/unit.h"

#define BYTES ((size_t)4096)

#define assert_done(call) assert_result(call, CUDA_SUCCESS)
#define assert_refused(call, error) assert_result(call, CUDA_ERROR_##error)
#define assert_result(call, expected)                                        \
    do {                                                                     \
        CUresult result_ = (call);                                           \
        ck_assert_msg(result_ == (expected), "%s: wanted %s, got %s", #call, \
                      result_name(expected), result_name(result_));          \
    } while (0)
#define assert_count(counter, expected) ck_assert_int_eq(sim_count(SIM_PROCESS, counter), expected)

const char *result_name(CUresult result);
void set_number(const char *variable, int value);

/* Makes GPU 0's primary context current. No work runs merely because time has passed. */
CUcontext start(void);
CUcontext create_context(CUdevice device);
CUstream new_stream(unsigned flags);
CUevent new_event(void);
CUdeviceptr new_buffer(size_t bytes);
unsigned char *new_pinned(size_t bytes);
CUdeviceptr address_of(const void *pointer);
void *pointer_to(CUdeviceptr address);
void ask(CUdeviceptr address, CUpointer_attribute attribute, void *value);

/* A byte as it is now. Looking makes no work run. */
int peek(CUdeviceptr address);

/* With the library's own kernel. It returns the launch's result, or that of the run as well. */
CUfunction load_copy_kernel(void);
CUresult launch_copy(CUfunction kernel, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                     CUstream stream);
CUresult run_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes);

void add_call_tests(TCase *tests);
void add_ipc_tests(TCase *tests);
void add_memory_tests(TCase *tests);
void add_stream_tests(TCase *tests);

#endif
