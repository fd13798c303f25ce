/* The CUDA device. It works in the GPU's primary context, as PyTorch does, so their memory and streams mix. */
#include "device/cuda_api.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    OLDEST_ARCHITECTURE = 80,
    USUAL_SHARED_BYTES = 48 << 10, /* A kernel must ask for more. */
    LEAST_LAUNCHES_FOR_A_GRAPH = 4,
    REPLAYS = 256,
};

#define X(name, value) name = value,
enum { CUDA_CONSTANTS(X) };
#undef X

#define X(name, parameters) static int(*name) parameters;
CUDA_FUNCTIONS(X)
#undef X

/* A run of launches with all their arguments. It becomes a graph when it comes a second time. */
typedef struct {
    XXH128_hash_t hash;
    void *graph;
} Replay;

typedef struct {
    EinloomDevice table;
    void *context;
    int architecture;
    pthread_mutex_t lock; /* For all below. */
    void *capturing;      /* A stream of our own, since the default stream cannot be captured. */
    Replay replays[REPLAYS];
    int64_t replay_count;
} Cuda;

static Cuda *cuda_of(const EinloomDevice *device) {
    return (Cuda *)device;
}

static bool check(int code, const char *action, EinloomDeviceError *error) {
    const char *reason = NULL;
    if (code)
        cuGetErrorString(code, &reason);
    return !code || device_failure(error, "cannot %s: %s (CUDA's error %d)", action, reason ? reason : "unknown", code);
}

static int leave(int code) {
    void *context;
    cuCtxPopCurrent_v2(&context);
    return code;
}

/* Evaluates `call` in the device's context, and leaves the thread's own as it was. */
#define IN_CONTEXT(device, call) (cuCtxPushCurrent_v2(cuda_of(device)->context), leave(call))

/* Memory. */

static void *allocate(const EinloomDevice *device, size_t length, EinloomDeviceError *error) {
    void *address = NULL;
    return check(IN_CONTEXT(device, cuMemAlloc_v2(&address, length ? length : 1)), "allocate", error) ? address : NULL;
}

static void release(const EinloomDevice *device, void *address) {
    IN_CONTEXT(device, cuMemFree_v2(address));
}

static bool copy(const EinloomDevice *device, void *to, const void *from, size_t length, EinloomCopyDirection direction,
                 void *stream, EinloomDeviceError *error) {
    return check(IN_CONTEXT(device, direction == EINLOOM_COPY_TO_DEVICE
                                        ? cuMemcpyHtoDAsync_v2(to, from, length, stream)
                                        : cuMemcpyDtoHAsync_v2(to, from, length, stream)),
                 "copy", error);
}

/* Streams and events. */

static void *create_stream(const EinloomDevice *device, EinloomDeviceError *error) {
    void *stream = NULL;
    return check(IN_CONTEXT(device, cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)), "make a stream", error) ? stream
                                                                                                              : NULL;
}

static void release_event(const EinloomDevice *device, void *event) {
    IN_CONTEXT(device, cuEventDestroy_v2(event));
}

static void *record(const EinloomDevice *device, void *stream, EinloomDeviceError *error) {
    void *event = NULL;
    if (!check(IN_CONTEXT(device, cuEventCreate(&event, 0)), "make an event", error))
        return NULL;
    if (check(IN_CONTEXT(device, cuEventRecord(event, stream)), "record an event", error))
        return event;
    release_event(device, event);
    return NULL;
}

static bool await(const EinloomDevice *device, void *event, EinloomDeviceError *error) {
    return check(IN_CONTEXT(device, cuEventSynchronize(event)), "finish the queued work", error);
}

static double seconds_between(const EinloomDevice *device, void *earlier, void *later) {
    float milliseconds = 0;
    IN_CONTEXT(device, cuEventElapsedTime(&milliseconds, earlier, later));
    return 1e-3 * milliseconds;
}

/* Modules. */

static bool identify(const EinloomDevice *device, EinloomDeviceBytes *identity, EinloomDeviceError *error) {
    return nvrtc_identify(cuda_of(device)->architecture, identity, error);
}

static bool compile(const EinloomDevice *device, const char *source, const char *const *flags, int flag_count,
                    EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    return nvrtc_compile(cuda_of(device)->architecture, source, flags, flag_count, binary, error);
}

static void *load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error) {
    (void)length;
    void *module = NULL;
    return check(IN_CONTEXT(device, cuModuleLoadData(&module, binary)), "load the kernels", error) ? module : NULL;
}

static void forget(Replay *replay) {
    if (replay->graph)
        cuGraphExecDestroy(replay->graph);
    *replay = (Replay){0};
}

/* A caller's stream may still be running the module's kernels, and graphs may hold them. */
static int unload_when_idle(Cuda *cuda, void *module) {
    cuCtxSynchronize();
    pthread_mutex_lock(&cuda->lock);
    for (int n = 0; n < REPLAYS; n++)
        forget(&cuda->replays[n]);
    pthread_mutex_unlock(&cuda->lock);
    return cuModuleUnload(module);
}

static void unload(const EinloomDevice *device, void *module) {
    IN_CONTEXT(device, unload_when_idle(cuda_of(device), module));
}

static void *find(const EinloomDevice *device, void *module, const char *name) {
    void *function = NULL;
    return IN_CONTEXT(device, cuModuleGetFunction(&function, module, name)) ? NULL : function;
}

/* Launches. */

