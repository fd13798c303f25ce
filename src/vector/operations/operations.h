/* The language's scalar operations (ir/op.h), spelt in the vector IR. Scalars and vectors get the same bits. A value of
 * a narrow dtype is held in an i32, with its sign extended if it has one. */
#pragma once

#include "scalar/op.h"
#include "vector/build.h"

/* Applies an operation of one or two operands of `dtype`. `right` may be NULL. */
Value *apply_operation(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right);
Value *apply_cast(VectorBuilder *code, Value *x, DType from, DType to);
Value *apply_bitcast(VectorBuilder *code, Value *x, DType from, DType to);
/* Cuts an i32 to a narrower dtype's bits, and extends those again. */
Value *wrap_to_dtype(VectorBuilder *code, Value *x, DType dtype);

/* FLOOR_DIVIDE or MODULO, of integers. The second function is for a dividend from 0 to `most` and a positive divisor.
 */
Value *divide_integers(VectorBuilder *code, Op op, DType dtype, Value *left, Value *right);
Value *divide_naturals(VectorBuilder *code, Op op, Value *left, int64_t most, Value *right);

/* The operations on floats that are more than an instruction or two: from EXP to ERF, POWER, ATAN2, FLOOR_DIVIDE and
 * MODULO. */
Value *apply_function(VectorBuilder *code, Op op, Value *x, Value *y);
