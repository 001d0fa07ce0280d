/* Contexts, primary and created, and each thread's stack of them. */
#include "cuda/sim/state.h"

static struct CUctx_st primaries[SIM_MOST_GPUS];
static CUcontext created;

static bool is_created(CUcontext context)
{
    CUcontext other = created;
    while (other != NULL && other != context) {
        other = other->next;
    }
    return other != NULL;
}

static CUresult check_handle(CUcontext context)
{
    bool is_primary = (uintptr_t)context - (uintptr_t)primaries < sizeof(primaries);
    SIM_REQUIRE(is_primary || is_created(context), INVALID_CONTEXT, "that is not a context");
    return CUDA_SUCCESS;
}

CUcontext sim_current(void)
{
    const sim_thread *thread = sim_self();
    return thread->depth > 0 ? thread->contexts[thread->depth - 1] : NULL;
}

CUresult sim_check_current(void)
{
    SIM_REQUIRE(sim_current() != NULL, INVALID_CONTEXT, "no context is current");
    SIM_REQUIRE(sim_current()->is_live, CONTEXT_IS_DESTROYED, "the current context has ended");
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context)
{
    sim_thread *thread = sim_self();
    if (thread->depth == SIM_MOST_NESTED_CONTEXTS) {
        sim_die("a thread has pushed %d contexts: a pop is missing", thread->depth);
    }
    thread->contexts[thread->depth++] = context;
    return CUDA_SUCCESS;
}

static void begin(CUcontext context, CUdevice device)
{
    context->device = device;
    context->is_live = true;
    context->fault = CUDA_SUCCESS;
    sim_add(sim_self(), SIM_CONTEXTS_CREATED, 1);
}

/* The caller has waited for its work. */
static void end(CUcontext context)
{
    context->is_live = false;
    sim_destroy_objects(context);
    for (CUstream stream = sim_streams, next; stream != NULL; stream = next) {
        next = stream->next;
        if (stream->object.context == context && !stream->is_closed) {
            sim_close_stream(stream);
        }
    }
    sim_end_regions(context);
}

/* Ending a context lets go of the lock, and a primary one must not begin again meanwhile. */
static bool is_ending[SIM_MOST_GPUS];
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(context);
    SIM_TRY(sim_check_device(device));
    while (is_ending[device]) {
        sim_sleep(&ended, SIM_NEVER);
    }
    *context = &primaries[device];
    if (primaries[device].retains++ == 0) {
        begin(*context, device);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    SIM_ENTER(0);
    SIM_TRY(sim_check_device(device));
    CUcontext context = &primaries[device];
    SIM_REQUIRE(context->retains > 0, INVALID_CONTEXT, "it was not retained");
    if (--context->retains == 0) {
        is_ending[device] = true;
        sim_await_context(context);
        end(context);
        is_ending[device] = false;
        pthread_cond_broadcast(&ended);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(flags);
    SIM_REQUIRE_POINTER(is_active);
    SIM_TRY(sim_check_device(device));
    *flags = 0;
    *is_active = primaries[device].retains > 0;
    return CUDA_SUCCESS;
}

static CUresult create(CUcontext *context, unsigned flags, CUdevice device)
{
    SIM_REQUIRE_POINTER(context);
    SIM_REQUIRE((flags & ~(unsigned)CU_CTX_FLAGS_MASK) == 0, INVALID_VALUE, "unknown flags");
    SIM_TRY(sim_check_device(device));
    *context = sim_allocate(sizeof(**context));
    (*context)->next = created;
    created = *context;
    begin(*context, device);
    return push(*context);
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *extras, unsigned flags, CUdevice device)
{
    SIM_ENTER(0);
    (void)extras;
    return create(context, flags, device);
}
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
    SIM_ENTER(0);
    return create(context, flags, device);
}
#endif

CUresult cuCtxDestroy(CUcontext context)
{
    SIM_ENTER(0);
    SIM_REQUIRE(is_created(context) && context->is_live, INVALID_CONTEXT,
                "that is not a live context of cuCtxCreate()");
    sim_await_context(context);
    end(context);
    sim_self()->depth -= sim_current() == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    SIM_ENTER(0);
    SIM_TRY(check_handle(context));
    return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    SIM_ENTER(0);
    SIM_REQUIRE(sim_current() != NULL, INVALID_CONTEXT, "no context is current");
    if (context != NULL) {
        *context = sim_current();
    }
    sim_self()->depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    SIM_ENTER(0);
    if (context != NULL) {
        SIM_TRY(check_handle(context));
    }
    sim_self()->depth -= sim_current() != NULL;
    return context != NULL ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(context);
    *context = sim_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(device);
    SIM_TRY(sim_check_current());
    *device = sim_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    SIM_TRY(sim_check_context_is_not_captured(sim_current()));
    sim_await_context(sim_current());
    return sim_current()->fault;
}

/* A simulated NIC's writes are seen at once. */
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    (void)target;
    (void)scope;
    SIM_ENTER(SIM_IN_CONTEXT);
    return CUDA_SUCCESS;
}

void sim_break_context(CUcontext context, CUresult result)
{
    sim_lock();
    if (check_handle(context) != CUDA_SUCCESS || result == CUDA_SUCCESS) {
        sim_die("sim_break_context() needs a context and an error");
    }
    context->fault = result;
    sim_unlock();
}
