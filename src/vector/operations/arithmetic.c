/* Arithmetic, comparisons and bitwise operations. */
#include "vector/operations/operations.h"

#include "scalar/scalar.h"

static const VectorOp direct_ops[OP_COUNT] = {
    [OP_ADD] = V_ADD,           [OP_SUBTRACT] = V_SUBTRACT,
    [OP_MULTIPLY] = V_MULTIPLY, [OP_DIVIDE] = V_DIVIDE,
    [OP_NEGATE] = V_NEGATE,     [OP_ABS] = V_ABS,
    [OP_SQRT] = V_SQRT,         [OP_FLOOR] = V_FLOOR,
    [OP_CEIL] = V_CEIL,         [OP_ROUND] = V_ROUND,
    [OP_EQUAL] = V_EQUAL,       [OP_NOT_EQUAL] = V_NOT_EQUAL,
    [OP_LESS] = V_LESS,         [OP_LESS_EQUAL] = V_LESS_EQUAL,
    [OP_AND] = V_AND,           [OP_OR] = V_OR,
    [OP_XOR] = V_XOR,
};

/* Floats. */

/* A lane of all ones is NaN, and AVX2 selects it with a single OR. */
static Value *float_extreme(VectorBuilder *code, Op op, Value *left, Value *right) {
    if (code->can.has_f32_extremes && left->type.dtype == DTYPE_F32)
        return build_binary(code, op == OP_MAXIMUM ? V_MAXIMUM : V_MINIMUM, left, right);
    Value *extreme = build_binary(code, op == OP_MAXIMUM ? V_LARGER : V_SMALLER, right, left);
    return build_select(code, build_binary(code, V_NOT_EQUAL, right, right), build_integer(code, left->type, -1),
                        extreme);
}

static Value *float_sign(VectorBuilder *code, Value *x, Value *at_zero_or_nan) {
    Value *zero = build_real(code, x->type, 0);
    Value *lower =
        build_select(code, build_binary(code, V_LESS, x, zero), build_real(code, x->type, -1), at_zero_or_nan);
    return build_select(code, build_binary(code, V_LESS, zero, x), build_real(code, x->type, 1), lower);
}

static Value *on_floats(VectorBuilder *code, Op op, Value *left, Value *right) {
    if (direct_ops[op])
        return right ? build_binary(code, direct_ops[op], left, right) : build_unary(code, direct_ops[op], left);
    switch (op) {
    case OP_MINIMUM:
    case OP_MAXIMUM:
        return float_extreme(code, op, left, right);
    case OP_SIGN:
        return float_sign(code, left, left);
    case OP_ABS_SLOPE:
        return float_sign(code, left, build_real(code, left->type, 0));
    default:
        return apply_function(code, op, left, right);
    }
}

/* Conditions. */

static Value *on_conditions(VectorBuilder *code, Op op, Value *left, Value *right) {
    if (op == OP_NOT)
        return build_not(code, left);
    if (op == OP_EQUAL)
        return build_not(code, build_binary(code, V_XOR, left, right));
    return build_binary(code, op == OP_NOT_EQUAL ? V_XOR : direct_ops[op], left, right);
}

/* Integers. */

Value *wrap_to_dtype(VectorBuilder *code, Value *x, DType dtype) {
    int unused = 32 - 8 * dtype_bytes(dtype);
    if (unused <= 0)
        return x;
    if (dtype_class(dtype) != CLASS_SIGNED)
        return build_with_integer(code, V_AND, x, UINT32_MAX >> unused);
    return build_with_integer(code, V_SHIFT_RIGHT, build_with_integer(code, V_SHIFT_LEFT, x, unused), unused);
}

static bool uses_top_bit(DType dtype) {
    return dtype == DTYPE_U32 || dtype == DTYPE_U64;
}

static Value *is_less(VectorBuilder *code, DType dtype, Value *left, Value *right) {
    return build_binary(code, uses_top_bit(dtype) ? V_BELOW : V_LESS, left, right);
}

/* A count outside the width shifts everything out. */
static Value *shifted(VectorBuilder *code, Op op, DType dtype, Value *x, Value *count) {
    int width = 8 * dtype_bytes(dtype);
    Value *is_inside = build_with_integer(code, V_BELOW, count, width);
    if (op == OP_SHIFT_RIGHT && dtype_class(dtype) == CLASS_SIGNED)
        return build_binary(code, V_SHIFT_RIGHT, x,
                            build_select(code, is_inside, count, build_integer(code, x->type, width - 1)));
    Value *result = build_binary(code, op == OP_SHIFT_LEFT ? V_SHIFT_LEFT : V_SHIFT_RIGHT_UNSIGNED, x,
                                 build_with_integer(code, V_AND, count, width - 1));
    if (op == OP_SHIFT_LEFT)
        result = wrap_to_dtype(code, result, dtype);
    return build_select(code, is_inside, result, build_integer(code, x->type, 0));
}

