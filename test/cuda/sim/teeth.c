/* Shows that the simulated driver catches what it is meant to, and lets right programs be. */
#include "cuda/sim/teeth.h"

#include <stdio.h>

#include "cuda/launch.h"

const char *result_name(CUresult result)
{
    const char *name;
    return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

void set_number(const char *variable, int value)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", value);
    setenv(variable, text, 1);
}

CUcontext start(void)
{
    setenv("SIM_CUDA_DELAY_MS", "3600000", 0);
    CUcontext context;
    assert_done(cuInit(0));
    assert_done(cuDevicePrimaryCtxRetain(&context, 0));
    assert_done(cuCtxSetCurrent(context));
    return context;
}

CUcontext create_context(CUdevice device)
{
    CUcontext context;
#if CUDA_VERSION >= 13000
    assert_done(cuCtxCreate(&context, NULL, 0, device));
#else
    assert_done(cuCtxCreate(&context, 0, device));
#endif
    return context;
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    assert_done(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent new_event(void)
{
    CUevent event;
    assert_done(cuEventCreate(&event, CU_EVENT_DEFAULT));
    return event;
}

CUdeviceptr new_buffer(size_t bytes)
{
    CUdeviceptr buffer;
    assert_done(cuMemAlloc(&buffer, bytes));
    return buffer;
}

unsigned char *new_pinned(size_t bytes)
{
    void *memory;
    assert_done(cuMemAllocHost(&memory, bytes));
    return memset(memory, 0, bytes);
}

CUdeviceptr address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

void *pointer_to(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

void ask(CUdeviceptr address, CUpointer_attribute attribute, void *value)
{
    assert_done(cuPointerGetAttributes(1, &attribute, &value, address));
}

int peek(CUdeviceptr address)
{
    unsigned char byte;
    ck_assert(sim_network_copy(&byte, pointer_to(address), 1));
    return byte;
}

CUfunction load_copy_kernel(void)
{
    CUmodule module;
    CUfunction kernel;
    assert_done(cuModuleLoadData(&module, shc_cuda_image()));
    assert_done(cuModuleGetFunction(&kernel, module, "shc_copy_rows"));
    return kernel;
}

typedef struct copy_launcher {
    CUfunction kernel;
    CUstream stream;
    CUresult result;
} copy_launcher;

static void launch_on_stream(void *context, const shc_launch *launch)
{
    copy_launcher *launcher = context;
    void *parameter = (void *)launch->parameter;
    launcher->result = cuLaunchKernel(launcher->kernel, launch->blocks, 1, 1, launch->threads, 1, 1,
                                      0, launcher->stream, &parameter, NULL);
}

CUresult launch_copy(CUfunction kernel, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                     CUstream stream)
{
    copy_launcher context = {kernel, stream, CUDA_ERROR_UNKNOWN};
    shc_launcher launcher = {.launch = launch_on_stream, .context = &context, .multiprocessors = 2};
    shc_rows rows = {.to = pointer_to(to), .from = pointer_to(from), .bytes = bytes, .count = 1};
    shc_launch_copy_rows(&launcher, &rows);
    return context.result;
}

CUresult run_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    assert_done(launch_copy(load_copy_kernel(), to, from, bytes, NULL));
    return cuStreamSynchronize(NULL);
}

/* Whoever runs the suites may have set these for the others. */
static void clear_settings(void)
{
    static const char *const names[] = {"SIM_CUDA_DELAY_MS", "SIM_CUDA_GPUS", "SIM_CUDA_NO_IPC",
                                        "SIM_CUDA_PCI", "SIM_CUDA_PEER_GROUP"};
    for (size_t i = 0; i < SHC_COUNT_OF(names); i++) {
        unsetenv(names[i]);
    }
}

void unit_add_tests(TCase *tests)
{
    clear_settings();
    add_call_tests(tests);
    add_memory_tests(tests);
    add_stream_tests(tests);
    add_ipc_tests(tests);
}
