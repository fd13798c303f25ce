/* What the planner's passes over the graph share. */
#pragma once

#include "ir/graph.h"
#include "ir/rewrite.h"

/* Passes each load in a node's own expressions to `rewriter`, those inside subscripts first. */
void rewrite_loads(Builder *builder, Node *node, Rewriter *rewriter, void *data);
/* Makes a node, and any body that it has, use the map's values where it used the map's keys. */
void rename_operands(Builder *builder, Node *node, const Map *names);
/* Every node, each loop before its body. */
void collect_nodes(Arena *arena, Nodes nodes, Nodes *all);

/* Appends a definition of `x`, summed over `reduced` if there are any, for each point of the node's axes that it uses.
 * Returns the load that stands for it in the node. A constant stands for itself. */
const Expr *define_beside(Builder *builder, Nodes *nodes, const Node *node, const char *name, Exprs reduced,
                          const Expr *x);

bool is_pointwise(const Node *node);
/* Whether it defines a tensor of more than so many elements that is far larger than any that it reads, as a table of
 * distances between all pairs of points is. */
bool is_expansion(Arena *arena, const Node *node, double elements);
/* Whether it defines a tensor without reading any. */
bool is_fill(const Node *node);
/* Whether it is a check, or a loop around one. */
bool has_check(const Node *node);
/* The version that a write turned into this tensor, or NULL. */
Tensor *previous_version(const Tensor *tensor);
Tensor *first_version(Tensor *tensor);
/* Whether an update writes each element exactly once. */
bool covers_base(const Node *update);

/* Counts, for each tensor, the loads, updates, carries and outputs that use it. Read the map with `map_tally`. */
Map count_uses(const Graph *graph);
