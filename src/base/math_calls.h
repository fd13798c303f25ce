/* The functions of the C library that kernels call, for what they do not compute themselves. */
#pragma once

#include <stdbool.h>

#define MATH_CALLS(UNARY, BINARY)                                                                                      \
    UNARY(EXP, exp)                                                                                                    \
    UNARY(EXPM1, expm1)                                                                                                \
    UNARY(LOG, log)                                                                                                    \
    UNARY(LOG1P, log1p)                                                                                                \
    UNARY(SIN, sin)                                                                                                    \
    UNARY(COS, cos)                                                                                                    \
    UNARY(TAN, tan)                                                                                                    \
    UNARY(ASIN, asin)                                                                                                  \
    UNARY(ACOS, acos)                                                                                                  \
    UNARY(ATAN, atan)                                                                                                  \
    UNARY(TANH, tanh)                                                                                                  \
    UNARY(ERF, erf)                                                                                                    \
    BINARY(POWER, pow)                                                                                                 \
    BINARY(ATAN2, atan2)                                                                                               \
    BINARY(MODULO, fmod)

#define X(NAME, name) MATH_##NAME,
typedef enum { MATH_CALLS(X, X) MATH_CALL_COUNT } MathCall;
#undef X

extern const char *const math_call_names[MATH_CALL_COUNT];

/* The operands of a call, one vector each. The results replace the first. */
typedef union {
    float f32[2][16];
    double f64[2][8];
} MathOperands;

/* Machine code reaches the C library through this function alone. The loader writes its address at this offset in
 * each kernel's bytes. */
void call_on_lanes(MathCall call, MathOperands *operands, int lanes, bool is_f64);
enum { CALL_ON_LANES_OFFSET = 8 };
