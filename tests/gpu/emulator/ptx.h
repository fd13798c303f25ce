/* Stand-ins for the functions of the prelude's ptx.h, from our reading of the PTX manual. The same tests on a GPU check
 * that reading. What is asynchronous happens as late as it may, and a copy spoils its destination as early. */

#define UNWATCHED static __attribute__((no_sanitize("thread")))

extern char shared[];

INLINE f32 f32_from_f16(f16 x) {
    return emulator_widen_half(x);
}

INLINE f16 f16_from_f32(f32 x) {
    return emulator_round_to_half(x);
}

INLINE bf16 bf16_from_f32(f32 x) {
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 tf32_from_bits(u32 x) {
    return (x & 0x7f800000) == 0x7f800000 ? x : (x + 0x1000) & ~0x1fffu;
}

INLINE f32 maximum_f32(f32 a, f32 b) {
    return a > b || a != a ? a : b;
}

INLINE f32 minimum_f32(f32 a, f32 b) {
    return a < b || a != a ? a : b;
}

/* What one thread has started and not waited for, in sets. */
template <class Work, int capacity> struct Queue {
    Work works[capacity];
    unsigned sets[capacity], first, end, set;

    __attribute__((no_sanitize("thread"))) void push(Work work) {
        if (end - first == capacity)
            emulator_fault("too much asynchronous work is pending");
        sets[end % capacity] = set;
        works[end++ % capacity] = work;
    }

    /* Returns null once only the open set and the last `pending` closed ones are left. */
    __attribute__((no_sanitize("thread"))) const Work *pop(unsigned pending) {
        return first != end && sets[first % capacity] + pending < set ? &works[first++ % capacity] : nullptr;
    }
};

/* Asynchronous copies. */

struct LateCopy {
    u32 to, bytes;
    const void *from;
};

static Queue<LateCopy, 512> late_copies[1024];

template <int bytes> INLINE void copy_later(u32 to, const void *from, bool is_real) {
    if (to % bytes || (is_real && (u64)from % bytes))
        emulator_fault("an asynchronous copy is not aligned");
    for (int n = 0; n < bytes; n += 4)
        *(volatile u32 *)(shared + to + n) = ~0u;
    late_copies[threadIdx.x].push({to, bytes, is_real ? from : nullptr});
}

UNWATCHED void close_copies() {
    late_copies[threadIdx.x].set++;
}

template <int pending> INLINE void await_copies() {
    while (const LateCopy *copy = late_copies[threadIdx.x].pop(pending))
        for (u32 n = 0; n < copy->bytes / 4; n++)
            ((volatile u32 *)(shared + copy->to))[n] = copy->from ? ((const volatile u32 *)copy->from)[n] : 0;
}

/* A warp's instructions. */

template <bool transposes> static void load_matrices(u32 *words, u32 row) {
    if (row % 16)
        emulator_fault("a row for ldmatrix is not aligned");
    const u32 *rows = meet<32>(row), lane = threadIdx.x % 32;
    for (int n = 0; n < 4; n++, rows += 8)
        if (transposes)
            words[n] = *(u16 *)(shared + rows[lane % 4 * 2] + lane / 4 * 2) |
                       (u32) * (u16 *)(shared + rows[lane % 4 * 2 + 1] + lane / 4 * 2) << 16;
        else
            words[n] = *(u32 *)(shared + rows[lane / 4] + lane % 4 * 4);
}

template <Factor factor> UNWATCHED f32 widen(u32 bits) {
    return factor == F16 ? emulator_widen_half(bits) : __uint_as_float(factor == BF16 ? bits << 16 : bits & ~0x1fffu);
}

template <Factor factor> UNWATCHED void multiply_in_warp(f32 *totals, const u32 *input, const u32 *weight) {
    const int packed = factor == TF32 ? 1 : 2;
    struct Held {
        f32 input[4][packed], weight[2][packed];
    } own;
    for (int n = 0; n < 6; n++)
        for (int part = 0; part < packed; part++)
            (n < 4 ? own.input[n] : own.weight[n - 4])[part] =
                widen<factor>((n < 4 ? input[n] : weight[n - 4]) >> 16 * part & (packed == 1 ? ~0u : 0xffff));
    const Held *all = meet<32>(own);
    const u32 lane = threadIdx.x % 32;
    for (int n = 0; n < 4; n++)
        for (int k = 0; k < 8; k++)
            for (int part = 0; part < packed; part++)
                totals[n] += all[lane / 4 * 4 + k % 4].input[k / 4 * 2 + n / 2][part] *
                             all[(lane % 4 * 2 + n % 2) * 4 + k % 4].weight[k / 4][part];
}

/* A group's instructions. */

struct LateProduct {
    void (*run)(f32 *totals, u64 input, u64 weight);
    f32 *totals;
    u64 input, weight;
};

static Queue<LateProduct, 64> late_products[1024];

template <Factor factor, bool transposed> static f32 tile_element(u64 description, u32 side, u32 depth) {
    const u32 row_bytes = 256 >> (description >> 62), start = 16 * (description & 0x3fff);
    const u32 leading = 16 * (description >> 16 & 0x3fff), stride = 16 * (description >> 32 & 0x3fff);
    u32 row = transposed ? depth : side, column = 2 * (transposed ? side : depth);
    u32 address = start + row / 8 * stride + row % 8 * row_bytes + column / row_bytes * leading + column % row_bytes;
    return widen<factor>(*(u16 *)(shared + (address ^ (address >> 3 & (row_bytes - 16)))));
}

template <Factor factor, bool input_transposed, bool weight_transposed, int count>
static void run_in_group(f32 *totals, u64 input, u64 weight) {
    const u32 thread = threadIdx.x % 128;
    for (u32 k = 0; k < 16; k++) {
        f32 rows[2];
        for (u32 half = 0; half < 2; half++)
            rows[half] =
                tile_element<factor, input_transposed>(input, thread / 32 * 16 + thread % 32 / 4 + 8 * half, k);
        for (u32 n = 0; n < count / 2; n++) {
            f32 column = tile_element<factor, weight_transposed>(weight, n / 2 * 8 + thread % 4 * 2 + n % 2, k);
            for (u32 half = 0; half < 2; half++)
                totals[n / 2 * 4 + 2 * half + n % 2] += rows[half] * column;
        }
    }
}

template <Factor factor, bool input_transposed, bool weight_transposed, int count>
static void multiply_in_group(f32 (&totals)[count], u64 input, u64 weight) {
    if (meet<128>(input)[0] != input || meet<128>(weight)[0] != weight)
        emulator_fault("the threads of a group describe different tiles");
    late_products[threadIdx.x].push(
        {run_in_group<factor, input_transposed, weight_transposed, count>, totals, input, weight});
}

INLINE void show_stores_to_groups() {
}

INLINE void open_products() {
}

UNWATCHED void close_products() {
    late_products[threadIdx.x].set++;
}

template <int pending, int count> INLINE void await_products(f32 (&)[count]) {
    while (const LateProduct *product = late_products[threadIdx.x].pop(pending))
        product->run(product->totals, product->input, product->weight);
}
