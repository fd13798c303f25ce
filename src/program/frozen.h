/* What is the same in every call, and so can be computed in the prepare phase. */
#pragma once

#include "program/plan.h"

/* The set of tensors that differ from call to call. */
Map changing_tensors(const Plan *plan);
bool is_frozen(Arena *arena, const Map *changing, const Expr *x);
/* What the frozen arguments' values say of a frozen expression's. `known` starts empty, and remembers the answers. */
Magnitudes frozen_magnitudes(const Plan *plan, Map *known, const Expr *x);
