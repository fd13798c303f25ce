/* Lets the gradient of a loop keep a bounded number of iterations, however many there are.
 *   before: for t < n:  body(t)
 *   after:  for s < ceil(n / L):  for u < min(L, n - s * L):  body(s * L + u)
 *
 * The reversed outer loop starts each segment from a checkpoint and runs it again, keeping its L iterations. One more
 * run of the loop makes the checkpoints. If there are more segments than room for those, only every so many get one. */
#pragma once

#include "grad/sweep.h"

typedef struct {
    const Node *original;
    int64_t length, checkpoints;
    Node *outer; /* Has the original's initial values and results, but is in no list and never runs. */
} Segments;

/* A loop that may stop needs no segments if there is room to keep every iteration that it could run. Only the rows of
 * those that do run are touched. Returns the number of iterations to reverse. */
const Expr *keep_trips_taken(Builder *builder, Nodes *nodes, Node *loop);
bool needs_segments(Builder *builder, const Node *loop);
/* The loop is in `nodes`. The new tensors join the sweep's active ones. */
Segments cut_into_segments(Sweep *sweep, Nodes *nodes, Node *loop);
/* Appends to `restoring` what finds the carries at the start of a segment, and returns them. What that needs, once for
 * all segments, goes to `before`. */
Tensors segment_start(Builder *builder, const Segments *segments, const Expr *segment, Nodes *before, Nodes *restoring);

/* A loop with a known number of iterations is cut too, if its state is much larger than the data that it walks through.
 * That loop itself becomes the outer one, which keeps only its carries, so the checkpoints cost no further run. */
void checkpoint_if_large(Sweep *sweep, Node *loop);
