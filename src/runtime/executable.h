/* A host program in the form that is quick to run. Building makes it, and running only reads it. */
#pragma once

#include "device/pool.h"
#include "runtime/kernels.h"
#include "runtime/memory.h"
#include "runtime/runtime.h"
#include "runtime/threads.h"

typedef struct Step Step;
typedef LIST(Step) Steps;

/* A command, and who runs it. */
struct Step {
    CommandKind kind;
    bool is_shared; /* Every thread takes part. Otherwise one runs it alone, with all of its body. */
    bool waits;     /* It starts after all earlier steps have finished. */
    bool fences;    /* It finishes before any later step starts. For a shared loop, both speak of finding its count. */
    bool uses_device; /* It, or some of its body, is queued on the device. */

    int kernel, entry; /* LAUNCH: its position among the program's kernels, and in its side's table. */
    int buffer_count, integer_count;
    const int *buffers, *slots; /* A transfer's buffers are its destination and its source. */

    const Node *node;
    Steps body;
};

/* How to find the address of one of the program's buffers. */
typedef struct {
    int buffer;
    Buffer place;
    Exprs doubtful_extents; /* Those of its caller's tensor that may be 0. */
} Binding;

/* Bytes of scratch memory for each thread. */
typedef struct {
    int64_t fixed; /* The most that a kernel needs, of those that need a constant. */
    Exprs varying; /* What the others need. */
} Scratch;

typedef struct {
    Steps steps;
    LIST(Binding) bindings; /* For the buffers that it uses. */
    bool is_threaded, has_loops, uses_device;
    Scratch scratch[SIDE_COUNT];
    int device_launches;
    size_t argument_bytes; /* For all of those. */
} Routine;

struct Executable {
    const Program *program;
    KernelTable kernels[SIDE_COUNT];
    Routine routines[PHASE_COUNT];
    int slot_count;
    int most_buffers, most_integers; /* That one kernel takes. */
    int threads;
    OpenMP openmp;
    char *prepared;
    Pool saved_blocks;

    Device *device;                    /* NULL on the CPU. */
    struct Preparation **preparations; /* For each of the program's kernels that is an operator. */
    DeviceBlock *device_prepared;
};

/* One run of a phase. The fields before `asked_at` do not change while it runs. */
typedef struct {
    const Executable *executable;
    const Routine *routine;
    int64_t *slots;
    void **addresses; /* For each buffer that the phase uses. */
    double *seconds;
    Timeline *timeline;
    char *thread_areas; /* Each is walk_table_bytes for the walk, and then the kernels' scratch memory. */
    size_t thread_area_bytes;
    const Frame *frame;

    int64_t asked_at; /* When the frame's `should_stop` was last asked, in milliseconds, or 0. */
    bool was_stopped;
    const Node *failed_check; /* Or NULL, if it was the device that failed. */
    EinloomDeviceError error;
} PhaseRun;

size_t walk_table_bytes(const Executable *executable);
/* Runs steps of the host on at most that many threads. Returns false, with the call's error set, if one failed. */
bool walk_call(PhaseRun *call, Steps steps, int threads);
/* For the calling thread, between the trips of a loop. If the caller wants the phase stopped, this sets the call's
 * error and returns true. It is cheap enough for every trip. */
bool call_should_stop(PhaseRun *call);
void note_time(const PhaseRun *call, int kernel, double start, double seconds);

/* Kernels may load from a tensor that has no elements, and ignore the value. The widest load is 64 bytes. */
enum { EMPTY_TENSOR_BYTES = 256 };

typedef struct {
    char *starts[AREA_WORKSPACE + 1]; /* Of the areas that the runtime owns. */
    char *empty_tensor;
} Areas;

/* Both include the slack. A size that has overflowed stays beyond what any allocation can get. */
size_t area_bytes(const Expr *size, const int64_t *slots);
size_t scratch_bytes(const Scratch *scratch, const int64_t *slots);

/* What a phase that uses a device runs with. */
typedef struct {
    void *stream, *scratch;
    const EinloomLaunch **launches; /* Room for the routine's `device_launches`, and for its `argument_bytes`. */
    char *arguments;
    int threads; /* For the host's steps. */
} Drive;

size_t launch_argument_bytes(const Step *step);
/* Runs the routine's steps, and returns when the device is done with the host's memory. Fails as walk_call does. */
bool drive_call(PhaseRun *call, const Drive *drive);
bool transfer_tensor(PhaseRun *call, const Step *step, void *stream);

typedef struct {
    Drive drive;
    Areas areas;
    DeviceStream *own_stream; /* NULL if the caller gave one. */
    DeviceBlock *workspace;
} Lease;

/* Whether or not it fails, lease_end follows. */
bool lease_begin(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error);
/* Waits for the device, unless the stream is the caller's. `error` is NULL if the phase has failed already. */
bool lease_end(Lease *lease, Executable *executable, Phase phase, const Frame *frame, EinloomDeviceError *error);

static inline size_t round_up_to_alignment(size_t bytes) {
    return (bytes + BUFFER_ALIGNMENT - 1) & ~(size_t)(BUFFER_ALIGNMENT - 1);
}
