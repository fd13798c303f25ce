#include "stage_passes/stream/mask.h"

#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

/* Carrying constants. */

typedef struct {
    const Expr *failing, *opposite;
    Map constants; /* From a tensor, or a reduction's register, to its value where the condition fails. */
} Assumption;

static bool is_minus_infinity(const Expr *x) {
    return expr_is_constant(x) && dtype_is_float(x->dtype) && x->value.real == -INFINITY;
}

static bool is_positive(const Expr *x) {
    return expr_is_constant(x) && x->value.real > 0;
}

/* What an operation gives because one operand is 0 or -inf, whatever finite value the other has; or else `x`. */
static const Expr *absorbed(Builder *builder, const Expr *x) {
    const Expr *a = x->operands.items[0], *b = x->operands.items[x->operands.count - 1];
    switch (x->op) {
    case OP_EXP:
        return is_minus_infinity(a) ? expr_real(builder, x->dtype, 0) : x;
    case OP_ADD: /* A constant is always the second operand of an operation that commutes. */
        return is_minus_infinity(b) ? b : x;
    case OP_SUBTRACT:
        return is_minus_infinity(a) ? a : x;
    case OP_MULTIPLY:
        return expr_is(b, 0) ? b : x;
    case OP_DIVIDE:
        return expr_is(a, 0) || (is_minus_infinity(a) && is_positive(b)) ? a : x;
    default:
        return x;
    }
}

static const Expr *under_assumption(Builder *builder, const Expr *x, void *data) {
    const Assumption *assumption = data;
    if (x == assumption->failing || x == assumption->opposite)
        return expr_bool(builder, x == assumption->opposite);
    if (x->op == OP_LOAD) {
        const Expr *constant = map_get(&assumption->constants, x->tensor);
        return constant ? constant : x;
    }
    return x->operands.count ? absorbed(builder, x) : x;
}

/* Whether, where the condition fails, every term that leaves the large tensors is its reduction's identity. */
static bool is_necessary(const MaskSearch *search, const Expr *condition) {
    Builder *builder = search->builder;
    Assumption assumption = {condition, expr_not(builder, condition), {.arena = builder->arena}};
    FOR_EACH (formula, search->formulas) {
        const Expr *term = expr_rewrite(builder, formula->term, under_assumption, &assumption);
        bool is_known = expr_is_constant(term);
        if (is_known && formula->reducer != OP_NONE)
            is_known = formula->reducer == OP_ADD ? expr_is(term, 0)
                                                  : term == expr_identity(builder, formula->reducer, term->dtype);
        if (formula->large)
            map_put(&assumption.constants, formula->large, is_known ? term : NULL);
        else if (!is_known || formula->reducer == OP_NONE)
            return false;
    }
    return true;
}

/* Bounds. */

typedef struct {
    const MaskSearch *search;
    const Expr *offset, *row; /* `row` is the block's first, plus the variable `offset`. */
    const Expr *low, *high;   /* The first and the last column, or NULL while there is no bound. */
} Bounds;

static void add_bound(Bounds *bounds, const Expr *x, bool is_upper) {
    Builder *builder = bounds->search->builder;
    x = expr_substitute_one(builder, x, bounds->search->row, bounds->row);
    x = index_bound(builder, x, (Exprs){&bounds->offset, 1, 1}, is_upper);
    const Expr **bound = is_upper ? &bounds->high : &bounds->low;
    if (x)
        *bound = !*bound ? x : is_upper ? index_min(builder, *bound, x) : index_max(builder, *bound, x);
}

/* Narrows the bounds by x >= 0. */
static void require_nonnegative(Bounds *bounds, const Expr *x) {
    Builder *builder = bounds->search->builder;
    const Expr *column = bounds->search->column, *term = NULL;
    Linear sum = index_linear(x);
    for (int n = 0; n < sum.count; n++)
        term = expr_uses(sum.terms[n], column) ? sum.terms[n] : term;
    int64_t factor = term ? index_coefficient(x, term) : 0;
    const Expr *rest = term ? index_subtract(builder, x, index_scale(builder, term, factor)) : NULL;
    if (!term || expr_uses(rest, column))
        return;
    bool is_upper = factor < 0;
    const Expr *limit = is_upper ? index_divide(builder, rest, -factor)
                                 : index_divide_up(builder, index_scale(builder, rest, -1), factor);
    if (term == column) {
        add_bound(bounds, limit, is_upper);
    } else if (term->op == (is_upper ? OP_MAXIMUM : OP_MINIMUM)) {
        FOR_EACH (operand, term->operands)
            require_nonnegative(bounds, index_add(builder, rest, index_scale(builder, *operand, factor)));
    } else if (term->op == OP_FLOOR_DIVIDE && expr_is_constant(term->operands.items[1]) &&
               term->operands.items[1]->min > 0) {
        int64_t divisor = term->operands.items[1]->min;
        const Expr *excess = index_subtract(builder, term->operands.items[0], index_scale(builder, limit, divisor));
        require_nonnegative(bounds,
                            is_upper ? index_offset(builder, index_scale(builder, excess, -1), divisor - 1) : excess);
    }
}

static bool is_about_columns(const MaskSearch *search, const Expr *x) {
    if ((x->op != OP_NONNEGATIVE && x->op != OP_EQUAL) || x->operands.items[0]->dtype != DTYPE_INDEX || x->has_load)
        return false;
    FOR_EACH (variable, x->variables)
        if ((*variable)->slot < 0 && *variable != search->row && *variable != search->column)
            return false;
    return expr_uses(x, search->column);
}

static void try_condition(Bounds *bounds, const Expr *condition) {
    Builder *builder = bounds->search->builder;
    if ((condition->op != OP_NONNEGATIVE && condition->op != OP_EQUAL) || !is_necessary(bounds->search, condition))
        return;
    const Expr *x = condition->operands.items[0];
    if (condition->op == OP_EQUAL) {
        x = index_subtract(builder, x, condition->operands.items[1]);
        require_nonnegative(bounds, index_scale(builder, x, -1));
    }
    require_nonnegative(bounds, x);
}

ColumnBounds bound_columns(const MaskSearch *search, const Expr *first_row, int64_t height) {
    Builder *builder = search->builder;
    Bounds bounds = {.search = search, .offset = index_variable(builder, "row", index_constant(builder, height))};
    bounds.row = index_add(builder, first_row, bounds.offset);
    Exprs terms = {0};
    FOR_EACH (formula, search->formulas)
        PUSH(builder->arena, &terms, formula->term);
    Exprs parts = exprs_parts(builder->arena, terms, false);
    FOR_EACH (part, parts)
        if (is_about_columns(search, *part)) {
            try_condition(&bounds, *part);
            try_condition(&bounds, expr_not(builder, *part));
        }
    return (ColumnBounds){bounds.low, bounds.high};
}

void lift_mask(Builder *builder, Stage *stage) {
    Reduction *reduction = stage->reductions.items;
    if (!stage->reductions.count || reduction->value->op != OP_SELECT)
        return;
    const Expr *const *parts = reduction->value->operands.items;
    const Expr *identity = expr_identity(builder, reduction->reducer, reduction->value->dtype);
    if (parts[0]->has_load || expr_uses_any(parts[0], stage->reduced) || parts[2] != identity)
        return;
    reduction->value = parts[1];
    stage->stores.items[0].value = expr_select(builder, parts[0], reduction->total, identity);
}
