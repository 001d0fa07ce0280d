/* Marks, which are events. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "stream.h"

void shc_mark_free(shc_mark *mark)
{
    shc_cuda_visit visit;
    if (mark != NULL && mark->event != NULL &&
        shc_cuda_enter(mark->context, &visit) == CUDA_SUCCESS) {
        (void)shc_cuda.cuEventDestroy(mark->event);
        shc_cuda_leave(&visit);
    }
    free(mark);
}

static shc_status record(shc_mark *mark, CUstream handle)
{
    if (mark->event == NULL) {
        SHC_TRY(SHC_CUDA(cuEventCreate, &mark->event, CU_EVENT_DISABLE_TIMING));
    }
    SHC_TRY(SHC_CUDA(cuEventRecord, mark->event, handle));
    mark->is_pending = true;
    return SHC_OK;
}

shc_status shc_mark_place(shc_mark **mark, void *context, void *handle)
{
    if (*mark == NULL || (*mark)->context != context) {
        shc_mark_free(*mark);
        *mark = malloc(sizeof **mark);
        if (*mark == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for an event");
        }
        **mark = (shc_mark){.context = context};
    }
    shc_cuda_visit visit;
    SHC_TRY(SHC_CUDA_ENTER(context, &visit));
    shc_status status = record(*mark, handle);
    shc_cuda_leave(&visit);
    return status;
}

shc_status shc_mark_poll(shc_mark *mark, bool *has_passed)
{
    *has_passed = mark == NULL || !mark->is_pending;
    if (*has_passed) {
        return SHC_OK;
    }
    shc_cuda_visit visit;
    SHC_TRY(SHC_CUDA_ENTER(mark->context, &visit));
    CUresult result = shc_cuda.cuEventQuery(mark->event);
    shc_cuda_leave(&visit);
    *has_passed = result == CUDA_SUCCESS;
    mark->is_pending = !*has_passed;
    return result == CUDA_ERROR_NOT_READY ? SHC_OK : shc_cuda_check("cuEventQuery", result);
}

static void give_up(shc_gpu *gpu)
{
    if (!atomic_exchange(&gpu->is_stuck, true)) {
        shc_warn("warning: work on GPU %d has not ended %d s after a failure. Freeing memory there "
                 "would wait for it, so shardcoll frees none.",
                 gpu->ordinal, SHC_DRAIN_SECONDS);
    }
}

bool shc_mark_drain(shc_gpu *gpu, shc_mark *mark)
{
    char error[SHC_ERROR_BYTES];
    shc_copy_text(error, sizeof error, shc_last_error());
    uint64_t deadline_ns = shc_now_ns() + (gpu->is_stuck ? 0 : SHC_DRAIN_SECONDS * SHC_SECOND);
    bool has_ended = false;
    int errors = 0;
    do {
        errors += shc_mark_poll(mark, &has_ended) != SHC_OK;
        has_ended |= errors == SHC_CUDA_MOST_ERRORS;
        if (!has_ended) {
            struct timespec nap = shc_timespec(100 * SHC_MICROSECOND);
            nanosleep(&nap, NULL);
        }
    } while (!has_ended && shc_now_ns() < deadline_ns);
    if (!has_ended) {
        give_up(gpu);
    }
    shc_set_error("%s", error);
    return has_ended;
}
