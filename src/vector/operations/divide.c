/* Integer division that rounds down. No processor divides vectors of integers, so those multiply or go through f64. */
#include "vector/operations/operations.h"

#include "scalar/scalar.h"

static bool is_positive_constant(const Value *x) {
    return is_uniform_constant(x) && x->numbers[0] > 0;
}

static bool is_power_of_two(const Value *x) {
    return is_positive_constant(x) && !(x->numbers[0] & (x->numbers[0] - 1));
}

static Value *result_of(VectorBuilder *code, Op op, Value *left, Value *right, Value *quotient) {
    if (op == OP_FLOOR_DIVIDE)
        return quotient;
    return build_binary(code, V_SUBTRACT, left, build_binary(code, V_MULTIPLY, quotient, right));
}

static Value *by_power_of_two(VectorBuilder *code, Op op, VectorOp shift, Value *left, const Value *right) {
    if (op == OP_MODULO)
        return build_with_integer(code, V_AND, left, right->numbers[0] - 1);
    return build_with_integer(code, shift, left, __builtin_ctzll((uint64_t)right->numbers[0]));
}

static Value *lane_by_lane(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right) {
    Value *results[MOST_LANES];
    int64_t numbers[MOST_LANES];
    bool are_constant = left->op == V_CONSTANT && right->op == V_CONSTANT;
    for (int lane = 0; lane < left->type.lanes; lane++) {
        Value *x = build_extract(code, left, lane), *y = build_extract(code, right, lane);
        if (!are_constant) {
            results[lane] = divide_integers(code, op, dtype, x, y);
            continue;
        }
        Scalar dividend = scalar_cast((Scalar){.integer = x->numbers[0]}, DTYPE_I64, dtype);
        Scalar divisor = scalar_cast((Scalar){.integer = y->numbers[0]}, DTYPE_I64, dtype);
        numbers[lane] = scalar_apply(op, dtype, dividend, divisor).integer;
    }
    return are_constant ? build_constant(code, left->type, numbers) : build_pack(code, left->type.lanes, results);
}

/* Multiplies by 2^shift / divisor, rounded up. Returns NULL if no shift is both exact and small enough for 32 bits. */
static Value *by_reciprocal(VectorBuilder *code, Value *left, int64_t most, int64_t divisor) {
    for (int shift = 0; shift < 32; shift++) {
        int64_t power = (int64_t)1 << shift, factor = (power + divisor - 1) / divisor;
        if ((factor * divisor - power) * most < power && factor * most <= UINT32_MAX)
            return build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, build_with_integer(code, V_MULTIPLY, left, factor),
                                      shift);
    }
    return NULL;
}

Value *divide_naturals(VectorBuilder *code, Op op, Value *left, int64_t most, Value *right) {
    if (is_power_of_two(right))
        return by_power_of_two(code, op, V_SHIFT_RIGHT_UNSIGNED, left, right);
    if (left->type.lanes == 1)
        return result_of(code, op, left, right, build_exact(code, V_QUOTIENT_UNSIGNED, left, right));
    bool may_multiply = left->type.dtype == DTYPE_I32 && is_positive_constant(right);
    Value *quotient = may_multiply ? by_reciprocal(code, left, most, right->numbers[0]) : NULL;
    if (quotient)
        return result_of(code, op, left, right, quotient);
    return divide_integers(code, op, left->type.dtype, left, right);
}

/* The divisor is neither 0 nor -1. */
static Value *safe_quotient(VectorBuilder *code, DType dtype, Value *left, Value *right) {
    if (left->type.lanes > 1) {
        Value *dividend = apply_cast(code, left, dtype, DTYPE_F64);
        Value *ratio = build_binary(code, V_DIVIDE, dividend, apply_cast(code, right, dtype, DTYPE_F64));
        ratio = build_unary(code, V_FLOOR, ratio);
        return dtype == DTYPE_U32 ? apply_cast(code, ratio, DTYPE_F64, dtype) : build_convert(code, ratio, DTYPE_I32);
    }
    if (dtype_class(dtype) == CLASS_UNSIGNED)
        return build_binary(code, V_QUOTIENT_UNSIGNED, left, right);
    if (is_positive_constant(right)) { /* For a negative x, x // n is ~(~x // n). */
        Value *signs = build_with_integer(code, V_SHIFT_RIGHT, left, 8 * dtype_bytes(left->type.dtype) - 1);
        Value *natural = build_binary(code, V_XOR, left, signs);
        return build_binary(code, V_XOR, build_exact(code, V_QUOTIENT_UNSIGNED, natural, right), signs);
    }
    Value *quotient = build_binary(code, V_QUOTIENT, left, right);
    Value *is_inexact = build_with_integer(code, V_NOT_EQUAL, result_of(code, OP_MODULO, left, right, quotient), 0);
    Value *is_negative = build_with_integer(code, V_LESS, build_binary(code, V_XOR, left, right), 0);
    Value *lower = build_with_integer(code, V_SUBTRACT, quotient, 1);
    return build_select(code, build_both(code, is_inexact, is_negative), lower, quotient);
}

Value *divide_integers(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right) {
    bool is_signed = dtype_class(dtype) == CLASS_SIGNED;
    if (is_power_of_two(right))
        return by_power_of_two(code, op, is_signed ? V_SHIFT_RIGHT : V_SHIFT_RIGHT_UNSIGNED, left, right);
    if ((left->op == V_CONSTANT && right->op == V_CONSTANT) || (left->type.lanes > 1 && left->type.dtype == DTYPE_I64))
        return lane_by_lane(code, op, dtype, left, right);
    Value *zero = build_integer(code, left->type, 0), *one = build_integer(code, left->type, 1);
    Value *is_zero = build_binary(code, V_EQUAL, right, zero);
    Value *negates =
        is_signed ? build_with_integer(code, V_EQUAL, right, -1) : build_integer(code, is_zero->type, false);
    Value *divisor = build_select(code, build_binary(code, V_OR, is_zero, negates), one, right);
    Value *quotient = safe_quotient(code, dtype, left, divisor);
    if (op == OP_MODULO)
        return result_of(code, op, left, divisor, quotient);
    quotient = build_select(code, negates, apply_operation(code, OP_NEGATE, dtype, left, NULL), quotient);
    return build_select(code, is_zero, zero, quotient);
}
