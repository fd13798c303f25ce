/* Casts between dtypes. To a float they round once, to the nearest. From a float to an integer they saturate. */
#include "vector/operations/operations.h"

#include "scalar/scalar.h"

#include <math.h>

/* Between i64 and floats. */

/* A machine that cannot convert such vectors goes through i32 unless some lane `is_large`. */
static Value *through_i32(VectorBuilder *code, Value *x, DType to, Value *is_large) {
    Value *branch = open_if(code, build_any(code, is_large), true), *lanes[MOST_LANES];
    for (int lane = 0; lane < x->type.lanes; lane++)
        lanes[lane] = build_convert(code, build_extract(code, x, lane), to);
    Value *slow = build_pack(code, x->type.lanes, lanes);
    open_otherwise(code, branch);
    Value *quick = build_convert(code, build_convert(code, x, DTYPE_I32), to);
    close_if(code, branch);
    return build_merge(code, branch, slow, quick);
}

static Value *convert_in_range(VectorBuilder *code, Value *x, DType to) {
    DType from = x->type.dtype;
    if (x->type.lanes == 1 || code->can.has_wide_integers || x->op == V_CONSTANT ||
        (from != DTYPE_I64 && to != DTYPE_I64))
        return build_convert(code, x, to);
    if (to == DTYPE_I64)
        return through_i32(
            code, x, to,
            build_binary(code, V_LESS_EQUAL, build_real(code, x->type, 0x1p31), build_unary(code, V_ABS, x)));
    Value *widened = build_convert(code, build_convert(code, x, DTYPE_I32), DTYPE_I64);
    return through_i32(code, x, to, build_binary(code, V_NOT_EQUAL, widened, x));
}

/* From integers. */

static Value *integer_to_integer(VectorBuilder *code, Value *x, DType from, DType to) {
    Value *resized = build_convert(code, x, register_dtype(to));
    if (from == DTYPE_U32 && dtype_bytes(to) == 8)
        return build_with_integer(code, V_AND, resized, UINT32_MAX);
    bool keeps_value =
        dtype_bytes(from) < dtype_bytes(to) && (dtype_class(from) == CLASS_UNSIGNED || dtype_class(to) == CLASS_SIGNED);
    return keeps_value ? resized : wrap_to_dtype(code, resized, to);
}

static Value *integer_to_float(VectorBuilder *code, Value *x, DType from, DType to) {
    if (from == DTYPE_U32) { /* Both parts are exact, so only their sum rounds. */
        Value *high = build_convert(code, build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, x, 16), to);
        Value *low = build_convert(code, build_with_integer(code, V_AND, x, 0xFFFF), to);
        return build_fma(code, high, build_real(code, high->type, 0x1p16), low);
    }
    if (from != DTYPE_U64)
        return convert_in_range(code, x, to);
    /* A number with its top bit set is halved, and keeps its last bit so that it rounds the same way. */
    Value *is_large = build_with_integer(code, V_LESS, x, 0);
    Value *halved = build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, x, 1);
    halved = build_binary(code, V_OR, halved, build_with_integer(code, V_AND, x, 1));
    Value *converted = convert_in_range(code, build_select(code, is_large, halved, x), to);
    return build_select(code, is_large, build_binary(code, V_ADD, converted, converted), converted);
}

/* To integers. */

static Value *float_to_integer(VectorBuilder *code, Value *x, DType to) {
    DType held = register_dtype(to);
    Type type = with_dtype(x->type, held);
    int64_t largest = scalar_identity(OP_MINIMUM, to).integer;
    bool is_signed = dtype_class(to) == CLASS_SIGNED;
    double limit = ldexp(1, 8 * dtype_bytes(to) - is_signed);
    double below_limit = x->type.dtype == DTYPE_F32 ? nextafterf((float)limit, 0) : nextafter(limit, 0);
    /* NaN becomes the lower bound here, which is right for a dtype without a sign. */
    Value *clamped = build_with_real(code, V_LARGER, x, is_signed ? -limit : 0), *result;
    clamped = build_with_real(code, V_SMALLER, clamped, below_limit);
    if (to == DTYPE_U32 || to == DTYPE_U64) {
        Value *is_low = build_with_real(code, V_LESS, clamped, limit / 2);
        Value *lowered = build_with_real(code, V_SUBTRACT, build_unary(code, V_FLOOR, clamped), limit / 2);
        result = convert_in_range(code, build_select(code, is_low, clamped, lowered), held);
        Value *raised = build_with_integer(code, V_XOR, result, to == DTYPE_U32 ? INT32_MIN : INT64_MIN);
        result = build_select(code, is_low, result, raised);
    } else {
        result = convert_in_range(code, clamped, held);
    }
    if (limit - below_limit > 1)
        result = build_select(code, build_binary(code, V_LESS_EQUAL, build_real(code, x->type, limit), x),
                              build_integer(code, type, largest), result);
    if (!is_signed)
        return result;
    return build_select(code, build_binary(code, V_EQUAL, x, x), result, build_integer(code, type, 0));
}

/* Halves. Rounding goes to the nearest even value, and NaN stays NaN. */

static Value *shift_left(VectorBuilder *code, Value *x, int count) {
    return build_with_integer(code, V_SHIFT_LEFT, x, count);
}

static Value *shift_right(VectorBuilder *code, Value *x, int count) {
    return build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, x, count);
}

/* Drops so many low bits, rounding to even. */
static Value *round_off(VectorBuilder *code, Value *bits, int count) {
    Value *is_odd = build_with_integer(code, V_AND, shift_right(code, bits, count), 1);
    Value *raised = build_with_integer(code, V_ADD, bits, (1 << (count - 1)) - 1);
    return shift_right(code, build_binary(code, V_ADD, raised, is_odd), count);
}

