/* Constants, and the operations that treat each lane alike. */
#include "vector/build.h"

#include "scalar/scalar.h"

#include <assert.h>

/* Constants. */

static int64_t wrapped(DType dtype, int64_t bits) {
    if (dtype == DTYPE_BOOL)
        return bits & 1;
    return dtype_bytes(dtype) == 4 ? (int32_t)bits : bits;
}

Value *build_constant(VectorBuilder *code, Type type, const int64_t *bits) {
    int64_t numbers[MOST_LANES] = {0};
    for (int lane = 0; lane < type.lanes; lane++)
        numbers[lane] = wrapped(type.dtype, bits[lane]);
    return build_value(code, (Value){V_CONSTANT, type, .numbers = numbers});
}

Value *build_integer(VectorBuilder *code, Type type, int64_t bits) {
    int64_t numbers[MOST_LANES] = {0};
    for (int lane = 0; lane < type.lanes; lane++)
        numbers[lane] = bits;
    return build_constant(code, type, numbers);
}

static int64_t bits_of(Scalar value, DType dtype) {
    if (!dtype_is_float(dtype))
        return value.integer;
    return scalar_bitcast(value, dtype, dtype == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64).integer;
}

Value *build_real(VectorBuilder *code, Type type, double number) {
    return build_integer(code, type, bits_of(scalar_cast((Scalar){.real = number}, DTYPE_F64, type.dtype), type.dtype));
}

Value *build_lane_numbers(VectorBuilder *code, Type type) {
    int64_t numbers[MOST_LANES] = {0};
    for (int lane = 0; lane < type.lanes; lane++)
        numbers[lane] = lane;
    return build_constant(code, type, numbers);
}

/* Folding. */

static Scalar lane_of(const Value *constant, int lane) {
    if (dtype_is_float(constant->type.dtype))
        return (Scalar){.real = constant_real(constant, lane)};
    return (Scalar){.integer = constant->numbers[lane]};
}

static const Op scalar_ops[VECTOR_OP_COUNT] = {
    [V_ADD] = OP_ADD,
    [V_SUBTRACT] = OP_SUBTRACT,
    [V_MULTIPLY] = OP_MULTIPLY,
    [V_NEGATE] = OP_NEGATE,
    [V_ABS] = OP_ABS,
    [V_AND] = OP_AND,
    [V_OR] = OP_OR,
    [V_XOR] = OP_XOR,
    [V_SHIFT_LEFT] = OP_SHIFT_LEFT,
    [V_SHIFT_RIGHT] = OP_SHIFT_RIGHT,
    [V_SHIFT_RIGHT_UNSIGNED] = OP_SHIFT_RIGHT,
    [V_EQUAL] = OP_EQUAL,
    [V_NOT_EQUAL] = OP_NOT_EQUAL,
    [V_LESS] = OP_LESS,
    [V_LESS_EQUAL] = OP_LESS_EQUAL,
    [V_BELOW] = OP_LESS,
};

static int64_t folded_lane(const Value *x, int lane) {
    Value *const *operands = x->operands.items;
    DType dtype = operands[0]->type.dtype;
    if (x->op == V_BITCAST)
        return operands[0]->numbers[lane];
    if (x->op == V_SELECT)
        return operands[operands[0]->numbers[lane] ? 1 : 2]->numbers[lane];
    Scalar left = lane_of(operands[0], lane), right = lane_of(operands[x->operands.count - 1], lane);
    if (x->op == V_CONVERT)
        return bits_of(scalar_cast(left, dtype, x->type.dtype), x->type.dtype);
    if (x->op == V_BELOW || x->op == V_SHIFT_RIGHT_UNSIGNED) {
        DType without_sign = dtype == DTYPE_I32 ? DTYPE_U32 : DTYPE_U64;
        left = scalar_cast(left, dtype, without_sign);
        right = scalar_cast(right, dtype, without_sign);
        dtype = without_sign;
    }
    return bits_of(scalar_apply(scalar_ops[x->op], dtype, left, right), x->type.dtype);
}

