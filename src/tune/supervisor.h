/* Runs a tuning worker, and starts another when a candidate crashes or hangs it. */
#pragma once

#include "tune/protocol.h"

#include <stdatomic.h>

typedef struct Supervisor Supervisor;
struct Supervisor {
    TuningOptions options;
    Wire call; /* What the worker is told after its order. */
    atomic_bool must_stop;
    /* The first callback returns once the caller has paused, or has had its chance to. */
    void (*pause)(Supervisor *supervisor, bool is_paused);
    void (*show_progress)(Supervisor *supervisor, const Message *message);
};

/* Returns when the work is done, or soon after `must_stop` is set. */
void supervise(Context *context, Supervisor *supervisor);
