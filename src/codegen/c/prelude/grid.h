/* The scalar operations of a grid, where the device's own library stands in for math.h. */

/* clang-format off */
INLINE f32 exp_f32(f32 x) { return LIBM_F32(exp)(x); }
INLINE f32 expm1_f32(f32 x) { return LIBM_F32(expm1)(x); }
INLINE f32 log_f32(f32 x) { return LIBM_F32(log)(x); }
INLINE f32 log1p_f32(f32 x) { return LIBM_F32(log1p)(x); }
INLINE f32 sin_f32(f32 x) { return LIBM_F32(sin)(x); }
INLINE f32 cos_f32(f32 x) { return LIBM_F32(cos)(x); }
INLINE f32 tanh_f32(f32 x) { return LIBM_F32(tanh)(x); }
INLINE f32 erf_f32(f32 x) { return LIBM_F32(erf)(x); }
INLINE f32 fma_f32(f32 a, f32 b, f32 c) { return LIBM_F32(fma)(a, b, c); }
INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return LIBM_F64(fma)(a, b, c); }

INLINE f64 maximum_f64(f64 a, f64 b) { return a > b || a != a ? a : b; }
INLINE f64 minimum_f64(f64 a, f64 b) { return a < b || a != a ? a : b; }

INLINE f32 f32_from_bf16(bf16 x) { return BITS(f32, u32, (u32)x << 16); }
/* clang-format on */
