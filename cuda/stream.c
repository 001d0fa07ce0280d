/* Opens streams, and follows how far they have come. */
#include "stream.h"

#include <stdlib.h>

enum {
    FIRST_PRIORITY = -100 /* the driver takes the nearest that it has */
};

static shc_status prepare(shc_stream *stream)
{
    if (stream->is_own) {
        SHC_TRY(SHC_CUDA(cuStreamCreateWithPriority, &stream->handle, CU_STREAM_NON_BLOCKING,
                         FIRST_PRIORITY));
    }
    return SHC_CUDA(cuMemAlloc, &stream->workspace, SHC_WORKSPACE_BYTES);
}

static shc_status make(shc_stream fresh, shc_stream **result)
{
    shc_stream *stream = malloc(sizeof *stream);
    if (stream == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a stream");
    }
    *stream = fresh;
    shc_status status = SHC_CUDA_ENTER(stream->gpu->context, &stream->visit);
    if (status == SHC_OK) {
        status = prepare(stream);
        shc_cuda_leave(&stream->visit);
    }
    if (status != SHC_OK) {
        shc_stream_close(stream);
        return status;
    }
    *result = stream;
    return SHC_OK;
}

shc_status shc_stream_open(shc_gpu *gpu, shc_stream **result)
{
    return make((shc_stream){.gpu = gpu, .is_own = true}, result);
}

shc_status shc_stream_adopt(shc_gpu *gpu, void *handle, shc_stream **result)
{
    return make((shc_stream){.gpu = gpu, .handle = handle}, result);
}

void shc_stream_close(shc_stream *stream)
{
    if (stream == NULL) {
        return;
    }
    shc_mark_free(stream->end);
    if (shc_cuda_enter(stream->gpu->context, &stream->visit) == CUDA_SUCCESS) {
        if (stream->workspace != 0 && !stream->gpu->is_stuck) {
            (void)shc_cuda.cuMemFree(stream->workspace);
        }
        if (stream->is_own && stream->handle != NULL) {
            (void)shc_cuda.cuStreamDestroy(stream->handle);
        }
        shc_cuda_leave(&stream->visit);
    }
    free(stream);
}

void *shc_stream_handle(const shc_stream *stream)
{
    return stream->handle;
}

shc_status shc_stream_switch(shc_stream *stream, void *handle)
{
    if (handle != stream->handle) {
        SHC_TRY(shc_stream_mark(stream, &stream->end));
        stream->handle = handle;
        shc_stream_follow(stream, stream->end);
    }
    return shc_stream_status(stream);
}

/* ---- Work ---- */

void shc_cuda_keep(shc_stream *stream, const char *function, CUresult result)
{
    if (result != CUDA_SUCCESS && stream->failed_function == NULL) {
        stream->failed_function = function;
        stream->failure = result;
    }
}

bool shc_cuda_begin_work(shc_stream *stream)
{
    if (stream->failed_function == NULL) {
        shc_cuda_keep(stream, "cuCtxPushCurrent",
                      shc_cuda_enter(stream->gpu->context, &stream->visit));
    }
    return stream->failed_function == NULL;
}

void shc_cuda_end_work(shc_stream *stream)
{
    stream->has_work_after_end = true;
    shc_cuda_leave(&stream->visit);
}

shc_status shc_stream_status(const shc_stream *stream)
{
    return shc_cuda_check(stream->failed_function, stream->failure);
}

shc_status shc_stream_mark(shc_stream *stream, shc_mark **mark)
{
    SHC_TRY(shc_stream_status(stream));
    return shc_mark_place(mark, stream->gpu->context, stream->handle);
}

void shc_stream_follow(shc_stream *stream, const shc_mark *mark)
{
    if (mark != NULL && mark->is_pending && shc_cuda_begin_work(stream)) {
        SHC_CUDA_QUEUE(stream, cuStreamWaitEvent, stream->handle, mark->event, 0);
        shc_cuda_end_work(stream);
    }
}

static shc_status poll_end(shc_stream *stream, bool *is_idle)
{
    if (stream->has_work_after_end) {
        SHC_TRY(shc_mark_place(&stream->end, stream->gpu->context, stream->handle));
        stream->has_work_after_end = false;
    }
    return shc_mark_poll(stream->end, is_idle);
}

shc_status shc_stream_poll(shc_stream *stream, bool *is_idle)
{
    SHC_TRY(shc_stream_status(stream));
    return poll_end(stream, is_idle);
}

bool shc_stream_drain(shc_stream *stream)
{
    if (stream == NULL) {
        return true;
    }
    /* The program may have queued more on its own. If no mark can be placed, the last must do. */
    char error[SHC_ERROR_BYTES];
    shc_copy_text(error, sizeof error, shc_last_error());
    bool needs_mark = stream->has_work_after_end || !stream->is_own;
    for (int attempt = 0; needs_mark && attempt < SHC_CUDA_MOST_ERRORS; attempt++) {
        needs_mark = shc_mark_place(&stream->end, stream->gpu->context, stream->handle) != SHC_OK;
    }
    stream->has_work_after_end = needs_mark;
    shc_set_error("%s", error);
    return shc_mark_drain(stream->gpu, stream->end);
}