static int start(const EinloomLaunch *launch, void *stream) {
    void *parameters[launch->buffer_count + launch->integer_count + 1];
    for (int n = 0; n < launch->buffer_count; n++)
        parameters[n] = (void *)&launch->buffers[n];
    for (int n = 0; n < launch->integer_count; n++)
        parameters[launch->buffer_count + n] = (void *)&launch->integers[n];
    int code =
        launch->shared_bytes <= USUAL_SHARED_BYTES
            ? 0
            : cuFuncSetAttribute(launch->kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->shared_bytes);
    unsigned blocks = launch->blocks > INT32_MAX ? UINT32_MAX : (unsigned)launch->blocks; /* Which CUDA refuses. */
    return code ? code
                : cuLaunchKernel(launch->kernel, blocks, 1, 1, (unsigned)launch->block_threads, 1, 1,
                                 (unsigned)launch->shared_bytes, stream, parameters, NULL);
}

static int start_all(const EinloomLaunch *const *launches, int count, void *stream) {
    int code = 0;
    for (int n = 0; n < count && !code; n++)
        code = start(launches[n], stream);
    return code;
}

static XXH128_hash_t hash_launches(const EinloomLaunch *const *launches, int count) {
    XXH128_hash_t hash = {0};
    for (const EinloomLaunch *const *item = launches; item < launches + count; item++) {
        const EinloomLaunch *launch = *item;
        uint64_t words[] = {hash.low64,
                            hash.high64,
                            (uintptr_t)launch->kernel,
                            (uint64_t)launch->blocks,
                            XXH3_64bits(launch->buffers, sizeof(void *) * (size_t)launch->buffer_count),
                            XXH3_64bits(launch->integers, sizeof(int64_t) * (size_t)launch->integer_count)};
        hash = XXH3_128bits(words, sizeof words);
    }
    return hash;
}

/* Returns NULL if CUDA will not make the graph, and the launches then start one by one. */
static void *capture(const Cuda *cuda, const EinloomLaunch *const *launches, int count) {
    void *graph = NULL, *executable = NULL;
    if (cuStreamBeginCapture_v2(cuda->capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != 0)
        return NULL;
    int code = start_all(launches, count, cuda->capturing);
    if (cuStreamEndCapture(cuda->capturing, &graph) != 0)
        return NULL;
    code = code ? code : cuGraphInstantiateWithFlags(&executable, graph, 0);
    cuGraphDestroy(graph);
    return code ? NULL : executable;
}

static int start_or_replay(Cuda *cuda, const EinloomLaunch *const *launches, int count, void *stream) {
    int status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (count < LEAST_LAUNCHES_FOR_A_GRAPH || cuStreamIsCapturing(stream, &status) != 0 ||
        status != CU_STREAM_CAPTURE_STATUS_NONE)
        return start_all(launches, count, stream);
    XXH128_hash_t hash = hash_launches(launches, count);
    pthread_mutex_lock(&cuda->lock);
    Replay *replay = &cuda->replays[hash.low64 % REPLAYS];
    if (!XXH128_isEqual(replay->hash, hash)) {
        forget(replay);
        replay->hash = hash;
    } else if (!replay->graph) {
        replay->graph = capture(cuda, launches, count);
    }
    bool replays = replay->graph;
    int code = replays ? cuGraphLaunch(replay->graph, stream) : 0;
    cuda->replay_count += replays;
    pthread_mutex_unlock(&cuda->lock);
    return replays ? code : start_all(launches, count, stream);
}

static bool launch_many(const EinloomDevice *device, const EinloomLaunch *const *launches, int count, void *stream,
                        EinloomDeviceError *error) {
    return check(IN_CONTEXT(device, start_or_replay(cuda_of(device), launches, count, stream)), "launch a kernel",
                 error);
}

static bool launch(const EinloomDevice *device, const EinloomLaunch *launch, void *stream, EinloomDeviceError *error) {
    return launch_many(device, &launch, 1, stream, error);
}

static void read_counters(const EinloomDevice *device, int64_t *values) {
    pthread_mutex_lock(&cuda_of(device)->lock);
    values[0] = cuda_of(device)->replay_count;
    pthread_mutex_unlock(&cuda_of(device)->lock);
}

/* Opening. */

static bool open_context(Cuda *cuda, int index, EinloomDeviceError *error) {
    int count = 0, ordinal, major, minor;
    if (!check(cuInit(0), "start CUDA", error) || !check(cuDeviceGetCount(&count), "count the GPUs", error))
        return false;
    if (index >= count)
        return device_failure(error, "there is no CUDA device %d: this machine has %d", index, count);
    const char *action = "open the GPU";
    if (!check(cuDeviceGet(&ordinal, index), action, error) ||
        !check(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal), action, error) ||
        !check(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal), action, error))
        return false;
    if ((cuda->architecture = 10 * major + minor) < OLDEST_ARCHITECTURE)
        return device_failure(error,
                              "the GPU is sm_%d, and the oldest that the target suits is sm_%d\nhelp: try opencl",
                              cuda->architecture, OLDEST_ARCHITECTURE);
    return nvrtc_open(error) && check(cuDevicePrimaryCtxRetain(&cuda->context, ordinal), action, error) &&
           (cuda->capturing = create_stream(&cuda->table, error));
}

const EinloomDevice *open_cuda(const EinloomHost *host, int index, EinloomDeviceError *error) {
    static const char *const counter_names[] = {"graph_replays", NULL};
#define X(name, parameters) {#name, &name},
    static const Import imports[] = {CUDA_FUNCTIONS(X)};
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
                                  .load = load,
                                  .unload = unload,
                                  .find = find,
                                  .launch = launch,
                                  .launch_many = launch_many,
                                  .counter_names = counter_names,
                                  .read_counters = read_counters};
    return &cuda->table;
}
