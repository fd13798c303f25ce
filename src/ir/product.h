/* Products of indices, and division by run-time sizes.
 *
 * A product is a chain (a * b) * c of sorted factors, with the sizes first. A sum of sizes stays one factor, and any
 * other sum distributes. So an address has one term for each index, whose other factors are that index's stride:
 *     (H + 2) * (W + 2) * c + (W + 2) * h + w */
#pragma once

#include "ir/index.h"

enum { MOST_FACTORS = 16 };

typedef struct {
    int64_t coefficient;
    int count;
    const Expr *factors[MOST_FACTORS];
} Monomial;

/* Whether `x` is made of constants and run-time sizes alone. */
bool index_is_size(const Expr *x);

/* Any index as a product. A sum of several terms is one factor, after its common divisor. */
Monomial index_monomial(Builder *builder, const Expr *x);
/* The product of all but the factor at that position, which may be -1. */
const Expr *monomial_without(Builder *builder, const Monomial *product, int position);
/* `x` with its products of sums multiplied out, so that equal polynomials are the same expression. */
const Expr *index_expand(Builder *builder, const Expr *x);
/* How far one step of `variable` moves `x`, or NULL if `x` is not linear in it. */
const Expr *index_stride(Builder *builder, const Expr *x, const Expr *variable);

/* x = divisor * whole + rest. If `exact`, then 0 <= rest < divisor. */
typedef struct {
    const Expr *whole, *rest;
    bool exact;
} Division;

/* Takes the evident multiples of a positive size out of `x`. */
Division index_take_multiples(Builder *builder, const Expr *x, const Expr *divisor);
/* x // divisor or x % divisor, for a divisor that is not constant. */
const Expr *index_divide_by(Builder *builder, Op op, const Expr *x, const Expr *divisor);
/* Whether `x` is an evident multiple of a positive size. */
bool index_is_multiple(Builder *builder, const Expr *x, const Expr *divisor);
/* Finds m * (x % d) + m * d * (x // d) in a sum, where m or d is not constant, and returns the sum with m * x in their
 * place. NULL if there is no such pair. */
const Expr *recombine_products(Builder *builder, Linear sum);
