/* How much of the machine a kernel's schedules use: its lanes, its threads and its tensor instructions. */
#pragma once

#include "program/stage.h"
#include "target/target.h"

typedef struct {
    int lanes;           /* Of the vectors that the scalar stages could have had. */
    double scalar_share; /* Of its operations: those of stages with no vector loop, on a machine that has vectors. */
    int scalar_stage;    /* The busiest of those stages. */

    int threads;
    double busy_threads; /* How many of them have work, on average. */

    /* An instruction for operands as narrow as those of a product that uses none, or NULL. */
    const Instruction *unused;
    int narrow_stage;
    double narrow_share; /* Of its operations: that product's. */
} Usage;

Usage usage_of(Arena *arena, const Target *target, const Kernel *kernel, const int64_t *slots);
/* The dtype in which a stage does most of its arithmetic. */
DType working_dtype(const Stage *stage);
/* The load that brings a factor of a product the most elements, or NULL if the factor has none. */
const Expr *main_load(Arena *arena, const Expr *factor);
