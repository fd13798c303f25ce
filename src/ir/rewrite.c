#include "ir/rewrite.h"

typedef struct {
    Builder *builder;
    Map *results;
    Rewriter *rewriter; /* May be NULL. */
    void *data;
    const Exprs *variables; /* If not NULL, an expression without these stays as it is. */
} Walk;

static const Expr *walk(const Walk *how, const Expr *x) {
    if (how->variables && !expr_uses_any(x, *how->variables))
        return x;
    const Expr *result = map_get(how->results, x);
    if (result)
        return result;
    const Expr *operands[x->operands.count + 1];
    bool changed = false;
    for (int n = 0; n < x->operands.count; n++) {
        operands[n] = walk(how, x->operands.items[n]);
        changed |= operands[n] != x->operands.items[n];
    }
    result = changed ? expr_rebuild(how->builder, x, operands) : x;
    if (how->rewriter)
        result = how->rewriter(how->builder, result, how->data);
    if (x->operands.count)
        map_put(how->results, x, result);
    return result;
}

const Expr *expr_rewrite(Builder *builder, const Expr *x, Rewriter *rewriter, void *data) {
    LOCAL_MAP(results, builder->arena);
    return walk(&(Walk){builder, &results, rewriter, data, NULL}, x);
}

const Expr *expr_replace(Builder *builder, const Expr *x, Map *replacements) {
    return walk(&(Walk){.builder = builder, .results = replacements}, x);
}

const Expr *expr_substitute(Builder *builder, const Expr *x, Exprs variables, const Expr *const *values) {
    if (!expr_uses_any(x, variables))
        return x;
    LOCAL_MAP(results, builder->arena);
    for (int n = 0; n < variables.count; n++)
        if (expr_uses(x, variables.items[n]))
            map_put(&results, variables.items[n], values[n]);
    return walk(&(Walk){.builder = builder, .results = &results, .variables = &variables}, x);
}

const Expr *expr_substitute_one(Builder *builder, const Expr *x, const Expr *variable, const Expr *value) {
    return expr_substitute(builder, x, variable->variables, &value);
}

static void add_parts(Arena *arena, const Expr *x, bool towards_loads, Map *seen, Exprs *parts) {
    if ((towards_loads && !x->has_load) || !map_add(seen, x))
        return;
    FOR_EACH (operand, x->operands)
        add_parts(arena, *operand, towards_loads, seen, parts);
    if (!towards_loads || (x->op == OP_LOAD && exprs_find(*parts, x) < 0))
        PUSH(arena, parts, x);
}

Exprs expr_parts(Arena *arena, const Expr *x) {
    return exprs_parts(arena, (Exprs){&x, 1, 1}, false);
}

Exprs exprs_parts(Arena *arena, Exprs list, bool only_loads) {
    Exprs parts = {0};
    LOCAL_MAP(seen, arena);
    FOR_EACH (x, list)
        add_parts(arena, *x, only_loads, &seen, &parts);
    return parts;
}

void expr_collect_loads(Arena *arena, const Expr *x, Exprs *loads) {
    LOCAL_MAP(seen, arena);
    add_parts(arena, x, true, &seen, loads);
}

void expr_flatten(Arena *arena, const Expr *x, Op op, Exprs *operands) {
    if (x->op != op) {
        PUSH(arena, operands, x);
        return;
    }
    FOR_EACH (operand, x->operands)
        expr_flatten(arena, *operand, op, operands);
}
