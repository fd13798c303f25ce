/* The arithmetic of generated code: NAME_TYPE for each operation that C has no operator for. It follows types.h, and
 * needs -ffp-contract=off. A scalar function gives exactly the bits of its vector version, so a result does not depend
 * on how a loop was vectorised. Polynomials are minimax fits of the relative error; docs/numbers.md has the bounds. */

#define INLINE static inline __attribute__((always_inline, unused))
#define LIBM_F32(name) __builtin_##name##f
#define LIBM_F64(name) __builtin_##name
#define EACH_LANE(vector) for (unsigned lane = 0; lane < sizeof(vector) / sizeof((vector)[0]); lane++)

/* Instructions. The builtins for these differ between compilers, their versions and vector widths; assembly does not.
 */

#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define X86_REGISTER "v"
#define X86_ROUND "vrndscalep"
#elif (VECTOR_BYTES == 16 || VECTOR_BYTES == 32) && defined(__AVX2__)
#define X86_REGISTER "x"
#define X86_ROUND "vroundp"
#elif VECTOR_BYTES == 16 && defined(__aarch64__)
#define NEON
#endif

/* Sets x to a function of itself, given its spelling for each instruction set and its name in libm. */
#if defined(X86_REGISTER)
#define APPLY_F32(x, x86, mode, neon, libm) __asm__(x86 "s " mode "%1, %0" : "=" X86_REGISTER(x) : X86_REGISTER(x))
#define APPLY_F64(x, x86, mode, neon, libm) __asm__(x86 "d " mode "%1, %0" : "=" X86_REGISTER(x) : X86_REGISTER(x))
#elif defined(NEON)
#define APPLY_F32(x, x86, mode, neon, libm) __asm__(neon " %0.4s, %1.4s" : "=w"(x) : "w"(x))
#define APPLY_F64(x, x86, mode, neon, libm) __asm__(neon " %0.2d, %1.2d" : "=w"(x) : "w"(x))
#else
#define APPLY_F32(x, x86, mode, neon, libm) EACH_LANE(x) x[lane] = __builtin_##libm##f(x[lane])
#define APPLY_F64(x, x86, mode, neon, libm) EACH_LANE(x) x[lane] = __builtin_##libm(x[lane])
#endif

/* clang-format off */
INLINE vf32 floor_vf32(vf32 x) { APPLY_F32(x, X86_ROUND, "$9, ", "frintm", floor); return x; }
INLINE vf64 floor_vf64(vf64 x) { APPLY_F64(x, X86_ROUND, "$9, ", "frintm", floor); return x; }
INLINE vf32 ceil_vf32(vf32 x) { APPLY_F32(x, X86_ROUND, "$10, ", "frintp", ceil); return x; }
INLINE vf64 ceil_vf64(vf64 x) { APPLY_F64(x, X86_ROUND, "$10, ", "frintp", ceil); return x; }
INLINE vf32 round_vf32(vf32 x) { APPLY_F32(x, X86_ROUND, "$8, ", "frintn", rint); return x; }
INLINE vf64 round_vf64(vf64 x) { APPLY_F64(x, X86_ROUND, "$8, ", "frintn", rint); return x; }
INLINE vf32 sqrt_vf32(vf32 x) { APPLY_F32(x, "vsqrtp", "", "fsqrt", sqrt); return x; }
INLINE vf64 sqrt_vf64(vf64 x) { APPLY_F64(x, "vsqrtp", "", "fsqrt", sqrt); return x; }

INLINE vf32 splat_vf32(f32 x) { return x - (vf32){0}; }
INLINE vf64 splat_vf64(f64 x) { return x - (vf64){0}; }

/* Each lane of a mask is all ones or zero. */
INLINE vf32 select_vf32(vi32 mask, vf32 a, vf32 b) { return (vf32)((mask & (vi32)a) | (~mask & (vi32)b)); }
INLINE vf64 select_vf64(vi64 mask, vf64 a, vf64 b) { return (vf64)((mask & (vi64)a) | (~mask & (vi64)b)); }

