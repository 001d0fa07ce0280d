/* The calls for streams, with the work by which a test holds or follows one. */
#include "cuda/sim/state.h"

/* ---- Handles ---- */

static void close_own_streams(void *thread)
{
    sim_lock();
    for (CUstream stream = sim_streams, next; stream != NULL; stream = next) {
        next = stream->next;
        if (stream->owner == thread && !stream->is_closed) {
            sim_close_stream(stream);
        }
    }
    sim_unlock();
}

static void close_own_streams_at_exit(void)
{
    static pthread_key_t key;
    static bool has_key;
    if (!has_key && pthread_key_create(&key, close_own_streams) != 0) {
        sim_die("cannot make a thread-specific key");
    }
    has_key = true;
    pthread_setspecific(key, sim_self());
}

/* Without an owner, it is the legacy stream. */
static CUstream find_default(sim_thread *owner)
{
    for (CUstream stream = sim_streams; stream != NULL; stream = stream->next) {
        if (stream->is_default && stream->owner == owner && !stream->is_closed &&
            stream->object.context == sim_current()) {
            return stream;
        }
    }
    CUstream stream = sim_open_stream(owner != NULL ? SIM_BLOCKING : SIM_LEGACY);
    stream->is_default = true;
    stream->owner = owner;
    if (owner != NULL) {
        close_own_streams_at_exit();
    }
    return stream;
}

CUresult sim_find_stream(CUstream handle, CUstream *stream)
{
    if (handle == NULL || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        SIM_TRY(sim_check_current());
        *stream = find_default(handle == CU_STREAM_PER_THREAD ? sim_self() : NULL);
        return CUDA_SUCCESS;
    }
    *stream = handle;
    return sim_check_object(handle, SIM_LIVE_STREAMS);
}

CUresult sim_use_stream(CUstream handle, CUstream *stream)
{
    SIM_TRY(sim_find_stream(handle, stream));
    SIM_REQUIRE((*stream)->object.context == sim_current(), INVALID_HANDLE,
                "the stream is not of the current context");
    SIM_REQUIRE((*stream)->capture.status != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
                STREAM_CAPTURE_INVALIDATED, "an earlier error has spoilt the capture");
    return sim_check_implicit_use(*stream);
}

static void destroy(sim_object *object)
{
    sim_close_stream((CUstream)object);
}

static CUresult create(CUstream *stream, unsigned flags)
{
    SIM_REQUIRE_POINTER(stream);
    SIM_REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags");
    *stream = sim_open_stream(flags == CU_STREAM_NON_BLOCKING ? SIM_NON_BLOCKING : SIM_BLOCKING);
    sim_add_object(&(*stream)->object, SIM_LIVE_STREAMS, destroy);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return create(stream, flags);
}

/* A priority is a hint, on which nothing may rely. */
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    (void)priority;
    return create(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_TRY(sim_check_own_object(stream, SIM_LIVE_STREAMS));
    sim_destroy_object(&stream->object);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context)
{
    SIM_ENTER(0);
    SIM_REQUIRE_POINTER(context);
    CUstream stream;
    SIM_TRY(sim_find_stream(handle, &stream));
    *context = stream->object.context;
    return CUDA_SUCCESS;
}

/* ---- Waiting ---- */

CUresult cuStreamQuery(CUstream handle)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    SIM_TRY(sim_check_stream_is_not_captured(stream));
    return sim_poll_stream(stream) ? sim_current()->fault : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    SIM_TRY(sim_check_stream_is_not_captured(stream));
    sim_await_stream(stream);
    return sim_current()->fault;
}

/* ---- Host functions ---- */

typedef struct callback {
    CUhostFn function;
    void *argument;
} callback;

static void call_back(sim_access *access, const void *argument)
{
    (void)access;
    const callback *call = argument;
    call->function(call->argument);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE_POINTER(function);
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    callback *call = sim_allocate(sizeof(*call));
    *call = (callback){function, argument};
    sim_job job = {.name = "a host function", .run = call_back, .is_on_host = true};
    sim_enqueue(stream, job, call, NULL);
    return CUDA_SUCCESS;
}

/* ---- Waiting for a value, and writing one ---- */

typedef struct word_job {
    const char *address;
    uint32_t value;
    unsigned test;
} word_job;

static uint32_t *find_word(const sim_region *region, const word_job *word)
{
    return (uint32_t *)sim_host_address(region, word->address, sizeof(uint32_t));
}

/* If the memory has gone, the work runs and faults. */
static bool has_value(const void *argument)
{
    const word_job *word = argument;
    const sim_region *region = sim_find_region(word->address);
    if (region == NULL || !sim_holds(region, word->address, sizeof(uint32_t))) {
        return true;
    }
    uint32_t now = __atomic_load_n(find_word(region, word), __ATOMIC_RELAXED);
    switch (word->test) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return now == word->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (now & word->value) != 0;
    case CU_STREAM_WAIT_VALUE_NOR:
        return ~(now | word->value) != 0;
    default:
        return (int32_t)(now - word->value) >= 0;
    }
}

/* Pairs with the store that let the stream go. */
static void pass_value(sim_access *access, const void *argument)
{
    const word_job *word = argument;
    const sim_region *region = sim_reach(access, word->address, sizeof(uint32_t), false, false);
    if (region != NULL) {
        (void)__atomic_load_n(find_word(region, word), __ATOMIC_ACQUIRE);
    }
}

/* Pairs with the load by which the program, or another stream, sees the value. */
static void write_value(sim_access *access, const void *argument)
{
    const word_job *word = argument;
    const sim_region *region = sim_reach(access, word->address, sizeof(uint32_t), true, false);
    if (region != NULL) {
        __atomic_store_n(find_word(region, word), word->value, __ATOMIC_RELEASE);
    }
}

static CUresult enqueue_word(CUstream handle, sim_job job, word_job word)
{
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    const sim_region *region = sim_find_region(word.address);
    SIM_REQUIRE(region != NULL && region->memory != SIM_MANAGED &&
                    sim_holds(region, word.address, sizeof(uint32_t)) &&
                    (uintptr_t)word.address % sizeof(uint32_t) == 0,
                INVALID_VALUE, "that is not an aligned word of device or pinned memory");
    word_job *copy = sim_allocate(sizeof(*copy));
    *copy = word;
    sim_enqueue(stream, job, copy, NULL);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE(flags <= CU_STREAM_WAIT_VALUE_NOR, NOT_SUPPORTED, "the simulator lacks that flag");
    sim_job job = {.name = "a wait for a value", .run = pass_value, .is_ready = has_value};
    return enqueue_word(handle, job, (word_job){sim_pointer(address), value, flags});
}

CUresult cuStreamWriteValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                              unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    SIM_REQUIRE(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER, INVALID_VALUE, "unknown flags");
    sim_job job = {.name = "a write of a value", .run = write_value};
    return enqueue_word(handle, job, (word_job){sim_pointer(address), value, 0});
}
