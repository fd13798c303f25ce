/* The table of expressions. Only the constructors in this folder use it. */
#pragma once

#include "ir/expr.h"

/* Returns the one expression equal to `model`, which is taken as it is: op, dtype, operands, value, coefficients and
 * tensor. Its other fields are worked out. */
const Expr *intern(Builder *builder, Expr model);
const Expr *intern_operation(Builder *builder, Op op, DType dtype, int count, const Expr *const *operands);
/* constant + sum of coefficients[n] * terms[n], in normal form. The terms may be any indices. */
const Expr *index_sum(Builder *builder, int64_t constant, int count, const Expr *const *parts, const int64_t *factors);
