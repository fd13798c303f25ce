/* Guesses of sizes and work, for choices that change only speed or memory. */
#pragma once

#include "ir/graph.h"

/* The guess for a run-time number, or one from data: larger than a window, smaller than most tensors. */
enum { TYPICAL_UNKNOWN = 1024 };

/* A plan leaves room for its work, and for the terms of its sums, to grow by this factor with its run-time sizes. */
enum { ROOM_TO_GROW = 4 };

/* The value of an index when each run-time size is a typical one and each variable is in the middle of its range. */
double typical_value(const Expr *x);
/* The number of elements of that shape. */
double typical_volume(Exprs shape);
/* The number of points of those variables. */
double typical_points(Exprs variables);
/* The share of its variables' points at which a condition on indices holds. */
double typical_share(const Expr *condition);
/* The cost of computing `x` once, in the units of scalar/op.h. Subscripts are free. */
double typical_cost(Arena *arena, const Expr *x);
