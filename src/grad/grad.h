/* Differentiation, in reverse and in forward mode. A derivative is ordinary nodes, so it can be differentiated again.
 */
#pragma once

#include "ir/graph.h"

/* Replaces the derivative of a call. Each of `results` is a definition, such as a copy of what the call returned,
 * whose `rule` points here. They follow `operands`, and nothing reads one before all are defined. */
struct GradientRule {
    Tensors operands, results;
    /* Given a gradient for each result (zeros if it has none), appends to `nodes` and returns, for each operand,
     * a gradient of its shape or NULL. The new nodes may read whatever the call could, loop counters included. */
    Tensors (*apply)(const GradientRule *rule, Nodes *nodes, Tensors seeds);
    void *data;
};

typedef struct {
    Span span;
    /* Inside a loop's body: the unfinished lists around `nodes`, outermost first. A tensor that none of the lists
     * produces is independent. Finished loops in them gain carries that keep what the gradient reads, and nodes that
     * start those carries are inserted before them. */
    LIST(Nodes *) enclosing;
    Tensors outputs, seeds; /* Each seed has its output's shape. An output may be listed twice. */
    Tensors wanted;         /* Any float tensors, even ones computed from one another. */
} GradientRequest;

/* Appends to `nodes`, which holds the computation so far, and returns the gradient of each wanted
 * tensor, in its dtype. That is NULL if no output was computed from it, and zeros if one was, but only by way of
 * comparisons, integers or stop_gradient. Several may be one tensor, or a seed itself. */
Tensors differentiate(Builder *builder, Nodes *nodes, GradientRequest request);
/* Forward mode. Here the seeds are the tangents of the wanted tensors, and it returns the tangent of each output, in
 * its dtype. That is NULL if the output has no derivative for any of them. */
Tensors differentiate_forward(Builder *builder, Nodes *nodes, GradientRequest request);
