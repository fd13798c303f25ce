/* The state of a walk backwards over one list of nodes, and the gradients that it has gathered so far. Gradients of
 * f16 and bf16 tensors are held in f32. A walk forwards keeps tangents in their place. */
#pragma once

#include "grad/derivative.h"
#include "ir/prove.h"

typedef struct Sweep Sweep;
struct Sweep {
    Builder *builder;
    Nodes *nodes; /* Where the gradient's nodes go. */
    Span span;    /* Of the node being differentiated. */
    Map *active;  /* The set of tensors that lie between a wanted tensor and an output. */
    Map gradients;
    const Node *loop; /* The loop whose body this is, and the sweep that met it; or NULL. */
    const Sweep *outer;
};

/* Adds a tensor of the same shape to the gradient of `tensor`. Like the next, it ignores one that is not active. */
void add_gradient(Sweep *sweep, Tensor *tensor, Tensor *gradient);
/* Adds a load's adjoint, at each point of `variables`, to the gradient of the element that it reads. */
void add_adjoint(Sweep *sweep, Exprs variables, LoadAdjoint read);
/* Forgets what was added, because `gradient` includes it. */
void replace_gradient(Sweep *sweep, Tensor *tensor, Tensor *gradient);

/* The sum of what was added, or NULL if nothing was. */
Tensor *total_gradient(Sweep *sweep, Tensor *tensor);
Tensor *gradient_or_zeros(Sweep *sweep, Tensor *tensor);
const char *gradient_name(Builder *builder, const Tensor *tensor);
/* A tensor without a producer that could be the gradient. */
Tensor *new_gradient(Builder *builder, const Tensor *tensor);
/* The tensor itself if it has that dtype, or else a converted copy. */
Tensor *in_dtype(Sweep *sweep, Tensor *tensor, DType dtype);
