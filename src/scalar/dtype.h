/* Element types, and values of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } DTypeClass;

/* F16 and BF16 are for storage: only loads, casts, selects and constants have them.
 * INDEX is for subscripts and sizes. It is a signed integer that is taken never to overflow, which lets
 * its arithmetic be rearranged. No tensor of a graph has it. */
#define DTYPES(X)                                                                                                      \
    X(BOOL, "bool", 1, CLASS_BOOL)                                                                                     \
    X(I8, "i8", 1, CLASS_SIGNED)                                                                                       \
    X(I16, "i16", 2, CLASS_SIGNED)                                                                                     \
    X(I32, "i32", 4, CLASS_SIGNED)                                                                                     \
    X(I64, "i64", 8, CLASS_SIGNED)                                                                                     \
    X(U8, "u8", 1, CLASS_UNSIGNED)                                                                                     \
    X(U16, "u16", 2, CLASS_UNSIGNED)                                                                                   \
    X(U32, "u32", 4, CLASS_UNSIGNED)                                                                                   \
    X(U64, "u64", 8, CLASS_UNSIGNED)                                                                                   \
    X(F16, "f16", 2, CLASS_FLOAT)                                                                                      \
    X(BF16, "bf16", 2, CLASS_FLOAT)                                                                                    \
    X(F32, "f32", 4, CLASS_FLOAT)                                                                                      \
    X(F64, "f64", 8, CLASS_FLOAT)                                                                                      \
    X(INDEX, "index", 8, CLASS_SIGNED)

#define X(NAME, name, bytes, class) DTYPE_##NAME,
typedef enum { DTYPES(X) DTYPE_COUNT } DType;
#undef X

/* A float is `real`, already rounded to its dtype. Anything else is `integer`, already wrapped (u64 as its bits). */
typedef union {
    double real;
    int64_t integer;
} Scalar;

const char *dtype_name(DType dtype);
int dtype_bytes(DType dtype);
DTypeClass dtype_class(DType dtype);
bool dtype_is_float(DType dtype);
bool dtype_is_half(DType dtype);
/* Whether it is i8 or u8. */
bool dtype_is_byte(DType dtype);
/* The dtype that arithmetic on this one is done in: f32 for f16 and bf16, else itself. */
DType dtype_for_arithmetic(DType dtype);
