/* The steps that the elementary functions share, remainders, and the choice between our function and the library's. */
#include "vector/operations/maths.h"

/* Shared steps. */

Value *line_at(Maths maths, Value *x, double a, double b) {
    Value *slope = build_real(maths.code, x->type, a);
    return build_fma(maths.code, x, slope, build_real(maths.code, x->type, b));
}

Value *add_multiple(Maths maths, Value *x, Value *count, double step) {
    return build_fma(maths.code, count, build_real(maths.code, x->type, step), x);
}

Value *polynomial_at(Maths maths, Polynomial polynomial, Value *x) {
    Value *sum = build_real(maths.code, x->type, polynomial.coefficients[0]);
    for (int n = 1; n < polynomial.count; n++)
        sum = build_fma(maths.code, sum, x, build_real(maths.code, x->type, polynomial.coefficients[n]));
    return sum;
}

Value *clamp_between(Maths maths, Value *x, double low, double high) {
    Value *raised = build_binary(maths.code, V_LARGER, build_real(maths.code, x->type, low), x);
    return build_binary(maths.code, V_SMALLER, build_real(maths.code, x->type, high), raised);
}

Value *flip_signs(Maths maths, Value *x, Value *signs) {
    return build_bitcast(maths.code, build_binary(maths.code, V_XOR, bits_of(maths, x), signs), x->type.dtype);
}

Value *redo_in_library(Maths maths, Value *result, Value *needs_library, MathCall call, Value *x, Value *y) {
    Value *branch = open_if(maths.code, build_any(maths.code, needs_library), true);
    Value *redone = build_select(maths.code, needs_library, build_call(maths.code, call, x, y), result);
    close_if(maths.code, branch);
    return build_merge(maths.code, branch, redone, result);
}

/* Remainders. */

static Value *sign_bits(Maths maths, Value *x) {
    return build_binary(maths.code, V_AND, bits_of(maths, x), bits_of(maths, build_real(maths.code, x->type, -0.0)));
}

/* fmod(|a|, |b|). A multiply-add gives it exactly, once the quotient is right: |a| / |b| may round up to an integer. */
static Value *remainder_of_magnitudes(Maths maths, Value *a, Value *b) {
    VectorBuilder *code = maths.code;
    a = build_unary(code, V_ABS, a);
    b = build_unary(code, V_ABS, b);
    if (code->can.is_grid || !code->can.fuses)
        return build_call(code, MATH_MODULO, a, b);
    Value *quotient = build_unary(code, V_FLOOR, build_binary(code, V_DIVIDE, a, b));
    Value *remainder = build_fma(code, build_unary(code, V_NEGATE, quotient), b, a);
    Value *is_too_large = build_with_real(code, V_LESS, remainder, 0);
    remainder = build_select(code, is_too_large, build_binary(code, V_ADD, remainder, b), remainder);
    Value *is_exact = build_with_real(code, V_LESS, quotient, ldexp(1, maths.format->fraction_bits));
    is_exact = build_both(code, is_exact, build_with_real(code, V_LESS, b, INFINITY));
    return redo_in_library(maths, remainder, build_not(code, is_exact), MATH_MODULO, a, b);
}

