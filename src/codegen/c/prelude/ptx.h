/* All the inline PTX. The tests' emulator has a function of its own for each of these. */
#ifdef EINLOOM_EMULATED
#include "ptx.h"
#else

/* clang-format off */
INLINE f32 f32_from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE f16 f16_from_f32(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE bf16 bf16_from_f32(f32 x) { bf16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE u32 tf32_from_bits(u32 x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(__uint_as_float(x))); return y; }
INLINE f32 maximum_f32(f32 a, f32 b) { f32 y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
INLINE f32 minimum_f32(f32 a, f32 b) { f32 y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }

#define FOUR(kind, array, n) kind(array[n]), kind(array[n + 1]), kind(array[n + 2]), kind(array[n + 3])
#define SIXTEEN(array, n) FOUR("+f", array, n), FOUR("+f", array, n + 4), FOUR("+f", array, n + 8), FOUR("+f", array, n + 12)

/* Asynchronous copies, from global to shared memory. A copy that is not real reads nothing and writes zeros. */

template <int bytes> INLINE void copy_later(u32 to, const void *from, bool is_real) {
    if (bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(is_real ? 16 : 0) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"(to), "l"(from), "n"(bytes), "r"(is_real ? bytes : 0) : "memory");
}

INLINE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory"); }

/* A warp's instructions. */

/* Four matrices of 8 rows of 16 bytes. Each thread names one row, and gets one word of each matrix. */
template <bool transposes> INLINE void load_matrices(u32 *words, u32 row) {
    if (transposes)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : FOUR("=r", words, 0) : "r"(row) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : FOUR("=r", words, 0) : "r"(row) : "memory");
}

#define IN_WARP(shape, type)                                                                                           \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "  \
        "{%0, %1, %2, %3};" : FOUR("+f", totals, 0) : FOUR("r", input, 0), "r"(weight[0]), "r"(weight[1]))

/* 16 rows by 8 columns, and 32 bytes of depth. */
template <Factor factor> INLINE void multiply_in_warp(f32 *totals, const u32 *input, const u32 *weight) {
    if (factor == F16)
        IN_WARP("m16n8k16", "f16");
    else if (factor == BF16)
        IN_WARP("m16n8k16", "bf16");
    else
        IN_WARP("m16n8k8", "tf32");
}

/* The instructions of a group of four warps, on sm_90. They run behind the threads, which wait for them later. */

#define NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
    "%23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64 NAMES_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_128 NAMES_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, " \
    "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, " \
    "%105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, " \
    "%123, %124, %125, %126, %127"
#define TOTALS_32 SIXTEEN(totals, 0), SIXTEEN(totals, 16)
#define TOTALS_64 TOTALS_32, SIXTEEN(totals, 32), SIXTEEN(totals, 48)
#define TOTALS_128 TOTALS_64, SIXTEEN(totals, 64), SIXTEEN(totals, 80), SIXTEEN(totals, 96), SIXTEEN(totals, 112)

#define IN_GROUP(columns, count, type, rest)                                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type " {" NAMES_##count "}, " rest ";" \
                 : TOTALS_##count : "l"(input), "l"(weight), "n"((int)input_transposed), "n"((int)weight_transposed) : "memory")

#define MULTIPLY_IN_GROUP(columns, count, rest)                                                                        \
    template <Factor factor, bool input_transposed, bool weight_transposed>                                            \
    INLINE void multiply_in_group(f32 (&totals)[count], u64 input, u64 weight) {                                       \
        if (factor == F16)                                                                                             \
            IN_GROUP(columns, count, "f16", rest);                                                                     \
        else                                                                                                           \
            IN_GROUP(columns, count, "bf16", rest);                                                                    \
    }

MULTIPLY_IN_GROUP(64, 32, "%32, %33, 1, 1, 1, %34, %35")
MULTIPLY_IN_GROUP(128, 64, "%64, %65, 1, 1, 1, %66, %67")
MULTIPLY_IN_GROUP(256, 128, "%128, %129, 1, 1, 1, %130, %131")

INLINE void show_stores_to_groups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int pending, int count> INLINE void await_products(f32 (&totals)[count]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
#pragma unroll
    for (int n = 0; n < (pending ? 0 : count); n++) /* The compiler must not read a total before the last wait. */
        asm volatile("" : "+f"(totals[n]) :: "memory");
    /* Never true. Without a branch here, the assembler of CUDA 13.0 moves conversions of the totals above the wait, and
     * then, if it notices, waits after every instruction instead. */
    if (!pending && blockDim.y > 1)
        __trap();
}
/* clang-format on */

#endif
