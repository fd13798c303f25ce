/* What the elementary functions need to know about a floating-point format. */
#pragma once

#include "scalar/dtype.h"

/* Coefficients, from the highest power down. They are fitted to the relative error, and docs/numbers.md has the bounds.
 */
typedef struct {
    const double *coefficients;
    int count;
} Polynomial;

typedef struct {
    DType bits; /* The integer of its size. */
    int fraction_bits, bias;
    double ln2_high, ln2_low;       /* The high part is short enough for its product with any exponent to be exact. */
    double pi[3];                   /* Positive parts that add up to it. */
    double exp_lowest, exp_highest; /* Past these, exp is 0 and infinite. */
    double expm1_lowest;            /* Below this, expm1 is -1. */
    double largest_angle;           /* That the parts of pi can reduce. */

    Polynomial exp;   /* exp(r), for |r| <= ln 2 */
    Polynomial expm1; /* expm1(r) / r, for |r| <= ln 2 / 2 */
    Polynomial log;   /* (log1p(f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2) */
    /* In r^2, these are (F(r) - r) / r^3, for |r| up to pi / 2, pi / 4, 1 and 1/2. */
    Polynomial sin, tan, atan, asin;
} FloatFormat;

const FloatFormat *float_format(DType dtype);
/* f64 with an exp and a log of only 33 bits, which is enough on the way to an f32. */
FloatFormat coarse_f64_format(void);

/* In x^2, erf(x) / x of an f32 is the first over the second. */
extern const Polynomial erf_f32_above, erf_f32_below;
/* Of an f64: erf(x) / x - 1 in x^2, up to 1; and log(1 - erf(x)) in x - 1, from 1 to 6. */
extern const Polynomial erf_f64_near, erf_f64_far;
