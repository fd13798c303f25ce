/* Moves nodes to another place in a graph, where other tensors and indices stand for those that they read. */
#pragma once

#include "ir/graph.h"

/* A replacement must not be a key itself. Keys may be added at any time. */
typedef struct {
    Builder *builder;
    Map tensors;   /* To tensors of the same shape. */
    Map variables; /* To any indices. */
} Renaming;

Renaming renaming_new(Builder *builder);
Tensor *rename_tensor(const Renaming *renaming, Tensor *tensor);
const Expr *rename_expr(Renaming *renaming, const Expr *x);
/* Changes the node, and a loop's body, in place. It gets new indices, and a new counter if its extent changes. */
void rename_node(Renaming *renaming, Node *node);
/* Gives the node new indices, so that it shares none with the node that it was modelled on. */
void renew_indices(Builder *builder, Node *node);
/* A renamed copy, with new results and counters that join the renaming. */
Node *clone_node(Renaming *renaming, const Node *node);
