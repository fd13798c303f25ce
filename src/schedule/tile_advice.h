/* The tile that suits a stage and its target, in the terms of a product. The schedule language shows it as `tile()`. */
#pragma once

#include "schedule/tensor_steps.h"

typedef struct {
    const char *instruction; /* Or NULL. */
    bool is_product;
    bool holds_totals; /* The threads know which of the instruction's totals they hold. */
    Exprs dimensions[DIMENSION_COUNT];
    Exprs batch, outer;             /* The other axes that move the columns' operands, and those that do not. */
    Exprs steps;                    /* The other reduced indices. */
    int64_t shape[DIMENSION_COUNT]; /* Of one instruction or vector. */
    int64_t height, width;          /* How many of those the registers hold. */
    int64_t bytes[ROLE_COUNT];      /* Of an element. */
    Exprs staged[2];                /* The loads that are worth staging, as inputs and as weights. */
    Exprs cold;                     /* The loads that are worth prefetching. */

    /* For a block of threads. */
    int64_t units[2];       /* The threads, or an instruction's warps, side by side in the rows and the columns. */
    int64_t slice, buffers; /* The steps to stage at once, and how many such slices to hold. */
} TileAdvice;

TileAdvice advise_tile(const Schedule *schedule, const TensorSteps *asked);

/* The parts of advise_tile for a core, which the default scheduler takes one at a time. */
TileLimits limits_of(const TensorSteps *asked);
/* The instruction to use in place of that tile. Its `instruction` is NULL if there is none. */
Factors wished_factors(const Schedule *schedule, const TensorSteps *asked, const Tile *tile);
TileAdvice advise_instruction(const Schedule *schedule, const TensorSteps *asked, const Factors *factors);
