/* Contracts a sum of a product in the cheapest order, and moves out the factors that use no reduced index.
 *   before: y[i] = sum(a[i, j] * b[j, k] * x[k] * scale[i])
 *   after:  t[j] = sum(b[j, k] * x[k]);  s[i] = sum(a[i, j] * t[j]);  y[i] = s[i] * scale[i]
 *
 * Only a finite constant leaves a guard, since any other factor could turn the guard's zero into NaN. */
#pragma once

#include "plan/plan.h"

void order_contractions(Plan *plan);
