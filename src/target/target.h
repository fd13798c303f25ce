/* A target: the description of an abstract tensor machine, parsed from a file. Passes ask it, never its name. */
#pragma once

#include "base/context.h"

typedef LIST(const char *) Words;

typedef struct {
    const char *name;
    int64_t bytes;          /* For each core. INT64_MAX if no size is stated. */
    double bytes_per_cycle; /* Between it and one core. */
    int host_cache;         /* The level of this machine's cache whose size replaces the stated one, or 0. */
} Memory;

typedef struct {
    const char *name;
    const char *text; /* The whole description. */
    const char *device;
    Words flags;    /* For the C compiler. */
    Words features; /* What a processor needs in order to run the code. */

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
Words target_built_in_names(Arena *arena);
/* A feature that the target needs and this machine lacks, or NULL if it can run here. */
const char *target_missing_feature(const Target *target);

/* Parses a description, and asks nothing of this machine: `threads` is 0 if it is left to the host. */
Target *target_parse(Context *context, const Source *source);
