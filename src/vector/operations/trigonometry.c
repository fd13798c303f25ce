/* The circular functions and their inverses. */
#include "vector/operations/maths.h"

/* r + r^3 * P(r^2). Adding +0 to the small term lets -0 keep its sign. */
static Value *odd_polynomial(Maths maths, Polynomial polynomial, Value *r, Value *square) {
    Value *sum = polynomial_at(maths, polynomial, square);
    return build_fma(maths.code, build_fma(maths.code, sum, square, build_real(maths.code, r->type, 0)), r, r);
}

static Value *squared(Maths maths, Value *x) {
    return build_binary(maths.code, V_MULTIPLY, x, x);
}

/* x - n * share * pi. The parts of pi are positive, so that -0 keeps its sign. */
static Value *reduce_angle(Maths maths, Value *x, Value *n, double share) {
    for (int part = 0; part < 3; part++)
        x = add_multiple(maths, x, n, -share * maths.format->pi[part]);
    return x;
}

/* The top bit, where the integer in the low bits of `shifted` is odd. */
static Value *top_bit_if_odd(Maths maths, Value *shifted) {
    return build_with_integer(maths.code, V_SHIFT_LEFT, bits_of(maths, shifted),
                              8 * dtype_bytes(maths.format->bits) - 1);
}

static Value *with_large_angles(Maths maths, Value *x, Value *result, MathCall call) {
    Value *limit = build_real(maths.code, x->type, maths.format->largest_angle);
    Value *is_large = build_binary(maths.code, V_LESS_EQUAL, limit, build_unary(maths.code, V_ABS, x));
    return redo_in_library(maths, result, is_large, call, x, NULL);
}

/* sin(x - n pi), negated where the integer in `shifted` is odd. */
static Value *reduced_sine(Maths maths, Value *x, Value *n, Value *shifted) {
    Value *r = reduce_angle(maths, x, n, 1);
    Value *sine = clamp_between(maths, odd_polynomial(maths, maths.format->sin, r, squared(maths, r)), -1, 1);
    return flip_signs(maths, sine, top_bit_if_odd(maths, shifted));
}

Value *sin_of(Maths maths, Value *x) {
    Value *shifted = line_at(maths, x, M_1_PI, rounding_shift(maths));
    Value *n = build_with_real(maths.code, V_SUBTRACT, shifted, rounding_shift(maths));
    return with_large_angles(maths, x, reduced_sine(maths, x, n, shifted), MATH_SIN);
}

/* cos(0) is 1 exactly, as the clamp sees to. */
Value *cos_of(Maths maths, Value *x) {
    Value *shifted = build_with_real(maths.code, V_ADD, line_at(maths, x, M_1_PI, 0.5), rounding_shift(maths));
    Value *n = build_with_real(maths.code, V_SUBTRACT, shifted, rounding_shift(maths));
    n = build_with_real(maths.code, V_SUBTRACT, n, 0.5);
    return with_large_angles(maths, x, reduced_sine(maths, x, n, shifted), MATH_COS);
}

/* tan(r + pi / 2) = -1 / tan(r) */
Value *tan_of(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    Value *shifted = line_at(maths, x, M_2_PI, rounding_shift(maths));
    Value *r = reduce_angle(maths, x, build_with_real(code, V_SUBTRACT, shifted, rounding_shift(maths)), 0.5);
    Value *tangent = odd_polynomial(maths, maths.format->tan, r, squared(maths, r));
    Value *inverse = build_binary(code, V_DIVIDE, build_real(code, x->type, -1), tangent);
    Value *is_odd = build_with_integer(code, V_LESS, top_bit_if_odd(maths, shifted), 0);
    return with_large_angles(maths, x, build_select(code, is_odd, inverse, tangent), MATH_TAN);
}

/* share * pi - x, with two parts of pi. */
static Value *subtract_from_pi(Maths maths, double share, Value *x) {
    Value *low = build_real(maths.code, x->type, share * maths.format->pi[1]);
    return build_with_real(maths.code, V_ADD, build_binary(maths.code, V_SUBTRACT, low, x),
                           share * maths.format->pi[0]);
}

static Value *with_sign_of(Maths maths, Value *magnitude, Value *x) {
    Value *sign = build_binary(maths.code, V_XOR, bits_of(maths, x), bits_of(maths, build_unary(maths.code, V_ABS, x)));
    return flip_signs(maths, magnitude, sign);
}

/* asin|x| up to 1/2. Past that, where `is_far`, it is asin(sqrt((1 - |x|) / 2)), which is half of acos|x|. */
static Value *reduced_arcsine(Maths maths, Value *x, Value **is_far) {
    VectorBuilder *code = maths.code;
    Value *magnitude = build_unary(code, V_ABS, x), *far_square = line_at(maths, magnitude, -0.5, 0.5);
    *is_far = build_binary(code, V_LESS, build_real(code, x->type, 0.5), magnitude);
    Value *square = build_select(code, *is_far, far_square, squared(maths, x));
    Value *r = build_select(code, *is_far, build_unary(code, V_SQRT, far_square), magnitude);
    return odd_polynomial(maths, maths.format->asin, r, square);
}

Value *asin_of(Maths maths, Value *x) {
    Value *is_far, *angle = reduced_arcsine(maths, x, &is_far);
    Value *far = subtract_from_pi(maths, 0.5, build_binary(maths.code, V_ADD, angle, angle));
    return with_sign_of(maths, build_select(maths.code, is_far, far, angle), x);
}

Value *acos_of(Maths maths, Value *x) {
    VectorBuilder *code = maths.code;
    Value *is_far, *angle = reduced_arcsine(maths, x, &is_far), *far = build_binary(code, V_ADD, angle, angle);
    Value *is_negative = build_with_real(code, V_LESS, x, 0);
    far = build_select(code, is_negative, subtract_from_pi(maths, 1, far), far);
    return build_select(code, is_far, far, subtract_from_pi(maths, 0.5, with_sign_of(maths, angle, x)));
}

/* The angle of (width, height), which are not negative. Two zeros give 0, and two infinities pi / 4. */
static Value *angle_in_quadrant(Maths maths, Value *height, Value *width) {
    VectorBuilder *code = maths.code;
    Value *is_steep = build_binary(code, V_LESS, width, height);
    Value *shorter = build_select(code, is_steep, width, height);
    Value *ratio = build_binary(code, V_DIVIDE, shorter, build_select(code, is_steep, height, width));
    Value *angle = odd_polynomial(maths, maths.format->atan, ratio, squared(maths, ratio));
    angle = build_select(code, is_steep, subtract_from_pi(maths, 0.5, angle), angle);
    Value *is_empty = build_with_real(code, V_EQUAL, width, 0), *zero = build_real(code, width->type, 0);
    Value *of_equals = build_select(code, is_empty, zero, build_real(code, width->type, M_PI_4));
    return build_select(code, build_binary(code, V_EQUAL, width, height), of_equals, angle);
}

Value *atan2_of(Maths maths, Value *y, Value *x) {
    VectorBuilder *code = maths.code;
    Value *height = build_unary(code, V_ABS, y);
    Value *angle = angle_in_quadrant(maths, height, build_unary(code, V_ABS, x));
    Value *is_left = build_with_integer(code, V_LESS, bits_of(maths, x), 0);
    Value *mirrored = build_binary(code, V_SUBTRACT, build_real(code, x->type, M_PI), angle);
    return with_sign_of(maths, build_select(code, is_left, mirrored, angle), y);
}

Value *atan_of(Maths maths, Value *x) {
    return atan2_of(maths, x, build_real(maths.code, x->type, 1));
}
