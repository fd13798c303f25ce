/* The rules for dtypes, and elementwise operations. Each operation is written once, for scalars, and then lifted
 * to whole tensors. */
#pragma once

#include "elaborate/elaborator.h"

/* The dtype that the operands compute in together. */
DType promote(Elaborator *self, Span span, const Value *operands, int count);
/* Whether `from` is of no higher kind than `to`, where the kinds are bool, integer and float. */
bool is_same_kind_or_lower(DType from, DType to);
/* The dtype of a tensor that holds the value: a float number takes f32. */
DType settled_dtype(Value value);
/* A scalar, in the dtype that arithmetic on `dtype` uses. An integer number must fit. */
const Expr *arithmetic_operand(Elaborator *self, Span span, Value scalar, DType dtype);
/* The same, rounded to `dtype` itself. */
const Expr *stored(Elaborator *self, Span span, Value scalar, DType dtype);
/* An integer as an INDEX, with as much of its arithmetic visible as cannot overflow. */
const Expr *as_index(Elaborator *self, const Expr *integer);
/* Whether a scalar is not zero. */
const Expr *is_nonzero(Elaborator *self, Value scalar);

Value unary(Elaborator *self, Span span, Op op, Value x);
Value binary(Elaborator *self, Span span, Op op, Value left, Value right);
Value reciprocal_square_root(Elaborator *self, Span span, Value x);
Value where(Elaborator *self, Span span, Value condition, Value chosen, Value otherwise);
/* Like `where`, except that a choice between two numbers still types like a number. */
Value choose(Elaborator *self, Span span, Value condition, Value chosen, Value otherwise);
Value cast(Elaborator *self, Span span, Value x, DType dtype);
Value bitcast(Elaborator *self, Span span, Value x, DType dtype);
