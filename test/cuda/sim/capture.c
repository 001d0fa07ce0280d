/* Stream capture, for the calls that it forbids. Captured work is dropped: no graph can be run. */
#include <stdlib.h>

#include "cuda/sim/state.h"

struct CUgraph_st {
    char unused;
};

static bool is_captured(CUstream stream)
{
    return stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE;
}

typedef bool conflict_test(CUstream captured, const void *subject);

/* Returns whether any capture conflicts. */
static bool spoil(conflict_test *conflicts, const void *subject)
{
    bool has_found = false;
    for (CUstream stream = sim_streams; stream != NULL; stream = stream->next) {
        if (is_captured(stream) && conflicts(stream, subject)) {
            stream->capture.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            has_found = true;
        }
    }
    return has_found;
}

static bool forbids_thread(CUstream captured, const void *subject)
{
    const sim_thread *thread = subject;
    if (captured->capture.thread == thread) {
        return captured->capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return captured->capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool is_of_context(CUstream captured, const void *context)
{
    return captured->object.context == context;
}

static bool blocks_context(CUstream captured, const void *context)
{
    return captured->kind == SIM_BLOCKING && is_of_context(captured, context);
}

static bool is_same(CUstream captured, const void *stream)
{
    return captured == stream;
}

CUresult sim_check_unsafe_call(void)
{
    const sim_thread *thread = sim_self();
    SIM_REQUIRE(thread->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                    !spoil(forbids_thread, thread),
                STREAM_CAPTURE_UNSUPPORTED, "it is unsafe during a capture, unless relaxed");
    return CUDA_SUCCESS;
}

CUresult sim_check_implicit_use(CUstream stream)
{
    SIM_REQUIRE(stream->kind != SIM_LEGACY || !spoil(blocks_context, stream->object.context),
                STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a captured one");
    return CUDA_SUCCESS;
}

CUresult sim_check_stream_is_not_captured(CUstream stream)
{
    SIM_REQUIRE(!spoil(is_same, stream), STREAM_CAPTURE_UNSUPPORTED,
                "the stream is being captured");
    return CUDA_SUCCESS;
}

CUresult sim_check_context_is_not_captured(CUcontext context)
{
    SIM_REQUIRE(!spoil(is_of_context, context), STREAM_CAPTURE_UNSUPPORTED,
                "a stream of the context is being captured");
    return CUDA_SUCCESS;
}

static CUresult check_mode(CUstreamCaptureMode mode)
{
    SIM_REQUIRE((unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "unknown mode");
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(mode);
    SIM_TRY(check_mode(*mode));
    CUstreamCaptureMode before = sim_self()->capture_mode;
    sim_self()->capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_TRY(check_mode(mode));
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    SIM_REQUIRE(stream->kind != SIM_LEGACY, STREAM_CAPTURE_UNSUPPORTED,
                "the legacy stream cannot be captured");
    SIM_REQUIRE(!is_captured(stream), ILLEGAL_STATE, "it is being captured already");
    stream->capture = (sim_capture){CU_STREAM_CAPTURE_STATUS_ACTIVE, mode, sim_self()};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(graph);
    CUstream stream;
    SIM_TRY(sim_find_stream(handle, &stream));
    sim_capture capture = stream->capture;
    SIM_REQUIRE(is_captured(stream), ILLEGAL_STATE, "it is not being captured");
    SIM_REQUIRE(capture.thread == sim_self() || capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED,
                STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    stream->capture.status = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    SIM_REQUIRE(capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE, STREAM_CAPTURE_INVALIDATED,
                "an earlier error has spoilt the capture");
    *graph = sim_allocate(sizeof(**graph));
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(graph);
    free(graph);
    return CUDA_SUCCESS;
}

/* Asking spoils no capture. */
CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(status);
    CUstream stream;
    SIM_TRY(sim_find_stream(handle, &stream));
    for (CUstream other = sim_streams; stream->kind == SIM_LEGACY && other; other = other->next) {
        SIM_REQUIRE(!is_captured(other) || !blocks_context(other, stream->object.context),
                    STREAM_CAPTURE_IMPLICIT, "a blocking stream is being captured");
    }
    *status = stream->capture.status;
    return CUDA_SUCCESS;
}
