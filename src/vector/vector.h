/* The vector IR: a kernel as typed SSA with structured loops and branches. Every choice of shuffle, mask and
 * multiply-add has been made in it, so that the printers only print.
 *
 * A value is a scalar or a vector of bool, i32, i64, f32 or f64, or a pointer. A vector of bool is a mask. Integers
 * have no sign: their operations do. Narrower dtypes exist only in memory, and load into i32. No vector is wider than a
 * register. */
#pragma once

#include "scalar/dtype.h"
#include "target/target.h"

enum { MOST_LANES = 16 };

typedef struct {
    DType dtype; /* Of a pointer's elements, which may be narrow. */
    int lanes;   /* 1 for a scalar, and 0 for no result. */
    bool is_pointer;
} Type;

typedef enum {
    V_LANEWISE = 1, /* Each lane of the result comes from the same lane of each vector operand. */
    V_COMMUTES = 2,
    V_COMPARES = 4, /* The result is bool. */
    V_ACCESSES = 8, /* Its operands start with those of an AccessOperand. */
    V_GUARDED = 16, /* It may fault or be slow, and so stays inside the branches around it. */
    V_ORDERED = 32, /* It stays where it was made, and equal ones stay apart. */
    V_EFFECT = 64,  /* It is kept although nothing uses it. */
    V_ON_FLOATS = 128,
    V_ON_INTEGERS = 256, /* Bool too. */
} VectorOpFlag;

