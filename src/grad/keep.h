/* Chooses what a loop keeps from each iteration for its reversed twin, and what that recomputes. */
#pragma once

#include "grad/sweep.h"

typedef struct {
    Tensor *local;
    bool recomputed; /* Otherwise it is stacked. */
} Restoration;

typedef LIST(Restoration) Restorations;

/* Gives each small region that the body reads from a large carried tensor a definition of its own, so that the region
 * can be kept and not the whole. Call it before the body is differentiated.
 *   before: cell[] = cost[i, j] + min(table[i, j + 1], table[i + 1, j])
 *   after:  up[] = table[i, j + 1];  left[] = table[i + 1, j];  cell[] = cost[i, j] + min(up[], left[]) */
void isolate_regions(const Sweep *body, Node *loop);
/* The cheapest way to have those of `needed` that are locals of the sweep's loop, in the order that they are computed.
 */
Restorations plan_restoration(const Sweep *body, Tensors needed);
