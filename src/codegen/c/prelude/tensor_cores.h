/* Matrix instructions, for the CUDA targets to spell.
 *
 * An operand lies in shared memory as rows of `row_bytes`. A row runs along the depth, or, if the operand is
 * transposed, along its side. In a swizzled tile each row's 16-byte pieces are permuted, so that the same piece of
 * eight rows lies in different banks. */

/* clang-format off */
struct Fragment { u32 words[4]; };

template <int count> struct TotalsOf {
    f32 values[count];
    __device__ f32 &operator[](int n) { return values[n]; }
};

typedef TotalsOf<8> Totals;

template <int row_bytes> INLINE u32 swizzled(u32 address) { return address ^ (address >> 3 & (row_bytes - 16)); }

/* A warp's instruction: 16 rows by 16 columns, and 32 bytes of depth. */

/* Each word is from a quarter of the operand: half of its side by half of its depth. An input's words step along the
 * side first, and a weight's along the depth. */
template <bool is_weight, bool transposed, int row_bytes, bool is_swizzled = true, class Type>
INLINE void load_fragment(Fragment &fragment, const Type *first) {
    const int pattern = is_swizzled ? row_bytes : 16;
    const u32 lane = threadIdx.x % 32;
    if (sizeof(Type) == 4 && transposed) { /* Only pairs of bytes can be transposed as they are loaded. */
        for (u32 n = 0; n < 4; n++) {
            u32 side = 8 * (is_weight ? n / 2 : n % 2) + lane / 4, depth = 4 * (is_weight ? n % 2 : n / 2) + lane % 4;
            u32 offset = swizzled<pattern>(SHARED_ADDRESS(first) + depth * row_bytes + 4 * side) - SHARED_ADDRESS(first);
            fragment.words[n] = *(const u32 *)((const char *)first + (i32)offset);
        }
    } else {
        u32 side = is_weight ? lane / 16 : lane / 8 % 2, depth = is_weight ? lane / 8 % 2 : lane / 16;
        u32 row = 8 * (transposed ? depth : side) + lane % 8, piece = transposed ? side : depth;
        load_matrices<transposed>(fragment.words, swizzled<pattern>(SHARED_ADDRESS(first) + row * row_bytes + 16 * piece));
    }
    for (int n = 0; n < 4 && sizeof(Type) == 4; n++)
        fragment.words[n] = tf32_from_bits(fragment.words[n]);
}

template <Factor factor> INLINE void multiply(Totals &totals, const Fragment &input, const Fragment &weight) {
    multiply_in_warp<factor>(totals.values, input.words, weight.words);
    multiply_in_warp<factor>(totals.values + 4, input.words, weight.words + 2);
}

/* A group's instruction reads shared memory itself, by a description of the tile. */

template <bool transposed> struct Tile { u64 description; };

template <int row_bytes, int panel_bytes, bool transposed> INLINE void describe(Tile<transposed> &tile, const void *first) {
    const u64 pattern = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    tile.description = SHARED_ADDRESS(first) / 16 % 16384 | (u64)(transposed ? panel_bytes / 16 : 1) << 16 |
                       (u64)(8 * row_bytes / 16) << 32 | pattern << 62;
}

template <Factor factor, int count, bool input_transposed, bool weight_transposed>
INLINE void multiply(TotalsOf<count> &totals, Tile<input_transposed> input, Tile<weight_transposed> weight) {
    multiply_in_group<factor, input_transposed, weight_transposed>(totals.values, input.description, weight.description);
}

/* A warp's instruction on plain row-major blocks, with totals that pass through shared memory. Stored target files
 * spell these names. */

INLINE f32 &own_total(f32 *first, i64 stride_bytes, int n) {
    return first[(threadIdx.x % 32 / 4 + n / 2 % 2 * 8) * (stride_bytes / 4) + threadIdx.x % 4 * 2 + n / 4 * 8 + n % 2];
}

#define LOAD_BLOCK(fragment, operand, address, row_bytes) load_fragment<*operand == 'b', *operand == 'b', row_bytes, false>(fragment, address)
#define LOAD_F16(fragment, operand, address) LOAD_BLOCK(fragment, operand, address, 32)
#define LOAD_BF16 LOAD_F16
#define LOAD_TF32(fragment, operand, address, columns) LOAD_BLOCK(fragment, operand, address, 4 * columns)
#define LOAD_TOTALS(totals, shape, address, stride) for (int n = 0; n < 8; n++) totals[n] = own_total(address, stride, n)
#define STORE_TOTALS(totals, shape, address, stride) for (int n = 0; n < 8; n++) own_total(address, stride, n) = totals[n]
#define MULTIPLY_F16 multiply<F16>
#define MULTIPLY_FOURS(totals, shape, type, input, weight) multiply<*type == 'b' ? BF16 : TF32>(totals, input, weight)
/* clang-format on */