#define VECTOR_OPS(X)                                                                                                  \
    X(CONSTANT, "constant", 0)                                                                                         \
    X(BUFFER, "buffer", V_ORDERED)   /* The pointer that is buffers[number]. */                                        \
    X(SCRATCH, "scratch", V_ORDERED) /* A pointer so many bytes into scratch memory, or a block's shared memory. */    \
    X(INTEGER, "integer", V_ORDERED) /* integers[number] */                                                            \
    X(PART, "part", V_ORDERED)                                                                                         \
    X(PARTS, "parts", V_ORDERED)                                                                                       \
    X(THREAD, "thread", V_ORDERED)                                                                                     \
    X(BLOCK, "block", V_ORDERED)                                                                                       \
    X(OFFSET, "offset", 0) /* A pointer, so many elements on. */                                                       \
    X(ADD, "add", V_LANEWISE | V_COMMUTES)                                                                             \
    X(SUBTRACT, "subtract", V_LANEWISE)                                                                                \
    X(MULTIPLY, "multiply", V_LANEWISE | V_COMMUTES)                                                                   \
    X(DIVIDE, "divide", V_LANEWISE | V_ON_FLOATS)                                                                      \
    X(FMA, "fma", V_LANEWISE | V_ON_FLOATS)                                                                            \
    X(NEGATE, "negate", V_LANEWISE | V_ON_FLOATS)                                                                      \
    X(ABS, "abs", V_LANEWISE | V_ON_FLOATS)                                                                            \
    X(SQRT, "sqrt", V_LANEWISE | V_ON_FLOATS)                                                                          \
    X(FLOOR, "floor", V_LANEWISE | V_ON_FLOATS)                                                                        \
    X(CEIL, "ceil", V_LANEWISE | V_ON_FLOATS)                                                                          \
    X(ROUND, "round", V_LANEWISE | V_ON_FLOATS)                                                                        \
    X(LARGER, "larger", V_LANEWISE) /* These two give their second operand if either is NaN. */                        \
    X(SMALLER, "smaller", V_LANEWISE)                                                                                  \
    X(MAXIMUM, "maximum", V_LANEWISE | V_ON_FLOATS) /* These two give NaN if either is. */                             \
    X(MINIMUM, "minimum", V_LANEWISE | V_ON_FLOATS)                                                                    \
    X(AND, "and", V_LANEWISE | V_COMMUTES | V_ON_INTEGERS)                                                             \
    X(OR, "or", V_LANEWISE | V_COMMUTES | V_ON_INTEGERS)                                                               \
    X(XOR, "xor", V_LANEWISE | V_COMMUTES | V_ON_INTEGERS)                                                             \
    X(SHIFT_LEFT, "shift_left", V_LANEWISE | V_ON_INTEGERS) /* Counts are below the width. */                          \
    X(SHIFT_RIGHT, "shift_right", V_LANEWISE | V_ON_INTEGERS)                                                          \
    X(SHIFT_RIGHT_UNSIGNED, "shift_right_unsigned", V_LANEWISE | V_ON_INTEGERS)                                        \
    X(QUOTIENT, "quotient", V_GUARDED | V_ON_INTEGERS) /* Of scalars, as in C, and so never by 0. */                   \
    X(QUOTIENT_UNSIGNED, "quotient_unsigned", V_GUARDED | V_ON_INTEGERS)                                               \
    X(EQUAL, "equal", V_LANEWISE | V_COMMUTES | V_COMPARES)                                                            \
    X(NOT_EQUAL, "not_equal", V_LANEWISE | V_COMMUTES | V_COMPARES)                                                    \
    X(LESS, "less", V_LANEWISE | V_COMPARES)                                                                           \
    X(LESS_EQUAL, "less_equal", V_LANEWISE | V_COMPARES)                                                               \
    X(BELOW, "below", V_LANEWISE | V_COMPARES | V_ON_INTEGERS) /* Less, without signs. */                              \
    X(SELECT, "select", V_LANEWISE)                                                                                    \
    X(CONVERT, "convert", V_LANEWISE) /* As in C, with signs, of a value that is in range. */                          \
    X(BITCAST, "bitcast", V_LANEWISE)                                                                                  \
    X(FROM_HALF, "from_half", V_LANEWISE) /* Between f32 and the bits of the `stored` dtype, f16 or bf16. */           \
    X(TO_HALF, "to_half", V_LANEWISE)                                                                                  \
    X(CALL, "call", V_LANEWISE | V_GUARDED | V_ON_FLOATS) /* `number` is a MathCall. */                                \
    X(DOT, "dot", 0)                                      /* `instruction`, on an accumulator, input and weight. */    \
    X(SPLAT, "splat", 0)                                                                                               \
    X(PACK, "pack", 0)       /* A vector of scalars. */                                                                \
    X(EXTRACT, "extract", 0) /* Lane `number`. */                                                                      \
    X(SHUFFLE, "shuffle", 0) /* Lane n is lane numbers[n] of two vectors side by side. */                              \
    X(LOOKUP, "lookup", 0)   /* Lanes of a table of 16, by the low four bits of each lane of an i32 vector. */         \
    X(HALF, "half", 0)       /* The low half if `number` is 0, and else the high. */                                   \
    X(JOIN, "join", 0)                                                                                                 \
    X(MASK_BITS, "mask_bits", 0)                /* An i32 with a bit for each lane. */                                 \
    X(LOAD, "load", V_ACCESSES | V_GUARDED)     /* Adjacent elements. Lanes outside the mask are 0. */                 \
    X(GATHER, "gather", V_ACCESSES | V_GUARDED) /* The index is a vector. */                                           \
    X(STORE, "store", V_ACCESSES | V_ORDERED | V_EFFECT)                                                               \
    X(SCATTER, "scatter", V_ACCESSES | V_ORDERED | V_EFFECT) /* Later lanes overwrite earlier ones. */                 \
    X(ATOMIC_ADD, "atomic_add", V_ACCESSES | V_ORDERED | V_EFFECT)                                                     \
    X(PREFETCH, "prefetch", V_ACCESSES | V_ORDERED | V_EFFECT)                                                         \
    X(INTRINSIC, "intrinsic",                                                                                          \
      V_ORDERED | V_EFFECT)    /* C from the target: `words`, with an operand between each two. */                     \
    X(CELL, "cell", V_ORDERED) /* A C variable for intrinsics. One without an initial value is declared by them. */    \
    X(READ, "read", V_ORDERED) /* What a cell holds now, or one element of that. */                                    \
    X(IF, "if", V_ORDERED)                                                                                             \
    X(MERGE, "merge", V_ORDERED) /* Follows an IF: its first operand if `body` ran, and else its second. */            \
    X(LOOP, "loop", V_ORDERED)   /* Runs `body` once, and again until its first carry equals its operand. */           \
    X(CARRY, "carry", V_ORDERED) /* Its first operand in a loop's first trip, and then the last trip's second. */      \
    X(EXIT, "exit", V_ORDERED)   /* Follows a LOOP: what a carry would be in one more trip. */

