/* Prints the IR in a form near the language's, for people to read. A large subexpression that is used several
 * times is printed once, as `$1 := ...`, so the text grows with the expression's graph and not with its tree. */
#pragma once

#include "ir/graph.h"

/* Uses bare names, as an error message wants. */
void print_expr(Text *text, const Expr *x);
/* These two tell equal names apart: a tensor is `name.id`, and an index `i`, `i'`, and so on. They end each line. */
void print_node(Text *text, const Node *node);
void print_graph(Text *text, const Graph *graph);
