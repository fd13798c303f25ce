/* How C spells operations on vectors. A macro's `dtype` is that of its operands' lanes. Each has a form for any
 * processor, and most have one in assembly, since builtins differ between compilers, their versions and vector widths.
 */

#if VECTOR_BYTES == 64 && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define X86_REGISTER "v"
#define X86_ROUND "vrndscalep"
#elif (VECTOR_BYTES == 16 || VECTOR_BYTES == 32) && defined(__AVX2__)
#define X86_REGISTER "x"
#define X86_ROUND "vroundp"
#endif

#define X86_f32 "s"
#define X86_f64 "d"
#define NEON_f32 ".4s"
#define NEON_f64 ".2d"
#define LIBM_f32 LIBM_F32
#define LIBM_f64 LIBM_F64

#define EACH_LANE(vector) for (unsigned lane = 0; lane < sizeof(vector) / sizeof((vector)[0]); lane++)
#define LANES_2(x) x[0], x[1]
#define LANES_4(x) LANES_2(x), x[2], x[3]
#define LANES_8(x) LANES_4(x), x[4], x[5], x[6], x[7]
#define LANES_16(x) LANES_8(x), x[8], x[9], x[10], x[11], x[12], x[13], x[14], x[15]

/* clang-format off */
/* Makes a vector by a statement that sets y_, or by an expression for each `lane`. */
#define MAKE(Type, ...) __extension__({ Type y_ = {0}; __VA_ARGS__; y_; })
#define FOR_LANES(Type, ...) MAKE(Type, EACH_LANE(y_) y_[lane] = __VA_ARGS__)
#define CONVERT(Type, x) __builtin_convertvector(x, Type)
#define BLEND(mask, a, b) ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))
#define ABS(dtype, x) ((__typeof__(x))((__typeof__((x) < 0))(x) & ~(__typeof__((x) < 0))-(__typeof__(x)){0}))

#if defined(X86_REGISTER)
#define APPLY(dtype, x, x86, mode, neon, libm) MAKE(__typeof__(x), __asm__(x86 X86_##dtype mode " %1, %0" : "=" X86_REGISTER(y_) : X86_REGISTER(x)))
#elif defined(__aarch64__) && VECTOR_BYTES == 16
#define APPLY(dtype, x, x86, mode, neon, libm) MAKE(__typeof__(x), __asm__(neon " %0" NEON_##dtype ", %1" NEON_##dtype : "=w"(y_) : "w"(x)))
#else
#define APPLY(dtype, x, x86, mode, neon, libm) FOR_LANES(__typeof__(x), LIBM_##dtype(libm)((x)[lane]))
#endif

#define FLOOR(dtype, x) APPLY(dtype, x, X86_ROUND, " $9,", "frintm", floor)
#define CEIL(dtype, x) APPLY(dtype, x, X86_ROUND, " $10,", "frintp", ceil)
#define ROUND(dtype, x) APPLY(dtype, x, X86_ROUND, " $8,", "frintn", rint)
#define SQRT(dtype, x) APPLY(dtype, x, "vsqrtp", "", "fsqrt", sqrt)

/* These give b if either is NaN. */
#ifdef X86_REGISTER
#define X86_BINARY(name, a, b) MAKE(__typeof__(a), __asm__(name " %2, %1, %0" : "=" X86_REGISTER(y_) : X86_REGISTER(a), X86_REGISTER(b)))
#define LARGER(dtype, a, b) X86_BINARY("vmaxp" X86_##dtype, a, b)
#define SMALLER(dtype, a, b) X86_BINARY("vminp" X86_##dtype, a, b)
#else
#define LARGER(dtype, a, b) BLEND((a) > (b), a, b)
#define SMALLER(dtype, a, b) BLEND((a) < (b), a, b)
#endif

