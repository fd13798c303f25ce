/* Moves work that does not depend on a loop's carries to before the loop. What does not use the counter either moves
 * as it is; a reduction that does is batched over a new leading axis, where the memory is affordable.
 *   before: for t < T:  u[b, j] = sum(x[t, b, k] * w[k, j]);  h = f(h, u[b, j])
 *   after:  u[t, b, j] = sum(x[t, b, k] * w[k, j]);  for t < T:  h = f(h, u[t, b, j])
 *
 * A loop of no trips or one is a branch, whose work must stay in it. Only work on frozen tensors leaves, to be done
 * once. */
#pragma once

#include "ir/graph.h"

void batch_before_loop(Graph *graph);
