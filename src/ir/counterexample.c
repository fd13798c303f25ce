#include "ir/counterexample.h"

#include "ir/index.h"
#include "scalar/scalar.h"

enum { MOST_VARIABLES = 32, MOST_STEPS = 4096 };

typedef struct {
    Exprs variables; /* Each comes after those in its extent. */
    int64_t values[MOST_VARIABLES];
    int steps;       /* Bounds the work on expressions that share many parts. */
    bool is_unknown; /* Something could not be evaluated exactly. */
} Point;

static void add_variables(Arena *arena, const Expr *x, Exprs *variables) {
    FOR_EACH (variable, x->variables) {
        if (exprs_find(*variables, *variable) >= 0)
            continue;
        if ((*variable)->extent)
            add_variables(arena, (*variable)->extent, variables);
        PUSH(arena, variables, *variable);
    }
}

static int64_t value_at(Point *point, const Expr *x);

/* Data may have any value, so every load gives zero. */
static int64_t operation_at(Point *point, const Expr *x) {
    const Expr **operands = x->operands.items;
    int64_t sum = x->value.integer;
    switch (x->op) {
    case OP_LOAD:
    case OP_UNDEFINED:
        return 0;
    case OP_VARIABLE:
        return point->values[exprs_find(point->variables, x)];
    case OP_CONSTANT:
    case OP_AFFINE:
        for (int n = 0; n < x->operands.count; n++) {
            int64_t term;
            point->is_unknown |= __builtin_mul_overflow(x->coefficients[n], value_at(point, operands[n]), &term);
            point->is_unknown |= __builtin_add_overflow(sum, term, &sum);
        }
        return sum;
    case OP_NONNEGATIVE:
        return value_at(point, operands[0]) >= 0;
    case OP_SELECT:
        return value_at(point, operands[value_at(point, operands[0]) ? 1 : 2]);
    case OP_CAST:
        return scalar_cast((Scalar){.integer = value_at(point, operands[0])}, operands[0]->dtype, x->dtype).integer;
    case OP_BITCAST:
        point->is_unknown = true;
        return 0;
    default: {
        Scalar left = {.integer = value_at(point, operands[0])};
        Scalar right = {.integer = x->operands.count > 1 ? value_at(point, operands[1]) : 0};
        return scalar_apply(x->op, operands[0]->dtype, left, right).integer;
    }
    }
}

/* Values stay within 32 bits, so that no product of two wraps. */
static int64_t value_at(Point *point, const Expr *x) {
    point->is_unknown |= dtype_is_float(x->dtype) || ++point->steps > MOST_STEPS;
    int64_t value = point->is_unknown ? 0 : operation_at(point, x);
    point->is_unknown |= value < -INT32_MAX || value > INT32_MAX;
    return point->is_unknown ? 0 : value;
}

/* The variables whose bit is set in `ends` take their last value, and the others their first. */
static bool fails_at(Point *point, uint64_t ends, const Expr *assumption, const Expr *claim) {
    point->is_unknown = false;
    for (int n = 0; n < point->variables.count; n++) {
        const Expr *variable = point->variables.items[n];
        int64_t extent = variable->extent ? value_at(point, variable->extent) : 0;
        if (variable->extent && extent < 1)
            return false;
        if (variable->extent)
            point->values[n] = ends >> n & 1 ? extent - 1 : 0;
        else
            point->values[n] = variable->min > -INDEX_UNBOUNDED ? variable->min : variable->max < 0 ? variable->max : 0;
    }
    return value_at(point, assumption) && !value_at(point, claim) && !point->is_unknown;
}

bool has_counterexample(Arena *arena, const Expr *assumption, const Expr *claim) {
    LOCAL_ARENA(scratch, arena);
    Point point = {0};
    add_variables(scratch, assumption, &point.variables);
    add_variables(scratch, claim, &point.variables);
    if (point.variables.count > MOST_VARIABLES)
        return false;
    if (fails_at(&point, 0, assumption, claim) || fails_at(&point, UINT64_MAX, assumption, claim))
        return true;
    for (uint64_t bit = 1; bit >> point.variables.count == 0; bit *= 2)
        if (fails_at(&point, bit, assumption, claim) || fails_at(&point, ~bit, assumption, claim))
            return true;
    return false;
}
