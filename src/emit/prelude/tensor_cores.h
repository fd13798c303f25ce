/* PTX's warp-level matrix instructions, for the CUDA targets to spell. Operands are row-major blocks in shared memory.
 * Which thread holds which element is the hardware's secret, so fragments move only by its own loads and stores. */

/* clang-format off */
struct Fragment { u32 words[8]; }; /* Only f16 needs all eight. */
struct Totals { f32 values[8]; };

#define FOUR(constraint, array, n) constraint(array[n]), constraint(array[n + 1]), constraint(array[n + 2]), constraint(array[n + 3])
#define EIGHT(constraint, array) FOUR(constraint, array, 0), FOUR(constraint, array, 4)
#define IN_SHARED(address) "l"(__cvta_generic_to_shared(address))

#define LOAD_FOUR(fragment, operand, shape, type, address, columns)                                                    \
    asm volatile("wmma.load." operand ".sync.aligned.row." shape ".shared." type " {%0, %1, %2, %3}, [%4], %5;"        \
                 : FOUR("=r", fragment.words, 0) : IN_SHARED(address), "r"(columns) : "memory")

#define LOAD_F16(fragment, operand, address)                                                                           \
    asm volatile("wmma.load." operand ".sync.aligned.row.m16n16k16.shared.f16 "                                        \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"                                                         \
                 : EIGHT("=r", fragment.words) : IN_SHARED(address), "r"(16) : "memory")

#define LOAD_BF16(fragment, operand, address) LOAD_FOUR(fragment, operand, "m16n16k16", "bf16", address, 16)

#define LOAD_TF32(fragment, operand, address, columns)                                                                 \
    LOAD_FOUR(fragment, operand, "m16n16k8", "tf32", address, columns);                                                \
    for (int n = 0; n < 4; n++)                                                                                        \
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(fragment.words[n]) : "f"(__uint_as_float(fragment.words[n])))

#define LOAD_TOTALS(totals, shape, address, stride_bytes)                                                              \
    asm volatile("wmma.load.c.sync.aligned.row." shape ".shared.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"       \
                 : EIGHT("=f", totals.values) : IN_SHARED(address), "r"((int)(stride_bytes) / 4) : "memory")

#define STORE_TOTALS(totals, shape, address, stride_bytes)                                                             \
    asm volatile("wmma.store.d.sync.aligned.row." shape ".shared.f32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, %9;"      \
                 : : EIGHT("f", totals.values), IN_SHARED(address), "r"((int)(stride_bytes) / 4) : "memory")

#define MULTIPLY_F16(totals, input, weight)                                                                            \
    asm volatile("wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "                  \
                 "{%8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19, %20, %21, %22, %23}, "                  \
                 "{%0, %1, %2, %3, %4, %5, %6, %7};"                                                                   \
                 : EIGHT("+f", totals.values) : EIGHT("r", input.words), EIGHT("r", weight.words))

#define MULTIPLY_FOURS(totals, shape, type, input, weight)                                                             \
    asm volatile("wmma.mma.sync.aligned.row.row." shape ".f32." type "." type ".f32 "                                  \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, {%12, %13, %14, %15}, "                        \
                 "{%0, %1, %2, %3, %4, %5, %6, %7};"                                                                   \
                 : EIGHT("+f", totals.values) : FOUR("r", input.words, 0), FOUR("r", weight.words, 0))
/* clang-format on */
