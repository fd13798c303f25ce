/* What the elementary functions share. Each is written once, for f32 and f64 and for any number of lanes. */
#pragma once

#include "vector/operations/formats.h"
#include "vector/operations/operations.h"

#include <math.h>

typedef struct {
    VectorBuilder *code;
    const FloatFormat *format;
} Maths;

/* Adding this rounds to an integer, which then stands in the low bits of the sum. */
static inline double rounding_shift(Maths maths) {
    return ldexp(1.5, maths.format->fraction_bits);
}

static inline Value *bits_of(Maths maths, Value *x) {
    return build_bitcast(maths.code, x, maths.format->bits);
}

/* a * x + b */
Value *line_at(Maths maths, Value *x, double a, double b);
/* x + count * step */
Value *add_multiple(Maths maths, Value *x, Value *count, double step);
Value *polynomial_at(Maths maths, Polynomial polynomial, Value *x);
/* Keeps NaN. */
Value *clamp_between(Maths maths, Value *x, double low, double high);
/* Negates `x` in the lanes where the top bit of the integer `signs` is set. */
Value *flip_signs(Maths maths, Value *x, Value *signs);
/* Replaces the lanes that `needs_library`, which are taken to be rare, by the C library's function of x and y. */
Value *redo_in_library(Maths maths, Value *result, Value *needs_library, MathCall call, Value *x, Value *y);

/* exponential.c */
Value *exp_of(Maths maths, Value *x);
Value *exp2_of(Maths maths, Value *x);
Value *expm1_of(Maths maths, Value *x);
Value *log_of(Maths maths, Value *x);
Value *log1p_of(Maths maths, Value *x);
Value *tanh_of(Maths maths, Value *x);
Value *erf_of(Maths maths, Value *x);
Value *f32_power_of(Maths maths, Value *x, Value *y);

/* trigonometry.c */
Value *sin_of(Maths maths, Value *x);
Value *cos_of(Maths maths, Value *x);
Value *tan_of(Maths maths, Value *x);
Value *asin_of(Maths maths, Value *x);
Value *acos_of(Maths maths, Value *x);
Value *atan_of(Maths maths, Value *x);
Value *atan2_of(Maths maths, Value *y, Value *x);
