/* Checks the invariants that ir/graph.h states. */
#pragma once

#include "ir/graph.h"

/* Whether EINLOOM_VERIFY asks for each IR to be checked after every pass. The tests set it. */
bool is_verifying(void);

/* Returns the first broken invariant, with the node that breaks it, or NULL. Allocates in the builder's arena. */
const char *verify_graph(const Graph *graph);
/* The same for the dtypes and arities within one expression. */
const char *verify_types(Arena *arena, const Expr *x);
