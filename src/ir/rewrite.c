#include "ir/rewrite.h"

/* An expression this small is quicker to walk as a tree than to remember what it shares. */
enum { SMALL_TREE = 32 };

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

static const Expr *substitute_in_tree(Builder *builder, const Expr *x, Exprs variables, const Expr *const *values) {
    if (x->op == OP_VARIABLE) {
        for (int n = variables.count - 1; n >= 0; n--)
            if (variables.items[n] == x)
                return values[n] ? values[n] : x;
        return x;
    }
    if (!expr_uses_any(x, variables))
        return x;
    const Expr *operands[x->operands.count];
    bool changed = false;
    for (int n = 0; n < x->operands.count; n++) {
        operands[n] = substitute_in_tree(builder, x->operands.items[n], variables, values);
        changed |= operands[n] != x->operands.items[n];
    }
    return changed ? expr_rebuild(builder, x, operands) : x;
}

const Expr *expr_substitute(Builder *builder, const Expr *x, Exprs variables, const Expr *const *values) {
    if (x->tree_size <= SMALL_TREE)
        return substitute_in_tree(builder, x, variables, values);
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

/* Without `seen`, the list itself says which parts have been met. */
static void add_parts(Arena *arena, const Expr *x, Map *seen, Exprs *parts) {
    if (seen ? !map_add(seen, x) : exprs_find(*parts, x) >= 0)
        return;
    FOR_EACH (operand, x->operands)
        add_parts(arena, *operand, seen, parts);
    PUSH(arena, parts, x);
}

static void add_loads_of_tree(Arena *arena, const Expr *x, Exprs *loads) {
    FOR_EACH (operand, x->operands)
        if ((*operand)->has_load)
            add_loads_of_tree(arena, *operand, loads);
    if (x->op == OP_LOAD && exprs_find(*loads, x) < 0)
        PUSH(arena, loads, x);
}

static void add_loads(Arena *arena, const Expr *x, Map *seen, Exprs *loads) {
    if (!x->has_load || !map_add(seen, x))
        return;
    FOR_EACH (operand, x->operands)
        add_loads(arena, *operand, seen, loads);
    if (x->op == OP_LOAD)
        PUSH(arena, loads, x);
}

Exprs expr_parts(Arena *arena, const Expr *x) {
    return exprs_parts(arena, (Exprs){&x, 1, 1}, false);
}

Exprs exprs_parts(Arena *arena, Exprs list, bool only_loads) {
    Exprs parts = {0};
    if (only_loads) {
        FOR_EACH (x, list)
            expr_collect_loads(arena, *x, &parts);
        return parts;
    }
    int size = 0;
    FOR_EACH (x, list)
        size += (*x)->tree_size;
    LOCAL_ARENA(scratch, arena);
    Map seen = {.arena = scratch};
    FOR_EACH (x, list)
        add_parts(scratch, *x, size <= SMALL_TREE ? NULL : &seen, &parts);
    return exprs_copy(arena, parts);
}

void expr_collect_loads(Arena *arena, const Expr *x, Exprs *loads) {
    if (!x->has_load)
        return;
    if (x->tree_size <= 2 * SMALL_TREE) {
        add_loads_of_tree(arena, x, loads);
        return;
    }
    LOCAL_MAP(seen, arena);
    FOR_EACH (load, *loads)
        map_add(&seen, *load);
    add_loads(arena, x, &seen, loads);
}

void expr_flatten(Arena *arena, const Expr *x, Op op, Exprs *operands) {
    if (x->op != op) {
        PUSH(arena, operands, x);
        return;
    }
    FOR_EACH (operand, x->operands)
        expr_flatten(arena, *operand, op, operands);
}
