/* Reverse-mode differentiation. The gradient is ordinary nodes, so it can be differentiated again. */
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
    /* Where the outputs come from. Inside a loop's body, this is the nodes so far of every enclosing list, outermost
     * first. A tensor that none of them produces is independent. Loops in it gain carries that keep what the
     * gradient reads. */
    Nodes forward;
    Tensors outputs, seeds; /* Each seed has its output's shape. An output may be listed twice. */
    Tensors wanted;         /* Any float tensors, even ones computed from one another. */
} GradientRequest;

/* Appends to `nodes`, which may be the list that `forward` was copied from, and returns the gradient of each wanted
 * tensor, in its dtype. That is NULL if no output was computed from it, and zeros if one was, but only by way of
 * comparisons, integers or stop_gradient. Several may be one tensor, or a seed itself. */
Tensors differentiate(Builder *builder, Nodes *nodes, GradientRequest request);
