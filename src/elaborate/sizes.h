/* Run-time sizes. A question about them that the algebra cannot decide is decided as it is in the example call, and
 * the graph then serves only sizes that give the same answer. Where possible, the answer becomes part of what a size
 * is, and the call is elaborated again with that knowledge. Any other answer is kept as a guard.
 *   n >= 3        the range of n starts at 3
 *   n % 8 == 0    the size is 8 * (n // 8)
 *   m == p + 1    the size is p + 1 in place of m
 *   n == 5        the size is a constant */
#pragma once

#include "elaborate/elaborate.h"

typedef struct Elaborator Elaborator;

typedef struct {
    Size request;
    int64_t value; /* In the example. */
    int64_t min, max, divisor;
    const Expr *definition; /* In terms of the symbols that have none, or NULL. */
    Span span;              /* The statement that gave it that, or its divisor. */

    const Expr *symbol; /* The caller's number, or NULL if it is a constant. */
    const Expr *size;   /* What the program sees. */
} RuntimeSize;

/* The first two outlast a try. */
typedef struct {
    LIST(RuntimeSize) list;
    SizeGuards guards;

    Exprs symbols, values;
    /* The lengths from data (see lengths.h); what each is at run time; and an index over all that each can be. */
    Exprs lengths, counts, possible_lengths;
    bool has_learned; /* Another try would start with more knowledge, so this one does not count. */
} Sizes;

/* Adds a size, unless it is to be a constant or its group has been added. `name` serves if it has none of its own. */
void declare_size(Arena *arena, Sizes *sizes, const Size *size, int64_t value, const char *name);
/* Makes the symbols of a try, and when it has succeeded, gives the graph its guards. */
void begin_sizes(Elaborator *self);
void finish_sizes(Elaborator *self);
/* The expression for one of an argument's numbers. Sets what `elaborate` promises in `size`, which may be NULL. */
const Expr *argument_size_expression(Elaborator *self, Size *size, int64_t value);
/* Makes every size a constant for the next try. Returns false if they all are already. */
bool fix_all_sizes(Builder *builder, Sizes *sizes, Span span);

bool is_made_of_sizes(const Elaborator *self, const Expr *x);
/* Whether `x` is also free of floats and of anything else that a shape cannot hold. */
bool is_integer_size(Elaborator *self, const Expr *x);
/* Whether it is free of lengths from data too, so that a guard can hold it. */
bool is_plain_size(Elaborator *self, const Expr *x);

/* These take expressions that are made of sizes. */

/* What a plain `x` is in the example. This leaves no guard, so no result may depend on it. A length from data
 * counts as the most that it can be. */
int64_t size_now(Elaborator *self, const Expr *x);
bool decide_on_sizes(Elaborator *self, const Expr *condition);
bool is_positive_size(Elaborator *self, const Expr *size);
bool same_size(Elaborator *self, const Expr *first, const Expr *second);
/* If this is true, the shapes are the same expressions. */
bool same_shape(Elaborator *self, Exprs first, Exprs second);
/* Whether `size` is 1, and so the constant 1. It leaves no guard if not: the caller must have another way to go on. */
bool turns_out_one(Elaborator *self, const Expr *size);
/* Abandons this try, for one in which the sizes in `x` are constants. */
_Noreturn void fix_sizes(Elaborator *self, const Expr *x);
/* The constant that `x` is or has to become. */
const Expr *fixed(Elaborator *self, const Expr *x);
/* Narrows ranges until the product is far from overflowing. */
void limit_product(Elaborator *self, Exprs factors);
/* Adds the guards of Call.safe_terms for nodes that run `repeats` times. A pass may sum over a loop's trips too. */
void limit_sums(Elaborator *self, Nodes nodes, const Expr *repeats, int64_t safe_terms);
