/* A target: the description of an abstract tensor machine, parsed from a file. Passes ask it, never its name. */
#pragma once

#include "target/costs.h"
#include "target/instruction.h"

/* Units that run side by side. Each is made of the next level's. */
typedef struct {
    const char *name;
    int count;
    double launch_cycles;
    const char *exchange; /* The C by which the innermost units swap values without memory, or NULL. */
} ParallelLevel;

/* The language of the kernels. A target whose language is not C is a grid: its levels are blocks, warps and threads,
 * and every thread runs the kernel's code. */
typedef enum { DIALECT_C, DIALECT_CUDA, DIALECT_OPENCL } Dialect;
/* What kernels for the CPU are made as. */
typedef enum { CODE_C, CODE_X86 } CodeKind;
enum { LEVEL_BLOCK, LEVEL_WARP, LEVEL_THREAD, GRID_LEVELS };

enum { MOST_BUFFERS = 8 }; /* For one staged operand, on any target. */

typedef enum {
    COPIES_IMPLICIT, /* A cache, or main memory. */
    COPIES_EXPLICIT, /* A kernel fills it, with ordinary loads and stores. */
    COPIES_DMA,      /* Only transfers and tensor instructions reach it. */
} Copies;

typedef struct {
    const char *name;
    int64_t bytes;          /* For each core. INT64_MAX if no size is stated. */
    double bytes_per_cycle; /* Between it and one core. */
    int host_cache;         /* The level of this machine's cache whose size replaces the stated one, or 0. */
    int alignment;          /* Of what a schedule puts in it. */
    Copies copies;
    unsigned roles; /* A bit for each Role that it holds. */
} Memory;

/* The C that starts a transfer to or from a memory with COPIES_DMA, and that waits for those in a range of it. */
typedef struct {
    const char *load, *store, *wait;
} Transfers;

typedef struct {
    const char *name;
    const struct Offload *offload; /* NULL on the CPU. */
    const char *text;              /* The whole description. */
    bool is_built_in;
    const char *device;
    Dialect dialect;
    CodeKind code;
    Words flags;    /* For the compiler. */
    Words features; /* What a processor needs in order to run the code. */
    Words prelude;  /* Lines of C for its spellings to use. */

    double clock_megahertz; /* 0 for this processor's. */

    int vector_bytes; /* 4 on a machine without vectors. */
    int vector_registers;
    int arithmetic_per_cycle; /* Vector instructions. */
    int arithmetic_latency;   /* Cycles, of a multiply-add. */
    int loads_per_cycle;
    bool fused_multiply_add;
    const char *count_spelling; /* The C that tells a simulator how many instructions have run, or NULL. */

    LIST(Memory) memories;      /* At least two caches, nearest first, and then main memory. */
    LIST(Memory) scratchpads;   /* The memories whose copies are not implicit. */
    LIST(ParallelLevel) levels; /* Outermost first. */
    int threads;                /* The outermost level's. */
    bool is_elastic;            /* Its code runs on any number of the CPU's threads, so no plan may depend on theirs. */
    double launch_cycles;       /* To start a threaded kernel and wait for it. */
    LIST(Instruction) instructions;
    Transfers transfers;
    Costs costs;

    /* What the machine can do. Planning and scheduling ask these, and never the dialect. See describe_abilities. */
    int block_threads;           /* The threads that run one task together, or 0 if each core runs a task alone. */
    const Memory *shared_memory; /* The scratchpad that those threads share, or NULL. */
    bool can_spread;             /* A launch can give each thread its own range of a serial loop. */
    bool can_prefetch;
    bool has_dma; /* Some scratchpad is reached only by transfers and tensor instructions. */
    bool adds_atomically;
    bool passes_scalars; /* A launch carries the values of rank 0 itself, with no transfer. */
    int most_buffers;    /* For one staged operand. */
    int most_tensors;    /* That one launch can pass. */
} Target;

/* Takes a built-in target's name, the path of a file, or "cpu" or NULL for the best built-in one that this machine
 * runs. Cache sizes and a thread count that the file leaves to the host are filled in from this machine. */
Target *target_load(Context *context, const char *name_or_path);
Words target_built_in_names(Arena *arena);
/* A built-in target's description, or NULL. */
const Source *target_built_in(Arena *arena, const char *name);
/* The scratchpad of that name, or the first that holds the role of that name; or NULL. */
const Memory *target_scratchpad(const Target *target, const char *name_or_role);
/* The room for an operand of that role: its share of a scratchpad, or else the second cache. */
int64_t target_bytes_for(const Target *target, Role role);
/* Whether every thread runs the kernel's code, as in CUDA and OpenCL. Only lowering and code generation ask. */
bool is_grid(const Target *target);
/* How many of a grid's threads do the instruction together. */
int instruction_threads(const Target *target, const Instruction *instruction);
bool target_has_feature(const Target *target, const char *name);
/* Whether its vectors are those of AVX2, or those of AVX-512 with its masks. */
bool has_avx2_vectors(const Target *target);
bool has_avx512_vectors(const Target *target);
/* A feature that the target needs and this machine lacks, or NULL if it can run here. */
const char *target_missing_feature(const Target *target);

/* Cycles in a second. If the target does not say, this processor's clock is measured. */
double clock_hertz(const Target *target);

/* Parses a description, and asks nothing of this machine: `threads` is 0 if it is left to the host. */
Target *target_parse(Context *context, const Source *source);
/* The same, but quicker: a weight that the description leaves out stays 0. */
Target *target_parse_without_costs(Context *context, const Source *source);
