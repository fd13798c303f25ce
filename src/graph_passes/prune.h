/* Removes what has no effect: nodes and carries that no output or check needs, carries that never change, plain
 * copies, and gradient rules.
 *   before: t[i] = x[i];  unused[i] = 2 * x[i];  y[i] = exp(t[i])
 *   after:  y[i] = exp(x[i]) */
#pragma once

#include "ir/graph.h"

void prune_graph(Graph *graph);
