/* A schedule: how one stage becomes loops. It starts as one serial loop for each index, and changes only by steps,
 * each of which is checked. Steps are data, and print and parse:
 *
 *     split(j, j_lane, 8)
 *     reorder(j, i, k, j_lane)
 *     vectorize(j_lane)
 */
#pragma once

#include "plan/stage.h"
#include "target/target.h"

/* The columns are the step's name, its number of loops (-1 for any), and whether a number follows them. */
#define STEPS(X)                                                                                                       \
    X(MERGE, "merge", 2, false)      /* The first loop takes in the second, as its inner part. */                      \
    X(SPLIT, "split", 2, true)       /* The first keeps the outer part; the second is new, of that many trips. */      \
    X(REORDER, "reorder", -1, false) /* All the loops, outermost first. */                                             \
    X(PARALLEL, "parallel", 1, false)                                                                                  \
    X(UNROLL, "unroll", 1, false)                                                                                      \
    X(VECTORIZE, "vectorize", 1, false)                                                                                \
    X(PACK, "pack", 1, true) /* Before the loop, copy what it reads through that load of the reduction. */             \
    X(ACCUMULATE, "accumulate", 1, false) /* Keep totals in scratch memory during the loop, and store after it. */

#define X(NAME, name, loops, has_number) STEP_##NAME,
typedef enum { STEPS(X) STEP_KIND_COUNT } StepKind;
#undef X

typedef struct {
    StepKind kind;
    Words loops;
    int64_t number;
    Span span;
} Step;

typedef LIST(Step) Steps;

/* In the order that they nest. */
typedef enum { LOOP_PARALLEL, LOOP_SERIAL, LOOP_UNROLLED, LOOP_VECTOR } LoopKind;

typedef struct {
    const char *name;
    const Expr *index; /* Of the stage. */
    int64_t step;      /* How far one trip moves the index. */
    int64_t reach;     /* How far all its trips do, or 0 for the index's outermost loop. */
    LoopKind kind;
    Exprs packed;
    bool accumulates;
} Loop;

typedef struct {
    Builder *builder;
    const Target *target;
    Stage *stage;
    LIST(Loop) loops; /* Outermost first. */
    Steps steps;
} Schedule;

Schedule *schedule_new(Builder *builder, const Target *target, const Stage *stage);
/* Fails, with the reason, if the step is not legal. */
void schedule_apply(Schedule *schedule, Step step);
/* Fails unless the loops, as the steps have left them, can be lowered. */
void schedule_check(const Schedule *schedule);
/* Returns NULL if there is none. */
Loop *schedule_find(const Schedule *schedule, const char *name);
bool loop_is_reduced(const Schedule *schedule, const Loop *loop);
/* The position of the loop before which totals start in registers: the innermost run of serial, reduced loops. */
int register_position(const Schedule *schedule);

void print_steps(Text *text, Steps steps);
Steps parse_steps(Context *context, const Source *source);

/* The steps that Einloom chooses by itself, applied. Only with `threads` above 1 are loops made parallel. */
Schedule *default_schedule(Builder *builder, const Target *target, const Stage *stage, int threads);
