/* The phases of a call, and the data that they run on. */
#pragma once

#include "scalar/dtype.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 32 };

typedef enum {
    PHASE_PREPARE, /* Once, on tensors that never change. */
    PHASE_FORWARD,
    PHASE_BACKWARD, /* Later, and perhaps never or several times, on the seeds of a gradient. */
    PHASE_COUNT,
} Phase;

/* One call's data. The interpreter and the runtime both run from it. */
typedef struct {
    void **inputs;  /* For each input, the address of its element [0, 0, ...]. */
    void **outputs; /* For each output. Ignored for one that is stored in an input. */
    int64_t *slots; /* The program's `slot_count` integers, with each symbol's value at its slot. */
    void *saved;    /* What the forward phase keeps for the backward one. Its owner releases it with free(). */

    void *stream; /* With `has_stream`, a device's work is queued there and not waited for. */
    bool has_stream;
    const struct EinloomAllocator *allocator; /* Or NULL. Where work on that stream gets its memory. */
    struct Timeline *timeline;                /* Or NULL. See runtime/runtime.h. */

    /* Or NULL. The calling thread asks it between the trips of long loops, and the phase fails if it says so. */
    bool (*should_stop)(void *data);
    void *should_stop_data;
    /* Or NULL. The calling thread gives it each piece of text that the program prints. */
    void (*print)(const char *text, void *data);
    void *print_data;
    int most_threads; /* Or 0 for no limit of the call's own. */
} Frame;

/* Runs a check that prints. `bits` is NULL, or those of a number of that dtype: I64, U64 or F64. */
void frame_print(const Frame *frame, const char *text, const int64_t *bits, DType dtype);

/* When `should_stop` was last asked, in milliseconds. It starts as 0. */
typedef int64_t StopClock;
/* Whether the frame has a `should_stop`, and enough time has passed to ask that again. */
bool is_time_to_ask(const Frame *frame, StopClock *asked_at);