/* These give b if either is NaN. */
#ifdef X86_REGISTER
#define X86_BINARY(name, a, b) __asm__(name " %2, %1, %0" : "=" X86_REGISTER(a) : X86_REGISTER(a), X86_REGISTER(b))
INLINE vf32 larger_vf32(vf32 a, vf32 b) { X86_BINARY("vmaxps", a, b); return a; }
INLINE vf64 larger_vf64(vf64 a, vf64 b) { X86_BINARY("vmaxpd", a, b); return a; }
INLINE vf32 smaller_vf32(vf32 a, vf32 b) { X86_BINARY("vminps", a, b); return a; }
INLINE vf64 smaller_vf64(vf64 a, vf64 b) { X86_BINARY("vminpd", a, b); return a; }
#else
INLINE vf32 larger_vf32(vf32 a, vf32 b) { return select_vf32(a > b, a, b); }
INLINE vf64 larger_vf64(vf64 a, vf64 b) { return select_vf64((vi64)(a > b), a, b); }
INLINE vf32 smaller_vf32(vf32 a, vf32 b) { return select_vf32(a < b, a, b); }
INLINE vf64 smaller_vf64(vf64 a, vf64 b) { return select_vf64((vi64)(a < b), a, b); }
#endif

/* These give NaN if either is: a lane of all ones is one. Where b is a constant, the test of it folds away. */
INLINE vf32 maximum_vf32(vf32 a, vf32 b) { return (vf32)((vi32)larger_vf32(b, a) | (b != b)); }
INLINE vf64 maximum_vf64(vf64 a, vf64 b) { return (vf64)((vi64)larger_vf64(b, a) | (vi64)(b != b)); }
INLINE vf32 minimum_vf32(vf32 a, vf32 b) { return (vf32)((vi32)smaller_vf32(b, a) | (b != b)); }
INLINE vf64 minimum_vf64(vf64 a, vf64 b) { return (vf64)((vi64)smaller_vf64(b, a) | (vi64)(b != b)); }
/* clang-format on */

/* Multiply-add, rounded once where the machine can. The compiler sees these, and so can fold loads into them. */

#if defined(__FMA__) || defined(__AVX512F__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

#if !HAS_FMA
#define RETURN_FMA(a, b, c, x86, neon, scalar) return a * b + c
#elif defined(__clang__)
#define RETURN_FMA(a, b, c, x86, neon, scalar) _Pragma("clang fp contract(on)") return a * b + c
#elif defined(X86_REGISTER) && VECTOR_BYTES == 64
#define RETURN_FMA(a, b, c, x86, neon, scalar) return __builtin_ia32_vfmadd##x86##512_mask(a, b, c, -1, 4)
#elif defined(X86_REGISTER) && VECTOR_BYTES == 32
#define RETURN_FMA(a, b, c, x86, neon, scalar) return __builtin_ia32_vfmadd##x86##256(a, b, c)
#elif defined(NEON)
#define RETURN_FMA(a, b, c, x86, neon, scalar) return __builtin_aarch64_fma##neon(a, b, c)
#else
#define RETURN_FMA(a, b, c, x86, neon, scalar)                                                                         \
    EACH_LANE(c) c[lane] = __builtin_##scalar(a[lane], b[lane], c[lane]);                                              \
    return c
#endif

/* clang-format off */
INLINE vf32 fma_vf32(vf32 a, vf32 b, vf32 c) { RETURN_FMA(a, b, c, ps, v4sf, fmaf); }
INLINE vf64 fma_vf64(vf64 a, vf64 b, vf64 c) { RETURN_FMA(a, b, c, pd, v2df, fma); }
INLINE f32 fma_f32(f32 a, f32 b, f32 c) { return HAS_FMA ? __builtin_fmaf(a, b, c) : a * b + c; }
INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return HAS_FMA ? __builtin_fma(a, b, c) : a * b + c; }
/* clang-format on */

INLINE int any_lane(vi32 mask) {
#if defined(X86_REGISTER) && VECTOR_BYTES == 64
    u16 found;
    __asm__("vptestmd %1, %1, %0" : "=k"(found) : "v"(mask));
#elif defined(X86_REGISTER)
    int found;
    __asm__("vmovmskps %1, %0" : "=r"(found) : "x"(mask));
#else
    int found = 0;
    EACH_LANE(mask) found |= mask[lane];
#endif
    return found != 0;
}

/* Steps that the functions share. */

/* Adding this rounds to an integer, which then stands in the low bits of the sum. */
#define ROUNDING_SHIFT 0x1.8p23f
/* The high part is short enough for its product with any exponent to be exact. */
#define LN2_HIGH 0.693145751953125f
#define LN2_LOW 1.42860682e-6f
#define LOG2_E 1.44269504f

/* a * x + b */
INLINE vf32 line_at(vf32 x, f32 a, f32 b) {
    return fma_vf32(x, splat_vf32(a), splat_vf32(b));
}

