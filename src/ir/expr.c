#include "ir/expr.h"

#include "ir/graph.h"
#include "ir/index.h"
#include "ir/intern.h"
#include "ir/product.h"
#include "scalar/scalar.h"

#include <assert.h>
#include <math.h>

/* Questions. */

bool expr_is_constant(const Expr *x) {
    return x->op == OP_CONSTANT;
}

bool expr_is(const Expr *x, int64_t value) {
    return expr_is_constant(x) &&
           (dtype_is_float(x->dtype) ? x->value.real == (double)value : x->value.integer == value);
}

int exprs_find(Exprs list, const Expr *x) {
    for (int n = 0; n < list.count; n++)
        if (list.items[n] == x)
            return n;
    return -1;
}

bool exprs_equal(Exprs first, Exprs second) {
    bool equal = first.count == second.count;
    for (int n = 0; equal && n < first.count; n++)
        equal = first.items[n] == second.items[n];
    return equal;
}

bool expr_uses(const Expr *x, const Expr *variable) {
    return exprs_find(x->variables, variable) >= 0;
}

bool exprs_use(Exprs list, const Expr *variable) {
    FOR_EACH (x, list)
        if (expr_uses(*x, variable))
            return true;
    return false;
}

bool expr_uses_any(const Expr *x, Exprs variables) {
    FOR_EACH (variable, variables)
        if (expr_uses(x, *variable))
            return true;
    return false;
}

Exprs exprs_copy(Arena *arena, Exprs list) {
    if (!list.count)
        return (Exprs){0};
    return (Exprs){arena_copy(arena, list.items, (size_t)list.count * sizeof(const Expr *)), list.count, list.count};
}

Exprs exprs_without(Arena *arena, Exprs list, Exprs removed) {
    Exprs kept = {0};
    FOR_EACH (x, list)
        if (exprs_find(removed, *x) < 0)
            PUSH(arena, &kept, *x);
    return kept;
}

Exprs exprs_join(Arena *arena, Exprs first, Exprs second) {
    int count = first.count + second.count;
    if (!count)
        return (Exprs){0};
    Exprs both = {NEW_ARRAY(arena, const Expr *, count), 0, count};
    FOR_EACH (x, first)
        both.items[both.count++] = *x;
    FOR_EACH (x, second)
        both.items[both.count++] = *x;
    return both;
}

Exprs exprs_prepend(Arena *arena, const Expr *first, Exprs rest) {
    return exprs_join(arena, (Exprs){&first, 1, 1}, rest);
}

/* Leaves. */

const Expr *expr_constant(Builder *builder, DType dtype, Scalar value) {
    return intern(builder, (Expr){.op = OP_CONSTANT, .dtype = dtype, .value = value});
}

const Expr *expr_real(Builder *builder, DType dtype, double value) {
    return expr_constant(builder, dtype, scalar_cast((Scalar){.real = value}, DTYPE_F64, dtype));
}

const Expr *expr_integer(Builder *builder, DType dtype, int64_t value) {
    return expr_constant(builder, dtype, scalar_cast((Scalar){.integer = value}, DTYPE_I64, dtype));
}

const Expr *expr_bool(Builder *builder, bool value) {
    return expr_constant(builder, DTYPE_BOOL, (Scalar){.integer = value});
}

const Expr *expr_identity(Builder *builder, Op reducer, DType dtype) {
    return expr_constant(builder, dtype, scalar_identity(reducer, dtype));
}

const Expr *expr_undefined(Builder *builder, DType dtype) {
    return intern_operation(builder, OP_UNDEFINED, dtype, 0, NULL);
}

static const Expr *read_literal(Builder *builder, const Tensor *tensor, const Expr *const *subscripts) {
    int64_t position = 0;
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        const Expr *subscript = subscripts[axis], *extent = tensor->shape.items[axis];
        if (!expr_is_constant(subscript) || subscript->min < 0 || subscript->min >= extent->min)
            return NULL;
        position = position * extent->min + subscript->min;
    }
    return expr_constant(builder, tensor->dtype, scalar_read(tensor->data, position, tensor->dtype));
}

