/* Finds the axes that a loop's body never mixes, such as the batch and the heads of a recurrent layer. */
#pragma once

#include "program/command.h"
#include "program/plan.h"

/* How a tensor that the loop writes relates to an axis, if none of its own axes is that one. */
enum {
    PLACE_UNKNOWN = -1,
    PLACE_SUMMED = -2,   /* The loop only adds sums over the axis to it. */
    PLACE_REPEATED = -3, /* It lasts for one trip, and is the same all along the axis. */
};

typedef struct {
    const Expr *extent;
    const Expr **indices; /* For each stage: the index that runs along the axis, or NULL if it needs none. */
    Map places;           /* Read it with place_along. */
    int64_t tile;         /* The length that one task takes, or 0 for all of it. */
} FreeAxis;

typedef struct {
    Builder *builder;
    int depth;       /* Of the loop's command. */
    Kernel *kernel;  /* The loop's stages, and the loops around them. */
    Exprs *accesses; /* Of each stage. */
    Map written;
    Map in_scratch;      /* The tensors that a task keeps in scratch memory. */
    LIST(FreeAxis) axes; /* Outermost in memory first. */
} Recurrence;

/* Returns false if the loop holds anything that only the host can do. */
bool find_recurrence(Builder *builder, const Command *loop, int depth, Recurrence *recurrence);
/* The position of the axis in the tensor, or one of the three constants. */
int place_along(const FreeAxis *axis, const Tensor *tensor);
