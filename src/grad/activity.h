/* Which tensors a gradient passes through. Both analyses add to a set of tensors, and enter loops. */
#pragma once

#include "ir/graph.h"

/* Adds what the tensors in the set were computed from, in any way. */
void mark_sources(Arena *arena, Nodes nodes, Map *set);
/* Adds those of `candidates` that have a derivative with respect to a tensor in the set. */
void mark_dependents(Arena *arena, Nodes nodes, const Map *candidates, Map *set);
/* What a node reads, and what any gradient rule in it would. */
Tensors gradient_operands(Arena *arena, const Node *node);
