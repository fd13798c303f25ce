/* Accesses in C. */

#define JOIN(a, b) a##b
#define BODY_OF(kernel) JOIN(kernel, _body)

/* A vector at any address. */
#define AT(Type, address) (((struct __attribute__((packed, may_alias)) { Type vector; } *)(address))->vector)
#define SPLAT(Type, x) ((x) - (Type){0})
#define FROM_WORDS(Type, ...) ((Type)(i32 __attribute__((vector_size(sizeof(Type))))){__VA_ARGS__})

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

/* The last vector of a row overhangs it, so this is READ_WITHIN for a vector. */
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
