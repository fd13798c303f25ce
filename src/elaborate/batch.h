/* Gives the nodes of a program for one example one more index, so that they compute a whole batch.
 *   before: y[j] = sum over k of x[k] * w[j, k]          where x is one row of xs
 *   after:  y[b, j] = sum over k of xs[b, k] * w[j, k]
 * Work that is the same for every example is still done once. A loop whose trips differ runs until the last example has
 * finished, and the others keep their values meanwhile. A check speaks of the first example that fails it. */
#pragma once

#include "ir/graph.h"

typedef struct Batch Batch;

Batch *batch_new(Builder *builder, const Expr *size);
/* A tensor without a producer, which stands for one row of `all`. */
Tensor *batch_example(Batch *batch, Tensor *all);
/* Appends the batched form of `example` to `nodes`, gradient rules included. It uses up the example's nodes. */
void batch_nodes(Batch *batch, Nodes example, Nodes *nodes);
/* The tensor whose rows are one of the example's tensors. A node may be appended for that. */
Tensor *batch_rows(Batch *batch, Nodes *nodes, Span span, Tensor *tensor);
