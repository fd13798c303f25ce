/* What NVRTC gives every source without a header, in the host's C++. It comes before Einloom's prelude. */
#include "services.h"

#define EINLOOM_EMULATED

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes)
#define __launch_bounds__(...)

/* The library. */

/* clang-format off */
#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
extern "C" {
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(fabs) UNARY(erf) UNARY(tanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign) BINARY(fmax) BINARY(fmin)
double fma(double, double, double);
float fmaf(float, float, float);
}
#undef UNARY
#undef BINARY
/* clang-format on */

#define memcpy __builtin_memcpy
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __cvta_generic_to_shared(address) ((unsigned long)((const char *)(address)-shared))

/* Threads take turns only where they meet, so every operation is atomic. */

template <class Type, class Other> static Type atomicAdd(Type *address, Other value) {
    Type old = *address;
    *address = old + (Type)value;
    return old;
}

static inline float flushed(float x) {
    return fabsf(x) < 0x1p-126f ? 0 : x;
}

static inline float atomicAdd(float *address, float value) {
    float old = *address;
    *address = flushed(flushed(old) + flushed(value));
    return old;
}

template <class Type, class Other> static Type atomicCAS(Type *address, Other expected, Other value) {
    Type old = *address;
    if (old == (Type)expected)
        *address = (Type)value;
    return old;
}

#define __threadfence()
#define __threadfence_system()

/* Meetings. */

/* The 32 threads of a warp, or the 128 of a warp group, each give a value of up to 512 bytes. Each gets all of them,
 * in order: `meet<32>(x)[0]` is the x of the warp's first thread. They last until the thread next meets that group. */
template <unsigned threads, class Type> static __attribute__((noinline)) const Type *meet(const Type &value) {
    return (const Type *)emulator_meet(threads, &value, sizeof value, __builtin_return_address(0));
}

static inline __attribute__((noinline)) void __syncthreads() {
    emulator_meet(0, nullptr, 0, __builtin_return_address(0));
}

static inline __attribute__((noinline)) void __syncwarp() {
    emulator_meet(32, nullptr, 0, __builtin_return_address(0));
}

template <class Type> static __attribute__((noinline)) Type value_in_lane(unsigned mask, Type value, unsigned lane) {
    if (mask != 0xffffffff)
        emulator_fault("only shuffles of a whole warp are emulated");
    return ((const Type *)emulator_meet(32, &value, sizeof value, __builtin_return_address(0)))[lane % 32];
}

#define __shfl_sync(mask, value, lane) value_in_lane(mask, value, lane)
#define __shfl_xor_sync(mask, value, distance) value_in_lane(mask, value, threadIdx.x ^ (distance))

/* Starting a kernel. */

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

/* Braces evaluate their arguments from left to right, which a call's parentheses need not. */
struct InOrder {
    template <class... Types> InOrder(void (*kernel)(Types...), Types... arguments) {
        kernel(arguments...);
    }
};

template <class... Types>
static __attribute__((no_sanitize("thread"))) void start(void (*kernel)(Types...), const unsigned long long *words) {
    static_assert(((sizeof(Types) == 8) && ...));
    InOrder{kernel, __builtin_bit_cast(Types, (unsigned long long)*words++)...};
}

template <class... Types> constexpr int count_parameters(void (*)(Types...)) {
    return sizeof...(Types);
}

#define EXPORT_KERNEL(name)                                                                                            \
    extern "C" const EmulatedKernel name##_emulated = {[](const unsigned long long *words) { start(name, words); },    \
                                                       count_parameters(name), __ehdr_start, _end};