const Expr *expr_load(Builder *builder, Tensor *tensor, const Expr *const *subscripts) {
    const Expr *known = tensor->data ? read_literal(builder, tensor, subscripts) : NULL;
    Exprs operands = {(const Expr **)subscripts, tensor->shape.count, tensor->shape.count};
    return known
               ? known
               : intern(builder, (Expr){.op = OP_LOAD, .dtype = tensor->dtype, .tensor = tensor, .operands = operands});
}

/* Casts. */

static bool holds_every_value(DType to, DType from) {
    if (from == DTYPE_BOOL)
        return true;
    if (dtype_is_float(from) != dtype_is_float(to) || to == DTYPE_BOOL)
        return false;
    if (dtype_class(from) == dtype_class(to) && !dtype_is_float(from))
        return dtype_bytes(to) >= dtype_bytes(from);
    return dtype_bytes(to) > dtype_bytes(from) && dtype_class(to) != CLASS_UNSIGNED;
}

/* Whether `x` is masked to a range that both i8 and u8 hold, as a 4-bit weight is by `w & 15`. */
static bool is_small_field(const Expr *x) {
    const Expr *mask = x->op == OP_AND ? x->operands.items[1] : x;
    return x->op == OP_AND && expr_is_constant(mask) && mask->value.integer >= 0 && mask->value.integer <= INT8_MAX;
}

const Expr *expr_cast(Builder *builder, const Expr *x, DType dtype) {
    const Expr **operands = x->operands.items;
    if (x->dtype == dtype)
        return x;
    if (expr_is_constant(x))
        return expr_constant(builder, dtype, scalar_cast(x->value, x->dtype, dtype));
    if (x->op == OP_UNDEFINED)
        return expr_undefined(builder, dtype);
    if (x->op == OP_CAST && holds_every_value(x->dtype, operands[0]->dtype))
        return expr_cast(builder, operands[0], dtype);
    if (x->op == OP_CAST && dtype_is_byte(x->dtype) && is_small_field(operands[0]))
        return expr_cast(builder, operands[0], dtype);
    if (x->op == OP_SELECT && expr_is_constant(operands[2]) && (dtype_is_half(x->dtype) || dtype == DTYPE_INDEX))
        return expr_select(builder, operands[0], expr_cast(builder, operands[1], dtype),
                           expr_cast(builder, operands[2], dtype));
    return intern_operation(builder, OP_CAST, dtype, 1, &x);
}

const Expr *expr_bitcast(Builder *builder, const Expr *x, DType dtype) {
    assert(dtype_bytes(x->dtype) == dtype_bytes(dtype));
    if (x->dtype == dtype)
        return x;
    if (expr_is_constant(x) && !dtype_is_float(dtype)) /* A NaN's payload would not survive as a constant. */
        return expr_constant(builder, dtype, scalar_bitcast(x->value, x->dtype, dtype));
    return intern_operation(builder, OP_BITCAST, dtype, 1, &x);
}

/* Choices. */

const Expr *expr_select(Builder *builder, const Expr *condition, const Expr *chosen, const Expr *otherwise) {
    assert(condition->dtype == DTYPE_BOOL && chosen->dtype == otherwise->dtype);
    if (expr_is_constant(condition))
        return condition->value.integer ? chosen : otherwise;
    if (chosen == otherwise || otherwise->op == OP_UNDEFINED)
        return chosen;
    if (chosen->op == OP_UNDEFINED)
        return otherwise;
    if (condition->op == OP_NOT)
        return expr_select(builder, condition->operands.items[0], otherwise, chosen);
    const Expr **inner = chosen->operands.items;
    if (chosen->op == OP_SELECT && inner[0] == condition)
        return expr_select(builder, condition, inner[1], otherwise);
    if (chosen->op == OP_SELECT && inner[2] == otherwise)
        return expr_select(builder, expr_and(builder, condition, inner[0]), inner[1], otherwise);
    if (otherwise->op == OP_SELECT && otherwise->operands.items[0] == condition)
        return expr_select(builder, condition, chosen, otherwise->operands.items[2]);
    if (chosen->dtype == DTYPE_BOOL)
        return expr_or(builder, expr_and(builder, condition, chosen),
                       expr_and(builder, expr_not(builder, condition), otherwise));
    return intern_operation(builder, OP_SELECT, chosen->dtype, 3, (const Expr *[]){condition, chosen, otherwise});
}

