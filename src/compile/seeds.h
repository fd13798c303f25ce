/* Which operands take seeds and get gradients. A float is linked to the floats that it is computed from, as in
 * PyTorch: round(x) is linked to x, and sends it zeros, but stop_gradient(x) and f32(x > 0) are not linked to it. */
#pragma once

#include "compile/specialization.h"

/* Sets each port's `takes_seed`, from a graph as it was elaborated. */
void find_seeded_ports(Specialization *specialization, const Graph *graph);
/* Makes the backward phase of a graph as it was elaborated serve the roles that are `is_seeded`, and completes them. */
void fit_backward_phase(const Specialization *specialization, Graph *graph, BackwardRole *roles);