/* Multiply-adds are builtins, so that the compiler can fold loads into them. A vector of f32 may be half a register. */
typedef f32 whole_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef f32 half_f32 __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef f64 whole_f64 __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__clang__) && (defined(__FMA__) || defined(__aarch64__))
#define FUSED(Type, dtype, avx512, avx2, neon) _Pragma("clang fp contract(on)") return a * b + c
#elif defined(X86_REGISTER) && defined(__FMA__) && VECTOR_BYTES == 64
#define FUSED(Type, dtype, avx512, avx2, neon) return __builtin_ia32_vfmadd##avx512
#elif defined(X86_REGISTER) && defined(__FMA__) && VECTOR_BYTES == 32
#define FUSED(Type, dtype, avx512, avx2, neon) return __builtin_ia32_vfmadd##avx2(a, b, c)
#elif defined(__aarch64__) && VECTOR_BYTES == 16
#define FUSED(Type, dtype, avx512, avx2, neon) return __builtin_aarch64_fma##neon(a, b, c)
#else
#define FUSED(Type, dtype, avx512, avx2, neon) return FOR_LANES(Type, LIBM_##dtype(fma)(a[lane], b[lane], c[lane]))
#endif

#define DEFINE_FMA(Type, ...) INLINE Type fma_##Type(Type a, Type b, Type c) { FUSED(Type, __VA_ARGS__); }
DEFINE_FMA(whole_f32, f32, ps512_mask(a, b, c, -1, 4), ps256, v4sf)
DEFINE_FMA(half_f32, f32, ps256(a, b, c), ps, v2sf)
DEFINE_FMA(whole_f64, f64, pd512_mask(a, b, c, -1, 4), pd256, v2df)
#define FMA(dtype, a, b, c) _Generic(c, whole_f32: fma_whole_f32, half_f32: fma_half_f32, whole_f64: fma_whole_f64)(a, b, c)

#if defined(X86_REGISTER) && VECTOR_BYTES >= 32
#define FROM_F16(Type, x) MAKE(Type, __asm__("vcvtph2ps %1, %0" : "=" X86_REGISTER(y_) : X86_REGISTER(x)))
#define TO_F16(Type, x) MAKE(Type, __asm__("vcvtps2ph $8, %1, %0" : "=" X86_REGISTER(y_) : X86_REGISTER(x)))
#else
#define FROM_F16(Type, x) FOR_LANES(Type, f32_from_f16((x)[lane]))
#define TO_F16(Type, x) FOR_LANES(Type, f16_from_f32((x)[lane]))
#endif

/* Not memcpy, which makes an integer of the part: gcc 12.2 stores such a constant {c, c, c, 0} as four c. */
#define STORE_LANES(address, x, ...) do { __auto_type part_ = __builtin_shufflevector(x, x, __VA_ARGS__); AT(__typeof__(part_), address) = part_; } while (0)
/* clang-format on */

/* gcc has this from version 12. Before, it shuffles only vectors of the result's length, so those here are all `Wide`.
 */
#if !defined(__clang__) && __GNUC__ < 12
#define __builtin_shufflevector(first, second, ...)                                                                    \
    __extension__({                                                                                                    \
        typedef __typeof__((first)[0]) Lane_;                                                                          \
        enum { GIVEN_ = sizeof(first) / sizeof(Lane_), TAKEN_ = sizeof((char[]){__VA_ARGS__}) };                       \
        enum { WIDE_ = GIVEN_ > TAKEN_ ? GIVEN_ : TAKEN_ };                                                            \
        typedef Lane_ Wide_ __attribute__((vector_size(WIDE_ * sizeof(Lane_))));                                       \
        union {                                                                                                        \
            Wide_ wide;                                                                                                \
            Lane_ given __attribute__((vector_size(GIVEN_ * sizeof(Lane_))));                                          \
            Lane_ taken __attribute__((vector_size(TAKEN_ * sizeof(Lane_))));                                          \
        } first_ = {{0}}, second_ = {{0}};                                                                             \
        first_.given = (first);                                                                                        \
        second_.given = (second);                                                                                      \
        typedef __typeof__(((first) == (first))[0]) Pick_;                                                             \
        const Pick_ picks_ __attribute__((vector_size(sizeof(Wide_)))) = {__VA_ARGS__};                                \
        first_.wide = __builtin_shuffle(first_.wide, second_.wide, picks_ + ((picks_ >= GIVEN_) & (WIDE_ - GIVEN_)));  \
        first_.taken;                                                                                                  \
    })
#endif
