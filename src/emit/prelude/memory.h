/* Accesses, and the operations that the emitter spells by name but that are not mathematical functions. */

#define JOIN(a, b) a##b
#define BODY_OF(kernel) JOIN(kernel, _body)

/* A vector at any address. */
#define AT(Type, address) (((struct __attribute__((packed, may_alias)) { Type vector; } *)(address))->vector)
#define SPLAT(Type, x) ((x) - (Type){0})
#define FROM_WORDS(Type, ...) ((Type)(i32 __attribute__((vector_size(sizeof(Type))))){__VA_ARGS__})
#define BITS(To, From, x)                                                                                              \
    (((union {                                                                                                         \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){x})                                                                                                            \
         .to)

/* Guards are evaluated after their loads, and the last vector of a row overhangs it. So these two read only what lies
 * in [begin, end) of an array, and give 0 for the rest. */
#define READ_WITHIN(array, at, begin, end) ((u64)((at) - (begin)) < (u64)((end) - (begin)) ? (array)[at] : 0)

static __attribute__((noinline, cold, unused)) void copy_within(char *to, const char *array, i64 at, i64 count,
                                                                i64 size, i64 begin, i64 end) {
    for (i64 n = 0; n < count * size; n++)
        to[n] = at + n / size >= begin && at + n / size < end ? array[at * size + n] : 0;
}

#define READ_VECTOR_WITHIN(Type, array, at, begin, end)                                                                \
    __extension__({                                                                                                    \
        const i64 at_ = (at), lanes_ = sizeof(Type) / sizeof *(array), places_ = (end) - (begin)-lanes_ + 1;           \
        Type vector_, edge_;                                                                                           \
        if (__builtin_expect((u64)(at_ - (begin)) < (u64)(places_ > 0 ? places_ : 0), 1)) {                            \
            vector_ = AT(Type, (array) + at_);                                                                         \
        } else {                                                                                                       \
            copy_within((char *)&edge_, (const char *)(array), at_, lanes_, sizeof *(array), begin, end);              \
            vector_ = edge_;                                                                                           \
        }                                                                                                              \
        vector_;                                                                                                       \
    })

/* clang-format off */
INLINE i64 minimum_index(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 maximum_index(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 floor_divide_i64(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
INLINE u64 floor_divide_u64(u64 a, u64 b) { return b ? a / b : 0; }
INLINE i64 modulo_i64(i64 a, i64 b) { return b ? a - b * floor_divide_i64(a, b) : 0; }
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

/* The two products take even the least subnormal past 1, and the order of the operands keeps NaN. */
INLINE vf32 sign_vf32(vf32 x) {
    return larger_vf32(splat_vf32(-1), smaller_vf32(splat_vf32(1), x * 0x1p100f * 0x1p100f));
}
