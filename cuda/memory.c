/* Tells what memory an address is in, and pins the host's. */
#include "context.h"

/* With these, the driver has given the process no memory, or none at that address. */
static bool is_dormant(CUresult result)
{
    return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
           result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_NO_DEVICE ||
           result == CUDA_ERROR_INVALID_CONTEXT;
}

shc_status shc_gpu_look_up(const void *address, shc_allocation *allocation)
{
    *allocation = (shc_allocation){.class = SHC_CLASS_PAGEABLE};
    if (!shc_gpu_has_driver()) {
        return SHC_OK;
    }
    /* The driver writes as little as one byte of a flag. */
    unsigned type = 0;
    unsigned is_managed = 0;
    unsigned is_exportable = 0;
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    void *answers[] = {&type,
                       &is_managed,
                       &allocation->context,
                       &allocation->ordinal,
                       &allocation->base,
                       &allocation->bytes,
                       &allocation->id,
                       &is_exportable};
    CUresult result = shc_cuda.cuPointerGetAttributes(SHC_COUNT_OF(asked), asked, answers,
                                                      (CUdeviceptr)(uintptr_t)address);
    if (is_dormant(result)) {
        return SHC_OK;
    }
    SHC_TRY(shc_cuda_check("cuPointerGetAttributes", result));
    allocation->class = is_managed                     ? SHC_CLASS_MANAGED
                        : type == CU_MEMORYTYPE_DEVICE ? SHC_CLASS_DEVICE
                        : type == CU_MEMORYTYPE_HOST   ? SHC_CLASS_PINNED
                                                       : SHC_CLASS_PAGEABLE;
    allocation->is_exportable = allocation->class == SHC_CLASS_DEVICE && is_exportable;
    return SHC_OK;
}

shc_status shc_gpu_pin(shc_gpu *gpu, void *base, size_t bytes, bool is_read_only)
{
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                     (is_read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
    shc_cuda_visit visit;
    SHC_TRY(SHC_CUDA_ENTER(gpu->context, &visit));
    shc_status status = SHC_CUDA(cuMemHostRegister, base, bytes, flags);
    shc_cuda_leave(&visit);
    return status;
}

bool shc_gpu_unpin(shc_gpu *gpu, void *base)
{
    shc_cuda_visit visit;
    bool is_stuck = gpu->is_stuck;
    if (!is_stuck && shc_cuda_enter(gpu->context, &visit) == CUDA_SUCCESS) {
        (void)shc_cuda.cuMemHostUnregister(base);
        shc_cuda_leave(&visit);
    }
    return !is_stuck;
}

/* It does nothing where the hardware keeps such writes in order by itself. */
shc_status shc_gpu_flush_network(shc_gpu *gpu)
{
    shc_cuda_visit visit;
    SHC_TRY(SHC_CUDA_ENTER(gpu->context, &visit));
    shc_status status =
        SHC_CUDA(cuFlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
    shc_cuda_leave(&visit);
    return status == SHC_OK ? SHC_OK
                            : shc_fail(status, "%s: try SHC_CUDA_DIRECT=0", shc_last_error());
}
