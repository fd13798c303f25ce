#include "ir/estimate.h"

#include "ir/rewrite.h"
#include "ir/scalar.h"

#include <math.h>

/* A run-time size is a leading axis, such as a batch or a number of boxes: larger than a window, smaller than most
 * tensors. */
enum { TYPICAL_SIZE = 1024 };

double typical_value(const Expr *x) {
    double value = TYPICAL_SIZE;
    if (x->op == OP_CONSTANT || x->op == OP_AFFINE) {
        value = (double)x->value.integer;
        for (int n = 0; n < x->operands.count; n++)
            value += (double)x->coefficients[n] * typical_value(x->operands.items[n]);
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

double typical_cost(Arena *arena, const Expr *x) {
    double cost = 0;
    Exprs parts = expr_parts(arena, x);
    FOR_EACH (part, parts)
        cost += (*part)->dtype == DTYPE_INDEX ? 0 : op_info[(*part)->op].cost;
    return cost;
}
