/* What the files of the CUDA device share. */
#pragma once

#include "device/cuda_api.h"
#include "device/gpus.h"

#include <xxhash.h>

#define X(name, value) name = value,
enum { CUDA_CONSTANTS(X) };
#undef X

#define X(name, parameters) int(*name) parameters;
typedef struct {
    CUDA_FUNCTIONS(X)
} CudaDriver;
#undef X

extern CudaDriver libcuda;

/* What NVRTC makes for a GPU. Versions are written as in 12080, and architectures as in sm_80. */
typedef struct {
    int version, architecture;
    enum {
        CODE_MACHINE,
        CODE_SPECIFIC, /* Machine code for this architecture alone, with all its instructions, as in sm_90a. */
        CODE_PTX,
    } form;
} CudaCode;

/* A run of launches with all their arguments, as a graph. */
typedef struct {
    XXH128_hash_t hash;
    void *graph;     /* NULL if CUDA would not make it. */
    int64_t used_at; /* Counting runs, or 0 if the place is free. */
} Replay;

enum { REPLAY_SETS = 64, REPLAYS_IN_A_SET = 8, SIGHTINGS = 4096 };

typedef struct {
    EinloomDevice table;
    void *context;
    char model[128];
    int driver_version;
    CudaCode code;

    pthread_mutex_t lock;       /* For all below. */
    struct CudaModule *retired; /* Unloaded by their owners, but queued work or a graph may still need them. */
    atomic_bool wants_sweep;
    void *capturing;               /* A stream of our own, since the default stream cannot be captured. */
    uint64_t sightings[SIGHTINGS]; /* Part of the hash of runs that have come once. */
    Replay replays[REPLAY_SETS][REPLAYS_IN_A_SET];
    int64_t run_count, replay_count;
} Cuda;

static inline Cuda *cuda_of(const EinloomDevice *device) {
    return (Cuda *)device;
}

/* cuda.c */

/* A time for which the device's context is the thread's. Leaving puts the thread back as it was, and returns `code`. */
typedef struct {
    bool has_pushed, has_relaxed;
    int capture_mode;
} Visit;

Visit cuda_visit(const EinloomDevice *device);
/* For calls such as an allocation, which would otherwise spoil a capture that they have nothing to do with. */
Visit cuda_visit_beside_capture(const EinloomDevice *device);
int cuda_leave(Visit visit, int code);

bool cuda_check(int code, const char *action, EinloomDeviceError *error);
/* cuda_hold_for_graph, within a visit. */
int cuda_hold(void *stream, atomic_int *holders);

/* cuda_kernels.c has these functions of the table. */

void *cuda_load(const EinloomDevice *device, const void *binary, size_t length, EinloomDeviceError *error);
void cuda_unload(const EinloomDevice *device, void *module);
void *cuda_find(const EinloomDevice *device, void *module, const char *name);
bool cuda_launch(const EinloomDevice *device, const EinloomLaunch *launch, void *stream, EinloomDeviceError *error);
bool cuda_launch_many(const EinloomDevice *device, const EinloomLaunch *const *launches, int count, void *stream,
                      EinloomDeviceError *error);
void cuda_read_counters(const EinloomDevice *device, int64_t *values);

/* nvrtc.c */

bool nvrtc_open(int architecture, int driver_version, CudaCode *code, EinloomDeviceError *error);
bool nvrtc_compile(const CudaCode *code, const char *source, const char *const *flags, int flag_count,
                   EinloomDeviceBytes *binary, EinloomDeviceError *error);
/* Says that the compiler is too new for the driver, and returns false. */
bool nvrtc_mismatch(int version, int driver_version, EinloomDeviceError *error);
