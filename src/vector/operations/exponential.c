/* exp and log, and the functions that are made from them. */
#include "vector/operations/maths.h"

/* Rounds x * scale to the integer `n`, and returns 2^(n + extra). */
static Value *power_of_two(Maths maths, Value *x, double scale, int extra, Value **n) {
    double shift = rounding_shift(maths) + maths.format->bias + extra;
    Value *shifted = line_at(maths, x, scale, shift);
    *n = build_with_real(maths.code, V_SUBTRACT, shifted, shift);
    Value *bits = build_with_integer(maths.code, V_SHIFT_LEFT, bits_of(maths, shifted), maths.format->fraction_bits);
    return build_bitcast(maths.code, bits, x->type.dtype);
}

/* x - n * times * ln 2 */
static Value *without_powers(Maths maths, Value *x, Value *n, int times) {
    return add_multiple(maths, add_multiple(maths, x, n, -times * maths.format->ln2_high), n,
                        -times * maths.format->ln2_low);
}

/* exp(x) = exp(r) * 2^n * 2^n with |r| <= ln 2. Two equal factors reach both overflow and the subnormals, and at the
 * lower clamp they are exactly 0. */
Value *exp_of(Maths maths, Value *x) {
    x = clamp_between(maths, x, maths.format->exp_lowest, maths.format->exp_highest);
    Value *n, *scale = power_of_two(maths, x, M_LOG2E / 2, 0, &n);
    Value *reduced = polynomial_at(maths, maths.format->exp, without_powers(maths, x, n, 2));
    return build_binary(maths.code, V_MULTIPLY, build_binary(maths.code, V_MULTIPLY, reduced, scale), scale);
}

/* expm1(x) / 2 = 2^(n-1) * expm1(r) + 2^(n-1) - 1/2 with |r| <= ln 2 / 2. Halving keeps the scale finite. The last
 * step is a subtraction so that -0 keeps its sign. */
static Value *half_expm1(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    Value *n, *scale = power_of_two(maths, x, M_LOG2E, -1, &n), *r = without_powers(maths, x, n, 1);
    Value *reduced = build_binary(code, V_MULTIPLY, polynomial_at(maths, maths.format->expm1, r), r);
    Value *deficit = build_binary(code, V_SUBTRACT, build_real(code, x->type, 0.5), scale);
    return build_fma(code, scale, reduced, build_unary(code, V_NEGATE, deficit));
}

Value *expm1_of(Maths maths, Value *x) {
    Value *half = half_expm1(maths, clamp_between(maths, x, maths.format->expm1_lowest, maths.format->exp_highest));
    return build_binary(maths.code, V_ADD, half, half);
}

/* 2^x = (1 + expm1(r * ln 2)) * 2^h * 2^(n - h) with x = n + r, so it is exact for a whole x. */
Value *exp2_of(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    x = clamp_between(maths, x, 4 - 2 * maths.format->bias, maths.format->bias + 2);
    Value *h, *first = power_of_two(maths, x, 0.5, 0, &h), *whole = build_unary(code, V_ROUND, x);
    Value *rest, *second = power_of_two(maths, build_binary(code, V_SUBTRACT, whole, h), 1, 0, &rest);
    Value *r = build_with_real(code, V_MULTIPLY, build_binary(code, V_SUBTRACT, x, whole), M_LN2);
    Value *reduced = build_fma(code, polynomial_at(maths, maths.format->expm1, r), r, build_real(code, x->type, 1));
    return build_binary(code, V_MULTIPLY, build_binary(code, V_MULTIPLY, reduced, first), second);
}

/* tanh(x) = expm1(2x) / (expm1(2x) + 2), which rounds to 1 before the clamp. */
Value *tanh_of(Maths maths, Value *x) {
    Value *doubled = build_binary(maths.code, V_ADD, x, x);
    Value *half =
        half_expm1(maths, clamp_between(maths, doubled, maths.format->expm1_lowest, -maths.format->expm1_lowest));
    return build_binary(maths.code, V_DIVIDE, half, build_with_real(maths.code, V_ADD, half, 1));
}

/* log(x) = n ln 2 + log1p(f) with 1 + f between sqrt(1/2) and sqrt(2), for a positive normal x. Where `is_scaled`,
 * which may be NULL, x is a subnormal number times 2^fraction_bits. */
static Value *log_of_normal(Maths maths, Value *x, Value *is_scaled) {
    VectorBuilder *code = maths.code;
    int fraction_bits = maths.format->fraction_bits;
    Value *root = bits_of(maths, build_real(code, x->type, M_SQRT1_2)), *one = build_real(code, x->type, 1);
    Value *raised =
        build_binary(code, V_ADD, bits_of(maths, x), build_binary(code, V_SUBTRACT, bits_of(maths, one), root));
    Value *fraction = build_with_integer(code, V_AND, raised, ((int64_t)1 << fraction_bits) - 1);
    fraction = build_bitcast(code, build_binary(code, V_ADD, fraction, root), x->type.dtype);
    Value *f = build_binary(code, V_SUBTRACT, fraction, one);

    /* The exponent becomes a float by standing in the low bits of a large power of two. */
    double large = ldexp(1, fraction_bits);
    Value *n = build_with_integer(code, V_SHIFT_RIGHT_UNSIGNED, raised, fraction_bits);
    n = build_binary(code, V_OR, n, bits_of(maths, build_real(code, x->type, large)));
    Value *excess = build_real(code, x->type, large + maths.format->bias);
    if (is_scaled)
        excess = build_select(code, is_scaled, build_real(code, x->type, large + maths.format->bias + fraction_bits),
                              excess);
    n = build_binary(code, V_SUBTRACT, build_bitcast(code, n, x->type.dtype), excess);

    Value *sum = polynomial_at(maths, maths.format->log, f);
    return add_multiple(maths, build_fma(code, sum, build_binary(code, V_MULTIPLY, f, f), f), n, M_LN2);
}

