/* Reductions and matrix products. */
#pragma once

#include "elaborate/elaborator.h"

typedef enum {
    REDUCTION_NONE,
    REDUCTION_SUM,
    REDUCTION_PRODUCT,
    REDUCTION_MEAN,
    REDUCTION_MAXIMUM,
    REDUCTION_MINIMUM,
    REDUCTION_ANY,
    REDUCTION_ALL,
    REDUCTION_ARGMAX,
    REDUCTION_ARGMIN,
} ReductionKind;

/* For each point of `axes`: the reduction of `term` over the points of `reduced` at which `filter` holds. */
typedef struct {
    ReductionKind kind;
    Span span;
    Exprs axes, reduced;
    const Expr *term, *filter;
} Reducer;

DType reduction_dtype(ReductionKind kind, Value scalar);
/* A scalar in the dtype that the reduction works in. */
const Expr *reduction_term(Elaborator *self, Span span, ReductionKind kind, Value scalar);
/* The result has the dtype for arithmetic on `reduction_dtype`, but for a mean, which has its term's. */
Tensor *emit_reduction(Elaborator *self, Reducer reduction);

/* `axes` is a set of bits. */
Value reduce_tensor(Elaborator *self, Span span, ReductionKind kind, const View *view, uint64_t axes, bool keeps_axes);
/* Python's meaning: the items are combined one by one. */
Value reduce_items(Elaborator *self, Span span, ReductionKind kind, Values items);
/* Sums the product of broadcast tensors over its last `count` axes, in one node. */
Value sum_of_products(Elaborator *self, Span span, Values factors, int count);
/* `dtype` may be left out. */
Value matmul(Elaborator *self, Span span, Value left, Value right, Value dtype);
