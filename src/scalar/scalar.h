/* The meaning of each operation on single values: what constant folding and the interpreter share. */
#pragma once

#include "scalar/dtype.h"
#include "scalar/op.h"

/* Applies a unary or binary operation, other than a cast, to operands of `dtype`. A unary one ignores `right`. */
Scalar scalar_apply(Op op, DType dtype, Scalar left, Scalar right);
Scalar scalar_cast(Scalar value, DType from, DType to);
Scalar scalar_bitcast(Scalar value, DType from, DType to);
/* What a reduction by ADD, MULTIPLY, MINIMUM, MAXIMUM, AND or OR gives for no elements. */
Scalar scalar_identity(Op reducer, DType dtype);

Scalar scalar_read(const void *elements, int64_t position, DType dtype);
void scalar_write(void *elements, int64_t position, DType dtype, Scalar value);
