/* Executables: images whose kernels are loaded and ready to run. */
#pragma once

#include "device/device.h"
#include "image/image.h"
#include "runtime/prepared.h"

typedef struct Executable Executable;

/* What an image leaves to the process that loads it. */
typedef struct {
    Device *device;      /* NULL on the CPU. */
    int threads;         /* The most that a phase uses. */
    Sources sources;     /* Those that its checks point into. */
    SharedAreas *shared; /* Those of its function, or NULL to share with no other. */
} Surroundings;

/* Takes each kernel from the disk cache or compiles it. The executable lives in the context's arena, and refers to the
 * image and the surroundings; call executable_free before freeing any of them. */
Executable *executable_load(Context *context, const Image *image, Surroundings surroundings);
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
 * If `seconds` is not NULL it has an element for each of the image's kernels, to which that kernel's time is added.
 * The host's kernels then never overlap. A device's kernels, operators and transfers are timed by its own events. */
bool executable_run(Executable *executable, Phase phase, Frame *frame, double *seconds, Context *errors);
/* Element [0, 0, ...] of a prepared buffer, once the prepare phase has run. */
const void *executable_prepared(const Executable *executable, int buffer);

/* Releases a frame's `saved`, as free() also may without a device, but keeps the memory for a later call, which is
 * then spared its page faults. Takes NULL too. */
void executable_recycle(Executable *executable, void *saved);

/* How many kernels this process has compiled. Those found in the cache do not count. */
int64_t runtime_kernels_compiled(void);
void runtime_count_compiled(int kernels);

/* The clock that kernels are timed by. */
double monotonic_seconds(void);
