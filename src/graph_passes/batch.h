/* Doing the work of all a loop's iterations at once, outside it, on tensors that have a row for each iteration. */
#pragma once

#include "ir/graph.h"

typedef struct {
    Builder *builder;
    Node *loop;
    const Expr *rows; /* The number of iterations. */
    const Expr *row;  /* The counter, or its mirror image if the loop walks its tensors backwards. */
    Map stacks;       /* From each batched local to its stack, which holds that local in row `row`. */
    double budget;    /* How many elements a row may have. */
} Batch;

/* Returns false if the number of iterations cannot be part of a shape, or if the loop is a branch. */
bool batch_start(Batch *batch, Builder *builder, Node *loop);
/* Makes a definition or update read the rows of `stacks` in place of their locals. */
void batch_read_rows(const Batch *batch, Node *node);
/* Returns a copy of the node that reads the stacks at a new variable, `*index`, and does not use the loop's counter. */
Node *batch_spread(const Batch *batch, const Node *node, const Expr **index);
/* Appends a definition of the stack of `define`, and enters it in `stacks`. */
void batch_define(Batch *batch, Nodes *nodes, const Node *define);
