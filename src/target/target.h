/* A target: the description of an abstract tensor machine, parsed from a file. Passes ask it, never its name. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *name;
    int64_t bytes;          /* For each core. */
    double bytes_per_cycle; /* Between it and one core. */
} Memory;

typedef struct {
    const char *name;
    const char *text; /* The whole description. */
    const char *device;
    LIST(const char *) flags;    /* For the C compiler. */
    LIST(const char *) features; /* What a processor needs in order to run the code. */

    int vector_bytes; /* 4 on a machine without vectors. */
    int vector_registers;
    int arithmetic_per_cycle; /* Vector instructions. */
    int arithmetic_latency;   /* Cycles, of a multiply-add. */
    int loads_per_cycle;
    bool fused_multiply_add;

    LIST(Memory) memories; /* At least two caches, nearest first, and then main memory. */
    int threads;
    double launch_cycles; /* To start a threaded kernel and wait for it. */
} Target;

/* Takes a built-in target's name, the path of a file, or NULL for the best built-in one that this machine runs.
 * Cache sizes and a thread count that the file leaves to the host are filled in from this machine. */
Target *target_load(Context *context, const char *name_or_path);
