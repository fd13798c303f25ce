/* Measures the prelude's f32 functions against libm's f64 ones, on every STRIDE-th bit pattern and the special values.
 * Usage: measure_prelude STRIDE. Prints, for each function, its largest error in units in the last place, its largest
 * result, and how many results were a wrong special value or differed between the scalar and the vector version. */
#include "codegen/c/prelude/types.h"

#include "codegen/c/prelude/math.h"

#include "codegen/c/prelude/scalar.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LANES = VECTOR_BYTES / 4 };

typedef struct {
    const char *name;
    vf32 (*vector)(vf32);
    f32 (*scalar)(f32);
    f64 (*exact)(f64);
} Function;

typedef struct {
    f64 error, largest;
    long faults;
} Findings;

static const Function functions[] = {
    {"exp", exp_vf32, exp_f32, exp},     {"expm1", expm1_vf32, expm1_f32, expm1},
    {"log", log_vf32, log_f32, log},     {"log1p", log1p_vf32, log1p_f32, log1p},
    {"sin", sin_vf32, sin_f32, sin},     {"cos", cos_vf32, cos_f32, cos},
    {"tanh", tanh_vf32, tanh_f32, tanh}, {"erf", erf_vf32, erf_f32, erf},
    {"sqrt", sqrt_vf32, sqrt_f32, sqrt}, {"floor", floor_vf32, floor_f32, floor},
    {"ceil", ceil_vf32, ceil_f32, ceil}, {"round", round_vf32, round_f32, rint},
};

static const f32 special_values[] = {0.0f, -0.0f, 1.0f, -1.0f, INFINITY, -INFINITY, NAN};

static int same_value(f32 a, f32 b) {
    return isnan(a) ? isnan(b) : a == b && signbit(a) == signbit(b);
}

/* Infinity counts as the value after the largest finite one. */
static f64 error_in_last_place(f32 result, f64 exact) {
    f64 wanted = fmin(fmax(exact, -0x1p128), 0x1p128), got = fmin(fmax(result, -0x1p128), 0x1p128);
    int exponent = wanted == 0 ? -126 : ilogb(wanted);
    return ldexp(fabs(got - wanted), 23 - (exponent < -126 ? -126 : exponent));
}

static void measure(const Function *function, vf32 x, Findings *findings) {
    vf32 y = function->vector(x);
    EACH_LANE(x) {
        f64 exact = function->exact(x[lane]);
        findings->faults += !same_value(y[lane], function->scalar(x[lane]));
        if (!isfinite(x[lane]) || x[lane] == 0 || isnan(exact) || isnan(y[lane]))
            findings->faults += !same_value(y[lane], (f32)exact);
        else
            findings->error = fmax(findings->error, error_in_last_place(y[lane], exact));
        findings->largest = fmax(findings->largest, fabsf(y[lane]));
    }
}

int main(int argument_count, char **arguments) {
    u64 stride = argument_count > 1 ? strtoull(arguments[1], NULL, 10) : 1;
    for (size_t n = 0; n < sizeof functions / sizeof *functions; n++) {
        Findings findings = {0};
        for (size_t special = 0; special < sizeof special_values / sizeof *special_values; special++)
            measure(&functions[n], splat_vf32(special_values[special]), &findings);
        for (u64 first = 0; first >> 32 == 0; first += LANES * stride) {
            vu32 bits;
            EACH_LANE(bits) bits[lane] = (u32)(first + lane * stride);
            measure(&functions[n], (vf32)bits, &findings);
        }
        printf("%s %.3f %.9g %ld\n", functions[n].name, findings.error, findings.largest, findings.faults);
    }
    return 0;
}