/* One step of Horner's rule. */
INLINE vf32 horner_step(vf32 sum, vf32 x, f32 coefficient) {
    return fma_vf32(sum, x, splat_vf32(coefficient));
}

/* x + count * step */
INLINE vf32 add_multiple(vf32 x, vf32 count, f32 step) {
    return fma_vf32(count, splat_vf32(step), x);
}

/* Keeps NaN. */
INLINE vf32 clamp_lanes(vf32 x, f32 low, f32 high) {
    return smaller_vf32(splat_vf32(high), larger_vf32(splat_vf32(low), x));
}

/* exp(x) = exp(r) * 2^n * 2^n with |r| <= ln 2. Two equal factors reach both overflow and the subnormals, and at the
 * lower clamp they are exactly 0. */
INLINE vf32 exp_vf32(vf32 x) {
    x = clamp_lanes(x, -176.0f, 89.0f);
    vf32 shifted = line_at(x, LOG2_E / 2, ROUNDING_SHIFT + 127);
    vf32 n = shifted - (ROUNDING_SHIFT + 127);
    vf32 r = add_multiple(add_multiple(x, n, -2 * LN2_HIGH), n, -2 * LN2_LOW);
    vf32 sum = line_at(r, 0.00019629589f, 0.0014104781f);
    sum = horner_step(sum, r, 0.008335936f);
    sum = horner_step(sum, r, 0.04166123f);
    sum = horner_step(sum, r, 0.16666618f);
    sum = horner_step(sum, r, 0.50000036f);
    sum = horner_step(sum, r, 1.0f);
    sum = horner_step(sum, r, 1.0f);
    vf32 scale = (vf32)((vu32)shifted << 23);
    return sum * scale * scale;
}

/* expm1(x) / 2 = 2^(n-1) * expm1(r) + 2^(n-1) - 1/2 with |r| <= ln 2 / 2, for x from -87 to 89. Halving keeps the
 * scale finite. The last step is a subtraction so that -0 keeps its sign. */
INLINE vf32 half_expm1(vf32 x) {
    vf32 shifted = line_at(x, LOG2_E, ROUNDING_SHIFT + 126);
    vf32 n = shifted - (ROUNDING_SHIFT + 126);
    vf32 r = add_multiple(add_multiple(x, n, -LN2_HIGH), n, -LN2_LOW);
    vf32 sum = line_at(r, 0.0013870646f, 0.008366259f);
    sum = horner_step(sum, r, 0.041667435f);
    sum = horner_step(sum, r, 0.16666546f);
    sum = horner_step(sum, r, 0.49999997f);
    sum = horner_step(sum, r, 1.0f);
    vf32 scale = (vf32)((vu32)shifted << 23);
    return fma_vf32(scale, sum * r, -(0.5f - scale));
}

INLINE vf32 expm1_vf32(vf32 x) {
    return 2 * half_expm1(clamp_lanes(x, -20.0f, 89.0f));
}

/* tanh(x) = expm1(2x) / (expm1(2x) + 2), which rounds to 1 before the clamp. */
INLINE vf32 tanh_vf32(vf32 x) {
    vf32 half = half_expm1(clamp_lanes(x + x, -20.0f, 20.0f));
    return half / (half + 1);
}

/* log(x * 2^extra) = n ln 2 + log1p(f) with 1 + f between sqrt(1/2) and sqrt(2), for a positive normal x. */
INLINE vf32 scaled_log(vf32 x, vi32 extra) {
    const u32 root_of_half = 0x3f3504f3;
    vu32 offset = (vu32)x - root_of_half;
    vf32 n = __builtin_convertvector(((vi32)offset >> 23) + extra, vf32);
    vf32 f = (vf32)((offset & 0x7fffff) + root_of_half) - 1;
    vf32 sum = line_at(f, 0.08739429f, -0.14309408f);
    sum = horner_step(sum, f, 0.14916946f);
    sum = horner_step(sum, f, -0.16570106f);
    sum = horner_step(sum, f, 0.1996215f);
    sum = horner_step(sum, f, -0.25001782f);
    sum = horner_step(sum, f, 0.33333948f);
    sum = horner_step(sum, f, -0.4999999f);
    return add_multiple(fma_vf32(sum, f * f, f), n, LN2_HIGH + LN2_LOW);
}

/* Replaces y, the logarithm of x, where x is not positive and finite. */
INLINE vf32 log_special_values(vf32 x, vf32 y) {
    y = select_vf32(x < __builtin_inff(), y, x);
    y = select_vf32(x == 0, splat_vf32(-__builtin_inff()), y);
    return (vf32)((vi32)y | (x < 0));
}

