/* Proves that an index is not negative, where intervals alone lose what the extents of its variables say. Each step
 * replaces one factor of one term by its worst case, until intervals decide:
 *     H * W - 1 - W * h - w    with w = W - 1 and h = H - 1    is 0 */
#include "ir/product.h"

#include <stdlib.h>

enum { EFFORT = 24, EFFORT_OF_BRANCH = 4 };

static bool prove_nonnegative(Builder *builder, const Expr *x, int effort);

/* x = others + multiplier * factor */
typedef struct {
    const Expr *others, *multiplier, *factor;
    bool rises; /* The multiplier is not negative. Otherwise it is not positive. */
} Step;

static bool proves_with(Builder *builder, Step step, const Expr *worst, int effort) {
    return prove_nonnegative(builder, index_add(builder, step.others, index_multiply(builder, step.multiplier, worst)),
                             effort);
}

/* A variable that has a value has a positive extent, so max(n, 0) is n there. */
static const Expr *last_value(Builder *builder, const Expr *variable) {
    const Expr *extent = variable->extent;
    bool is_clamped = extent->op == OP_MAXIMUM && extent->operands.items[1]->max <= 0;
    return index_offset(builder, is_clamped ? extent->operands.items[0] : extent, -1);
}

/* Multiplies through by the divisor d, since d * (y // d) lies between y - d + 1 and y. */
static bool proves_with_quotient(Builder *builder, Step step, int effort) {
    const Expr *dividend = step.factor->operands.items[0], *divisor = step.factor->operands.items[1];
    const Expr *slack = index_offset(builder, divisor, -1);
    const Expr *worst = step.rises ? index_subtract(builder, dividend, slack) : dividend;
    step.others = index_add(builder, index_multiply(builder, step.others, divisor), slack);
    return proves_with(builder, step, worst, effort - EFFORT_OF_BRANCH);
}

static bool proves_step(Builder *builder, Step step, int effort) {
    const Expr *const *operands = step.factor->operands.items;
    switch (step.factor->op) {
    case OP_VARIABLE:
        return proves_with(builder, step, step.rises ? index_constant(builder, 0) : last_value(builder, step.factor),
                           effort - 1);
    case OP_MODULO:
        return proves_with(builder, step,
                           step.rises ? index_constant(builder, 0) : index_offset(builder, operands[1], -1),
                           effort - 1);
    case OP_FLOOR_DIVIDE:
        return proves_with_quotient(builder, step, effort);
    default: {
        bool needs_both = (step.factor->op == OP_MINIMUM) == step.rises;
        bool first = proves_with(builder, step, operands[0], effort - EFFORT_OF_BRANCH);
        return first == needs_both ? proves_with(builder, step, operands[1], effort - EFFORT_OF_BRANCH) : first;
    }
    }
}

static bool has_worst_case(const Expr *factor, int64_t coefficient) {
    if (factor->operands.count != 2)
        return factor->op == OP_VARIABLE && factor->extent;
    const Expr *divisor = factor->operands.items[1];
    switch (factor->op) {
    case OP_MODULO:
        return divisor->min >= 1 && !expr_is_constant(divisor);
    case OP_FLOOR_DIVIDE:
        return divisor->min >= 1 && divisor->min < INT16_MAX && llabs(coefficient) < INT32_MAX;
    default:
        return factor->op == OP_MINIMUM || factor->op == OP_MAXIMUM;
    }
}

static Step step_at(Builder *builder, const Expr *x, const Expr *term, int position) {
    const Expr *scaled = index_scale(builder, term, index_coefficient(x, term));
    Monomial product = index_monomial(builder, scaled);
    const Expr *multiplier = monomial_without(builder, &product, position);
    return (Step){index_subtract(builder, x, scaled), multiplier, product.factors[position], multiplier->min >= 0};
}

static bool are_others_nonnegative(const Monomial *product, int position) {
    for (int n = 0; n < product->count; n++)
        if (n != position && product->factors[n]->min < 0)
            return false;
    return true;
}

/* The newest factor that has a worst case, among the sizes or among the others. Newest first, because an extent is
 * older than its variable, and so can still cancel. */
static bool find_step(Builder *builder, const Expr *x, bool among_sizes, Step *step) {
    Linear sum = index_linear(x);
    const Expr *term = NULL, *newest = NULL;
    int position = 0;
    for (int n = 0; n < sum.count; n++) {
        Monomial product = index_monomial(builder, sum.terms[n]);
        for (int m = 0; m < product.count; m++) {
            const Expr *factor = product.factors[m];
            if (has_worst_case(factor, sum.coefficients[n]) && (!newest || factor->id > newest->id) &&
                index_is_size(factor) == among_sizes && are_others_nonnegative(&product, m)) {
                term = sum.terms[n];
                newest = factor;
                position = m;
            }
        }
    }
    if (term)
        *step = step_at(builder, x, term, position);
    return term;
}

static bool follows_from_fact(Builder *builder, const Expr *x) {
    FOR_EACH (fact, builder->facts)
        if (index_subtract(builder, x, *fact)->min >= 0)
            return true;
    return false;
}

/* B * S - S is not negative if B is at least 1. */
static bool proves_with_least_factor(Builder *builder, const Expr *x, int effort) {
    Linear sum = index_linear(x);
    for (int n = sum.count - 1; n >= 0; n--) {
        if (sum.terms[n]->op != OP_MULTIPLY || sum.coefficients[n] < 0)
            continue;
        Monomial product = index_monomial(builder, sum.terms[n]);
        for (int m = 0; m < product.count && are_others_nonnegative(&product, -1); m++)
            if (product.factors[m]->min > 0 &&
                proves_with(builder, step_at(builder, x, sum.terms[n], m),
                            index_constant(builder, product.factors[m]->min), effort / 2 - EFFORT_OF_BRANCH))
                return true;
        return false;
    }
    return false;
}

static bool prove_nonnegative(Builder *builder, const Expr *x, int effort) {
    if (x->min >= 0 || x->max < 0 || effort <= 0)
        return x->min >= 0;
    Step step;
    if (find_step(builder, x, false, &step))
        return proves_step(builder, step, effort);
    const Expr *expanded = index_expand(builder, x);
    if (expanded->min >= 0 || follows_from_fact(builder, expanded))
        return true;
    return (find_step(builder, expanded, true, &step) && proves_step(builder, step, effort)) ||
           proves_with_least_factor(builder, expanded, effort);
}

static bool is_symbolic(const Expr *x) {
    FOR_EACH (variable, x->variables)
        if (!(*variable)->extent || !expr_is_constant((*variable)->extent))
            return true;
    return false;
}

bool index_is_nonnegative(Builder *builder, const Expr *x) {
    return x->min >= 0 || (is_symbolic(x) && prove_nonnegative(builder, x, EFFORT));
}
