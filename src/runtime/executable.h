/* An image with what running it needs. Loading makes it, and running only reads it. */
#pragma once

#include "image/formula.h"
#include "runtime/kernels.h"
#include "runtime/reports.h"
#include "runtime/runtime.h"
#include "runtime/threads.h"

/* Room for all of a phase's launches on a device. */
typedef struct {
    int launches;
    size_t argument_bytes;
} LaunchRoom;

struct Executable {
    Image image;
    LoadedKernels kernels;
    LoadedCheck *checks;
    int slot_count;     /* With those of the image's `sizes`. */
    int most_arguments; /* The buffers and integers that one kernel takes. */
    int threads;
    OpenMP openmp;
    Prepared prepared;
    SharedAreas *shared, unshared;

    Device *device;                    /* NULL on the CPU. */
    struct Preparation **preparations; /* For each kernel that is an operator. */
    LaunchRoom rooms[PHASE_COUNT];
};

/* One run of a phase. The fields before `asked_at` do not change while it runs. */
typedef struct {
    const Executable *executable;
    const Image *image;
    Phase phase;
    const bool *is_skipped; /* For each kernel, or NULL if none is. */
    int64_t *slots;
    void **addresses; /* For each buffer that the phase uses. */
    double *seconds;
    Timeline *timeline;
    char *thread_areas; /* Each is walk_table_bytes for the walk, and then the kernels' scratch memory. */
    size_t thread_area_bytes;
    const Frame *frame;

    int64_t asked_at; /* When the frame's `should_stop` was last asked, in milliseconds, or 0. */
    bool was_stopped;
    const LoadedCheck *failed_check; /* Or NULL, if it was the device that failed. */
    EinloomDeviceError error;
} PhaseRun;

static inline const ImageRoutine *routine_of(const PhaseRun *run) {
    return &run->image->header.routines[run->phase];
}

static inline bool is_skipped(const PhaseRun *run, const ImageStep *launch) {
    return run->is_skipped && run->is_skipped[launch->item];
}

/* Writes a kernel's buffers, and then its integers, to `room`. */
static inline void gather_arguments(const PhaseRun *run, const ImageKernel *kernel, const int64_t *slots, void *room) {
    void **buffers = room;
    FOR_ROWS (buffer, run->image->indices, kernel->buffers)
        *buffers++ = run->addresses[*buffer];
    formula_values(run->image, kernel->integers, slots, (int64_t *)room + kernel->buffers.count);
}

size_t walk_table_bytes(const Executable *executable);
/* Runs a block of the host on at most that many threads, which is 1 unless it is a team's. Returns false, with the
 * run's error set, if a step failed. */
bool walk_block(PhaseRun *run, Rows block, int threads);
/* For the calling thread, between the trips of a loop. If the caller wants the phase stopped, this sets the run's
 * error and returns true. It is cheap enough for every trip. */
bool run_should_stop(PhaseRun *run);
void note_time(const PhaseRun *run, int kernel, double start, double seconds);

/* Kernels may load from a tensor that has no elements, and ignore the value. The widest load is 64 bytes. */
enum { EMPTY_TENSOR_BYTES = 256 };

/* One side's memory for one run. */
typedef struct {
    char *saved, *workspace, *empty_tensor;
} Areas;

/* Both include the slack. A size that has overflowed stays beyond what any allocation can get. */
size_t area_bytes(const Image *image, Formula size, const int64_t *slots);
size_t scratch_bytes(const PhaseRun *run, Side side);

/* What a phase that uses a device runs with. */
typedef struct {
    void *stream, *scratch;
    const EinloomLaunch **launches; /* The phase's LaunchRoom: the pointers, and then the arguments. */
    int threads;                    /* For the host's steps. */
} Drive;

size_t launch_argument_bytes(const ImageKernel *kernel);
/* Runs the routine's steps, and returns when the device is done with the host's memory. Fails as walk_block does. */
bool drive_routine(PhaseRun *run, const Drive *drive);
bool transfer_tensor(PhaseRun *run, const ImageKernel *transfer, void *stream);

typedef struct {
    Drive drive;
    Areas areas;
    DeviceStream *own_stream; /* NULL if the caller gave one. */
    DeviceBlock *workspace;
} Lease;

/* Whether or not it fails, lease_end follows. */
bool lease_begin(Lease *lease, const PhaseRun *run, EinloomDeviceError *error);
/* Waits for the device, unless the stream is the caller's. `error` is NULL if the phase has failed already. */
bool lease_end(Lease *lease, const PhaseRun *run, EinloomDeviceError *error);
