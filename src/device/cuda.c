/* The CUDA device. It works in the GPU's primary context, as PyTorch does, so their memory and streams mix. */
#include "device/cuda_device.h"

#include <stdlib.h>

enum { OLDEST_ARCHITECTURE = 80 };

CudaDriver libcuda;

bool cuda_check(int code, const char *action, EinloomDeviceError *error) {
    const char *reason = NULL;
    if (code)
        libcuda.cuGetErrorString(code, &reason);
    return !code || device_failure(error, "cannot %s: %s (CUDA's error %d)", action, reason ? reason : "unknown", code);
}

/* Visits. */

Visit cuda_visit(const EinloomDevice *device) {
    void *current = NULL;
    libcuda.cuCtxGetCurrent(&current);
    Visit visit = {.has_pushed = current != cuda_of(device)->context};
    if (visit.has_pushed)
        libcuda.cuCtxPushCurrent_v2(cuda_of(device)->context);
    return visit;
}

Visit cuda_visit_beside_capture(const EinloomDevice *device) {
    Visit visit = cuda_visit(device);
    visit.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    visit.has_relaxed = libcuda.cuThreadExchangeStreamCaptureMode(&visit.capture_mode) == 0;
    return visit;
}

int cuda_leave(Visit visit, int code) {
    void *context;
    if (visit.has_relaxed)
        libcuda.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
    if (visit.has_pushed)
        libcuda.cuCtxPopCurrent_v2(&context);
    return code;
}

/* Memory. */

static void *allocate(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    void *address = NULL;
    Visit visit = cuda_visit_beside_capture(device);
    int code = cuda_leave(visit, libcuda.cuMemAlloc_v2(&address, length ? length : 1));
    return cuda_check(code, "allocate", error) ? address : NULL;
}

/* The driver first waits for all queued work. */
static void release(const EinloomDevice *device, void *address) {
    Visit visit = cuda_visit_beside_capture(device);
    cuda_leave(visit, libcuda.cuMemFree_v2(address));
}

void *cuda_allocate_mapped(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    void *address = NULL;
    Visit visit = cuda_visit_beside_capture(device);
    int code = cuda_leave(visit, libcuda.cuMemHostAlloc(&address, length, CU_MEMHOSTALLOC_DEVICEMAP));
    return cuda_check(code, "allocate pinned memory", error) ? address : NULL;
}

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    Visit visit = cuda_visit_beside_capture(device);
    int code = direction == EINLOOM_COPY_TO_DEVICE ? libcuda.cuMemcpyHtoDAsync_v2(to, from, length, stream)
                                                   : libcuda.cuMemcpyDtoHAsync_v2(to, from, length, stream);
    return cuda_check(cuda_leave(visit, code), "copy", error);
}

bool cuda_clear(const EinloomDevice *device, void *address, size_t length, void *stream, EinloomDeviceError *error) {
    Visit visit = cuda_visit(device);
    return cuda_check(cuda_leave(visit, libcuda.cuMemsetD8Async(address, 0, length, stream)), "clear memory", error);
}

/* Streams and events. */

