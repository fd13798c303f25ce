#include "program/product.h"

#include "ir/rewrite.h"

/* Whether `first` is reduced, and stays the same along some axis on which `second` moves. */
static bool is_reused_beside(const Stage *stage, const Expr *first, const Expr *second) {
    FOR_EACH (axis, stage->axes)
        if (!expr_uses(first, *axis) && expr_uses(second, *axis))
            return expr_uses_any(first, stage->reduced);
    return false;
}

static bool has_reused_pair(const Stage *stage, Exprs operands) {
    FOR_EACH (first, operands)
        FOR_EACH (second, operands)
            if (is_reused_beside(stage, *first, *second) && is_reused_beside(stage, *second, *first))
                return true;
    return false;
}

static bool has_sliding_subscript(const Stage *stage, Exprs operands) {
    FOR_EACH (operand, operands)
        FOR_EACH (subscript, (*operand)->operands)
            if (expr_uses_any(*subscript, stage->axes) && expr_uses_any(*subscript, stage->reduced))
                return true;
    return false;
}

static Exprs find_terms(Arena *arena, const Stage *stage, Exprs guards) {
    Exprs terms = {0};
    FOR_EACH (reduction, stage->reductions) {
        const Expr *term = reduction->value;
        /* A condition on data is no guard, so it stays around the term. */
        if (guards.count && !term->operands.items[0]->has_load)
            term = term->operands.items[1];
        if (reduction->reducer != OP_ADD || term->op != OP_MULTIPLY)
            return (Exprs){0};
        PUSH(arena, &terms, term);
    }
    return terms;
}

static bool is_never_empty(Exprs indices) {
    FOR_EACH (index, indices)
        if ((*index)->extent->min < 1)
            return false;
    return true;
}

Product product_of(Arena *arena, const Stage *stage) {
    if (!stage->reductions.count)
        return (Product){0};
    Product product = {.operands = reduction_loads(arena, stage), .guards = reduction_guards(arena, stage)};
    product.terms = find_terms(arena, stage, product.guards);
    if (product.terms.count == 1 && is_never_empty(stage->reduced) && is_rectangular(arena, stage))
        product.only_term = product.terms.items[0];
    product.is_contraction = has_reused_pair(stage, product.operands);
    product.slides = has_sliding_subscript(stage, product.operands);
    return product;
}

Exprs product_dimension(Arena *arena, const Stage *stage, const Expr *input, const Expr *weight, Dimension dimension) {
    Exprs candidates = dimension == DIMENSION_DEPTH ? stage->reduced : stage->axes, found = {0};
    FOR_EACH (index, candidates)
        if (expr_uses(input, *index) == (dimension != DIMENSION_COLUMNS) &&
            expr_uses(weight, *index) == (dimension != DIMENSION_ROWS))
            PUSH(arena, &found, *index);
    return found;
}
