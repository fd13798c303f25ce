/* Tries a claim at a few corners of its variables' ranges. Most false claims about subscripts fail at one of them, and
 * then isl need not be started. */
#pragma once

#include "ir/expr.h"

/* True if a point was found where the assumption holds and the claim does not. False means nothing. */
bool has_counterexample(Arena *arena, const Expr *assumption, const Expr *claim);