/* As in NumPy, the remainder takes the divisor's sign. The quotient comes from the remainder, so that the two agree. */
static Value *divide_floats(Maths maths, Op op, Value *a, Value *b) {
    VectorBuilder *code = maths.code;
    Value *magnitude = remainder_of_magnitudes(maths, a, b),
          *remainder = flip_signs(maths, magnitude, sign_bits(maths, a));
    Value *signs = build_binary(code, V_XOR, sign_bits(maths, a), sign_bits(maths, b));
    Value *is_exact = build_with_real(code, V_EQUAL, magnitude, 0);
    Value *steps_down = build_with_integer(code, V_LESS, signs, 0);
    steps_down = build_both(code, steps_down, build_not(code, is_exact));
    Value *zero = build_real(code, a->type, 0);
    if (op == OP_MODULO) {
        Value *inexact = build_select(code, steps_down, build_binary(code, V_ADD, remainder, b), remainder);
        return build_select(code, is_exact, flip_signs(maths, zero, sign_bits(maths, b)), inexact);
    }
    Value *whole = build_convert(code, a, DTYPE_F64);
    whole = build_binary(code, V_SUBTRACT, whole, build_convert(code, remainder, DTYPE_F64));
    Value *quotient =
        build_unary(code, V_ROUND, build_binary(code, V_DIVIDE, whole, build_convert(code, b, DTYPE_F64)));
    quotient = build_select(code, steps_down, build_with_real(code, V_SUBTRACT, quotient, 1), quotient);
    quotient = flip_signs(maths, build_unary(code, V_ABS, build_convert(code, quotient, a->type.dtype)), signs);
    Value *is_by_zero = build_binary(code, V_EQUAL, b, zero);
    Value *infinite = flip_signs(maths, build_with_real(code, V_MULTIPLY, a, INFINITY), sign_bits(maths, b));
    return build_select(code, is_by_zero, infinite, quotient);
}

/* The choice. */

static const struct {
    MathCall call;
    Value *(*unary)(Maths maths, Value *x);
    Value *(*binary)(Maths maths, Value *x, Value *y);
    bool needs_fusing; /* Its f32 form keeps its bound only with multiply-adds. */
} functions[OP_COUNT] = {
    [OP_EXP] = {MATH_EXP, exp_of, NULL, false},      [OP_EXPM1] = {MATH_EXPM1, expm1_of, NULL, false},
    [OP_LOG] = {MATH_LOG, log_of, NULL, false},      [OP_LOG1P] = {MATH_LOG1P, log1p_of, NULL, false},
    [OP_TANH] = {MATH_TANH, tanh_of, NULL, false},   [OP_ERF] = {MATH_ERF, erf_of, NULL, false},
    [OP_SIN] = {MATH_SIN, sin_of, NULL, true},       [OP_COS] = {MATH_COS, cos_of, NULL, true},
    [OP_TAN] = {MATH_TAN, tan_of, NULL, true},       [OP_ASIN] = {MATH_ASIN, asin_of, NULL, true},
    [OP_ACOS] = {MATH_ACOS, acos_of, NULL, true},    [OP_ATAN] = {MATH_ATAN, atan_of, NULL, true},
    [OP_ATAN2] = {MATH_ATAN2, NULL, atan2_of, true}, [OP_POWER] = {MATH_POWER, NULL, f32_power_of, true},
};

static bool is_the_librarys(const VectorBuilder *code, Op op, DType dtype) {
    if (code->can.is_grid || (op == OP_POWER && dtype == DTYPE_F64))
        return true;
    return !code->can.fuses && (functions[op].needs_fusing || dtype == DTYPE_F64);
}

static void note_function(VectorBuilder *code, const char *name) {
    FOR_EACH (known, code->kernel->functions)
        if (*known == name)
            return;
    PUSH(code->arena, &code->kernel->functions, name);
}

Value *apply_function(VectorBuilder *code, Op op, Value *x, Value *y) {
    Maths maths = {code, float_format(x->type.dtype)};
    Value *result;
    if (op == OP_MODULO || op == OP_FLOOR_DIVIDE)
        result = divide_floats(maths, op, x, y);
    else if (op == OP_POWER && is_uniform_constant(x) && constant_real(x, 0) == 2 && code->can.fuses &&
             !code->can.is_grid)
        result = exp2_of(maths, y);
    else if (is_the_librarys(code, op, x->type.dtype))
        result = build_call(code, functions[op].call, x, y);
    else
        result = y ? functions[op].binary(maths, x, y) : functions[op].unary(maths, x);
    note_function(code, op_info[op].name);
    result->name = op_info[op].name;
    return result;
}
