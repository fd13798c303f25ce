/* The gradient or the tangent of one definition or update. */
#pragma once

#include "grad/sweep.h"

/* Passes the gradient of the node's result, if it has one, to what the node reads. */
void reverse_statement(Sweep *sweep, const Node *original);
/* Passes the tangents of what the node reads, if any has one, to its result. */
void forward_statement(Sweep *sweep, const Node *original);
/* An update without collisions that combines with what it overwrites, as a plain assignment. Others are unchanged. */
Node as_assignment(Builder *builder, const Node *update);
