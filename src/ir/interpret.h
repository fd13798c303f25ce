/* The `reference` target: runs a graph one element at a time, as ir/graph.h defines it. Float sums are held in f64.
 *
 * The prepare phase does nothing, so the forward phase reads the inputs of both. If the graph has backward outputs,
 * the forward phase leaves copies of those inputs in frame->saved. The backward phase recomputes from them, and reads
 * only its own inputs from the frame. The graph and its arena are untouched, so threads may share them. */
#pragma once

#include "ir/graph.h"

/* Call it inside `attempt`, on a context of the call's own: a failed check is an error there. */
void interpret(Context *context, const Graph *graph, Phase phase, Frame *frame);
