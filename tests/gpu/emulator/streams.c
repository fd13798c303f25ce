/* Streams, events, and graphs with the rules of their capture. Any address serves as a stream. */
#include "emulator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#undef cuEventElapsedTime /* Einloom asks for the name that every driver has. */

struct CUuserObject_st {
    CUuserObject next;
    CUhostFn destroy;
    void *data;
};

/* A launch, or else a copy. */
typedef struct Work {
    struct Work *next;
    Launch *launch;
    int *serials; /* Of the allocations that the launch's parameters pointed into. */
    void *to;
    const void *from;
    size_t bytes;
} Work;

/* A graph, from the start of its capture. It is its own executable form, so it counts its holders. */
struct CUgraph_st {
    CUgraph next_capture;
    CUstream stream;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool is_spoilt;
    Work *first, **last;
    CUuserObject objects;
    int holders;
};

struct CUevent_st {
    bool is_captured;
    double milliseconds;
};

static CUgraph captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/* Capture. */

static CUgraph capture_of(CUstream stream) {
    CUgraph capture = captures;
    while (capture && capture->stream != stream)
        capture = capture->next_capture;
    return capture;
}

static CUresult spoil(CUgraph capture, const char *function) {
    capture->is_spoilt = true;
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s is not permitted while a stream is capturing", function);
}

CUresult forbid_in_capture(const char *function) {
    for (CUgraph capture = captures; capture; capture = capture->next_capture) {
        bool is_own = pthread_equal(capture->thread, pthread_self()) && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        bool is_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED && (is_own || is_global))
            return spoil(capture, function);
    }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode earlier = thread_mode;
    thread_mode = *mode;
    *mode = earlier;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER(CUDA_ERROR_UNKNOWN);
    CUgraph capture = capture_of(stream);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture)
        *status = capture->is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *number, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *dependency_count) {
    ENTER(CUDA_ERROR_UNKNOWN);
    cuStreamIsCapturing(stream, status);
    if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        *graph = capture_of(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (!stream || capture_of(stream))
        return stream ? CUDA_ERROR_ILLEGAL_STATE : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CUgraph capture = malloc(sizeof *capture);
    *capture = (struct CUgraph_st){captures, stream, mode, pthread_self(), .last = &capture->first, .holders = 1};
    captures = capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER(CUDA_ERROR_UNKNOWN);
    CUgraph capture = capture_of(stream), *link = &captures;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    while (*link != capture)
        link = &(*link)->next_capture;
    *link = capture->next_capture;
    *graph = capture->is_spoilt ? NULL : capture;
    if (*graph)
        return CUDA_SUCCESS;
    cuGraphDestroy(capture);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* Work. */

static CUresult add(CUgraph capture, Work work) {
    *capture->last = memcpy(malloc(sizeof work), &work, sizeof work);
    capture->last = &(*capture->last)->next;
    return capture->is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult queue_launch(CUstream stream, Launch *launch) {
    CUgraph capture = capture_of(stream);
    if (!capture) {
        CUresult outcome = run_launch(launch);
        free(launch);
        return outcome;
    }
    int count = launch->function->kernel->parameter_count;
    int *serials = calloc((size_t)count + 1, sizeof *serials);
    for (int n = 0; n < count; n++)
        serials[n] = range_at(launch->parameters[n]).serial;
    return add(capture, (Work){.launch = launch, .serials = serials});
}

static CUresult copy(void *to, const void *from, size_t bytes) {
    if (from)
        memcpy(to, from, bytes);
    else
        memset(to, 0, bytes);
    return CUDA_SUCCESS;
}

CUresult queue_copy(CUstream stream, void *to, const void *from, size_t bytes) {
    CUgraph capture = capture_of(stream);
    if (capture)
        return add(capture, (Work){.to = to, .from = from, .bytes = bytes});
    return copy(to, from, bytes);
}

/* Graphs. */

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references, unsigned flags) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    *object = malloc(sizeof **object);
    **object = (struct CUuserObject_st){NULL, destroy, data};
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (references != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "only an object that moves to one graph is emulated");
    object->next = graph->objects;
    graph->objects = object;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER(CUDA_ERROR_UNKNOWN);
    graph->holders++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

/* PyTorch captures in the global mode, and replays without a look at the addresses. Einloom replays its own graphs only
 * for a call that has the same addresses, which may well be those of a later allocation. */
static CUresult replay(CUgraph graph, const Work *work) {
    if (!work->launch)
        return copy(work->to, work->from, work->bytes);
    bool is_checked = graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && work->launch->function->module->library;
    for (int n = 0; is_checked && n < work->launch->function->kernel->parameter_count; n++)
        if (work->serials[n] && work->serials[n] != range_at(work->launch->parameters[n]).serial)
            return refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "parameter %d of a graph's kernel has been freed", n);
    return run_launch(work->launch);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (capture_of(stream))
        return spoil(capture_of(stream), __func__);
    emulator_counts.graph_launches++;
    CUresult outcome = CUDA_SUCCESS;
    for (const Work *work = ((CUgraph)executable)->first; work && !outcome; work = work->next)
        outcome = replay((CUgraph)executable, work);
    return outcome;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER(CUDA_ERROR_UNKNOWN);
    if (--graph->holders)
        return CUDA_SUCCESS;
    for (Work *work = graph->first, *next; work; work = next) {
        next = work->next;
        free(work->launch);
        free(work->serials);
        free(work);
    }
    for (CUuserObject object = graph->objects, next; object; object = next) {
        next = object->next;
        object->destroy(object->data);
        free(object);
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return cuGraphDestroy((CUgraph)executable);
}

/* Streams and events. */

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(CUDA_ERROR_UNKNOWN);
    static uintptr_t streams;
    *stream = (CUstream)(++streams << 8);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER(CUDA_ERROR_LAUNCH_FAILED);
    emulator_counts.waits++;
    return captures ? spoil(captures, __func__) : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(CUDA_ERROR_UNKNOWN);
    *event = calloc(1, sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER(CUDA_ERROR_UNKNOWN);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    *event = (struct CUevent_st){capture_of(stream), 1e3 * (double)time.tv_sec + 1e-6 * (double)time.tv_nsec};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER(CUDA_ERROR_LAUNCH_FAILED);
    emulator_counts.waits++;
    return forbid_in_capture(__func__) ?: event->is_captured ? CUDA_ERROR_CAPTURED_EVENT : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(CUDA_ERROR_UNKNOWN);
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER(CUDA_ERROR_UNKNOWN);
    free(event);
    return CUDA_SUCCESS;
}
