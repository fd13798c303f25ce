/* Index arithmetic, on expressions of dtype INDEX. Sums are kept in one normal form, quotients and remainders are
 * simplified by bounds, and n * (x // n) + x % n recombines into x. */
#pragma once

#include "ir/expr.h"

const Expr *index_constant(Builder *builder, int64_t value);
const Expr *index_add(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_subtract(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_multiply(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_offset(Builder *builder, const Expr *x, int64_t offset);
const Expr *index_scale(Builder *builder, const Expr *x, int64_t factor);
/* These round down. For a divisor that is not constant, use expr_binary. */
const Expr *index_divide(Builder *builder, const Expr *x, int64_t divisor);
const Expr *index_modulo(Builder *builder, const Expr *x, int64_t divisor);
const Expr *index_divide_up(Builder *builder, const Expr *x, int64_t divisor);
const Expr *index_min(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_max(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_product(Builder *builder, Exprs factors);

/* Whether bounds, the extents of its variables and the builder's facts show that x >= 0. */
bool index_is_nonnegative(Builder *builder, const Expr *x);

/* Conditions. Each is a constant where bounds decide it, including bounds such as i < N from a variable's extent. */
const Expr *index_nonnegative(Builder *builder, const Expr *x);
const Expr *index_less(Builder *builder, const Expr *left, const Expr *right);
const Expr *index_equal(Builder *builder, const Expr *left, const Expr *right);
/* 0 <= x < extent */
const Expr *index_within(Builder *builder, const Expr *x, const Expr *extent);

/* Any index, seen as constant + sum of coefficients[n] * terms[n]. */
typedef struct {
    int count;
    const Expr *const *terms;
    const int64_t *coefficients;
    int64_t constant;
} Linear;

Linear index_linear(const Expr *x);
/* The coefficient of `term` in that sum; 0 if it is not one of the terms. */
int64_t index_coefficient(const Expr *x, const Expr *term);
/* Whether `variable` appears in `x` only as a term of the sum, if at all. */
bool index_is_linear_in(const Expr *x, const Expr *variable);
/* An upper or lower bound of `x` that is free of `variables`, or NULL if none is found. */
const Expr *index_bound(Builder *builder, const Expr *x, Exprs variables, bool upper);

/* The value of an index or condition made of symbols and counters alone. */
int64_t index_evaluate(const Expr *x, const int64_t *slots);

int64_t floor_divide(int64_t x, int64_t divisor);
int64_t divide_up(int64_t x, int64_t divisor);
int64_t greatest_common_divisor(int64_t a, int64_t b);
