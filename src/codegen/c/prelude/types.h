/* The types of generated code. VECTOR_BYTES is 16, 32 or 64, or 4 on a machine without vectors. */

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;

/* For storage only: arithmetic converts to f32. */
typedef u16 f16;
typedef u16 bf16;

/* Without vectors these have one lane, so that a function needs only one definition. */
typedef f32 vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef i32 vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef u32 vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef u16 vu16 __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef f64 vf64 __attribute__((vector_size(VECTOR_BYTES < 8 ? 8 : VECTOR_BYTES)));
typedef i64 vi64 __attribute__((vector_size(VECTOR_BYTES < 8 ? 8 : VECTOR_BYTES)));
