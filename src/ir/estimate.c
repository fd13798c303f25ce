#include "ir/estimate.h"

#include "ir/rewrite.h"
#include "scalar/scalar.h"

#include <math.h>

enum { TYPICAL_RANGE = 32 };

double typical_value(const Expr *x) {
    if (x->op == OP_CONSTANT && x->min == x->value.integer)
        return (double)x->min;
    double value = x->op == OP_VARIABLE ? (double)x->typical : TYPICAL_UNKNOWN;
    if (x->op == OP_CONSTANT || x->op == OP_AFFINE) {
        value = (double)x->value.integer;
        for (int n = 0; n < x->operands.count; n++)
            value += (double)x->coefficients[n] * typical_value(x->operands.items[n]);
        if (x->has_load && value == 0) /* As starts[i + 1] - starts[i]: the two unknowns are not really equal. */
            value = TYPICAL_RANGE;
    } else if (x->extent) {
        value = floor(typical_value(x->extent) / 2);
    } else if (op_info[x->op].arity == 2) {
        Scalar left = {.real = typical_value(x->operands.items[0])},
               right = {.real = typical_value(x->operands.items[1])};
        value = scalar_apply(x->op, DTYPE_F64, left, right).real;
    }
    return fmin(fmax(value, (double)x->min), (double)x->max);
}

double typical_volume(Exprs shape) {
    double volume = 1;
    FOR_EACH (extent, shape)
        volume *= fmax(typical_value(*extent), 0);
    return volume;
}

double typical_points(Exprs variables) {
    double points = 1;
    FOR_EACH (variable, variables)
        points *= fmax(typical_value((*variable)->extent), 0);
    return points;
}

/* The value of an index at one of a fixed, scattered sequence of points. */
static int64_t sample(const Expr *x, int point) {
    if (x->extent) {
        uint64_t hash = (uint64_t)(point + 1) * (uint64_t)(point + 7) * 0x9E3779B97F4A7C15U;
        return (int64_t)((hash >> 33) % (uint64_t)fmax(1, typical_value(x->extent)));
    }
    if (op_info[x->op].arity == 2) {
        Scalar left = {.integer = sample(x->operands.items[0], point)},
               right = {.integer = sample(x->operands.items[1], point + 1000)};
        return scalar_apply(x->op, DTYPE_I64, left, right).integer;
    }
    if (x->op != OP_AFFINE)
        return (int64_t)typical_value(x);
    int64_t sum = x->value.integer;
    for (int n = 0; n < x->operands.count; n++)
        sum += x->coefficients[n] * sample(x->operands.items[n], point + 100 * n);
    return sum;
}

double typical_share(const Expr *condition) {
    enum { POINTS = 64 };
    bool is_ordering = condition->op == OP_NONNEGATIVE;
    if (!is_ordering && (condition->op != OP_EQUAL || condition->operands.items[0]->dtype != DTYPE_INDEX))
        return 1;
    int held = 1;
    for (int point = 0; point < POINTS; point++) {
        int64_t value = sample(condition->operands.items[0], point);
        held += is_ordering ? value >= 0 : value == 0;
    }
    return held / (POINTS + 1.0);
}

double typical_cost(Arena *arena, const Expr *x) {
    double cost = 0;
    Exprs parts = expr_parts(arena, x);
    FOR_EACH (part, parts)
        cost += (*part)->dtype == DTYPE_INDEX ? 0 : op_info[(*part)->op].cost;
    return cost;
}
