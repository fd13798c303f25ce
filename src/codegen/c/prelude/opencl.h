/* How OpenCL C 1.2 spells what a grid's kernels use. */

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
typedef double f64;
typedef ushort f16;
typedef ushort bf16;

#define INLINE static inline
#define LIBM_F32(name) name
#define LIBM_F64(name) name
#define BITS(To, From, x)                                                                                              \
    (((union {                                                                                                         \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){x})                                                                                                            \
         .to)
#define RARELY(condition) (condition)

#define ENTRY(threads, blocks) kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define THREAD(threads) (get_local_id(0) & ((threads)-1))
#define UNROLL(trips)
#define BLOCK() get_group_id(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

/* The host cannot point into a buffer, so it passes the buffer and an offset. */
#define BUFFER(Type, name) global char *name##_buffer, i64 name##_offset
#define CONSTANT_BUFFER BUFFER
#define OPEN_BUFFER(Type, name) global Type *name = (global Type *)(name##_buffer + name##_offset)
#define SHARED_MEMORY(bytes) local char shared[bytes] __attribute__((aligned(64)))
#define OPEN_SHARED(Type, name, offset) local Type *name = (local Type *)(shared + (offset))

#define NATIVE_i8(suffix) char##suffix
#define NATIVE_i16(suffix) short##suffix
#define NATIVE_i32(suffix) int##suffix
#define NATIVE_i64(suffix) long##suffix
#define NATIVE_u8(suffix) uchar##suffix
#define NATIVE_u16(suffix) ushort##suffix
#define NATIVE_u32(suffix) uint##suffix
#define NATIVE_u64(suffix) ulong##suffix
#define NATIVE_f16(suffix) ushort##suffix
#define NATIVE_bf16(suffix) ushort##suffix
#define NATIVE_f32(suffix) float##suffix
#define NATIVE_f64(suffix) double##suffix

#define RUN(Type, length) NATIVE_##Type(length)
#define PART(run, place) run.s##place
#define READ_RUN(Type, length, address, is_aligned) vload##length(0, address)
#define WRITE_RUN(Type, length, address, is_aligned, parts) vstore##length((RUN(Type, length))parts, 0, address)

/* A thread's copies are done as they start, and may have any alignment. */
#define IS_ALIGNED(pointer, bytes) 1
#define START_COPY(length, to, from, is_real)                                                                          \
    for (int part = 0; part < (length); part++)                                                                        \
    (to)[part] = (is_real) ? (from)[part] : 0
#define CLOSE_COPIES()
#define AWAIT_COPIES(pending)

INLINE f32 f32_from_f16(f16 x) {
    return vload_half(0, (const private half *)&x);
}

INLINE f16 f16_from_f32(f32 x) {
    f16 y;
    vstore_half_rte(x, 0, (private half *)&y);
    return y;
}

#define atomic_add_i32 atomic_add
#define atomic_add_u32 atomic_add

INLINE void atomic_add_f32(global f32 *address, f32 x) {
    for (u32 expected = 0, found;; expected = found)
        if ((found = atomic_cmpxchg((volatile global u32 *)address, expected, as_uint(as_float(expected) + x))) ==
            expected)
            return;
}
