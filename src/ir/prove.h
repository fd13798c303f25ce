/* Yes-or-no questions about indices. Bounds answer them where they can, and isl otherwise.
 *
 * Every variable is taken to lie in its range, and every symbol within its bounds. A load, a product of two unknowns
 * and a condition on data are opaque: each may have any value within its bounds, the same wherever it appears. */
#pragma once

#include "ir/expr.h"

typedef enum {
    VERDICT_PROVED,
    VERDICT_REFUTED,
    /* The question is too hard, or the claim fails only for values of opaque terms, which may never occur. Data in the
     * assumption does not count as opaque here. */
    VERDICT_UNKNOWN,
} Verdict;

typedef struct {
    Verdict verdict;
    /* If refuted: the claim's and the assumption's variables, and those in their extents, by id; and small values of
     * them for which the assumption holds and the claim does not. */
    Exprs variables;
    Integers values;
} Proof;

/* Both are of dtype bool. The assumption may be NULL. */
Proof prove(Builder *builder, const Expr *assumption, const Expr *claim);
/* The same, but quicker where the answer is no, since it finds no values. */
bool is_provable(Builder *builder, const Expr *assumption, const Expr *claim);

/* The elements `subscripts`, for each point of `variables` where `guard`, if there is one, holds.
 * Any other variable in it, such as a symbol or a counter, has one unknown value throughout a question. */
typedef struct {
    Exprs variables;
    const Expr *guard;
    Exprs subscripts;
} Region;

/* True if the region's points are proved to give distinct elements. */
bool region_is_injective(Builder *builder, Region region);
/* False if the regions are proved to share no element. Each region ranges over its own variables, even if both list the
 * same one. */
bool regions_may_overlap(Builder *builder, Region first, Region second);
