/* How CUDA C++ spells what a grid's kernels use. NVRTC compiles it without any header. */

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef u16 f16;
typedef u16 bf16;

#define INLINE static __device__ __forceinline__
#define LIBM_F32(name) name##f
#define LIBM_F64(name) name

#define ENTRY(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#define THREAD(threads) (threadIdx.x & ((threads)-1))
#define BLOCK() blockIdx.x
#define BARRIER() __syncthreads()

#define BUFFER(Type, name) Type *name
#define OPEN_BUFFER(Type, name)
#define SHARED_MEMORY(bytes) extern __shared__ __align__(128) char shared[]
#define OPEN_SHARED(Type, name, offset) Type *name = (Type *)(shared + (offset))

/* clang-format off */
template <class Type, int length> struct alignas(sizeof(Type) * length) Run { Type parts[length]; };

/* A wide access must be aligned, which only the launch knows of a caller's tensor. */
template <int length, class Type> INLINE Run<Type, length> read_run(const Type *address) {
    Run<Type, length> run;
    if ((u64)address % sizeof run == 0)
        return *(const Run<Type, length> *)address;
    for (int n = 0; n < length; n++)
        run.parts[n] = address[n];
    return run;
}

template <int length, class Type> INLINE void write_run(Type *address, Run<Type, length> run) {
    if ((u64)address % sizeof run == 0)
        *(Run<Type, length> *)address = run;
    else
        for (int n = 0; n < length; n++)
            ((volatile Type *)address)[n] = run.parts[n];
}

template <class To, class From> INLINE To same_bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }

#define BRACED(...) {{__VA_ARGS__}}
#define RUN(Type, length) Run<Type, length>
#define PART(run, place) run.parts[place]
#define READ_RUN(Type, length, address) read_run<length>(address)
#define WRITE_RUN(Type, length, address, parts) write_run<length>(address, Run<Type, length> BRACED parts)
#define BITS(To, From, x) same_bits<To, From>(x)

INLINE f32 infinity_f32(void) { return __int_as_float(0x7f800000); }
INLINE f32 nan_f32(void) { return __int_as_float(0x7fc00000); }
INLINE f32 f32_from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE f16 f16_from_f32(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
/* clang-format on */

#define atomic_add_i32 atomicAdd
#define atomic_add_u32 atomicAdd
#define atomic_add_f32 atomicAdd