static Value *f32_from_f16(VectorBuilder *code, Value *x) {
    Value *moved = build_bitcast(code, shift_left(code, build_with_integer(code, V_AND, x, 0x7FFF), 13), DTYPE_F32);
    Value *magnitude = build_with_real(code, V_MULTIPLY, moved, 0x1p112),
          *bits = build_bitcast(code, magnitude, DTYPE_I32);
    Value *is_finite = build_with_real(code, V_LESS, magnitude, 0x1p16);
    bits = build_select(code, is_finite, bits, build_with_integer(code, V_OR, bits, 0x7F800000));
    bits = build_binary(code, V_OR, bits, shift_left(code, build_with_integer(code, V_AND, x, 0x8000), 16));
    return build_bitcast(code, bits, DTYPE_F32);
}

static Value *f16_from_f32(VectorBuilder *code, Value *x) {
    Value *magnitude = build_with_real(code, V_SMALLER, build_unary(code, V_ABS, x), 0x1p16);
    Value *rebased = build_with_integer(code, V_SUBTRACT, build_bitcast(code, magnitude, DTYPE_I32), 112 << 23);
    Value *normal = round_off(code, rebased, 13);
    /* The last place of 0.5 is the smallest f16. */
    Value *subnormal = build_bitcast(code, build_with_real(code, V_ADD, magnitude, 0.5), DTYPE_I32);
    subnormal = build_with_integer(code, V_SUBTRACT, subnormal, 0x3F000000);
    Value *bits = build_select(code, build_with_real(code, V_LESS, magnitude, 0x1p-14), subnormal, normal);
    bits = build_select(code, build_binary(code, V_EQUAL, x, x), bits, build_integer(code, bits->type, 0x7E00));
    Value *sign = build_with_integer(code, V_AND, shift_right(code, build_bitcast(code, x, DTYPE_I32), 16), 0x8000);
    return build_binary(code, V_OR, bits, sign);
}

static Value *widen_half(VectorBuilder *code, Value *x, DType from) {
    if (from == DTYPE_BF16)
        return build_bitcast(code, shift_left(code, x, 16), DTYPE_F32);
    if (!code->can.converts_f16)
        return f32_from_f16(code, x);
    return build_value(code, (Value){V_FROM_HALF, with_dtype(x->type, DTYPE_F32), OPERANDS(x), .stored = from});
}

static Value *round_to_half(VectorBuilder *code, Value *x, DType to) {
    if (to == DTYPE_F16 ? code->can.converts_f16 : code->can.rounds_to_bf16)
        return build_value(code, (Value){V_TO_HALF, with_dtype(x->type, DTYPE_I32), OPERANDS(x), .stored = to});
    if (to == DTYPE_F16)
        return f16_from_f32(code, x);
    Value *rounded = round_off(code, build_bitcast(code, x, DTYPE_I32), 16);
    return build_select(code, build_binary(code, V_EQUAL, x, x), rounded, build_integer(code, rounded->type, 0x7FC0));
}

/* Cuts an f64 to 13 bits, of which the last is set if any later one was. f32 holds that, so on the way to f16 or bf16
 * it is rounded only once. Otherwise a number just past a midpoint would become the midpoint, and could go back. */
static Value *rounded_to_odd(VectorBuilder *code, Value *x) {
    const int64_t cut = 0xFFFFFFFFFF;
    Value *bits = build_bitcast(code, x, DTYPE_I64);
    Value *sticky = build_with_integer(code, V_ADD, build_with_integer(code, V_AND, bits, cut), cut);
    return build_bitcast(code, build_with_integer(code, V_AND, build_binary(code, V_OR, bits, sticky), ~cut),
                         DTYPE_F64);
}

static Value *to_half(VectorBuilder *code, Value *x, DType from, DType to) {
    bool is_large_integer = to == DTYPE_BF16 && !dtype_is_float(from) && dtype_bytes(from) >= 4;
    if (from == DTYPE_F64 || is_large_integer)
        return to_half(code, build_convert(code, rounded_to_odd(code, apply_cast(code, x, from, DTYPE_F64)), DTYPE_F32),
                       DTYPE_F32, to);
    return round_to_half(code, apply_cast(code, x, from, DTYPE_F32), to);
}

Value *apply_cast(VectorBuilder *code, Value *x, DType from, DType to) {
    if (from == to)
        return x;
    if (dtype_is_half(from))
        return apply_cast(code, widen_half(code, x, from), DTYPE_F32, to);
    if (dtype_is_half(to))
        return to_half(code, x, from, to);
    if (to == DTYPE_BOOL)
        return build_with_integer(code, V_NOT_EQUAL, x, 0);
    if (from == DTYPE_BOOL) {
        Type type = with_dtype(x->type, register_dtype(to));
        Value *one = build_real(code, type, 1);
        return build_select(code, x, one, build_integer(code, type, 0));
    }
    if (dtype_is_float(from))
        return dtype_is_float(to) ? build_convert(code, x, to) : float_to_integer(code, x, to);
    return dtype_is_float(to) ? integer_to_float(code, x, from, to) : integer_to_integer(code, x, from, to);
}

Value *apply_bitcast(VectorBuilder *code, Value *x, DType from, DType to) {
    if (from == DTYPE_BOOL || to == DTYPE_BOOL)
        return apply_cast(code, x, from, to);
    if (dtype_bytes(to) >= 4)
        return build_bitcast(code, x, register_dtype(to));
    bool keeps_bits = (dtype_class(from) == CLASS_SIGNED) == (dtype_class(to) == CLASS_SIGNED);
    return keeps_bits ? x : wrap_to_dtype(code, x, to);
}
