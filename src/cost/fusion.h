/* What it costs to compute a tensor where it is read, and to run a product tile by tile. */
#pragma once

#include "program/stage.h"
#include "target/target.h"

/* How many times over `reader` would evaluate a producer that was inlined at `load`. */
double inlined_repetition(Arena *arena, const Target *target, const Node *reader, const Expr *load);
/* To evaluate an elementwise node once. */
double elementwise_cycles(Arena *arena, const Target *target, const Node *node);

/* Tiling y = x @ w by rows reads all of w once for each tile, so a tile needs enough rows to pay for that read. This
 * gives the uses that each element of `operand` needs, if one tile reads `bytes` of it. */
double reuse_to_pay_for(const Target *target, const Stage *stage, const Expr *operand, double bytes);
