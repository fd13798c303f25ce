/* Turns a scatter into a gather, by solving "subscript = axis" over the integers.
 *   before: for each p < 16, r < 3:  dx[2*p + r] += dy[p] * w[r]
 *   after:  dx[h] = sum(dy[h//2 - r] * w[2*r + h%2] if 2*r + h%2 < 3 and 0 <= h//2 - r < 16 else 0 for r < 2)
 *
 * Each equation is solved for its longest index, so the reduction is over the short ones. Where a stride lets only
 * every n-th value of an index contribute, only those are visited. `x // n` and `x % n` become fresh indices. */
#pragma once

#include "ir/prove.h"

/* result[axes] = sum(value if guard else 0), over `reduced`. */
typedef struct {
    Exprs axes, reduced;
    const Expr *guard, *value;
} Gather;

/* Finds the gather that adds `value`, at each point of the region, to zeros of that shape. Returns false where that
 * would have to search, as for subscripts that are read from data. */
bool solve_gather(Builder *builder, Region region, const Expr *value, Exprs shape, Gather *gather);
