#include "base/math_calls.h"

#include <math.h>

#define X(NAME, name) #name,
const char *const math_call_names[MATH_CALL_COUNT] = {MATH_CALLS(X, X)};
#undef X

static float call_f32(MathCall call, float x, float y) {
#define UNARY(NAME, name)                                                                                              \
    case MATH_##NAME:                                                                                                  \
        return name##f(x);
#define BINARY(NAME, name)                                                                                             \
    case MATH_##NAME:                                                                                                  \
        return name##f(x, y);
    switch (call) {
        MATH_CALLS(UNARY, BINARY)
    default:
        return NAN;
    }
#undef UNARY
#undef BINARY
}

static double call_f64(MathCall call, double x, double y) {
#define UNARY(NAME, name)                                                                                              \
    case MATH_##NAME:                                                                                                  \
        return name(x);
#define BINARY(NAME, name)                                                                                             \
    case MATH_##NAME:                                                                                                  \
        return name(x, y);
    switch (call) {
        MATH_CALLS(UNARY, BINARY)
    default:
        return NAN;
    }
#undef UNARY
#undef BINARY
}

void call_on_lanes(MathCall call, MathOperands *operands, int lanes, bool is_f64) {
    for (int lane = 0; lane < lanes; lane++)
        if (is_f64)
            operands->f64[0][lane] = call_f64(call, operands->f64[0][lane], operands->f64[1][lane]);
        else
            operands->f32[0][lane] = call_f32(call, operands->f32[0][lane], operands->f32[1][lane]);
}
