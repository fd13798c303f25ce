/* A schedule: how one stage becomes loops. It starts as one serial loop for each index, and changes only by steps,
 * each of which is checked. Steps are data: they print as calls in the schedule language (script.h), which takes them.
 */
#pragma once

#include "cost/cutting.h"
#include "cost/factors.h"

/* In the order of `step_builtins`, which has their names and parameters. */
typedef enum {
    STEP_MERGE,   /* The first loop takes in the second, as its inner part. */
    STEP_SPLIT,   /* The first keeps the outer part; the second is new, of that many trips. */
    STEP_REORDER, /* The loops change places, to this order. */
    STEP_BIND,    /* The units of that parallel level share its trips. */
    STEP_UNROLL,
    STEP_VECTORIZE,
    STEP_USE,           /* A tensor instruction does the work of the three loops. */
    STEP_STAGE,         /* Copies what the loop reads of that operand. */
    STEP_COMPUTE,       /* The same, with the arithmetic that depends on it alone. */
    STEP_ACCUMULATE,    /* Keeps totals in memory during the loop, and stores after it. */
    STEP_DOUBLE_BUFFER, /* What is staged for the loop is copied one outer trip ahead, or on a grid several. */
    STEP_PREFETCH,      /* While the loop runs, the caches fetch what follows its part of that operand. */
    STEP_SPREAD,        /* Threads may also part the loop's index among them, at multiples of that many trips. */
    STEP_KIND_COUNT,
} StepKind;

/* A merge that names just one loop creates that loop, with one trip. It is a reduced loop if `number` is 1. */
typedef struct {
    StepKind kind;
    Words loops;
    int64_t number;   /* A factor, a level, an operand or a count of buffers. */
    const char *name; /* An instruction, or a memory by name or role. NULL for ordinary scratch memory. */
    Span span;
} Step;

typedef LIST(Step) Steps;

/* In the order that they nest. */
typedef enum { LOOP_PARALLEL, LOOP_SERIAL, LOOP_UNROLLED, LOOP_VECTOR, LOOP_TENSOR } LoopKind;

typedef struct {
    const Expr *value;
    const Memory *memory; /* NULL for ordinary scratch memory. */
    Span span;
    Role role; /* If the schedule uses an instruction. */
} Staging;

typedef struct {
    const char *name;
    const Expr *index; /* One of the stage's indices. */
    int64_t step;      /* How far one trip moves the index. */
    int64_t reach;     /* How far all its trips do, or 0 for the index's outermost loop. */
    LoopKind kind;
    int level; /* If it is bound. On a grid, a loop that is bound to warps or threads keeps the kind SERIAL. */
    LIST(Staging) staged;
    const Expr *prefetched; /* A load, or NULL. */
    bool accumulates;
    int buffers; /* For what is staged or accumulated here. 0 stands for a single one. */
    Span span;   /* The last step that changed it. */
} Loop;

/* An index that each launch parts among its threads. With two, the first is parted before the second. */
typedef struct {
    const Expr *index;
    int64_t grain; /* Values of it that stay together. */
} Spread;

typedef struct Schedule {
    Builder *builder;
    const Target *target;
    const Stage *given;
    Stage *stage;     /* With the merges done. */
    Exprs operands;   /* The loads of its reductions, as steps number them. */
    LIST(Loop) loops; /* Outermost first. */
    Staging totals;   /* Where they accumulate. It has no value. */
    Factors factors;  /* If it uses an instruction. Each dimension has one index. */
    bool is_atomic;   /* Its points may add to one element, but do so indivisibly, so they run in any order. */
    Spread spreads[MOST_SPREADS]; /* In the order of their steps. */
    int spread_count;
    const Expr *guarded_term; /* If zeros in a factor have taken the place of guards: the true term. See recount.c. */
    Steps steps;
    Words first_names;  /* Of the loops before any step. */
    const char *origin; /* The user's function that took the steps, or NULL. */
} Schedule;

Schedule *schedule_new(Builder *builder, const Target *target, const Stage *stage);
/* Fails, with the reason, if the step is not legal. */
void schedule_apply(Schedule *schedule, Step step);
/* Fails unless the loops, as the steps have left them, can be lowered. Only lowering finds that a memory overflows. */
void schedule_check(const Schedule *schedule);
/* Removes the loop of a vector with one lane, which is what `vectorize` makes on a target without vectors. */
void drop_single_lane(Schedule *schedule);

/* Returns NULL if there is none. */
Loop *schedule_find(const Schedule *schedule, const char *name);
/* The next loop of the index from that position inwards, or NULL. */
const Loop *inner_loop(const Schedule *schedule, int position, const Expr *index);
/* `wanted`, changed if need be into a name that no loop has and that the language lets a loop have. */
const char *fresh_loop_name(const Schedule *schedule, const char *wanted);
double typical_trips(const Loop *loop);
/* A bound on the loop's trips, of at least 1. Without a close one it is UNBOUNDED_TRIPS, which exceeds any block. */
int64_t most_trips(const Loop *loop);
enum { UNBOUNDED_TRIPS = 1 << 30 };
bool loop_is_reduced(const Schedule *schedule, const Loop *loop);
/* Whether the next loop of its index is unrolled or a vector, so that its last trip is lowered apart. */
bool holds_tiles(const Schedule *schedule, const Loop *loop);
/* Whether each warp or thread of a block takes one of its trips. */
bool is_thread_loop(const Loop *loop);
int64_t thread_loop_trips(const Loop *loop);
/* Whether a block's threads share memory or a reduction. They then all take the same path, past the ends of axes. */
bool threads_cooperate(const Schedule *schedule);
/* The position of the loop before which totals start in registers: the innermost run of serial, reduced loops, and of
 * cooperating threads. */
int register_position(const Schedule *schedule);
/* The values of an index that one tensor instruction takes, or 1. Its extent is padded to a multiple of this. */
int64_t index_granule(const Schedule *schedule, const Expr *index);
/* Where the schedule puts an operand of its instruction, or NULL if that is read in place. */
const Staging *staging_of(const Schedule *schedule, Role role);

/* The steps that Einloom chooses by itself, applied. Only with `threads` above 1 are loops made parallel. */
Schedule *default_schedule(Builder *builder, const Target *target, const Stage *stage, int threads);
