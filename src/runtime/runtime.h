/* Executables: host programs whose kernels are compiled, loaded and ready to run. */
#pragma once

#include "program/program.h"
#include "target/target.h"

typedef struct Executable Executable;

/* Takes each kernel from the disk cache or compiles it. Fails if this machine cannot run the target. The executable
 * lives in the context's arena and refers to the program; call executable_free before freeing either. */
Executable *executable_build(Context *context, const Program *program, const Target *target);
void executable_free(Executable *executable);

/* When a kernel ran, by monotonic_seconds, and for how long. */
typedef struct {
    int kernel;
    double start, seconds;
} Interval;

/* A frame may have one. A run that is given `seconds` then adds each launch to it, while there is room. */
typedef struct Timeline {
    Interval *items;
    int count, capacity;
} Timeline;

/* Runs one phase. It needs no `attempt`: after a failed check or with no memory left it returns false, and only then
 * has it touched `errors`, which may be a zeroed Context.
 *
 * PHASE_PREPARE must run once, alone, before the others. Those may run from many threads at once. PHASE_FORWARD sets
 * frame->saved, to NULL if it fails or saves nothing, and PHASE_BACKWARD reads it. The frame's slots are only read.
 * The address of an empty tensor, or of one that the phase does not use, may be anything.
 *
 * If `seconds` is not NULL it has an element for each of the program's kernels, to which that kernel's time is added.
 * The host's kernels then never overlap. A device's kernels, operators and transfers are timed by its own events. */
bool executable_run(Executable *executable, Phase phase, Frame *frame, double *seconds, Context *errors);

/* Releases a frame's `saved`, as free() also may without a device, but keeps the memory for a later call, which is
 * then spared its page faults. Takes NULL too. */
void executable_recycle(Executable *executable, void *saved);

/* How many kernels this process has compiled. Those found in the cache do not count. */
int64_t runtime_kernels_compiled(void);

/* The clock that kernels are timed by. */
double monotonic_seconds(void);
