/* Keeps a context current for a network. */
#include "transport/cargo.h"

#include "base/error.h"

shc_status shc_cargo_add(shc_cargo *cargo, shc_gpu *gpu, const char *carrier)
{
    if (cargo->context != NULL && cargo->context != shc_gpu_context(gpu)) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "%s has moved memory of another CUDA context than this one on GPU %d: use "
                        "one for each rank, or set SHC_CUDA_DIRECT=0",
                        carrier, shc_gpu_ordinal(gpu));
    }
    SHC_TRY(shc_gpu_enter(gpu));
    *cargo = (shc_cargo){cargo->transfers + 1, gpu, shc_gpu_context(gpu)};
    return SHC_OK;
}

shc_gpu *shc_cargo_enter(const shc_cargo *cargo)
{
    return cargo->gpu != NULL && shc_gpu_enter(cargo->gpu) == SHC_OK ? cargo->gpu : NULL;
}

void shc_cargo_leave(shc_gpu *entered)
{
    if (entered != NULL) {
        shc_gpu_leave(entered);
    }
}
