/* What a stage has in common with a matrix product. Fusion, layouts, tiles, tensor instructions and Winograd's
 * convolution all start from this one analysis. */
#pragma once

#include "program/stage.h"
#include "target/instruction.h"

/* For y[i, j] = sum(a[i + k] * b[k, j] if i + k < n), the operands are a[i + k] and b[k, j], the guard is i + k < n,
 * and the term is a[i + k] * b[k, j]. A stage without reductions has none of these. */
typedef struct {
    Exprs operands; /* The loads of the reductions. */
    Exprs guards;   /* As reduction_guards gives them. */
    Exprs terms;    /* If every reduction sums a product where the guards hold: those products. Otherwise empty. */
    /* The term, if there is just one and it is summed over a rectangle that is never empty. Otherwise NULL. */
    const Expr *only_term;
    /* Two operands are each reused along an axis of the other. Any reduction counts, such as max(a[i, k] + b[k, j]). */
    bool is_contraction;
    bool slides; /* A subscript moves with both an axis and a reduced index, as a convolution's does. */
} Product;

Product product_of(Arena *arena, const Stage *stage);

/* The indices of one dimension, in the stage's order. The rows are the axes that move `input` alone, the columns are
 * those that move `weight` alone, and the depth is the reduced indices that move both. */
Exprs product_dimension(Arena *arena, const Stage *stage, const Expr *input, const Expr *weight, Dimension dimension);
