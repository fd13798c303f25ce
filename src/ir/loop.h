/* Building and reading loops. A stack is a carry that keeps a value from every iteration:
 *     first kept = undefined;  next kept = kept with [counter, i, j] = value */
#pragma once

#include "ir/graph.h"

/* A loop with no body or carries, in no list yet. */
Node *loop_new(Builder *builder, Span span, const Expr *counter);
/* `current` is a new tensor that the body reads. Returns the carry's result. */
Tensor *loop_add_carry(Builder *builder, Node *loop, Tensor *initial, Tensor *current, Tensor *next);
void loop_remove_carry(Node *loop, int position);
/* The carries' `current` tensors and the results of the body's nodes, in the order that they are computed. */
Tensors loop_locals(Arena *arena, const Node *loop);
/* Whether `tensor`, which the body can read, is one of the loop's locals. */
bool loop_defines(const Node *loop, const Tensor *tensor);
/* Tallies, for each tensor, the body's nodes and the carries' `next` that read it. */
Map loop_readers(Arena *arena, const Node *loop);
/* The assignment by which each iteration writes its own part of a carry, as in out[t] = h, if that is all that the
 * body does with the carry; or NULL. */
Node *loop_collecting_write(Builder *builder, const Node *loop, const Map *readers, Carry carry);
/* Whether it runs once or not at all. */
bool loop_is_branch(const Node *loop);
/* If the trip count is a condition, takes that to be true throughout the body. */
void loop_assume_taken(Builder *builder, Node *loop);
/* The counter's value when counting from the other end. */
const Expr *loop_mirror(Builder *builder, const Expr *counter);

/* An extent, made of symbols, that the loop's counter stays below. NULL if that depends on data. */
const Expr *loop_trip_bound(Builder *builder, const Node *loop);
/* The stack that saves the local in row `row` in each iteration, or NULL. `row` is the counter or its loop_mirror. The
 * loop must have a loop_trip_bound. */
Tensor *loop_find_stack(Builder *builder, const Node *loop, Tensor *local, const Expr *row);
/* As loop_find_stack, but adds the stack if there is none. The loop must be in `nodes`. */
Tensor *loop_stack(Builder *builder, Nodes *nodes, Node *loop, Tensor *local, const Expr *row);

/* The tensor that `result[axes] = value` would be a plain copy of, or NULL. */
Tensor *copied_tensor(Exprs axes, const Expr *value);
/* Whether an extent may be part of a shape: it is made of constants and symbols. */
bool is_fixed_extent(const Expr *extent);
/* Such an extent that is never less than this one, whatever the counters are; or NULL. */
const Expr *fixed_bound(Builder *builder, const Expr *extent);
bool have_fixed_extents(Exprs variables);

/* The position of a node, which must be in the list. */
int nodes_position(Nodes nodes, const Node *node);
void nodes_insert(Arena *arena, Nodes *nodes, int position, Nodes inserted);
/* For nodes that repeat work which has been checked already. It enters loops. */
void nodes_remove_checks(Nodes *nodes);
