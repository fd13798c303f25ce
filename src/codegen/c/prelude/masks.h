/* How C spells masked accesses. A mask's lanes are 0 or -1, and as wide as those of the vector that moves. `stored` is
 * the dtype in memory. A lane outside the mask touches no memory, and loads as 0. */

/* clang-format off */
#if defined(X86_REGISTER) && VECTOR_BYTES >= 32
#define X86_i32 "s"
#define X86_u32 "s"
#define X86_i64 "d"
#define X86_u64 "d"
#define X86_INDEX_i32 "d"
#define X86_INDEX_i64 "q"
#define ELEMENTS(address, vector) (*(struct { char bytes[sizeof *(address) * sizeof(vector) / sizeof((vector)[0])]; } *)(address))
#endif

#if defined(X86_REGISTER) && VECTOR_BYTES == 64
#define X86_LOAD_i8 "vpmovsxbd"
#define X86_LOAD_u8 "vpmovzxbd"
#define X86_LOAD_i16 "vpmovsxwd"
#define X86_LOAD_u16 "vpmovzxwd"
#define X86_LOAD_f16 "vpmovzxwd"
#define X86_LOAD_bf16 "vpmovzxwd"
#define X86_LOAD_i32 "vmovups"
#define X86_LOAD_u32 "vmovups"
#define X86_LOAD_f32 "vmovups"
#define X86_LOAD_i64 "vmovupd"
#define X86_LOAD_u64 "vmovupd"
#define X86_LOAD_f64 "vmovupd"
#define X86_STORE(name, address, bits, x) __asm__(name " %1, %0%{%2%}" : "+m"(ELEMENTS(address, x)) : "v"(x), "Yk"(bits))

#define MASK_BITS(mask) MAKE(u16, if (sizeof((mask)[0]) == 4) __asm__("vpmovd2m %1, %0" : "=k"(y_) : "v"(mask)); \
                                  else __asm__("vpmovq2m %1, %0" : "=k"(y_) : "v"(mask)))
#define LOAD_WHERE(Type, stored, address, mask) MAKE(Type, u16 bits_ = MASK_BITS(mask); \
    __asm__(X86_LOAD_##stored " %1, %0%{%2%}%{z%}" : "=v"(y_) : "m"(ELEMENTS(address, y_)), "Yk"(bits_)))
#define STORE_WHERE(stored, address, mask, x) do { u16 bits_ = MASK_BITS(mask); \
    if (sizeof(stored) == 1) X86_STORE("vpmovdb", address, bits_, x); \
    else if (sizeof(stored) == 2) X86_STORE("vpmovdw", address, bits_, x); \
    else X86_STORE(X86_LOAD_##stored, address, bits_, x); } while (0)
#define GATHER(Type, stored, address, mask, index, indices) MAKE(Type, u16 bits_ = MASK_BITS(mask); \
    __asm__("vgather" X86_INDEX_##index "p" X86_##stored " (%2, %3, %c4), %0%{%1%}" \
            : "+&v"(y_), "+Yk"(bits_) : "r"(address), "v"(indices), "n"(sizeof(stored)) : "memory"))
#define SCATTER(stored, address, mask, index, indices, x) do { u16 bits_ = MASK_BITS(mask); \
    __asm__ volatile("vscatter" X86_INDEX_##index "p" X86_##stored " %4, (%1, %2, %c3)%{%0%}" \
                     : "+Yk"(bits_) : "r"(address), "v"(indices), "n"(sizeof(stored)), "v"(x) : "memory"); } while (0)
#define LOOKUP(table, indices) MAKE(f32x16, __asm__("vpermps %2, %1, %0" : "=v"(y_) : "v"(indices), "v"(table)))

#elif defined(X86_REGISTER) && VECTOR_BYTES == 32
#define MASK_BITS(mask) MAKE(i32, if (sizeof((mask)[0]) == 4) __asm__("vmovmskps %1, %0" : "=r"(y_) : "x"(mask)); \
                                  else __asm__("vmovmskpd %1, %0" : "=r"(y_) : "x"(mask)))
#define LOAD_WHERE(Type, stored, address, mask) \
    MAKE(Type, __asm__("vmaskmovp" X86_##stored " %1, %2, %0" : "=x"(y_) : "m"(ELEMENTS(address, y_)), "x"(mask)))
#define STORE_WHERE(stored, address, mask, x) __asm__("vmaskmovp" X86_##stored " %1, %2, %0" : "+m"(ELEMENTS(address, x)) : "x"(x), "x"(mask))
#define GATHER(Type, stored, address, mask, index, indices) MAKE(Type, __auto_type mask_ = mask; \
    __asm__("vgather" X86_INDEX_##index "p" X86_##stored " %1, (%2, %3, %c4), %0" \
            : "+&x"(y_), "+&x"(mask_) : "r"(address), "x"(indices), "n"(sizeof(stored)) : "memory"))

#else
#define MASK_BITS(mask) MAKE(i32, EACH_LANE(mask) y_ |= ((mask)[lane] & 1) << lane)
#define LOAD_WHERE(Type, stored, address, mask) FOR_LANES(Type, (mask)[lane] ? (address)[lane] : 0)
#define STORE_WHERE(stored, address, mask, x) do { EACH_LANE(x) if ((mask)[lane]) (address)[lane] = (x)[lane]; } while (0)
#define GATHER(Type, stored, address, mask, index, indices) FOR_LANES(Type, (mask)[lane] ? (address)[(indices)[lane]] : 0)
#define SCATTER(stored, address, mask, index, indices, x) do { EACH_LANE(x) if ((mask)[lane]) (address)[(indices)[lane]] = (x)[lane]; } while (0)
#define LOOKUP(table, indices) FOR_LANES(f32x16, (table)[(indices)[lane] & 15])
#endif
/* clang-format on */
