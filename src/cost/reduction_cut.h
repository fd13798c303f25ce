/* Whether a long reduction with few results is cut into parts that run side by side, and where. */
#pragma once

#include "program/stage.h"
#include "target/target.h"

typedef struct {
    const Expr *index; /* The reduced index to cut, or NULL to cut nothing. */
    int64_t parts;     /* Or 0, for one for each value of the index. */
    /* The parts have one length, and a guard ends the last. They then form a rectangle, which blocks of threads need.
     * Otherwise they differ by one step at most, so that any run of them is a fair share for a core. */
    bool are_alike;
} ReductionCut;

/* `advisor` may be NULL. */
ReductionCut choose_reduction_cut(Builder *builder, const Target *target, Stage *stage, Advisor *advisor);
