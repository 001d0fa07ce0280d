/* The checks that calls go through: of initialisation, contexts, handles and captures. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/sim/teeth.h"

static void *query_legacy_stream(void *argument)
{
    CUcontext context = argument;
    CUresult result = cuCtxSetCurrent(context);
    return pointer_to(result != CUDA_SUCCESS ? result : cuStreamQuery(NULL));
}

static CUresult query_in_another_thread(CUcontext context)
{
    pthread_t thread;
    void *result;
    ck_assert_int_eq(pthread_create(&thread, NULL, query_legacy_stream, context), 0);
    pthread_join(thread, &result);
    return (CUresult)address_of(result);
}

START_TEST(nothing_works_before_init_or_after_a_fork)
{
    int count;
    assert_refused(cuDeviceGetCount(&count), NOT_INITIALIZED);
    start();
    assert_done(cuDeviceGetCount(&count));
    pid_t child = fork();
    if (child == 0) {
        _exit(cuDeviceGetCount(&count));
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}
END_TEST

START_TEST(the_environment_sets_the_gpus)
{
    set_number("SIM_CUDA_GPUS", 0);
    assert_refused(cuInit(0), NO_DEVICE);
    unsetenv("SIM_CUDA_GPUS");
    setenv("SIM_CUDA_PCI", "0000:34:00.0,000a:be:01.2", 1);
    assert_done(cuInit(0));
    char address[16];
    assert_done(cuDeviceGetPCIBusId(address, sizeof(address), 1));
    ck_assert_str_eq(address, "000A:BE:01.2");
    CUdevice device;
    assert_refused(cuDeviceGet(&device, 2), INVALID_DEVICE);
    assert_count(SIM_CONTEXTS_CREATED, 0);
}
END_TEST

START_TEST(a_thread_needs_a_current_context)
{
    CUcontext context = start();
    assert_refused(query_in_another_thread(NULL), INVALID_CONTEXT);
    assert_done(query_in_another_thread(context));
    CUcontext popped;
    CUdeviceptr buffer;
    assert_done(cuCtxPopCurrent(&popped));
    ck_assert_ptr_eq(popped, context);
    assert_refused(cuMemAlloc(&buffer, BYTES), INVALID_CONTEXT);
    assert_refused(cuCtxPopCurrent(&popped), INVALID_CONTEXT);
    assert_refused(cuCtxPushCurrent((CUcontext)&buffer), INVALID_CONTEXT);
}
END_TEST

START_TEST(the_last_release_ends_all_that_a_context_has)
{
    start();
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    assert_done(cuMemsetD8Async(new_buffer(BYTES), 1, BYTES, stream));
    assert_done(cuEventRecord(new_event(), NULL));
    assert_count(SIM_LIVE_ALLOCATIONS, 1);
    assert_count(SIM_LIVE_STREAMS, 1);
    assert_count(SIM_LIVE_EVENTS, 1);
    assert_done(cuDevicePrimaryCtxRelease(0));
    assert_count(SIM_LIVE_ALLOCATIONS, 0);
    assert_count(SIM_LIVE_STREAMS, 0);
    assert_count(SIM_LIVE_EVENTS, 0);
    unsigned flags;
    int is_active;
    assert_done(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    ck_assert(!is_active);
    assert_refused(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
    assert_refused(cuDevicePrimaryCtxRelease(0), INVALID_CONTEXT);
    start();
    assert_count(SIM_CONTEXTS_CREATED, 2);
    assert_refused(cuStreamQuery(stream), INVALID_HANDLE);
}
END_TEST

START_TEST(handles_belong_to_their_context)
{
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    CUfunction kernel = load_copy_kernel();
    CUcontext other = create_context(0);
    CUdeviceptr buffer = new_buffer(2 * BYTES);
    assert_refused(cuMemsetD8Async(buffer, 1, BYTES, stream), INVALID_HANDLE);
    assert_refused(cuEventRecord(event, NULL), INVALID_HANDLE);
    assert_refused(launch_copy(kernel, buffer, buffer + BYTES, BYTES, NULL), INVALID_HANDLE);
    assert_done(cuStreamWaitEvent(NULL, event, 0));
    assert_done(cuCtxDestroy(other));
    assert_done(cuEventRecord(event, stream));
    assert_done(cuEventDestroy(event));
    assert_refused(cuEventQuery(event), INVALID_HANDLE);
    assert_refused(cuEventQuery((CUevent)stream), INVALID_HANDLE);
}
END_TEST

START_TEST(a_module_must_be_a_fatbin)
{
    start();
    CUmodule module;
    CUfunction kernel;
    assert_refused(cuModuleLoadData(&module, "some text"), INVALID_IMAGE);
    assert_done(cuModuleLoadData(&module, &(uint64_t){0xba55ed50}));
    assert_refused(cuModuleGetFunction(&kernel, module, "missing"), NOT_FOUND);
    assert_done(cuModuleGetFunction(&kernel, module, "shc_copy_rows"));
    assert_done(cuModuleUnload(module));
    CUdeviceptr buffer = new_buffer(2 * BYTES);
    assert_refused(launch_copy(kernel, buffer, buffer + BYTES, BYTES, NULL), INVALID_HANDLE);
}
END_TEST

static void call_cuda(void *result)
{
    *(CUresult *)result = cuInit(0);
}

START_TEST(a_host_function_cannot_call_cuda)
{
    start();
    CUresult result = CUDA_SUCCESS;
    assert_done(cuLaunchHostFunc(NULL, call_cuda, &result));
    assert_done(cuStreamSynchronize(NULL));
    assert_refused(result, NOT_PERMITTED);
}
END_TEST

START_TEST(an_unsafe_call_spoils_a_capture_unless_relaxed)
{
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUstreamCaptureStatus status;
    assert_done(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_done(cuThreadExchangeStreamCaptureMode(&mode));
    assert_done(cuEventQuery(event));
    new_buffer(BYTES);
    assert_done(cuStreamIsCapturing(stream, &status));
    ck_assert_int_eq(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_done(cuThreadExchangeStreamCaptureMode(&mode));
    assert_refused(cuEventQuery(event), STREAM_CAPTURE_UNSUPPORTED);
    CUgraph graph;
    assert_refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
    assert_done(cuEventQuery(event));
}
END_TEST

START_TEST(only_a_global_capture_binds_other_threads)
{
    CUcontext context = start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    assert_done(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    assert_done(query_in_another_thread(context));
    assert_done(cuStreamEndCapture(stream, &graph));
    assert_done(cuGraphDestroy(graph));
    assert_done(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_refused(query_in_another_thread(context), STREAM_CAPTURE_UNSUPPORTED);
}
END_TEST

START_TEST(captured_work_does_not_run_and_bars_the_legacy_stream)
{
    start();
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CUevent event = new_event();
    CUdeviceptr buffer = new_buffer(BYTES);
    CUstreamCaptureStatus status;
    CUgraph graph;
    assert_done(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_done(cuMemsetD8Async(buffer, 1, BYTES, stream));
    assert_done(cuEventRecord(event, stream));
    assert_refused(cuEventQuery(event), CAPTURED_EVENT);
    assert_refused(cuStreamIsCapturing(NULL, &status), STREAM_CAPTURE_IMPLICIT);
    assert_refused(cuMemsetD8Async(buffer, 1, BYTES, NULL), STREAM_CAPTURE_IMPLICIT);
    assert_refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
    assert_done(cuCtxSynchronize());
    ck_assert_int_eq(peek(buffer), SIM_POISON);
}
END_TEST

START_TEST(the_nth_call_of_a_function_fails)
{
    start();
    CUdeviceptr buffer;
    sim_fail(SIM_THREAD, (sim_failure){"cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY, false});
    new_pinned(BYTES); /* whose name begins alike */
    new_buffer(BYTES);
    assert_refused(cuMemAlloc(&buffer, BYTES), OUT_OF_MEMORY);
    new_buffer(BYTES);
    ck_assert_uint_eq(sim_stop_failing(SIM_THREAD), 1);
    assert_count(SIM_LIVE_ALLOCATIONS, 3);
}
END_TEST