const Expr *expr_and(Builder *builder, const Expr *left, const Expr *right) {
    return expr_binary(builder, OP_AND, left, right);
}

const Expr *expr_or(Builder *builder, const Expr *left, const Expr *right) {
    return expr_binary(builder, OP_OR, left, right);
}

const Expr *expr_not(Builder *builder, const Expr *x) {
    return expr_unary(builder, OP_NOT, x);
}

/* Operations. */

const Expr *expr_unary(Builder *builder, Op op, const Expr *x) {
    if (op == OP_NONNEGATIVE)
        return index_nonnegative(builder, x);
    if (x->dtype == DTYPE_INDEX && (op == OP_NEGATE || op == OP_ABS)) {
        const Expr *negated = index_scale(builder, x, -1);
        return op == OP_NEGATE ? negated : index_max(builder, x, negated);
    }
    const Expr *index = x->op == OP_CAST && x->dtype == DTYPE_I64 ? x->operands.items[0] : NULL;
    if (op == OP_ABS && index && index->dtype == DTYPE_INDEX && index->min > -INDEX_UNBOUNDED)
        return expr_cast(builder, expr_unary(builder, op, index), DTYPE_I64); /* So abs(i - j) < 3 is a guard. */
    if (op == OP_DETACH && !(x->has_load && dtype_is_float(x->dtype)))
        return x;
    if (expr_is_constant(x) && !(op_info[op].flags & OP_APPROXIMATE))
        return expr_constant(builder, x->dtype, scalar_apply(op, x->dtype, x->value, x->value));
    if (x->op == op && (op == OP_NEGATE || op == OP_NOT))
        return x->operands.items[0];
    if (op == OP_NOT && x->op == OP_NONNEGATIVE)
        return index_less(builder, x->operands.items[0], index_constant(builder, 0));
    return intern_operation(builder, op, x->dtype, 1, &x);
}

static const Expr *index_binary(Builder *builder, Op op, const Expr *left, const Expr *right) {
    switch (op) {
    case OP_ADD:
        return index_add(builder, left, right);
    case OP_SUBTRACT:
        return index_subtract(builder, left, right);
    case OP_MULTIPLY:
        return index_multiply(builder, left, right);
    case OP_MINIMUM:
        return index_min(builder, left, right);
    case OP_MAXIMUM:
        return index_max(builder, left, right);
    case OP_LESS:
        return index_less(builder, left, right);
    case OP_LESS_EQUAL:
        return index_nonnegative(builder, index_subtract(builder, right, left));
    case OP_EQUAL:
        return index_equal(builder, left, right);
    case OP_NOT_EQUAL:
        return expr_not(builder, index_equal(builder, left, right));
    case OP_FLOOR_DIVIDE:
    case OP_MODULO:
        if (expr_is_constant(right))
            return (op == OP_MODULO ? index_modulo : index_divide)(builder, left, right->value.integer);
        return index_divide_by(builder, op, left, right);
    default:
        return NULL;
    }
}

/* Returns the i64 value `x` as an index, if `x` is small enough that one more operation cannot wrap. Otherwise NULL. */
static const Expr *as_known_index(Builder *builder, const Expr *x) {
    bool is_index = expr_is_constant(x) || (x->op == OP_CAST && x->operands.items[0]->dtype == DTYPE_INDEX);
    return is_index ? expr_cast(builder, x, DTYPE_INDEX) : NULL;
}

static double magnitude(const Expr *x) {
    return fmax((double)x->max, -(double)x->min);
}

