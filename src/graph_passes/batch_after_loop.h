/* Moves work that no later iteration reads to after the loop, where it is one large node over stacked operands. That
 * applies to a carry that is only added to, such as a weight's gradient, and to one that is only written.
 *   before: for t < T:  ...;  part[i, j] = sum(h[t, b, i] * g[b, j]);  dw[i, j] += part[i, j]
 *   after:  for t < T:  ...;  g_stack[t] = g
 *           dw[i, j] += sum(h[t, b, i] * g_stack[t, b, j]) */
#pragma once

#include "ir/graph.h"

void batch_after_loop(Graph *graph);
