#include "ir/evaluate.h"

#include "image/formula.h"
#include "scalar/scalar.h"

#include <assert.h>

static Scalar evaluate_sum(const Expr *x, const Environment *environment) {
    uint64_t sum = (uint64_t)x->value.integer;
    for (int n = 0; n < x->operands.count; n++)
        sum += (uint64_t)x->coefficients[n] * (uint64_t)evaluate(x->operands.items[n], environment).integer;
    return (Scalar){.integer = (int64_t)sum};
}

Scalar evaluate(const Expr *x, const Environment *environment) {
    const Expr *const *operands = x->operands.items;
    switch (x->op) {
    case OP_CONSTANT:
    case OP_UNDEFINED:
        return x->value;
    case OP_VARIABLE:
        assert(x->slot >= 0);
        return (Scalar){.integer = environment->slots[x->slot]};
    case OP_LOAD:
        assert(x->operands.count == 0);
        return environment->load(x->tensor, environment->data);
    case OP_AFFINE:
        return evaluate_sum(x, environment);
    case OP_SELECT:
        return evaluate(operands[evaluate(operands[0], environment).integer ? 1 : 2], environment);
    case OP_CAST:
        return scalar_cast(evaluate(operands[0], environment), operands[0]->dtype, x->dtype);
    case OP_BITCAST:
        return scalar_bitcast(evaluate(operands[0], environment), operands[0]->dtype, x->dtype);
    default: {
        Scalar left = evaluate(operands[0], environment);
        Scalar right = x->operands.count > 1 ? evaluate(operands[1], environment) : left;
        return scalar_apply(x->op, operands[0]->dtype, left, right);
    }
    }
}

void format_check(char *message, size_t size, const Node *check, const Environment *environment) {
    int64_t values[check->shown.count + 1];
    for (int n = 0; n < check->shown.count; n++)
        values[n] = evaluate(check->shown.items[n], environment).integer;
    fill_message(message, size, check->message, values, check->shown.count);
}
