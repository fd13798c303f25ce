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
#define RARELY(condition) (condition)

#define ENTRY(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define THREAD(threads) (threadIdx.x & ((threads)-1))
#define PRAGMA(words) _Pragma(#words)
#define UNROLL(trips) PRAGMA(unroll trips)
#define BLOCK() blockIdx.x
#define BARRIER() __syncthreads()

#define BUFFER(Type, name) Type *name
#define CONSTANT_BUFFER(Type, name) const Type *__restrict__ name
#define OPEN_BUFFER(Type, name)
#define SHARED_MEMORY(bytes) extern __shared__ __align__(1024) char shared[]
#define OPEN_SHARED(Type, name, offset) Type *name = (Type *)(shared + (offset))
#define SHARED_ADDRESS(pointer) ((u32)__cvta_generic_to_shared(pointer))
#define IS_ALIGNED(pointer, bytes) ((u64)(pointer) % (bytes) == 0)

/* clang-format off */
template <class Type, int length> struct alignas(sizeof(Type) * length) Run { Type parts[length]; };

/* A wide access must be aligned, which only the launch knows of a caller's tensor. */
template <int length, class Type> INLINE Run<Type, length> read_run(const Type *address, bool is_aligned) {
    Run<Type, length> run;
    if (is_aligned)
        return *(const Run<Type, length> *)address;
    for (int n = 0; n < length; n++)
        run.parts[n] = address[n];
    return run;
}

template <int length, class Type> INLINE void write_run(Type *address, bool is_aligned, Run<Type, length> run) {
    if (is_aligned)
        *(Run<Type, length> *)address = run;
    else
        for (int n = 0; n < length; n++)
            ((volatile Type *)address)[n] = run.parts[n];
}

template <class To, class From> INLINE To same_bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }

#define BRACED(...) {{__VA_ARGS__}}
#define RUN(Type, length) Run<Type, length>
#define PART(run, place) run.parts[place]
#define READ_RUN(Type, length, address, is_aligned) read_run<length>(address, is_aligned)
#define WRITE_RUN(Type, length, address, is_aligned, parts) write_run<length>(address, is_aligned, Run<Type, length> BRACED parts)
#define BITS(To, From, x) same_bits<To, From>(x)
/* clang-format on */

#define START_COPY(length, to, from, is_real) copy_later<(length) * sizeof *(to)>(SHARED_ADDRESS(to), from, is_real)
#define CLOSE_COPIES() close_copies()
#define AWAIT_COPIES(pending) await_copies<pending>()

#define atomic_add_i32 atomicAdd
#define atomic_add_u32 atomicAdd

/* The hardware's addition flushes subnormal numbers to zero, which can show only if the term is tiny. */
INLINE void atomic_add_f32(f32 *address, f32 x) {
    if (!(fabsf(x) < 1e-30f)) {
        atomicAdd(address, x);
        return;
    }
    for (u32 expected = 0, found; x != 0; expected = found)
        if ((found = atomicCAS((u32 *)address, expected, __float_as_uint(__uint_as_float(expected) + x))) == expected)
            return;
}

/* The dtypes of a matrix instruction's operands. */
enum Factor { F16, BF16, TF32 };