/* Returns NULL unless the operands are all constant. */
static Value *folded(VectorBuilder *code, const Value *x) {
    assert(x->operands.count >= (x->op == V_SELECT ? 3 : 1));
    if (!scalar_ops[x->op] && x->op != V_BITCAST && x->op != V_SELECT && x->op != V_CONVERT)
        return NULL;
    FOR_EACH (operand, x->operands)
        if ((*operand)->op != V_CONSTANT)
            return NULL;
    int64_t bits[MOST_LANES] = {0};
    for (int lane = 0; lane < x->type.lanes; lane++)
        bits[lane] = folded_lane(x, lane);
    return build_constant(code, x->type, bits);
}

/* Operations. */

Value *build_lanewise(VectorBuilder *code, Value x) {
    Value *simpler = folded(code, &x);
    if (simpler || (simpler = as_lookup(code, &x)))
        return simpler;
    bool splits = is_wide(code, x.type);
    FOR_EACH (operand, x.operands)
        splits |= is_wide(code, (*operand)->type);
    if (!splits)
        return build_value(code, x);
    Value *halves[2];
    for (int half = 0; half < 2; half++) {
        Value part = x, *operands[3];
        for (int n = 0; n < x.operands.count; n++)
            operands[n] = build_half(code, x.operands.items[n], half);
        part.type.lanes /= 2;
        part.operands.items = operands;
        halves[half] = build_lanewise(code, part);
    }
    return build_join(code, halves[0], halves[1]);
}

Value *build_unary(VectorBuilder *code, VectorOp op, Value *x) {
    return build_lanewise(code, (Value){op, x->type, OPERANDS(x)});
}

/* What an operation on integers or conditions gives, if a constant on its right decides that; or else NULL. */
static Value *decided_by_constant(VectorOp op, Value *left, Value *right) {
    bool is_zero = is_constant_of(right, 0), is_full = is_constant_of(right, wrapped(right->type.dtype, -1));
    switch (op) {
    case V_MULTIPLY:
        return is_zero ? right : is_constant_of(right, 1) ? left : NULL;
    case V_AND:
        return is_zero ? right : is_full ? left : NULL;
    case V_OR:
        return is_zero ? left : is_full ? right : NULL;
    case V_ADD:
    case V_SUBTRACT:
    case V_XOR:
    case V_SHIFT_LEFT:
    case V_SHIFT_RIGHT:
    case V_SHIFT_RIGHT_UNSIGNED:
        return is_zero ? left : NULL;
    default:
        return NULL;
    }
}

/* Spells an integer operation that the machine lacks, or returns NULL. */
static Value *in_simpler_operations(VectorBuilder *code, VectorOp op, Value *left, Value *right) {
    bool is_vector = left->type.lanes > 1, is_long = left->type.dtype == DTYPE_I64;
    bool are_constant = left->op == V_CONSTANT && right->op == V_CONSTANT;
    if ((op == V_LARGER || op == V_SMALLER) && (!is_vector || is_long || are_constant)) {
        Value *is_less = build_binary(code, V_LESS, left, right);
        return op == V_SMALLER ? build_select(code, is_less, left, right) : build_select(code, is_less, right, left);
    }
    if (op != V_SHIFT_RIGHT || !is_vector || !is_long || code->can.has_wide_integers || are_constant)
        return NULL;
    Value *signs = build_select(code, build_with_integer(code, V_LESS, left, 0), build_integer(code, left->type, -1),
                                build_integer(code, left->type, 0));
    Value *shifted = build_binary(code, V_SHIFT_RIGHT_UNSIGNED, build_binary(code, V_XOR, left, signs), right);
    return build_binary(code, V_XOR, shifted, signs);
}

