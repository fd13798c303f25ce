/* Makes the vector IR. A constructor folds constants, returns an equal value if one is in sight, and puts a new one
 * outside every loop that it does not depend on. A vector that would take two registers is a JOIN of its halves, which
 * the constructors take apart, so that pruning leaves none. */
#pragma once

#include "base/math_calls.h"
#include "vector/abilities.h"
#include "vector/vector.h"

typedef struct {
    Arena *arena;
    VectorKernel *kernel;
    Abilities can;
    bool steps_addresses; /* Innermost loops add to their addresses. A C compiler does that for itself. */
    Block *block;
    Value **table;
    int table_size, table_count;
    int last_version, intrinsic_version;
} VectorBuilder;

VectorBuilder start_vector_kernel(Arena *arena, Abilities can);

/* Adds a value as it is described, with operands that it copies. The other constructors end in this one. */
Value *build_value(VectorBuilder *code, Value description);
#define OPERANDS(...) .operands = {(Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})), 0}

/* Constants. */

Value *build_constant(VectorBuilder *code, Type type, const int64_t *bits);
/* These have the same number in every lane. */
Value *build_integer(VectorBuilder *code, Type type, int64_t bits);
Value *build_real(VectorBuilder *code, Type type, double number);
/* 0, 1, 2, ... */
Value *build_lane_numbers(VectorBuilder *code, Type type);

/* Operations on each lane. */

Value *build_lanewise(VectorBuilder *code, Value x);
Value *build_unary(VectorBuilder *code, VectorOp op, Value *x);
Value *build_binary(VectorBuilder *code, VectorOp op, Value *left, Value *right);
/* The same, on operands whose result cannot overflow. */
Value *build_exact(VectorBuilder *code, VectorOp op, Value *left, Value *right);
Value *build_with_integer(VectorBuilder *code, VectorOp op, Value *left, int64_t right);
Value *build_with_real(VectorBuilder *code, VectorOp op, Value *left, double right);
Value *build_not(VectorBuilder *code, Value *x);
/* Either condition may be NULL, which always holds. */
Value *build_both(VectorBuilder *code, Value *first, Value *second);
/* The condition may be a scalar among vectors. */
Value *build_select(VectorBuilder *code, Value *condition, Value *chosen, Value *otherwise);
/* It rounds twice on a machine without the instruction. */
Value *build_fma(VectorBuilder *code, Value *a, Value *b, Value *addend);
Value *build_convert(VectorBuilder *code, Value *x, DType dtype);
Value *build_bitcast(VectorBuilder *code, Value *x, DType dtype);
Value *build_call(VectorBuilder *code, MathCall call, Value *x, Value *y);

/* For build_lanewise (lookup.c): the value as a LOOKUP, if it is a function of four bits; or else NULL. */
Value *as_lookup(VectorBuilder *code, Value *x);

/* Operations across lanes (lanes.c). */

bool is_wide(const VectorBuilder *code, Type type);
Value *build_half(VectorBuilder *code, Value *x, int half);
Value *build_join(VectorBuilder *code, Value *low, Value *high);
/* Returns a vector as it is. */
Value *build_splat(VectorBuilder *code, Value *x, int lanes);
Value *build_pack(VectorBuilder *code, int lanes, Value *const *scalars);
Value *build_extract(VectorBuilder *code, Value *x, int lane);
Value *build_shuffle(VectorBuilder *code, Value *first, Value *second, const int *picks);
/* Whether a condition holds in any lane. */
Value *build_any(VectorBuilder *code, Value *mask);

/* Memory (memory.c). A mask may be NULL, and an access that the machine lacks goes lane by lane. */

/* pointer[index + offset], where the index may be NULL, or a vector for a gather or a scatter. */
typedef struct {
    Value *pointer, *index;
    int64_t offset;
    Alignment alignment;
    bool moves_words; /* Each lane is an i32 that holds several elements. */
} Address;

Value *build_offset(VectorBuilder *code, Value *pointer, Value *distance);
bool can_mask(const VectorBuilder *code, const Value *pointer);
Value *build_load(VectorBuilder *code, Address address, int lanes, Value *mask);
void build_store(VectorBuilder *code, Address address, Value *value, Value *mask);
/* Stores `count` lanes from `first`, which is a multiple of that power of two. */
void build_partial_store(VectorBuilder *code, Address address, Value *value, int first, int count);
/* ATOMIC_ADD, or PREFETCH with no value. */
void build_access(VectorBuilder *code, VectorOp op, Address address, Value *value);

/* Rearranging whole vectors (shuffles.c). */

/* Elements start, start + stride, ... of `stride` vectors side by side, for a stride of 2, 3 or 4. */
Value *deinterleave(VectorBuilder *code, Value *const *vectors, int stride, int start);
/* Vector number `part` of the columns' elements, taken in turn. */
Value *interleave(VectorBuilder *code, Value *const *columns, int stride, int part);
/* There are as many vectors as each has lanes. */
void transpose_vectors(VectorBuilder *code, Value **vectors);

/* Branches and loops (regions.c). */

Value *open_if(VectorBuilder *code, Value *condition, bool is_rare);
void open_otherwise(VectorBuilder *code, Value *branch);
void close_if(VectorBuilder *code, Value *branch);
Value *build_merge(VectorBuilder *code, Value *branch, Value *chosen, Value *otherwise);

/* The loop's first carry is its counter, and `first` must be less than `end`. `written` lists the arrays that the loop
 * writes. If it is NULL, the loop may write any. */
Value *open_loop(VectorBuilder *code, Value *first, Value *end, const Values *written);
Value *build_carry(VectorBuilder *code, Value *loop, Value *initial);
void carry_on(VectorBuilder *code, Value *carry, Value *next);
/* If the counter was given no next value, it steps by 1. */
void close_loop(VectorBuilder *code, Value *loop);
Value *build_exit(VectorBuilder *code, Value *carry);

/* For close_loop (induction.c). */
void step_addresses(VectorBuilder *code, Value *loop);
