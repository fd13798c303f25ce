/* How C spells the types and scalars of generated code. It needs -ffp-contract=off and -fwrapv. VECTOR_BYTES is 16, 32
 * or 64, or 4 on a machine without vectors. */

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;

/* For storage only: arithmetic converts to f32. */
typedef u16 f16;
typedef u16 bf16;

#define INLINE static inline __attribute__((always_inline, unused))
#define LIBM_F32(name) __builtin_##name##f
#define LIBM_F64(name) __builtin_##name
#define BITS(To, From, x)                                                                                              \
    (((union {                                                                                                         \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){x})                                                                                                            \
         .to)
#define RARELY(condition) __builtin_expect(condition, 0)

/* For a target's spellings too: a vector at any address, one with the same value in every lane, and a widened bf16. */
#define AT(Type, address) (((struct __attribute__((packed, may_alias)) { Type vector; } *)(address))->vector)
#define SPLAT(Type, x) ((x) - (Type){0})
#define f32_from_bf16(x) BITS(f32, u32, (u32)(x) << 16)

/* Only code for a processor that has these instructions calls them. */
/* clang-format off */
#if defined(__x86_64__)
INLINE f32 f32_from_f16(f16 x) { f32 y; __asm__("vmovd %1, %0; vcvtph2ps %0, %0" : "=x"(y) : "r"((u32)x)); return y; }
INLINE f16 f16_from_f32(f32 x) { u32 y; __asm__("vcvtps2ph $8, %1, %1; vmovd %1, %0" : "=r"(y), "+x"(x)); return (f16)y; }
#elif defined(__aarch64__)
INLINE f32 f32_from_f16(f16 x) { return BITS(__fp16, f16, x); }
INLINE f16 f16_from_f32(f32 x) { return BITS(f16, __fp16, (__fp16)x); }
#endif
/* clang-format on */
