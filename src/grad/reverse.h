/* Walks backwards over nodes, loops included.
 *   forward:  for t < T:  h = tanh(h @ w + x[t])
 *   after:    for t < T:  h_stack[t] = h;  h = tanh(h @ w + x[t])
 *             for s < T:  t = T - 1 - s;  dx[t] += ...;  dw += ...;  dh = ...
 *
 * The reversed loop carries the gradient of each carry, and a running sum for each outer tensor that the body reads.
 * Where the number of iterations comes from data, no stack can hold them all: see segments.h. */
#pragma once

#include "grad/sweep.h"

/* Passes gradients from the results of the first `count` nodes to what they read. */
void reverse_nodes(Sweep *sweep, Nodes *nodes, int count);
