/* The names of results: those that the simulator gives, and those that a test may ask for. */
#include "cuda/sim/state.h"

#define ERROR(name)                            \
    {                                          \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name \
    }

static const struct {
    CUresult result;
    const char *name;
} names[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    ERROR(INVALID_VALUE),
    ERROR(OUT_OF_MEMORY),
    ERROR(NOT_INITIALIZED),
    ERROR(DEINITIALIZED),
    ERROR(NO_DEVICE),
    ERROR(INVALID_DEVICE),
    ERROR(INVALID_IMAGE),
    ERROR(INVALID_CONTEXT),
    ERROR(MAP_FAILED),
    ERROR(UNMAP_FAILED),
    ERROR(ALREADY_MAPPED),
    ERROR(NO_BINARY_FOR_GPU),
    ERROR(NOT_MAPPED),
    ERROR(ECC_UNCORRECTABLE),
    ERROR(PEER_ACCESS_UNSUPPORTED),
    ERROR(INVALID_PTX),
    ERROR(NVLINK_UNCORRECTABLE),
    ERROR(UNSUPPORTED_PTX_VERSION),
    ERROR(OPERATING_SYSTEM),
    ERROR(INVALID_HANDLE),
    ERROR(ILLEGAL_STATE),
    ERROR(NOT_FOUND),
    ERROR(NOT_READY),
    ERROR(ILLEGAL_ADDRESS),
    ERROR(LAUNCH_OUT_OF_RESOURCES),
    ERROR(LAUNCH_TIMEOUT),
    ERROR(CONTEXT_IS_DESTROYED),
    ERROR(ASSERT),
    ERROR(TOO_MANY_PEERS),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED),
    ERROR(HOST_MEMORY_NOT_REGISTERED),
    ERROR(ILLEGAL_INSTRUCTION),
    ERROR(MISALIGNED_ADDRESS),
    ERROR(LAUNCH_FAILED),
    ERROR(NOT_PERMITTED),
    ERROR(NOT_SUPPORTED),
    ERROR(SYSTEM_DRIVER_MISMATCH),
    ERROR(STREAM_CAPTURE_UNSUPPORTED),
    ERROR(STREAM_CAPTURE_INVALIDATED),
    ERROR(STREAM_CAPTURE_ISOLATION),
    ERROR(STREAM_CAPTURE_IMPLICIT),
    ERROR(CAPTURED_EVENT),
    ERROR(STREAM_CAPTURE_WRONG_THREAD),
    ERROR(TIMEOUT),
    ERROR(UNKNOWN),
};

const char *sim_result_name(CUresult result)
{
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        if (names[i].result == result) {
            return names[i].name;
        }
    }
    return NULL;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    if (name == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *name = sim_result_name(error);
    return *name != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