#define X(NAME, name, flags) V_##NAME,
typedef enum { VECTOR_OPS(X) VECTOR_OP_COUNT } VectorOp;
#undef X

typedef struct {
    const char *name;
    unsigned flags;
} VectorOpInfo;

extern const VectorOpInfo vector_op_info[VECTOR_OP_COUNT];

/* An access reaches pointer[index + number]. Its index and its mask may be NULL, and only a write has a value. */
typedef enum { ACCESS_POINTER, ACCESS_INDEX, ACCESS_MASK, ACCESS_VALUE } AccessOperand;

/* On a grid, a vector moves with one instruction only if it is aligned. This says what to test for that. */
typedef enum { ALIGNED_IF_ADDRESS_IS, ALIGNED_IF_ARRAY_IS, ALIGNED } Alignment;

typedef struct Value Value;
typedef struct Block Block;
typedef LIST(Value *) Values;

struct Value {
    VectorOp op;
    Type type;
    int id;
    Values operands;
    Block *block;     /* A constant is in the kernel's body, but not among its values. */
    const char *name; /* For people, or NULL. */

    int64_t number;
    const int64_t *numbers; /* SHUFFLE: its picks. CONSTANT: each lane's bits, with their sign extended. */
    bool never_wraps;       /* No sum or product overflows, and no dividend has its top bit set. */
    const Instruction *instruction;
    Words words;

    /* Accesses. */
    DType stored;               /* The dtype in memory. It is the pointer's, but for a word of a DOT's operand. */
    int first_lane, lane_count; /* A STORE writes only these lanes, the first of them at its address. */
    Alignment alignment;
    Value *array; /* The BUFFER or SCRATCH that a pointer or an access is in. */
    int version;  /* Of an array: it changes with each write. A load has the one that it read. */
    bool is_written;

    /* IF and LOOP. */
    Block *body, *otherwise;
    Values phis;  /* Its merges or carries. */
    Value *owner; /* Of a merge or a carry. */
    int unrolls;  /* How many trips a grid's compiler should put in one, or 0 to leave that to it. */

    int uses; /* Set by prune_vector_kernel. */
};

struct Block {
    Values values;
    Block *parent;
    int depth, loop_depth;
    bool is_loop, is_rare, is_open;
    Values written;  /* The arrays that a loop may write, */
    bool writes_all; /* unless it has an intrinsic. */
};

typedef struct {
    Block *body;
    Values parameters; /* Buffers and then integers, used or not. */
    int value_count;   /* Ids are below this. */
    int register_bytes;
    Words functions; /* The elementary functions that it computes. */

    int block_threads; /* These are 0 unless it runs on a grid. */
    int shared_bytes;
    int blocks_per_unit;
} VectorKernel;

static inline Type scalar_type(DType dtype) {
    return (Type){dtype, 1, false};
}

static inline Type with_dtype(Type type, DType dtype) {
    return (Type){dtype, type.lanes, false};
}

static inline bool has_flag(const Value *value, unsigned flags) {
    return vector_op_info[value->op].flags & flags;
}

static inline Value *operand_of(const Value *value, int position) {
    return position < value->operands.count ? value->operands.items[position] : NULL;
}

bool types_equal(Type first, Type second);
/* The dtype that holds a value of any dtype. */
DType register_dtype(DType dtype);
/* Whether all the lanes of a constant are equal, and whether they all have these bits. */
bool is_uniform_constant(const Value *value);
bool is_constant_of(const Value *value, int64_t bits);
double constant_real(const Value *constant, int lane);

/* Drops what has no effect, and counts the uses of the rest. */
void prune_vector_kernel(Arena *arena, VectorKernel *kernel);
/* Returns what is wrong with a pruned kernel, or NULL. */
const char *verify_vector_kernel(Arena *arena, const VectorKernel *kernel);
void print_vector_kernel(Text *text, const VectorKernel *kernel);
/* As in "f32x8", "i64" or "*u8". */
const char *type_text(Arena *arena, Type type);