/* By squaring, with a trip for each bit of the exponent: for six bits, unless some lane has more. */
static Value *integer_power(VectorBuilder *code, DType dtype, Value *base, Value *exponent) {
    enum { USUAL_BITS = 6 };
    Type counter = scalar_type(DTYPE_I64);
    Value *one = build_integer(code, base->type, 1);
    Value *is_large = build_any(code, build_not(code, build_with_integer(code, V_BELOW, exponent, 1 << USUAL_BITS)));
    Value *trips = build_select(code, is_large, build_integer(code, counter, 8 * dtype_bytes(dtype)),
                                build_integer(code, counter, USUAL_BITS));
    Value *loop = open_loop(code, build_integer(code, counter, 0), trips, &(Values){0});
    Value *product = build_carry(code, loop, one), *square = build_carry(code, loop, base);
    Value *bits = build_carry(code, loop, exponent);
    Value *is_odd = build_with_integer(code, V_NOT_EQUAL, build_with_integer(code, V_AND, bits, 1), 0);
    carry_on(code, product, build_binary(code, V_MULTIPLY, product, build_select(code, is_odd, square, one)));
    carry_on(code, square, build_binary(code, V_MULTIPLY, square, square));
    carry_on(code, bits, build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, bits, 1));
    close_loop(code, loop);
    Value *power = wrap_to_dtype(code, build_exit(code, product), dtype);
    if (dtype_class(dtype) != CLASS_SIGNED)
        return power;
    Value *is_unit = build_with_integer(code, V_EQUAL, apply_operation(code, OP_ABS, dtype, base, NULL), 1);
    Value *is_fraction = build_with_integer(code, V_LESS, exponent, 0);
    is_fraction = build_both(code, is_fraction, build_not(code, is_unit));
    return build_select(code, is_fraction, build_integer(code, base->type, 0), power);
}

static Value *on_integers(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right) {
    Value *zero = build_integer(code, left->type, 0);
    bool is_signed = dtype_class(dtype) == CLASS_SIGNED;
    switch (op) {
    case OP_NEGATE:
        return wrap_to_dtype(code, build_binary(code, V_SUBTRACT, zero, left), dtype);
    case OP_NOT:
        return build_with_integer(code, V_XOR, left, is_signed ? -1 : scalar_identity(OP_AND, dtype).integer);
    case OP_ABS:
        if (!is_signed)
            return left;
        return wrap_to_dtype(code, build_binary(code, V_LARGER, left, build_binary(code, V_SUBTRACT, zero, left)),
                             dtype);
    case OP_SIGN:
        if (is_signed)
            return build_with_integer(code, V_SMALLER, build_with_integer(code, V_LARGER, left, -1), 1);
        return apply_cast(code, build_binary(code, V_NOT_EQUAL, left, zero), DTYPE_BOOL, dtype);
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
        return wrap_to_dtype(code, build_binary(code, direct_ops[op], left, right), dtype);
    case OP_FLOOR_DIVIDE:
    case OP_MODULO:
        return divide_integers(code, op, dtype, left, right);
    case OP_POWER:
        return integer_power(code, dtype, left, right);
    case OP_MINIMUM:
    case OP_MAXIMUM:
        if (!uses_top_bit(dtype))
            return build_binary(code, op == OP_MINIMUM ? V_SMALLER : V_LARGER, left, right);
        return build_select(code, is_less(code, dtype, left, right), op == OP_MINIMUM ? left : right,
                            op == OP_MINIMUM ? right : left);
    case OP_LESS:
        return is_less(code, dtype, left, right);
    case OP_LESS_EQUAL:
        return build_not(code, is_less(code, dtype, right, left));
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT:
        return shifted(code, op, dtype, left, right);
    default:
        return build_binary(code, direct_ops[op], left, right);
    }
}

Value *apply_operation(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right) {
    if (dtype_is_float(dtype))
        return on_floats(code, op, left, right);
    return dtype == DTYPE_BOOL ? on_conditions(code, op, left, right) : on_integers(code, op, dtype, left, right);
}