static Value *binary(VectorBuilder *code, VectorOp op, Value *left, Value *right, bool never_wraps) {
    unsigned flags = vector_op_info[op].flags;
    if (flags & V_COMMUTES && left->op == V_CONSTANT && right->op != V_CONSTANT)
        return binary(code, op, right, left, never_wraps);
    if (!dtype_is_float(left->type.dtype)) {
        Value *simpler = decided_by_constant(op, left, right);
        if (simpler || (simpler = in_simpler_operations(code, op, left, right)))
            return simpler;
    }
    Type type = flags & V_COMPARES ? with_dtype(left->type, DTYPE_BOOL) : left->type;
    return build_lanewise(code, (Value){op, type, OPERANDS(left, right), .never_wraps = never_wraps});
}

Value *build_binary(VectorBuilder *code, VectorOp op, Value *left, Value *right) {
    return binary(code, op, left, right, false);
}

Value *build_exact(VectorBuilder *code, VectorOp op, Value *left, Value *right) {
    return binary(code, op, left, right, true);
}

Value *build_with_integer(VectorBuilder *code, VectorOp op, Value *left, int64_t right) {
    return build_binary(code, op, left, build_integer(code, left->type, right));
}

Value *build_with_real(VectorBuilder *code, VectorOp op, Value *left, double right) {
    return build_binary(code, op, left, build_real(code, left->type, right));
}

Value *build_not(VectorBuilder *code, Value *x) {
    Value *left = operand_of(x, 0), *right = operand_of(x, 1);
    if (x->op == V_EQUAL || x->op == V_NOT_EQUAL)
        return build_binary(code, x->op == V_EQUAL ? V_NOT_EQUAL : V_EQUAL, left, right);
    if ((x->op == V_LESS || x->op == V_LESS_EQUAL) && !dtype_is_float(left->type.dtype))
        return build_binary(code, x->op == V_LESS ? V_LESS_EQUAL : V_LESS, right, left);
    return build_with_integer(code, V_XOR, x, -1);
}

Value *build_both(VectorBuilder *code, Value *first, Value *second) {
    if (!first || !second)
        return first ? first : second;
    return build_binary(code, V_AND, first, second);
}

Value *build_select(VectorBuilder *code, Value *condition, Value *chosen, Value *otherwise) {
    if (is_uniform_constant(condition) || chosen == otherwise)
        return is_constant_of(condition, 0) ? otherwise : chosen;
    if (condition->op == V_XOR && is_constant_of(condition->operands.items[1], 1))
        return build_select(code, condition->operands.items[0], otherwise, chosen);
    condition = build_splat(code, condition, chosen->type.lanes);
    if (chosen->type.dtype != DTYPE_BOOL)
        return build_lanewise(code, (Value){V_SELECT, chosen->type, OPERANDS(condition, chosen, otherwise)});
    Value *first = build_both(code, condition, chosen);
    return build_binary(code, V_OR, first, build_both(code, build_not(code, condition), otherwise));
}

Value *build_fma(VectorBuilder *code, Value *a, Value *b, Value *addend) {
    if (!code->can.fuses)
        return build_binary(code, V_ADD, build_binary(code, V_MULTIPLY, a, b), addend);
    return build_lanewise(code, (Value){V_FMA, a->type, OPERANDS(a, b, addend)});
}

Value *build_convert(VectorBuilder *code, Value *x, DType dtype) {
    if (x->type.dtype == dtype)
        return x;
    bool undoes_widening = x->op == V_CONVERT && x->type.dtype == DTYPE_I64 && dtype == DTYPE_I32 &&
                           x->operands.items[0]->type.dtype == DTYPE_I32;
    if (undoes_widening)
        return x->operands.items[0];
    return build_lanewise(code, (Value){V_CONVERT, with_dtype(x->type, dtype), OPERANDS(x)});
}

Value *build_bitcast(VectorBuilder *code, Value *x, DType dtype) {
    if (x->op == V_BITCAST)
        x = x->operands.items[0];
    if (x->type.dtype == dtype)
        return x;
    return build_lanewise(code, (Value){V_BITCAST, with_dtype(x->type, dtype), OPERANDS(x)});
}

Value *build_call(VectorBuilder *code, MathCall call, Value *x, Value *y) {
    return build_lanewise(code,
                          (Value){V_CALL, x->type, .operands = {(Value *[]){x, y}, y ? 2 : 1, 0}, .number = call});
}
