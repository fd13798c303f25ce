/* Copies what calls need out of a graph's arena, so that the graph, and all that its passes left, can be freed. */
#pragma once

#include "program/program.h"

/* A copy, in the map's arena, that can be evaluated and nothing else. The map remembers what was copied. */
const Expr *detach_expr(Map *copies, const Expr *x);
Exprs detach_exprs(Map *copies, Exprs list);
/* A copy with all that the runtime reads. Each kernel's `code` is still the original's. */
Program *detach_program(Arena *arena, const Program *program);
