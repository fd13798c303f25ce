/* Lets a sum of exponentials run in the same sweep as the maximum that it subtracts. The terms subtract the maximum so
 * far, and whatever is not known until the sweep ends multiplies the total afterwards.
 *   before: m = max(x[j]);  r = 1 / sum(exp(x[j] - m));  y = sum(r * exp(x[j] - m) * v[j])
 *   after:  t = sum(exp(x[j] - shift) * v[j]), rescaled whenever the shift rises;  y = t * r * exp(shift - m)
 * The shift is the maximum, kept finite. So a row that starts with -inf goes on, and one of nothing else ends in NaN.
 */
#pragma once

#include "stage_passes/sweep/web.h"

typedef struct {
    const Expr *term;   /* It reads the maximum's target, which stands for the maximum so far. */
    const Expr *factor; /* Of the total. */
} Deferral;

/* `unfinished` has the tensors that cannot be read before the sweep ends. Returns false if the term needs them. */
bool defer_factors(const Web *web, const Outlet *sum, const Outlet *maximum, const Map *unfinished, Deferral *deferral);
bool reads_unfinished(const Web *web, const Expr *x, const Map *unfinished);
/* exp(shift - later_shift), for two values of the maximum. */
const Expr *rescaling(Builder *builder, const Expr *maximum, const Expr *later_maximum);