static const double far_out = (double)INDEX_UNBOUNDED / 4;

/* Integers wrap, and indices may not. A constant that is larger than any size looks like hashing. */
static bool cannot_wrap(Op op, const Expr *left, const Expr *right) {
    const Expr *operands[] = {left, right};
    for (int n = 0; n < COUNT_OF(operands); n++)
        if (magnitude(operands[n]) > (expr_is_constant(operands[n]) ? INT32_MAX : far_out))
            return false;
    return op != OP_MULTIPLY || magnitude(left) * magnitude(right) < (double)INDEX_UNBOUNDED;
}

/* min(n, 2**63 - 1) is n, and n < 2**63 - 1 is true: bounds that do not meet settle an ordering. */
static const Expr *ordered_by_bounds(Builder *builder, Op op, const Expr *left, const Expr *right) {
    bool is_less = left->max<right->min, is_greater = left->min> right->max;
    if (!is_less && !is_greater)
        return NULL;
    if (op == OP_MINIMUM || op == OP_MAXIMUM)
        return is_less == (op == OP_MINIMUM) ? left : right;
    return op_info[op].flags & OP_COMPARES ? expr_bool(builder, op == OP_NOT_EQUAL || (op != OP_EQUAL && is_less))
                                           : NULL;
}

/* Arithmetic on indices that are used as values stays index arithmetic, so `arange(n) < 3` is a guard like `i < 3`. */
static const Expr *through_indices(Builder *builder, Op op, const Expr *left, const Expr *right) {
    const Expr *first = as_known_index(builder, left), *second = as_known_index(builder, right);
    if (!first || !second)
        return NULL;
    const Expr *result = cannot_wrap(op, first, second) ? index_binary(builder, op, first, second)
                                                        : ordered_by_bounds(builder, op, first, second);
    return result && result->dtype == DTYPE_INDEX ? expr_cast(builder, result, DTYPE_I64) : result;
}

