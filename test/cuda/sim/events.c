/* Events, each of which is a place in a stream. */
#include <stdlib.h>

#include "cuda/sim/state.h"

struct CUevent_st {
    sim_object object;
    bool is_timed;
    bool is_captured;
    sim_work *place; /* held; NULL until it is recorded */
};

static void destroy(sim_object *object)
{
    sim_drop_work(((CUevent)object)->place);
    free(object);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(event);
    SIM_REQUIRE((flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0,
                INVALID_VALUE, "the simulator lacks that flag");
    *event = sim_allocate(sizeof(**event));
    (*event)->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
    sim_add_object(&(*event)->object, SIM_LIVE_EVENTS, destroy);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_TRY(sim_check_own_object(event, SIM_LIVE_EVENTS));
    sim_destroy_object(&event->object);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_TRY(sim_check_own_object(event, SIM_LIVE_EVENTS));
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    sim_enqueue(stream, (sim_job){.name = "an event"}, NULL, NULL);
    sim_drop_work(event->place);
    event->is_captured = stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE;
    event->place = event->is_captured ? NULL : sim_hold_work(stream->last);
    return CUDA_SUCCESS;
}

/* The event may be of any context. */
CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, INVALID_VALUE, "the simulator lacks that flag");
    SIM_TRY(sim_check_object(event, SIM_LIVE_EVENTS));
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    bool is_captured = stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (is_captured && event->place != NULL) {
        stream->capture.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    }
    SIM_REQUIRE(is_captured ? event->place == NULL : !event->is_captured, STREAM_CAPTURE_ISOLATION,
                "the wait would cross the edge of a capture");
    sim_enqueue(stream, (sim_job){.name = "a wait for an event"}, NULL, event->place);
    return CUDA_SUCCESS;
}

/* As cuda.h has it, asking about an event needs no current context. */
static CUresult check_question(CUevent event)
{
    SIM_TRY(sim_check_object(event, SIM_LIVE_EVENTS));
    SIM_REQUIRE(!event->is_captured, CAPTURED_EVENT, "it was last recorded in a capture");
    return event->object.context->fault;
}

CUresult cuEventQuery(CUevent event)
{
    SIM_ENTER(SIM_UNSAFE);
    SIM_TRY(check_question(event));
    CUcontext context = event->object.context;
    return sim_poll_work(event->place) ? context->fault : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    SIM_ENTER(SIM_UNSAFE);
    SIM_TRY(check_question(event));
    CUcontext context = event->object.context;
    sim_add(sim_self(), SIM_STREAM_SYNCHRONISATIONS, 1);
    sim_await_work(event->place);
    return context->fault;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(milliseconds);
    SIM_TRY(check_question(start));
    SIM_TRY(check_question(end));
    SIM_REQUIRE(start->is_timed && end->is_timed && start->place != NULL && end->place != NULL,
                INVALID_HANDLE, "both events must be timed, and recorded");
    if (!start->place->is_done || !end->place->is_done) {
        return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = (float)(end->place->done_ns - start->place->done_ns) / 1e6F;
    return CUDA_SUCCESS;
}
