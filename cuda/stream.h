/* What the files of this folder share about streams and marks. */
#ifndef SHC_CUDA_STREAM_H
#define SHC_CUDA_STREAM_H

#include "context.h"

/* An error that comes so often has ended the context, and all its work with it. */
#define SHC_CUDA_MOST_ERRORS 3

struct shc_mark {
    CUcontext context;
    CUevent event;
    bool is_pending; /* it has been placed, and not yet seen to be passed */
};

struct shc_stream {
    shc_gpu *gpu;
    CUstream handle;
    bool is_own;
    CUdeviceptr workspace;
    shc_cuda_visit visit;

    shc_mark *end;
    bool has_work_after_end;
    const char *failed_function; /* the first, or NULL */
    CUresult failure;
};

/* Work is queued between these two, unless the first returns false since the stream has failed. */
bool shc_cuda_begin_work(shc_stream *stream);
void shc_cuda_end_work(shc_stream *stream);

/* Calls the driver, and keeps its error in the stream. */
#define SHC_CUDA_QUEUE(stream, name, ...) shc_cuda_keep(stream, #name, shc_cuda.name(__VA_ARGS__))
void shc_cuda_keep(shc_stream *stream, const char *function, CUresult result);

#endif
