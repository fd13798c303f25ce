/* The scalar operations that read the same in every dialect. LIBM_F32 and LIBM_F64 give its name for a function. */

/* Guards are evaluated after their loads, so this reads only what lies in [begin, end) of an array. */
#define READ_WITHIN(array, at, begin, end) ((u64)((at) - (begin)) < (u64)((end) - (begin)) ? (array)[at] : 0)

/* clang-format off */
#ifndef __cplusplus /* There, a union cannot reinterpret. */
#define BITS(To, From, x) (((union { From from; To to; }){x}).to)
#endif

INLINE f32 floor_f32(f32 x) { return LIBM_F32(floor)(x); }
INLINE f32 ceil_f32(f32 x) { return LIBM_F32(ceil)(x); }
INLINE f32 round_f32(f32 x) { return LIBM_F32(rint)(x); }
INLINE f32 sqrt_f32(f32 x) { return LIBM_F32(sqrt)(x); }
INLINE f32 tan_f32(f32 x) { return LIBM_F32(tan)(x); }
INLINE f32 asin_f32(f32 x) { return LIBM_F32(asin)(x); }
INLINE f32 acos_f32(f32 x) { return LIBM_F32(acos)(x); }
INLINE f32 atan_f32(f32 x) { return LIBM_F32(atan)(x); }
INLINE f32 power_f32(f32 a, f32 b) { return LIBM_F32(pow)(a, b); }
INLINE f32 atan2_f32(f32 a, f32 b) { return LIBM_F32(atan2)(a, b); }

INLINE f64 floor_f64(f64 x) { return LIBM_F64(floor)(x); }
INLINE f64 ceil_f64(f64 x) { return LIBM_F64(ceil)(x); }
INLINE f64 round_f64(f64 x) { return LIBM_F64(rint)(x); }
INLINE f64 sqrt_f64(f64 x) { return LIBM_F64(sqrt)(x); }
INLINE f64 exp_f64(f64 x) { return LIBM_F64(exp)(x); }
INLINE f64 expm1_f64(f64 x) { return LIBM_F64(expm1)(x); }
INLINE f64 log_f64(f64 x) { return LIBM_F64(log)(x); }
INLINE f64 log1p_f64(f64 x) { return LIBM_F64(log1p)(x); }
INLINE f64 sin_f64(f64 x) { return LIBM_F64(sin)(x); }
INLINE f64 cos_f64(f64 x) { return LIBM_F64(cos)(x); }
INLINE f64 tan_f64(f64 x) { return LIBM_F64(tan)(x); }
INLINE f64 asin_f64(f64 x) { return LIBM_F64(asin)(x); }
INLINE f64 acos_f64(f64 x) { return LIBM_F64(acos)(x); }
INLINE f64 atan_f64(f64 x) { return LIBM_F64(atan)(x); }
INLINE f64 tanh_f64(f64 x) { return LIBM_F64(tanh)(x); }
INLINE f64 erf_f64(f64 x) { return LIBM_F64(erf)(x); }
INLINE f64 power_f64(f64 a, f64 b) { return LIBM_F64(pow)(a, b); }
INLINE f64 atan2_f64(f64 a, f64 b) { return LIBM_F64(atan2)(a, b); }

INLINE f64 infinity_f64(void) { return infinity_f32(); }
INLINE f64 nan_f64(void) { return nan_f32(); }
INLINE f32 abs_f32(f32 x) { return LIBM_F32(fabs)(x); }
INLINE f64 abs_f64(f64 x) { return LIBM_F64(fabs)(x); }
INLINE f32 sign_f32(f32 x) { return x != x ? x : (f32)((x > 0) - (x < 0)); }
INLINE f32 abs_slope_f32(f32 x) { return (f32)((x > 0) - (x < 0)); }
INLINE f64 sign_f64(f64 x) { return x != x ? x : (f64)((x > 0) - (x < 0)); }
/* clang-format on */

/* The remainder takes the divisor's sign. */
INLINE f64 modulo_f64(f64 a, f64 b) {
    f64 remainder = LIBM_F64(fmod)(a, b);
    if (remainder == 0)
        return LIBM_F64(copysign)(0.0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/* Comes from the remainder, because a / b may round up to an integer. */
INLINE f64 floor_divide_f64(f64 a, f64 b) {
    if (b == 0)
        return a / b;
    f64 remainder = LIBM_F64(fmod)(a, b);
    f64 quotient = (a - remainder) / b - (remainder != 0 && (remainder < 0) != (b < 0));
    return quotient == 0 ? LIBM_F64(copysign)(0.0, a / b) : LIBM_F64(rint)(quotient);
}

INLINE f32 modulo_f32(f32 a, f32 b) {
    return (f32)modulo_f64(a, b);
}

INLINE f32 floor_divide_f32(f32 a, f32 b) {
    return (f32)floor_divide_f64(a, b);
}

/* Integers. */

/* clang-format off */
INLINE i64 minimum_index(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 maximum_index(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 floor_divide_i64(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? (i64)(0 - (u64)a) : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
INLINE u64 floor_divide_u64(u64 a, u64 b) { return b ? a / b : 0; }
INLINE i64 modulo_i64(i64 a, i64 b) { return b && b != -1 ? a % b + (a % b && (a < 0) != (b < 0) ? b : 0) : 0; }
INLINE u64 modulo_u64(u64 a, u64 b) { return b ? a % b : 0; }
/* clang-format on */

INLINE u64 power_u64(u64 base, u64 exponent) {
    u64 product = 1;
    for (; exponent; exponent >>= 1, base *= base)
        product *= exponent & 1 ? base : 1;
    return product;
}

INLINE i64 power_i64(i64 base, i64 exponent) {
    return exponent >= 0 || base == 1 || base == -1 ? (i64)power_u64((u64)base, (u64)exponent) : 0;
}

INLINE i64 saturate_i64(f64 x, i64 low, i64 high) {
    return x != x ? 0 : x <= (f64)low ? low : x >= (f64)high ? high : (i64)x;
}

INLINE u64 saturate_u64(f64 x, u64 low, u64 high) {
    return !(x > (f64)low) ? low : x >= (f64)high ? high : (u64)x;
}