INLINE vf32 log_vf32(vf32 x) {
    vi32 subnormal = x < 0x1p-126f;
    return log_special_values(x, scaled_log(select_vf32(subnormal, x * 0x1p23f, x), subnormal & -23));
}

/* The second term makes up for the rounding of 1 + x. */
INLINE vf32 log1p_vf32(vf32 x) {
    vf32 rounded = 1 + x;
    vf32 y = scaled_log(rounded, (vi32){0}) + (x - (rounded - 1)) / rounded;
    return select_vf32(x == 0, x, log_special_values(rounded, y));
}

/* sin(x - n pi), negated where the integer in `shifted` is odd. The three parts of pi are positive and the
 * polynomial ends by adding +0, so that -0 keeps its sign. */
INLINE vf32 reduced_sine(vf32 x, vf32 n, vf32 shifted) {
    vf32 r = add_multiple(add_multiple(add_multiple(x, n, -0x1.921fb4p1f), n, -0x1.4442dp-23f), n, -0x1.84698ap-47f);
    vf32 square = r * r;
    vf32 sum = line_at(square, 2.6054656e-6f, -0.00019809554f);
    sum = horner_step(sum, square, 0.008333067f);
    sum = horner_step(sum, square, -0.1666666f);
    sum = horner_step(sum, square, 0.0f);
    return (vf32)((vu32)clamp_lanes(fma_vf32(sum, r, r), -1.0f, 1.0f) ^ (vu32)shifted << 31);
}

/* The lanes that reduced_sine cannot serve: all of them without a fused multiply-add. They go to libm. */
INLINE vi32 beyond_reduction(vf32 x) {
    return (vf32)((vu32)x & 0x7fffffff) >= (HAS_FMA ? 1e5f : 0.0f);
}

static __attribute__((noinline, cold, unused)) vf32 redo_with_libm(vf32 x, vf32 y, int is_cosine) {
    vi32 beyond = beyond_reduction(x);
    EACH_LANE(x) {
        if (beyond[lane])
            y[lane] = is_cosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    }
    return y;
}

INLINE vf32 sin_vf32(vf32 x) {
    vf32 shifted = line_at(x, 0.318309886f, ROUNDING_SHIFT);
    vf32 y = reduced_sine(x, shifted - ROUNDING_SHIFT, shifted);
    return any_lane(beyond_reduction(x)) ? redo_with_libm(x, y, 0) : y;
}

INLINE vf32 cos_vf32(vf32 x) {
    vf32 shifted = line_at(x, 0.318309886f, 0.5f) + ROUNDING_SHIFT;
    vf32 y = reduced_sine(x, shifted - ROUNDING_SHIFT - 0.5f, shifted);
    return any_lane(beyond_reduction(x)) ? redo_with_libm(x, y, 1) : y;
}

/* A rational function, which passes 1 just before the clamp. */
INLINE vf32 erf_vf32(vf32 x) {
    x = clamp_lanes(x, -4.25f, 4.25f);
    vf32 square = x * x;
    vf32 above = line_at(square, 2.0664704e-6f, 0.00028506306f);
    above = horner_step(above, square, 0.0037383765f);
    above = horner_step(above, square, 0.052668177f);
    above = horner_step(above, square, 0.18966751f);
    above = horner_step(above, square, 1.1283791f);
    vf32 below = line_at(square, 3.827004e-5f, 0.0011573839f);
    below = horner_step(below, square, 0.014914338f);
    below = horner_step(below, square, 0.11381924f);
    below = horner_step(below, square, 0.5014212f);
    below = horner_step(below, square, 1.0f);
    return clamp_lanes(x * above / below, -1.0f, 1.0f);
}

/* The two products take even the least subnormal past 1, and the order of the operands keeps NaN. */
INLINE vf32 sign_vf32(vf32 x) {
    return larger_vf32(splat_vf32(-1), smaller_vf32(splat_vf32(1), x * 0x1p100f * 0x1p100f));
}

/* A comparison that holds gives -1, and neither holds for NaN. AVX-512 compares into masks, which suit a choice. */
INLINE vf32 abs_slope_vf32(vf32 x) {
#if defined(X86_REGISTER) && VECTOR_BYTES == 64
    return select_vf32(x > 0, splat_vf32(1), select_vf32(x < 0, splat_vf32(-1), splat_vf32(0)));
#else
    return __builtin_convertvector((x < 0) - (x > 0), vf32);
#endif
}

/* Half precision. Narrowing rounds to the nearest even value, and NaN stays NaN. */

