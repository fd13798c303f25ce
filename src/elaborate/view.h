/* Views: reading through them, broadcasting, and deriving one from another. None of that is a node. */
#pragma once

#include "elaborate/elaborator.h"

/* All of a tensor, in a cell of its own. */
Value tensor_value(Elaborator *self, Tensor *tensor);
const View *whole_view(Elaborator *self, Cell *cell);
/* The view whose element [axes] is view[positions]. */
View *derive_view(Elaborator *self, const View *view, Exprs axes, Exprs positions);
bool is_whole(const View *view);

/* The current value of view[positions]. */
const Expr *view_load(Elaborator *self, const View *view, const Expr *const *positions);
/* A tensor with the view's shape and current values: the cell's own version if the view is all of it. */
Tensor *materialize(Elaborator *self, const View *view);
Tensor *copy_of(Elaborator *self, const View *view);
/* A new tensor whose element [axes] is the scalar. */
Value define_elements(Elaborator *self, Span span, Exprs axes, Value scalar);

/* A tensor's view. A number becomes a tensor of rank 0. */
const View *as_view(Elaborator *self, Span span, Value value);
/* A number or an element itself, or the element of a tensor of rank 0. */
Value as_scalar(Elaborator *self, Span span, Value value);

Exprs shape_of(Value value);
Exprs broadcast_shapes(Elaborator *self, Span span, const Value *operands, int count);
/* Whether `shape` broadcasts to `target`. */
bool broadcasts_to(Elaborator *self, Exprs shape, Exprs target);
/* The positions in something of that shape, at the point `axes` of a shape that it broadcasts to. */
Exprs broadcast_positions(Elaborator *self, Exprs shape, Exprs axes);
Value broadcast_element(Elaborator *self, Value value, Exprs axes);

/* Where a view's elements are, in elements from the start of its cell: an argument's real strides, or row-major. */
typedef struct {
    const Expr *offset;
    Exprs strides;
} Placement;

Placement view_placement(Elaborator *self, const View *view);
/* A view where NumPy would give one, and otherwise a view of a copy. The element counts must agree. */
const View *reshape_view(Elaborator *self, const View *view, Exprs shape);
/* Axis n of the result is axis order[n] of the view. */
const View *permute_view(Elaborator *self, const View *view, const int *order);
/* `length` elements of one axis, from `start`. */
const View *narrow_view(Elaborator *self, const View *view, int axis, const Expr *start, const Expr *length);
/* With a new axis of length 1 at that place. */
const View *unsqueeze_view(Elaborator *self, const View *view, int axis);