static bool has_exact_reciprocal(double value) {
    int exponent;
    return fabs(frexp(value, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
}

/* Whether the mask keeps all of a byte that was shifted down, as 15 does for the upper of two 4-bit weights. */
static bool keeps_shifted_byte(const Expr *x, int64_t mask) {
    if (x->op != OP_SHIFT_RIGHT || dtype_bytes(x->dtype) == 1)
        return false;
    const Expr *wide = x->operands.items[0], *count = x->operands.items[1];
    return wide->op == OP_CAST && wide->operands.items[0]->dtype == DTYPE_U8 && expr_is_constant(count) &&
           count->value.integer >= 0 && count->value.integer < 8 && !(UINT8_MAX >> count->value.integer & ~mask);
}

static const Expr *with_constant(Builder *builder, Op op, const Expr *x, const Expr *constant) {
    bool exact = !dtype_is_float(x->dtype);
    if (expr_is(constant, 0)) {
        if (op == OP_ADD || op == OP_SUBTRACT || op == OP_OR || op == OP_XOR || op == OP_SHIFT_LEFT ||
            op == OP_SHIFT_RIGHT)
            return x;
        if (op == OP_AND || (op == OP_MULTIPLY && exact))
            return constant;
    }
    if (expr_is(constant, 1)) {
        if (op == OP_MULTIPLY || (op == OP_FLOOR_DIVIDE && exact) || (op == OP_AND && x->dtype == DTYPE_BOOL))
            return x;
        if (op == OP_OR && x->dtype == DTYPE_BOOL)
            return constant;
    }
    if (op == OP_AND && keeps_shifted_byte(x, constant->value.integer))
        return x;
    if (op == OP_MULTIPLY && expr_is(constant, -1))
        return expr_unary(builder, OP_NEGATE, x);
    if (op == OP_DIVIDE && has_exact_reciprocal(constant->value.real))
        return expr_binary(builder, OP_MULTIPLY, x, expr_real(builder, x->dtype, 1 / constant->value.real));
    return NULL;
}

/* Moves negations outwards, where they cancel or become subtractions. */
static const Expr *without_negation(Builder *builder, Op op, const Expr *left, const Expr *right) {
    if (right->op == OP_NEGATE && (op == OP_ADD || op == OP_SUBTRACT))
        return expr_binary(builder, op == OP_ADD ? OP_SUBTRACT : OP_ADD, left, right->operands.items[0]);
    if (left->op == OP_NEGATE && op == OP_ADD)
        return expr_binary(builder, OP_SUBTRACT, right, left->operands.items[0]);
    if (op != OP_MULTIPLY || (left->op != OP_NEGATE && right->op != OP_NEGATE))
        return NULL;
    const Expr *negated = left->op == OP_NEGATE ? left : right, *other = negated == left ? right : left;
    return expr_unary(builder, OP_NEGATE, expr_binary(builder, op, negated->operands.items[0], other));
}

static bool is_operand_of_chain(const Expr *x, const Expr *chain, Op op, int depth) {
    return x == chain || (chain->op == op && depth > 0 &&
                          (is_operand_of_chain(x, chain->operands.items[0], op, depth - 1) ||
                           is_operand_of_chain(x, chain->operands.items[1], op, depth - 1)));
}

static const Expr *simplify_binary(Builder *builder, Op op, const Expr *left, const Expr *right) {
    enum { CHAIN_DEPTH = 6 };
    const Expr *simpler = NULL;
    if (left->dtype == DTYPE_INDEX)
        return index_binary(builder, op, left, right);
    if (left->dtype == DTYPE_I64 && (simpler = through_indices(builder, op, left, right)))
        return simpler;
    if (expr_is_constant(right) && (simpler = with_constant(builder, op, left, right)))
        return simpler;
    if (op != OP_AND && op != OP_OR)
        return without_negation(builder, op, left, right);
    if (is_operand_of_chain(right, left, op, CHAIN_DEPTH))
        return left;
    return is_operand_of_chain(left, right, op, CHAIN_DEPTH) ? right : NULL;
}

const Expr *expr_binary(Builder *builder, Op op, const Expr *left, const Expr *right) {
    assert(left->dtype == right->dtype);
    unsigned flags = op_info[op].flags;
    DType dtype = flags & OP_COMPARES ? DTYPE_BOOL : left->dtype;
    if (expr_is_constant(left) && expr_is_constant(right) && !(flags & OP_APPROXIMATE && dtype_is_float(dtype)))
        return expr_constant(builder, dtype, scalar_apply(op, left->dtype, left->value, right->value));
    if (flags & OP_COMMUTES && !expr_is_constant(right) && (expr_is_constant(left) || left->id > right->id))
        return expr_binary(builder, op, right, left);
    const Expr *simpler = simplify_binary(builder, op, left, right);
    return simpler ? simpler : intern_operation(builder, op, dtype, 2, (const Expr *[]){left, right});
}

const Expr *expr_rebuild(Builder *builder, const Expr *x, const Expr *const *operands) {
    switch (x->op) {
    case OP_LOAD:
        return expr_load(builder, x->tensor, operands);
    case OP_AFFINE:
        return index_sum(builder, x->value.integer, x->operands.count, operands, x->coefficients);
    case OP_CAST:
        return expr_cast(builder, operands[0], x->dtype);
    case OP_BITCAST:
        return expr_bitcast(builder, operands[0], x->dtype);
    case OP_SELECT:
        return expr_select(builder, operands[0], operands[1], operands[2]);
    default:
        if (x->operands.count == 0)
            return x;
        return x->operands.count == 1 ? expr_unary(builder, x->op, operands[0])
                                      : expr_binary(builder, x->op, operands[0], operands[1]);
    }
}

const Expr *expr_all(Builder *builder, Exprs conditions) {
    const Expr *all = expr_bool(builder, true);
    FOR_EACH (condition, conditions)
        all = expr_and(builder, all, *condition);
    return all;
}

const Expr *expr_is_nan(Builder *builder, const Expr *x) {
    return expr_binary(builder, OP_NOT_EQUAL, x, x);
}
