/* A stand-in for libcuda.so.1, with no device: each stream is a thread that runs host functions.
 * It ends the process if it is used in a way that the real driver refuses, or that would spoil a
 * capture. */
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/nccl/stand_in.h"

enum {
    MOST_NESTED_CONTEXTS = 8
};

typedef struct work {
    CUhostFn function;
    void *argument;
    struct work *next;
} work;

struct CUctx_st {
    int unused;
};

struct CUgraph_st {
    work *first;
    work **last;
};

struct CUstream_st {
    struct CUgraph_st queue;
    struct CUgraph_st *capture;
    unsigned long added;
    unsigned long done;
};

struct CUevent_st {
    CUstream stream;
    unsigned long after; /* so much of its work */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t change = PTHREAD_COND_INITIALIZER;
static struct CUctx_st only_context;
static _Atomic int captures;
static _Atomic int events;
static _Atomic int queries_in_capture;
static _Thread_local CUcontext contexts[MOST_NESTED_CONTEXTS];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void stand_in_refuse(const char *rule)
{
    dprintf(STDERR_FILENO, "stand-in: %s\n", rule);
    _exit(STAND_IN_REFUSAL);
}

int stand_in_events(void)
{
    return events;
}

int stand_in_queries_in_capture(void)
{
    return queries_in_capture;
}

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    stand_in_demand(memory != NULL, "out of memory");
    return memory;
}

/* ---- Contexts ---- */

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    contexts[depth] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    stand_in_demand(ctx == &only_context && ++depth < MOST_NESTED_CONTEXTS, "a bad push");
    return cuCtxSetCurrent(ctx);
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    stand_in_demand(depth > 0, "a pop needs a push");
    *pctx = contexts[depth--];
    return CUDA_SUCCESS;
}

static void demand_context(void)
{
    stand_in_demand(contexts[depth] == &only_context, "events need a current context");
}

/* ---- Streams ---- */

static void *run_stream(void *argument)
{
    CUstream stream = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (stream->queue.first == NULL) {
            pthread_cond_wait(&change, &lock);
        }
        work *next = stream->queue.first;
        pthread_mutex_unlock(&lock);
        next->function(next->argument);
        pthread_mutex_lock(&lock);
        stream->queue.first = next->next;
        stream->queue.last = next->next != NULL ? stream->queue.last : &stream->queue.first;
        stream->done++;
        free(next);
        pthread_cond_broadcast(&change);
    }
    return NULL;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    (void)Flags;
    pthread_t thread;
    CUstream stream = *phStream = allocate(sizeof *stream);
    stream->queue.last = &stream->queue.first;
    stand_in_demand(pthread_create(&thread, NULL, run_stream, stream) == 0, "no thread");
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    (void)hStream;
    *pctx = &only_context;
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    work *added = allocate(sizeof *added);
    *added = (work){fn, userData, NULL};
    pthread_mutex_lock(&lock);
    CUgraph list = hStream->capture != NULL ? hStream->capture : &hStream->queue;
    *list->last = added;
    list->last = &added->next;
    hStream->added += hStream->capture == NULL;
    pthread_cond_broadcast(&change);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    pthread_mutex_lock(&lock);
    while (hStream->done < hStream->added) {
        pthread_cond_wait(&change, &lock);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* ---- Graphs. Every capture is global, and a graph needs no instantiation. ---- */

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    (void)mode;
    hStream->capture = allocate(sizeof *hStream->capture);
    hStream->capture->last = &hStream->capture->first;
    captures++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    *phGraph = hStream->capture;
    hStream->capture = NULL;
    captures--;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    for (const work *node = ((CUgraph)hGraphExec)->first; node != NULL; node = node->next) {
        cuLaunchHostFunc(hStream, node->function, node->argument);
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    *captureStatus =
        hStream->capture != NULL ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

/* ---- Events ---- */

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    (void)Flags;
    demand_context();
    if (getenv("STAND_IN_HAS_NO_EVENTS") != NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *phEvent = allocate(sizeof **phEvent);
    events++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    demand_context();
    free(hEvent);
    events--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    demand_context();
    stand_in_demand(hStream->capture == NULL, "an event has got into a graph");
    pthread_mutex_lock(&lock);
    *hEvent = (struct CUevent_st){hStream, hStream->added};
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    demand_context();
    bool is_in_capture = captures > 0;
    stand_in_demand(!is_in_capture || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,
                    "a query has spoiled a capture");
    queries_in_capture += is_in_capture;
    pthread_mutex_lock(&lock);
    bool has_passed = hEvent->stream == NULL || hEvent->stream->done >= hEvent->after;
    pthread_mutex_unlock(&lock);
    return has_passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
