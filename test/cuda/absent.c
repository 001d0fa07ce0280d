/* A build without CUDA, in a program that has a GPU. */
#include <cuda.h>

#include "memory/gpu.h"
#include "support/unit.h"

START_TEST(device_memory_is_refused_and_host_memory_is_not)
{
    CUcontext context;
    CUdeviceptr memory;
    shc_allocation found;
    ck_assert_int_eq(cuInit(0), CUDA_SUCCESS);
    ck_assert_int_eq(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ck_assert_int_eq(cuCtxSetCurrent(context), CUDA_SUCCESS);
    ck_assert_int_eq(cuMemAlloc(&memory, 100), CUDA_SUCCESS);
    const char *address = shc_export_base(&(shc_export){.base = memory});
    assert_fails(shc_gpu_look_up(address + 7, &found), SHC_ERR_UNSUPPORTED, "--with-cuda");
    assert_ok(shc_gpu_look_up(&found, &found));
    ck_assert_int_eq(found.class, SHC_CLASS_PAGEABLE);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, device_memory_is_refused_and_host_memory_is_not);
}
