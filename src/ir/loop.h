/* Building and reading loops. A stack is a carry that keeps a value from every iteration:
 *     first kept = undefined;  next kept = kept with [counter, i, j] = value */
#pragma once

#include "ir/graph.h"

/* A loop with no body or carries, in no list yet. */
Node *loop_new(Builder *builder, Span span, const Expr *counter);
/* `current` is a new tensor that the body reads. Returns the carry's result. */
Tensor *loop_add_carry(Builder *builder, Node *loop, Tensor *initial, Tensor *current, Tensor *next);
/* The carries' `current` tensors and the results of the body's nodes, in the order that they are computed. */
Tensors loop_locals(Arena *arena, const Node *loop);
/* How many of the body's nodes, and of the carries' `next`, read the tensor. */
int loop_count_readers(Arena *arena, const Node *loop, const Tensor *tensor);
/* The update that is all that the body does with a carry, which it otherwise never reads; or NULL. */
Node *loop_only_write(Arena *arena, const Node *loop, Carry carry);

/* An extent, made of symbols, that the loop's counter stays below. NULL if that depends on data. */
const Expr *loop_trip_bound(Builder *builder, const Node *loop);
/* Returns the stack of one of the loop's locals, adding it if there is none. The loop is in `nodes`, and has a bound.
 */
Tensor *loop_stack(Builder *builder, Nodes *nodes, Node *loop, Tensor *local);

/* Whether an extent may be part of a shape: it is made of constants and symbols. */
bool is_fixed_extent(const Expr *extent);
bool have_fixed_extents(Exprs variables);

/* The position of a node, which must be in the list. */
int nodes_position(Nodes nodes, const Node *node);
void nodes_insert(Arena *arena, Nodes *nodes, int position, Nodes inserted);