static void *create_stream(const EinloomDevice *device, EinloomDeviceError *error) {
    void *stream = NULL;
    Visit visit = cuda_visit_beside_capture(device);
    int code = cuda_leave(visit, libcuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return cuda_check(code, "make a stream", error) ? stream : NULL;
}

static void release_event(const EinloomDevice *device, void *event) {
    Visit visit = cuda_visit_beside_capture(device);
    cuda_leave(visit, libcuda.cuEventDestroy_v2(event));
}

static void *record(const EinloomDevice *device, void *stream, EinloomDeviceError *error) {
    void *event = NULL;
    Visit visit = cuda_visit(device);
    int code = libcuda.cuEventCreate(&event, 0);
    if (!code && (code = libcuda.cuEventRecord(event, stream)))
        libcuda.cuEventDestroy_v2(event);
    return cuda_check(cuda_leave(visit, code), "record an event", error) ? event : NULL;
}

static bool await(const EinloomDevice *device, void *event, EinloomDeviceError *error) {
    Visit visit = cuda_visit_beside_capture(device);
    return cuda_check(cuda_leave(visit, libcuda.cuEventSynchronize(event)), "finish the queued work", error);
}

bool cuda_drain(const EinloomDevice *device, EinloomDeviceError *error) {
    Visit visit = cuda_visit(device);
    return cuda_check(cuda_leave(visit, libcuda.cuCtxSynchronize()), "finish the queued work", error);
}

static double seconds_between(const EinloomDevice *device, void *earlier, void *later) {
    float milliseconds = 0;
    Visit visit = cuda_visit_beside_capture(device);
    cuda_leave(visit, libcuda.cuEventElapsedTime(&milliseconds, earlier, later));
    return 1e-3 * milliseconds;
}

/* A caller's graphs. */

bool cuda_is_capturing(const EinloomDevice *device, void *stream) {
    if (!stream) /* The default stream cannot be captured. */
        return false;
    int status = CU_STREAM_CAPTURE_STATUS_NONE;
    Visit visit = cuda_visit(device);
    cuda_leave(visit, libcuda.cuStreamIsCapturing(stream, &status));
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* The driver calls this on a thread of its own, where CUDA may not be used. */
static void let_go(void *holders) {
    atomic_fetch_sub((atomic_int *)holders, 1);
}

int cuda_hold(void *stream, atomic_int *holders) {
    int status;
    void *graph = NULL, *object;
    int code = libcuda.cuStreamGetCaptureInfo_v2(stream, &status, NULL, &graph, NULL, NULL);
    if (code || !graph) /* A capture that has been spoilt gives no graph. */
        return code;
    if ((code = libcuda.cuUserObjectCreate(&object, holders, let_go, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)))
        return code;
    atomic_fetch_add(holders, 1);
    return libcuda.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

bool cuda_hold_for_graph(const EinloomDevice *device, void *stream, atomic_int *holders, EinloomDeviceError *error) {
    Visit visit = cuda_visit(device);
    return cuda_check(cuda_leave(visit, cuda_hold(stream, holders)), "keep memory for the graph", error);
}

/* Compiling. */

static bool identify(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error) {
    return give_bytes(identity, &cuda_of(device)->code, sizeof(CudaCode), error);
}

static bool compile(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                    EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    return nvrtc_compile(&cuda_of(device)->code, source, flags, flag_count, binary, error);
}

/* Opening. */

const char *cuda_model(const EinloomDevice *device) {
    return cuda_of(device)->model;
}

static bool open_context(Cuda *cuda, int index, EinloomDeviceError *error) {
    int count = 0, ordinal, major, minor;
    if (!cuda_check(libcuda.cuInit(0), "start CUDA", error) ||
        !cuda_check(libcuda.cuDeviceGetCount(&count), "count the GPUs", error))
        return false;
    if (index >= count)
        return device_failure(error, "there is no CUDA device %d: this machine has %d", index, count);
    int code = libcuda.cuDeviceGet(&ordinal, index);
    code = code ? code : libcuda.cuDriverGetVersion(&cuda->driver_version);
    code = code ? code : libcuda.cuDeviceGetName(cuda->model, sizeof cuda->model - 1, ordinal);
    code = code ? code : libcuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal);
    code = code ? code : libcuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal);
    if (code)
        return cuda_check(code, "open the GPU", error);
    int architecture = 10 * major + minor;
    if (architecture < OLDEST_ARCHITECTURE)
        return device_failure(error,
                              "the GPU is sm_%d, and the oldest that the target suits is sm_%d\nhelp: try opencl",
                              architecture, OLDEST_ARCHITECTURE);
    return nvrtc_open(architecture, cuda->driver_version, &cuda->code, error) &&
           cuda_check(libcuda.cuDevicePrimaryCtxRetain(&cuda->context, ordinal), "open the GPU", error) &&
           (cuda->capturing = create_stream(&cuda->table, error));
}

const EinloomDevice *open_cuda(const EinloomHost *host, int index, EinloomDeviceError *error) {
    static const char *const counter_names[] = {"graph_replays", NULL};
#define X(name, parameters) {#name, &libcuda.name},
    static const LibraryFunction imports[] = {CUDA_FUNCTIONS(X)};
#undef X
    if (!import_functions((const char *[]){"libcuda.so.1", NULL}, imports, COUNT_OF(imports), "install NVIDIA's driver",
                          error))
        return NULL;
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        host->fail(error, "out of memory");
    if (!cuda || !open_context(cuda, index, error)) {
        free(cuda);
        return NULL;
    }
    pthread_mutex_init(&cuda->lock, NULL);
    cuda->table = (EinloomDevice){.version = EINLOOM_DEVICE_VERSION,
                                  .name = "cuda",
                                  .allocate = allocate,
                                  .release = release,
                                  .copy = copy,
                                  .create_stream = create_stream,
                                  .record = record,
                                  .wait = await,
                                  .seconds_between = seconds_between,
                                  .release_event = release_event,
                                  .identify = identify,
                                  .compile = compile,
                                  .load = cuda_load,
                                  .unload = cuda_unload,
                                  .find = cuda_find,
                                  .launch = cuda_launch,
                                  .launch_many = cuda_launch_many,
                                  .counter_names = counter_names,
                                  .read_counters = cuda_read_counters};
    return &cuda->table;
}
