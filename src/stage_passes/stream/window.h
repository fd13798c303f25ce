/* Turns a mask into bounds: finds the columns outside which a block of rows adds nothing to any result of its chain.
 *   s[i, j] = a[i, j] if j <= i else -inf;  e[i, j] = exp(s[i, j] - m[i]);  y[i] = sum(e[i, j] * v[j])
 *   rows from r to r + 128 need only the columns below r + 128
 *
 * Each condition on the two indices is assumed to fail, and the constants that follow are carried through the stages.
 * That takes the other operands to be finite: -inf - m is -inf, and 0 * v is 0. */
#pragma once

#include "stage_passes/stream/chain.h"

typedef struct {
    Axis columns;
    const Expr *start, *width; /* A window is never empty, so a row that sees nothing still gives NaN. */
} Window;

/* The first and the last column that some rows need. Either is NULL if there is no bound, and may lie past the axis. */
typedef struct {
    const Expr *low, *high;
} ColumnBounds;

ColumnBounds bound_columns(const Block *block, const Chain *chain, const Axis *columns, const Expr *first_row,
                           int64_t height);
/* Within a window a mask seldom fails, so this makes a product be computed everywhere and masked afterwards. */
void lift_mask(Builder *builder, Stage *stage);

/* For the rows from `first_row`, `height` of them. Returns false if no mask leaves out enough. */
bool find_window(const Block *block, const Chain *chain, const Expr *first_row, int64_t height, Window *window);
