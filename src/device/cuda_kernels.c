/* Loads and launches CUDA kernels. A run of launches that comes a second time becomes a graph, which costs the host
 * about as much as two launches. */
#include "device/cuda_device.h"

#include <stdlib.h>

enum {
    USUAL_SHARED_BYTES = 48 << 10, /* A kernel must ask for more. */
    LEAST_LAUNCHES_FOR_A_GRAPH = 4,
    /* A graph gives up its place only after so many other runs. A program with more runs than there are places would
     * otherwise make a graph for each, and replay none. */
    RUNS_BEFORE_EVICTION = 16384,
    MODULES_FOR_A_SWEEP = 16,
};

typedef struct CudaModule CudaModule;

typedef struct CudaKernel {
    struct CudaKernel *next;
    CudaModule *module;
    void *function;
    atomic_int allowed_shared_bytes;
} CudaKernel;

struct CudaModule {
    CudaModule *next;
    void *handle;
    CudaKernel *kernels;
    atomic_int graphs; /* Of callers, that can still launch its kernels. */
};

/* Modules. Unloading one needs the GPU to be idle, and a wait for that would spoil any capture that is under way, as
 * one may be when Python collects a function. So they are swept up later, by the first call after a load. */

void *cuda_load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error) {
    (void)length;
    Cuda *cuda = cuda_of(device);
    CudaModule *module = calloc(1, sizeof *module);
    Visit visit = cuda_visit_beside_capture(device);
    int code = cuda_leave(visit, module ? libcuda.cuModuleLoadData(&module->handle, binary) : CUDA_ERROR_OUT_OF_MEMORY);
    if (code) {
        if (code == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
            nvrtc_mismatch(cuda->code.version, cuda->driver_version, error);
        else
            cuda_check(code, "load the kernels", error);
        free(module);
        return NULL;
    }
    int unused = 0;
    pthread_mutex_lock(&cuda->lock);
    for (const CudaModule *retired = cuda->retired; retired; retired = retired->next)
        unused += !retired->graphs;
    cuda->wants_sweep = unused >= MODULES_FOR_A_SWEEP;
    pthread_mutex_unlock(&cuda->lock);
    return module;
}

void cuda_unload(const EinloomDevice *device, void *module) {
    Cuda *cuda = cuda_of(device);
    pthread_mutex_lock(&cuda->lock);
    ((CudaModule *)module)->next = cuda->retired;
    cuda->retired = module;
    pthread_mutex_unlock(&cuda->lock);
}

void *cuda_find(const EinloomDevice *device, void *module, const char *name) {
    CudaModule *owner = module;
    void *function = NULL;
    Visit visit = cuda_visit_beside_capture(device);
    int code = cuda_leave(visit, libcuda.cuModuleGetFunction(&function, owner->handle, name));
    CudaKernel *kernel = code ? NULL : malloc(sizeof *kernel);
    if (kernel) {
        *kernel = (CudaKernel){owner->kernels, owner, function, USUAL_SHARED_BYTES};
        owner->kernels = kernel;
    }
    return kernel;
}

static void forget(Replay *replay) {
    if (replay->graph)
        libcuda.cuGraphExecDestroy(replay->graph);
    *replay = (Replay){0};
}

static void free_module(CudaModule *module) {
    libcuda.cuModuleUnload(module->handle);
    for (CudaKernel *kernel = module->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        free(kernel);
    }
    free(module);
}

void cuda_sweep(const EinloomDevice *device, void *stream) {
    Cuda *cuda = cuda_of(device);
    if (!cuda->wants_sweep || cuda_is_capturing(device, stream))
        return;
    Visit visit = cuda_visit(device);
    pthread_mutex_lock(&cuda->lock);
    cuda->wants_sweep = false;
    if (libcuda.cuCtxSynchronize() == 0) {
        for (int set = 0; set < REPLAY_SETS; set++)
            for (int n = 0; n < REPLAYS_IN_A_SET; n++)
                forget(&cuda->replays[set][n]);
        for (CudaModule **link = &cuda->retired, *module; (module = *link);) {
            if (module->graphs) {
                link = &module->next;
                continue;
            }
            *link = module->next;
            free_module(module);
        }
    }
    pthread_mutex_unlock(&cuda->lock);
    cuda_leave(visit, 0);
}

/* Launches. */

static int start(const EinloomLaunch *launch, void *stream) {
    CudaKernel *kernel = launch->kernel;
    if (launch->shared_bytes > kernel->allowed_shared_bytes) {
        int code = libcuda.cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                              launch->shared_bytes);
        if (code)
            return code;
        kernel->allowed_shared_bytes = launch->shared_bytes;
    }
    void *parameters[launch->buffer_count + launch->integer_count + 1];
    for (int n = 0; n < launch->buffer_count; n++)
        parameters[n] = (void *)&launch->buffers[n];
    for (int n = 0; n < launch->integer_count; n++)
        parameters[launch->buffer_count + n] = (void *)&launch->integers[n];
    unsigned blocks = launch->blocks > INT32_MAX ? UINT32_MAX : (unsigned)launch->blocks; /* Which CUDA refuses. */
    return libcuda.cuLaunchKernel(kernel->function, blocks, 1, 1, (unsigned)launch->block_threads, 1, 1,
                                  (unsigned)launch->shared_bytes, stream, parameters, NULL);
}