START_TEST(a_failure_is_of_a_thread_or_of_the_process)
{
    CUcontext context = start();
    sim_failure all = {.nth = 1, .result = CUDA_ERROR_UNKNOWN, .repeats = true};
    sim_fail(SIM_THREAD, all);
    assert_done(query_in_another_thread(context));
    assert_refused(cuStreamQuery(NULL), UNKNOWN);
    assert_refused(cuCtxSynchronize(), UNKNOWN);
    ck_assert_uint_eq(sim_stop_failing(SIM_THREAD), 2);
    sim_fail(SIM_PROCESS, all);
    assert_refused(query_in_another_thread(context), UNKNOWN);
    sim_stop_failing(SIM_PROCESS);
    ck_assert_int_eq(sim_count(SIM_PROCESS, SIM_CALLS) - sim_count(SIM_THREAD, SIM_CALLS), 3);
    sim_break_context(context, CUDA_ERROR_ECC_UNCORRECTABLE);
    assert_refused(query_in_another_thread(context), ECC_UNCORRECTABLE);
}
END_TEST

void add_call_tests(TCase *tests)
{
    tcase_add_test(tests, nothing_works_before_init_or_after_a_fork);
    tcase_add_test(tests, the_environment_sets_the_gpus);
    tcase_add_test(tests, a_thread_needs_a_current_context);
    tcase_add_test(tests, the_last_release_ends_all_that_a_context_has);
    tcase_add_test(tests, handles_belong_to_their_context);
    tcase_add_test(tests, a_module_must_be_a_fatbin);
    tcase_add_test(tests, a_host_function_cannot_call_cuda);
    tcase_add_test(tests, an_unsafe_call_spoils_a_capture_unless_relaxed);
    tcase_add_test(tests, only_a_global_capture_binds_other_threads);
    tcase_add_test(tests, captured_work_does_not_run_and_bars_the_legacy_stream);
    tcase_add_test(tests, the_nth_call_of_a_function_fails);
    tcase_add_test(tests, a_failure_is_of_a_thread_or_of_the_process);
}
