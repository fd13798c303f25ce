/* Walks over expressions. Each visits a shared subexpression once. */
#pragma once

#include "ir/expr.h"

/* Receives an expression whose operands are already rewritten, and returns it or its replacement. */
typedef const Expr *Rewriter(Builder *builder, const Expr *x, void *data);

const Expr *expr_rewrite(Builder *builder, const Expr *x, Rewriter *rewriter, void *data);
/* Replaces the map's keys, which may be any subexpressions, by its values. The map also remembers the results, so
 * passing it again shares the work; add no keys after its first use. */
const Expr *expr_replace(Builder *builder, const Expr *x, Map *replacements);
/* Replaces all the variables at once. */
const Expr *expr_substitute(Builder *builder, const Expr *x, Exprs variables, const Expr *const *values);
const Expr *expr_substitute_one(Builder *builder, const Expr *x, const Expr *variable, const Expr *value);

/* The distinct subexpressions, operands first and `x` last. */
Exprs expr_parts(Arena *arena, const Expr *x);
/* The same for several expressions, or only their loads. */
Exprs exprs_parts(Arena *arena, Exprs list, bool only_loads);
/* Appends the loads in `x` that the list does not hold yet. */
void expr_collect_loads(Arena *arena, const Expr *x, Exprs *loads);
/* Appends the operands of a chain of one operation, such as the conditions of `a and b and c`. */
void expr_flatten(Arena *arena, const Expr *x, Op op, Exprs *operands);
