/* Contracts a sum of a product in the cheapest order, and moves out the factors that use no reduced index.
 *   before: y[i] = sum(a[i, j] * b[j, k] * x[k] * scale[i])
 *   after:  t[j] = sum(b[j, k] * x[k]);  s[i] = sum(a[i, j] * t[j]);  y[i] = s[i] * scale[i]
 *
 * Only a finite constant leaves a guard, since any other factor could turn the guard's zero into NaN.
 *
 * A factor may be what keeps a sum in range: in (x * keep).sum(), x alone may sum to infinity, and 0 times that is NaN.
 * So floats are reordered before inlining, while a sum's value is still the one product that was written in it. */
#pragma once

#include "graph_passes/passes.h"

/* Before inlining: sums of floats, unless fast_math leaves them to the next. */
void order_contractions(Plan *plan);
/* After inlining, which shows all the factors: sums of integers, whose order changes nothing, and with fast_math all.
 * Any other sum loses only its negations. */
void order_inlined_contractions(Plan *plan);
