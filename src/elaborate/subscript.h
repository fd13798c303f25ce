/* Subscripts on whole tensors and on collections, with NumPy's and Python's meanings. */
#pragma once

#include "elaborate/elaborator.h"

/* The elements view[positions], for each point of `axes`. */
typedef struct {
    const View *view;
    Exprs axes, positions;
    bool is_strided; /* No two points have the same positions. */
    bool is_copy;    /* When read. */
    /* A mask leaves out some points. A value is then broadcast to `value_axes`, in which one axis of length 1,
     * `masked`, stands for all that the mask covers. */
    const Expr *mask, *masked;
    Exprs value_axes;
    const View *mask_view; /* `mask` is mask_view[mask_axes]. */
    const Expr *const *mask_axes;
} Selection;

Values evaluate_subscript_items(Elaborator *self, const Syntax *subscript);
Value read_subscript(Elaborator *self, const Syntax *subscript, Value object, Values items);
Selection select_elements(Elaborator *self, const Syntax *subscript, const View *view, Values items, bool is_write);
Selection select_all(const View *view);
/* The place in a collection that the subscript names. */
Value *find_item(Elaborator *self, const Syntax *subscript, Value collection, Values items);

/* The syntax that gave items[n], or the whole subscript if items were unpacked. */
const Syntax *subscript_item(const Syntax *subscript, Values items, int n);
/* The number of axes that the items leave. */
int count_spare_axes(Elaborator *self, const Syntax *subscript, const View *view, Values items);
/* A number as a position. Only a constant counts from the end. */
const Expr *number_position(Elaborator *self, Span span, Value number, const Expr *extent);

/* start, start + step, ... `count` may be negative. */
typedef struct {
    const Expr *start, *count;
    int64_t step;
} Progression;

Progression range_progression(Elaborator *self, Span span, Value range);
