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

/* Runs before inlining, on sums of floats. With fast_math it leaves those to order_inlined_contractions. */
void order_contractions(Plan *plan);
/* Runs after inlining, when all the factors show. It reorders sums of integers, which are exact in any order, and with
 * fast_math sums of floats too. Other sums only have their negations moved out. */
void order_inlined_contractions(Plan *plan);
