#include "stage_passes/stream/window.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

/* A window must leave out a quarter of the columns, on average. */
static const double widest_share = 0.75;

typedef struct {
    Builder *builder;
    const Block *block;
    const Chain *chain;
    const Axis *columns;
    const Expr *row, *column; /* They stand for each stage's own two indices. */
} Search;

static const Expr *in_common_indices(const Search *search, int position, const Expr *x) {
    const Expr *own[] = {search->chain->rows.indices[position], search->columns->indices[position]};
    return expr_substitute(search->builder, x, (Exprs){own, 2, 2}, (const Expr *[]){search->row, search->column});
}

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
static bool is_necessary(const Search *search, const Expr *condition) {
    Builder *builder = search->builder;
    Assumption assumption = {condition, expr_not(builder, condition), {.arena = builder->arena}};
    for (int n = search->chain->first; n <= search->chain->last; n++) {
        if (!search->columns->indices[n])
            continue;
        const Stage *stage = stage_at(search->block, n);
        const Store *store = stage->stores.items;
        const Reduction *reduction = stage->reductions.count ? stage->reductions.items : NULL;
        const Expr *term = in_common_indices(search, n, reduction ? reduction->value : store->value);
        term = expr_rewrite(builder, term, under_assumption, &assumption);
        bool is_known = reduction ? expr_is_constant(term) &&
                                        (reduction->reducer == OP_ADD
                                             ? expr_is(term, 0)
                                             : term == expr_identity(builder, reduction->reducer, term->dtype))
                                  : expr_is_constant(term);
        if (place_in(search->columns, store->target->tensor) >= 0) {
            map_put(&assumption.constants, store->target->tensor, is_known ? term : NULL);
            continue;
        }
        bool is_reduced = exprs_find(stage->reduced, search->columns->indices[n]) >= 0 ||
                          exprs_find(stage->reduced, search->chain->rows.indices[n]) >= 0;
        if (!is_known || !is_reduced)
            return false;
    }
    return true;
}

/* Bounds. */

typedef struct {
    const Search *search;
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

static bool is_about_columns(const Search *search, const Expr *x) {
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

ColumnBounds bound_columns(const Block *block, const Chain *chain, const Axis *columns, const Expr *first_row,
                           int64_t height) {
    Builder *builder = block->builder;
    const Search *search = &(Search){builder,
                                     block,
                                     chain,
                                     columns,
                                     index_variable(builder, "row", chain->rows.extent),
                                     index_variable(builder, "column", columns->extent)};
    Bounds bounds = {.search = search, .offset = index_variable(builder, "row", index_constant(builder, height))};
    bounds.row = index_add(builder, first_row, bounds.offset);
    Exprs expressions = {0};
    for (int n = search->chain->first; n <= search->chain->last; n++) {
        Exprs own =
            search->columns->indices[n] ? stage_expressions(builder->arena, stage_at(search->block, n)) : (Exprs){0};
        FOR_EACH (x, own)
            PUSH(builder->arena, &expressions, in_common_indices(search, n, *x));
    }
    Exprs parts = exprs_parts(builder->arena, expressions, false);
    FOR_EACH (part, parts)
        if (is_about_columns(search, *part)) {
            try_condition(&bounds, *part);
            try_condition(&bounds, expr_not(builder, *part));
        }
    return (ColumnBounds){bounds.low, bounds.high};
}

/* A window starts and ends with a whole vector. A band gets one width for every block. */
static void fit_window(Builder *builder, ColumnBounds bounds, Window *window) {
    const Expr *extent = window->columns.extent, *zero = index_constant(builder, 0), *one = index_constant(builder, 1);
    const Expr *start =
        bounds.low ? index_scale(builder, index_divide(builder, bounds.low, MAX_LANES), MAX_LANES) : zero;
    const Expr *end = extent;
    if (bounds.high)
        end =
            index_scale(builder, index_divide_up(builder, index_offset(builder, bounds.high, 1), MAX_LANES), MAX_LANES);
    const Expr *width = index_max(builder, index_subtract(builder, end, start), one);
    if (width->max <= extent->min / 2) {
        window->width = index_constant(builder, width->max);
        window->start =
            index_min(builder, index_max(builder, start, zero), index_subtract(builder, extent, window->width));
        return;
    }
    window->start = index_max(builder, index_min(builder, start, index_offset(builder, extent, -1)), zero);
    window->width = index_max(builder, index_subtract(builder, index_min(builder, end, extent), window->start), one);
}

bool find_window(const Block *block, const Chain *chain, const Expr *first_row, int64_t height, Window *window) {
    Builder *builder = block->builder;
    Tensor *tensor = chain->rows.large.items[0];
    for (int place = tensor->shape.count - 1; place >= 0; place--) {
        Axis *columns = &window->columns;
        if (place == place_in(&chain->rows, tensor) || tensor->shape.items[place]->min < 1 ||
            typical_value(tensor->shape.items[place]) < 2 * MAX_LANES || !follow_axis(block, tensor, place, columns))
            continue;
        fit_window(builder, bound_columns(block, chain, columns, first_row, height), window);
        if (typical_value(window->width) <= widest_share * typical_value(columns->extent))
            return true;
    }
    return false;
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
