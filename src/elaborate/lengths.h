/* Lengths that come from data, as that of x[mask] does. While a call is elaborated and differentiated, such a length is
 * a symbol like any run-time size, except that it has no example: a question that its range cannot answer is an error.
 * At the end, tensors get room for the most that it could be, and nodes are guarded by what it is.
 *   before: y[i < n] = x[places[i]];                            s = sum(y[i] for i < n)
 *   after:  y[i < N] = x[places[i]] if i < count[] else 0;      s = sum(y[i] if i < count[] else 0 for i < N) */
#pragma once

#include "elaborate/elaborator.h"

/* `count` is an integer tensor of rank 0, from 0 to `capacity`. */
const Expr *length_from_data(Elaborator *self, Span span, Tensor *count, const Expr *capacity);
bool depends_on_data(const Elaborator *self, const Expr *size);
bool shape_depends_on_data(const Elaborator *self, Exprs shape);
/* The most that a size can be, in terms of sizes that do not depend on data. */
const Expr *room_for(Elaborator *self, const Expr *size);
Exprs room_for_shape(Elaborator *self, Exprs shape);
/* Whether sizes are equal that an operation needs to be. If that depends on data, it is checked at run time. */
bool sizes_agree(Elaborator *self, const Expr *first, const Expr *second);

/* Leaves no such length in the graph. */
void replace_lengths(Elaborator *self);
