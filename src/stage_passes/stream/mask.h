/* Turns a mask into bounds: finds the columns outside which a block of rows adds nothing to any result.
 *   s[i, j] = a[i, j] if j <= i else -inf;  e[i, j] = exp(s[i, j] - m[i]);  y[i] = sum(e[i, j] * v[j])
 *   rows from r to r + 128 need only the columns below r + 128
 *
 * Each condition on the two indices is assumed to fail, and the constants that follow are carried through the stages.
 * That takes the other operands to be finite: -inf - m is -inf, and 0 * v is 0. */
#pragma once

#include "program/stage.h"

/* What one stage computes at a row and a column. */
typedef struct {
    const Expr *term;
    Op reducer;
    const Tensor *large; /* The tensor that it defines; or NULL, if it reduces over the rows or the columns. */
} Formula;

typedef struct {
    Builder *builder;
    const Expr *row, *column;
    LIST(Formula) formulas; /* In the order of the stages. */
} MaskSearch;

/* The first and the last column that some rows need. Either is NULL if there is no bound, and may lie past the axis. */
typedef struct {
    const Expr *low, *high;
} ColumnBounds;

ColumnBounds bound_columns(const MaskSearch *search, const Expr *first_row, int64_t height);
/* Within those a mask seldom fails, so this makes a product be computed everywhere and masked afterwards. */
void lift_mask(Builder *builder, Stage *stage);
