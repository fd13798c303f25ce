/* Finds loops that a flag turns into no-ops, as in `z = z if done else f(z)`. Such a loop can stop, with the same
 * results and gradients, after the first iteration that both starts and ends with the flag set. */
#pragma once

#include "ir/graph.h"

/* The condition, in the body, under which no later iteration changes any carry; or NULL. */
const Expr *settling_condition(Builder *builder, const Node *loop);