static int start_all(const EinloomLaunch *const *launches, int count, void *stream) {
    int code = 0;
    for (int n = 0; n < count && !code; n++)
        code = start(launches[n], stream);
    return code;
}

static CudaModule *module_of(const EinloomLaunch *launch) {
    return ((CudaKernel *)launch->kernel)->module;
}

static int add_to_callers_graph(const EinloomLaunch *const *launches, int count, void *stream) {
    int code = 0;
    for (int n = 0; n < count && !code; n++) {
        int first = 0;
        while (module_of(launches[first]) != module_of(launches[n]))
            first++;
        if (first == n)
            code = cuda_hold(stream, &module_of(launches[n])->graphs);
    }
    return code ? code : start_all(launches, count, stream);
}

/* Replays. */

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
    if (libcuda.cuStreamBeginCapture_v2(cuda->capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != 0)
        return NULL;
    int code = start_all(launches, count, cuda->capturing);
    if (libcuda.cuStreamEndCapture(cuda->capturing, &graph) != 0)
        return NULL;
    code = code ? code : libcuda.cuGraphInstantiateWithFlags(&executable, graph, 0);
    libcuda.cuGraphDestroy(graph);
    return code ? NULL : executable;
}

/* The run's graph, or NULL. The caller holds the lock. */
static void *graph_for(Cuda *cuda, XXH128_hash_t hash, const EinloomLaunch *const *launches, int count) {
    Replay *set = cuda->replays[hash.low64 % REPLAY_SETS], *stalest = set;
    cuda->run_count++;
    for (Replay *replay = set; replay < set + REPLAYS_IN_A_SET; replay++) {
        if (XXH128_isEqual(replay->hash, hash)) {
            replay->used_at = cuda->run_count;
            return replay->graph;
        }
        stalest = replay->used_at < stalest->used_at ? replay : stalest;
    }
    uint64_t *sighting = &cuda->sightings[hash.low64 % SIGHTINGS];
    bool has_place = !stalest->used_at || cuda->run_count - stalest->used_at > RUNS_BEFORE_EVICTION;
    if (*sighting != hash.high64 || !has_place) {
        *sighting = hash.high64;
        return NULL;
    }
    Visit visit = cuda_visit_beside_capture(&cuda->table);
    forget(stalest);
    *stalest = (Replay){hash, capture(cuda, launches, count), cuda->run_count};
    cuda_leave(visit, 0);
    return stalest->graph;
}

static int start_or_replay(Cuda *cuda, const EinloomLaunch *const *launches, int count, void *stream) {
    if (cuda_is_capturing(&cuda->table, stream))
        return add_to_callers_graph(launches, count, stream);
    if (count < LEAST_LAUNCHES_FOR_A_GRAPH)
        return start_all(launches, count, stream);
    XXH128_hash_t hash = hash_launches(launches, count);
    pthread_mutex_lock(&cuda->lock);
    void *graph = graph_for(cuda, hash, launches, count);
    int code = graph ? libcuda.cuGraphLaunch(graph, stream) : 0;
    cuda->replay_count += graph != NULL;
    pthread_mutex_unlock(&cuda->lock);
    return graph ? code : start_all(launches, count, stream);
}

bool cuda_launch_many(const EinloomDevice *device, const EinloomLaunch *const *launches, int count, void *stream,
                      EinloomDeviceError *error) {
    Visit visit = cuda_visit(device);
    int code = cuda_leave(visit, start_or_replay(cuda_of(device), launches, count, stream));
    return cuda_check(code, "launch a kernel", error);
}

bool cuda_launch(const EinloomDevice *device, const EinloomLaunch *launch, void *stream, EinloomDeviceError *error) {
    return cuda_launch_many(device, &launch, 1, stream, error);
}

void cuda_read_counters(const EinloomDevice *device, int64_t *values) {
    pthread_mutex_lock(&cuda_of(device)->lock);
    values[0] = cuda_of(device)->replay_count;
    pthread_mutex_unlock(&cuda_of(device)->lock);
}
