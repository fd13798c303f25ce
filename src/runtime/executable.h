/* A host program in the form that is quick to run. Building makes it, and running only reads it. */
#pragma once

#include "runtime/kernels.h"
#include "runtime/memory.h"
#include "runtime/runtime.h"
#include "runtime/threads.h"

typedef struct Step Step;
typedef LIST(Step) Steps;

/* A command, and who runs it. */
struct Step {
    CommandKind kind;
    bool is_shared; /* Every thread takes part. Otherwise thread 0 runs it alone, with all of its body. */
    bool waits;     /* It starts after all earlier steps have finished. */
    bool fences;    /* It finishes before any later step starts. For a shared loop, both speak of finding its count. */

    int kernel; /* LAUNCH: its position among the program's kernels. */
    int buffer_count, integer_count;
    const int *buffers, *slots;

    const Node *node;
    Steps body;
};

/* How to find the address of one of the program's buffers. */
typedef struct {
    int buffer;
    Buffer place;
    Exprs doubtful_extents; /* Those of its caller's tensor that may be 0. */
} Binding;

typedef struct {
    Steps steps;
    LIST(Binding) bindings; /* For the buffers that it uses. */
    bool is_threaded, has_loops;
    int64_t fixed_scratch; /* Bytes for each thread: the most that a kernel needs, of those that need a constant. */
    Exprs varying_scratch; /* What the others need. */
} Routine;

struct Executable {
    const Program *program;
    KernelTable kernels;
    Routine routines[PHASE_COUNT];
    int slot_count;
    int most_buffers, most_integers; /* That one kernel takes. */
    int threads;
    OpenMP openmp;
    char *prepared;
    Pool saved_blocks;
};

/* One run of a phase. The fields up to `barrier` do not change while it runs. */
typedef struct {
    const Executable *executable;
    const Routine *routine;
    int64_t *slots;
    void **addresses; /* For each buffer that the phase uses. */
    double *seconds;
    char *thread_areas; /* Each is walk_table_bytes for the walk, and then the kernels' scratch memory. */
    size_t thread_area_bytes;

    Barrier barrier;
    const Node *failed_check; /* Or NULL, if it was the device that failed. */
    EinloomDeviceError error;
} Call;

size_t walk_table_bytes(const Executable *executable);
/* Runs the call's steps on at most that many threads. Returns false, with the call's error set, if one failed. */
bool walk_call(Call *call, int threads);

static inline size_t round_up_to_alignment(size_t bytes) {
    return (bytes + BUFFER_ALIGNMENT - 1) & ~(size_t)(BUFFER_ALIGNMENT - 1);
}
