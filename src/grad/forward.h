/* Walks forwards over nodes, loops included, and gives each result its tangent.
 *   before: for t < T:  h = tanh(h * w)
 *   added:  for t < T:  z = h * w;  dz = dh * w + h * dw;  h = tanh(z);  dh = dz * (1 - h * h)
 *
 * A loop is repeated with its tangents as further carries, so nothing is kept from one iteration for another. */
#pragma once

#include "grad/sweep.h"

void forward_nodes(Sweep *sweep, Nodes nodes);
