#include "stage_passes/sweep/deferral.h"

#include "ir/index.h"

#include <float.h>
#include <math.h>

typedef struct {
    const Web *web;
    Builder *builder;
    const Outlet *maximum;
    const Map *unfinished;
    Exprs swept;
    const Expr *factor;
    int exponentials;
} Deferrer;

bool reads_unfinished(const Web *web, const Expr *x, const Map *unfinished) {
    Tensors tensors = tensors_behind(web, x);
    FOR_EACH (tensor, tensors)
        if (map_get(unfinished, *tensor))
            return true;
    return false;
}

static const Expr *shift_of(Builder *builder, const Expr *maximum) {
    double highest = maximum->dtype == DTYPE_F64 ? DBL_MAX : FLT_MAX;
    const Expr *raised = expr_binary(builder, OP_MAXIMUM, maximum, expr_real(builder, maximum->dtype, -highest));
    return expr_binary(builder, OP_MINIMUM, raised, expr_real(builder, maximum->dtype, highest));
}

static const Expr *exp_of_difference(Builder *builder, const Expr *left, const Expr *right) {
    return expr_unary(builder, OP_EXP, expr_binary(builder, OP_SUBTRACT, left, right));
}

const Expr *rescaling(Builder *builder, const Expr *maximum, const Expr *later_maximum) {
    return exp_of_difference(builder, shift_of(builder, maximum), shift_of(builder, later_maximum));
}

/* The written weights may add up to 1, and so keep a sum in range. A power of two keeps these below that. */
static double count_bound(const Deferrer *deferrer) {
    enum { MOST_BITS = 24 };
    Builder *builder = deferrer->builder;
    double count = (double)index_product(builder, extents_of(builder->arena, deferrer->swept))->max;
    return exp2(fmin(ceil(log2(count)), MOST_BITS));
}

static const Expr *defer_exponential(Deferrer *deferrer, const Expr *exponent) {
    Builder *builder = deferrer->builder;
    const Expr *const *sides = exponent->operands.items;
    if (exponent->op != OP_SUBTRACT || sides[0] != deferrer->maximum->term || expr_uses_any(sides[1], deferrer->swept))
        return NULL;
    deferrer->exponentials++;
    const Expr *shift = shift_of(builder, deferrer->maximum->target);
    const Expr *correction = expr_binary(builder, OP_MULTIPLY, exp_of_difference(builder, shift, sides[1]),
                                         expr_real(builder, shift->dtype, count_bound(deferrer)));
    deferrer->factor = expr_binary(builder, OP_MULTIPLY, deferrer->factor, correction);
    return expr_binary(builder, OP_MULTIPLY, exp_of_difference(builder, sides[0], shift),
                       expr_real(builder, shift->dtype, 1 / count_bound(deferrer)));
}

/* Returns what stays in the term, or NULL. No factor leaves a rounding or a choice: `where(mask, softmax(x), 0)` is
 * how a program hides the NaN of an empty row. */
static const Expr *defer(Deferrer *deferrer, const Expr *x) {
    Builder *builder = deferrer->builder;
    const Expr *const *operands = x->operands.items;
    if (!reads_unfinished(deferrer->web, x, deferrer->unfinished))
        return x;
    if (!expr_uses_any(x, deferrer->swept)) {
        deferrer->factor = expr_binary(builder, OP_MULTIPLY, deferrer->factor, x);
        return expr_real(builder, x->dtype, 1);
    }
    if (x->op == OP_EXP)
        return defer_exponential(deferrer, operands[0]);
    if (x->op == OP_DIVIDE && !expr_uses_any(operands[1], deferrer->swept)) {
        deferrer->factor = expr_binary(builder, OP_DIVIDE, deferrer->factor, operands[1]);
        return defer(deferrer, operands[0]);
    }
    const Expr *left = x->op == OP_MULTIPLY ? defer(deferrer, operands[0]) : NULL;
    const Expr *right = left ? defer(deferrer, operands[1]) : NULL;
    return right ? expr_binary(builder, OP_MULTIPLY, left, right) : NULL;
}

bool defer_factors(const Web *web, const Outlet *sum, const Outlet *maximum, const Map *unfinished,
                   Deferral *deferral) {
    Builder *builder = web->block->builder;
    if (sum->reducer != OP_ADD || sum->term->dtype != maximum->term->dtype)
        return false;
    Deferrer deferrer = {web,
                         builder,
                         maximum,
                         unfinished,
                         exprs_without(builder->arena, web->points, sum->kept),
                         .factor = expr_real(builder, sum->term->dtype, 1)};
    deferral->term = defer(&deferrer, sum->term);
    deferral->factor = deferrer.factor;
    return deferral->term && deferrer.exponentials == 1;
}
