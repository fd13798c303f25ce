/* Stand-ins for the prelude's matrix instructions. This comes after the prelude, and before the first kernel.
 * Each thread holds half a row of the totals, and a copy of what that needs of each operand. */

#undef LOAD_F16
#undef LOAD_BF16
#undef LOAD_TF32
#undef LOAD_TOTALS
#undef STORE_TOTALS
#undef MULTIPLY_F16
#undef MULTIPLY_FOURS

struct Operand {
    f32 values[16][8];
    int depth;
};

#define Fragment Operand
#define OWN_ROW (threadIdx.x % 32 / 2)
#define OWN_COLUMN (threadIdx.x % 2 * 8)

INLINE f32 round_to_tf32(f32 x) {
    return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu);
}

template <class Type> INLINE Type *agreed_address(Type *address) {
    if (meet<32>(address)[0] != address || (u64)address % 32)
        emulator_fault("a wmma address differs within the warp, or is not a multiple of 32");
    return address;
}

template <class Type>
INLINE void load_operand(Operand &operand, char which, const Type *address, int stride, int depth, f32 (*widen)(Type)) {
    agreed_address(address);
    operand.depth = depth;
    for (int k = 0; k < depth; k++)
        for (int j = 0; j < (which == 'a' ? 1 : 8); j++)
            operand.values[k][j] = widen(address[which == 'a' ? OWN_ROW * stride + k : k * stride + OWN_COLUMN + j]);
    __syncwarp();
}

INLINE void move_totals(Totals &totals, f32 *address, i64 stride_bytes, bool stores) {
    f32 *own = agreed_address(address) + OWN_ROW * stride_bytes / 4 + OWN_COLUMN;
    for (int j = 0; j < 8; j++)
        if (stores)
            own[j] = totals.values[j];
        else
            totals.values[j] = own[j];
    __syncwarp();
}

INLINE __attribute__((no_sanitize("thread"))) void multiply(Totals &totals, const Operand &a, const Operand &b) {
    for (int k = 0; k < a.depth; k++)
        for (int j = 0; j < 8; j++)
            totals.values[j] += a.values[k][0] * b.values[k][j];
}

#define LOAD_F16(fragment, which, address) load_operand<f16>(fragment, *which, address, 16, 16, f32_from_f16)
#define LOAD_BF16(fragment, which, address) load_operand<bf16>(fragment, *which, address, 16, 16, f32_from_bf16)
#define LOAD_TF32(fragment, which, address, stride)                                                                    \
    load_operand<f32>(fragment, *which, address, stride, 8, round_to_tf32)
#define LOAD_TOTALS(totals, shape, address, stride_bytes) move_totals(totals, address, stride_bytes, false)
#define STORE_TOTALS(totals, shape, address, stride_bytes) move_totals(totals, address, stride_bytes, true)
#define MULTIPLY_F16(totals, input, weight) multiply(totals, input, weight)
#define MULTIPLY_FOURS(totals, shape, type, input, weight) multiply(totals, input, weight)