INLINE vf32 vf32_from_bf16(vu16 x) {
    return (vf32)(__builtin_convertvector(x, vu32) << 16);
}

INLINE vu16 vbf16_from_f32(vf32 x) {
    vu32 bits = (vu32)x;
    vf32 rounded = select_vf32(x != x, (vf32)(bits | 0x400000), (vf32)(bits + 0x7fff + (bits >> 16 & 1)));
    return __builtin_convertvector((vu32)rounded >> 16, vu16);
}

INLINE vf32 vf32_from_f16(vu16 x) {
    vf32 y;
#if defined(X86_REGISTER) && (VECTOR_BYTES == 64 || (VECTOR_BYTES == 32 && defined(__F16C__)))
    __asm__("vcvtph2ps %1, %0" : "=" X86_REGISTER(y) : X86_REGISTER(x));
#elif defined(NEON)
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(y) : "w"(x));
#else
    vu32 bits = __builtin_convertvector(x, vu32);
    vf32 magnitude = (vf32)((bits & 0x7fff) << 13) * 0x1p112f;
    y = (vf32)((vu32)magnitude | ((vu32)(magnitude >= 0x1p16f) & 0x7f800000) | (bits & 0x8000) << 16);
#endif
    return y;
}

INLINE vu16 vf16_from_f32(vf32 x) {
    vu16 y;
#if defined(X86_REGISTER) && (VECTOR_BYTES == 64 || (VECTOR_BYTES == 32 && defined(__F16C__)))
    __asm__("vcvtps2ph $8, %1, %0" : "=" X86_REGISTER(y) : X86_REGISTER(x));
#elif defined(NEON)
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(y) : "w"(x));
#else
    vf32 magnitude = smaller_vf32(splat_vf32(0x1p16f), (vf32)((vu32)x & 0x7fffffff));
    vu32 bits = (vu32)magnitude;
    vu32 normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    vu32 subnormal = (vu32)(magnitude + 0.5f) - 0x3f000000; /* The last place of 0.5 is the smallest f16. */
    vf32 number = select_vf32(magnitude < 0x1p-14f, (vf32)subnormal, (vf32)normal);
    vu32 unsigned_bits = (vu32)select_vf32(x != x, (vf32)((vu32){0} + 0x7e00), number);
    y = __builtin_convertvector(unsigned_bits | ((vu32)x >> 16 & 0x8000), vu16);
#endif
    return y;
}

/* Scalars. */

/* clang-format off */
INLINE f32 f32_from_bf16(bf16 x) { return vf32_from_bf16((vu16){x})[0]; }
INLINE f32 f32_from_f16(f16 x) { return vf32_from_f16((vu16){x})[0]; }
INLINE bf16 bf16_from_f32(f32 x) { return vbf16_from_f32(splat_vf32(x))[0]; }
INLINE f16 f16_from_f32(f32 x) { return vf16_from_f32(splat_vf32(x))[0]; }

INLINE f32 infinity_f32(void) { return __builtin_inff(); }
INLINE f32 nan_f32(void) { return __builtin_nanf(""); }

INLINE f32 exp_f32(f32 x) { return exp_vf32(splat_vf32(x))[0]; }
INLINE f32 expm1_f32(f32 x) { return expm1_vf32(splat_vf32(x))[0]; }
INLINE f32 log_f32(f32 x) { return log_vf32(splat_vf32(x))[0]; }
INLINE f32 log1p_f32(f32 x) { return log1p_vf32(splat_vf32(x))[0]; }
INLINE f32 sin_f32(f32 x) { return sin_vf32(splat_vf32(x))[0]; }
INLINE f32 cos_f32(f32 x) { return cos_vf32(splat_vf32(x))[0]; }
INLINE f32 tanh_f32(f32 x) { return tanh_vf32(splat_vf32(x))[0]; }
INLINE f32 erf_f32(f32 x) { return erf_vf32(splat_vf32(x))[0]; }
INLINE f32 maximum_f32(f32 a, f32 b) { return maximum_vf32(splat_vf32(a), splat_vf32(b))[0]; }
INLINE f64 maximum_f64(f64 a, f64 b) { return maximum_vf64(splat_vf64(a), splat_vf64(b))[0]; }
INLINE f32 minimum_f32(f32 a, f32 b) { return minimum_vf32(splat_vf32(a), splat_vf32(b))[0]; }
INLINE f64 minimum_f64(f64 a, f64 b) { return minimum_vf64(splat_vf64(a), splat_vf64(b))[0]; }
/* clang-format on */
