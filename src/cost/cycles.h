/* Estimates that planning and scheduling share. Costs are in cycles of one core. */
#pragma once

#include "cost/knobs.h"
#include "ir/estimate.h"
#include "program/stage.h"
#include "target/target.h"

double typical_elements(const Tensor *tensor);
double typical_bytes(const Tensor *tensor);

/* Estimates: the points of the indices that `x` uses, scalar instructions, and the global memory touched. */
double points_used(Arena *arena, const Stage *stage, const Expr *x);
double elements_touched(Arena *arena, const Stage *stage, const Expr *access);
double stage_operations(Arena *arena, const Stage *stage);
double stage_bytes(Arena *arena, const Stage *stage);

/* The elements in one vector, where the widest has this dtype. */
int vector_lanes(const Target *target, DType widest);
/* The vector instructions that one operation takes, without its operands. Index arithmetic is free. */
double instruction_count(const Expr *x);
/* The same for a whole expression. */
double arithmetic_count(Arena *arena, const Expr *x);
/* The time to stream this many bytes from the nearest memory that holds them all. */
double streaming_cycles(const Target *target, double bytes);
/* The time for that arithmetic in full vectors, plus the time to stream those bytes. */
double plain_cycles(const Target *target, double operations, double bytes);
/* A block size near `wanted` that cuts `count` into nearly equal parts. */
int64_t even_block(double count, double wanted);
/* The threads that passes plan for. On the CPU it is a constant, so that no code or result depends on the host. */
int planned_threads(const Target *target);
/* Whether the extent of any of the indices depends on a run-time size. */
bool has_runtime_size(Exprs indices);
/* The cycles by which to judge whether a stage needs threads. Its run-time sizes may grow a few times before it is
 * planned again, and a launch that turns out small takes one thread. */
double with_room_to_grow(const Stage *stage, double cycles);
/* Whether this much work gains from threads, and from how many of the planned ones. */
bool is_worth_threads(const Target *target, double cycles);
int threads_worth(const Target *target, double cycles);