/* Replaces y, the logarithm of x, where x is not positive and finite. */
static Value *with_special_logs(Maths maths, Value *x, Value *y) {
    VectorBuilder *code = maths.code;
    y = build_select(code, build_with_real(code, V_LESS, x, INFINITY), y, x);
    Value *is_zero = build_with_real(code, V_EQUAL, x, 0);
    y = build_select(code, is_zero, build_real(code, x->type, -INFINITY), y);
    Value *is_negative = build_with_real(code, V_LESS, x, 0);
    return build_select(code, is_negative, build_integer(code, x->type, -1), y);
}

Value *log_of(Maths maths, Value *x) {
    Value *is_subnormal = build_with_real(maths.code, V_LESS, x, ldexp(1, 1 - maths.format->bias));
    Value *scaled = build_with_real(maths.code, V_MULTIPLY, x, ldexp(1, maths.format->fraction_bits));
    return with_special_logs(maths, x,
                             log_of_normal(maths, build_select(maths.code, is_subnormal, scaled, x), is_subnormal));
}

/* The second term makes up for the rounding of 1 + x. */
Value *log1p_of(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    Value *rounded = build_with_real(code, V_ADD, x, 1);
    Value *lost = build_binary(code, V_SUBTRACT, x, build_with_real(code, V_SUBTRACT, rounded, 1));
    Value *correction = build_binary(code, V_DIVIDE, lost, rounded);
    Value *y =
        with_special_logs(maths, rounded, build_binary(code, V_ADD, log_of_normal(maths, rounded, NULL), correction));
    return build_select(code, build_with_real(code, V_EQUAL, x, 0), x, y);
}

/* A rational function, which passes 1 just before the clamp. */
static Value *f32_erf_of(Maths maths, Value *x) {
    x = clamp_between(maths, x, -4.25, 4.25);
    Value *square = build_binary(maths.code, V_MULTIPLY, x, x);
    Value *above = build_binary(maths.code, V_MULTIPLY, x, polynomial_at(maths, erf_f32_above, square));
    Value *ratio = build_binary(maths.code, V_DIVIDE, above, polynomial_at(maths, erf_f32_below, square));
    return clamp_between(maths, ratio, -1, 1);
}

Value *erf_of(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    if (x->type.dtype == DTYPE_F32)
        return f32_erf_of(maths, x);
    Value *magnitude = build_unary(code, V_ABS, x), *one = build_real(code, x->type, 1);
    Value *near = build_fma(code, x, polynomial_at(maths, erf_f64_near, build_binary(code, V_MULTIPLY, x, x)), x);
    Value *past_one = build_with_real(code, V_SMALLER, build_binary(code, V_SUBTRACT, magnitude, one), 5);
    Value *far = build_binary(code, V_SUBTRACT, one, exp_of(maths, polynomial_at(maths, erf_f64_far, past_one)));
    far = flip_signs(maths, far, build_with_integer(code, V_AND, bits_of(maths, x), INT64_MIN));
    return build_select(code, build_binary(code, V_LESS_EQUAL, one, magnitude), far, near);
}

/* exp(y * log|x|) in f64, and then C's rules for signs and special values. */
Value *f32_power_of(Maths maths, Value *x, Value *y) {
    VectorBuilder *code = maths.code;
    FloatFormat coarse = coarse_f64_format();
    Maths wide = {code, &coarse};
    Value *base = build_unary(code, V_ABS, x), *wide_base = build_convert(code, base, DTYPE_F64);
    Value *logarithm = with_special_logs(wide, wide_base, log_of_normal(wide, wide_base, NULL));
    Value *exponent = build_binary(code, V_MULTIPLY, logarithm, build_convert(code, y, DTYPE_F64));
    Value *power = build_convert(code, exp_of(wide, exponent), DTYPE_F32), *one = build_real(code, x->type, 1);

    Value *is_one = build_binary(code, V_EQUAL, base, one);
    is_one = build_both(code, is_one, build_with_real(code, V_EQUAL, build_unary(code, V_ABS, y), INFINITY));
    is_one = build_binary(code, V_OR, is_one, build_binary(code, V_EQUAL, x, one));
    is_one = build_binary(code, V_OR, is_one, build_with_real(code, V_EQUAL, y, 0));
    power = build_select(code, is_one, one, power);

    Value *is_whole = build_binary(code, V_EQUAL, build_unary(code, V_FLOOR, y), y);
    Value *half = build_with_real(code, V_MULTIPLY, y, 0.5);
    Value *is_odd = build_both(code, is_whole, build_binary(code, V_LESS, build_unary(code, V_FLOOR, half), half));
    Value *negated = flip_signs(maths, power, build_with_integer(code, V_AND, bits_of(maths, x), INT32_MIN));
    power = build_select(code, is_odd, negated, power);
    Value *is_complex = build_with_real(code, V_LESS, x, 0);
    is_complex = build_both(code, is_complex, build_with_real(code, V_LESS, base, INFINITY));
    is_complex = build_both(code, is_complex, build_not(code, is_whole));
    return build_select(code, is_complex, build_integer(code, x->type, -1), power);
}
