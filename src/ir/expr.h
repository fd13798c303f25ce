/* Scalar expressions. They are immutable and interned, so equal ones are the same pointer, and constructors
 * simplify. No constructor changes a float result but for the sign of a zero, so a recomputed value equals the
 * value that was stored: the gradient of a maximum relies on that.
 *
 * Expressions are total. A load outside its tensor gives some value and never faults, so a guard is an ordinary
 * SELECT whose other side may hold such a load. Run-time errors come only from the graph's checks. */
#pragma once

#include "base/context.h"
#include "base/map.h"
#include "scalar/dtype.h"
#include "scalar/op.h"

typedef struct Expr Expr;
typedef struct Tensor Tensor;
typedef LIST(const Expr *) Exprs;
typedef LIST(Tensor *) Tensors;

/* Bounds saturate at this value, which means that no bound is known. */
#define INDEX_UNBOUNDED ((int64_t)1 << 62)

struct Expr {
    Op op;
    DType dtype;
    int id; /* In order of creation. */
    bool has_load, has_detach;
    uint8_t tree_size; /* The number of parts, counting a shared part at each use, up to UINT8_MAX. */
    Exprs operands;
    Exprs variables; /* The variables that it uses, sorted by id. Variables in another's extent do not count. */
    uint32_t hash;
    uint32_t pattern;   /* A hash that stays the same when variables are replaced by other variables. */
    const Expr *itself; /* Points to this expression, so that `&x->itself` is a list of one item. */

    Scalar value;                /* CONSTANT, and the constant term of AFFINE. */
    const int64_t *coefficients; /* AFFINE. Its operands are never constant or affine, and are sorted by id. */
    Tensor *tensor;              /* LOAD */
    int64_t min, max;            /* Any INDEX: bounds that hold while each variable is in its range. */

    const char *name;   /* VARIABLE */
    const Expr *extent; /* VARIABLE: it counts from 0 up to this. NULL for a symbol. */
    int slot;           /* VARIABLE: its place among the run-time integers, for a symbol or loop counter; else -1. */
    int64_t typical;    /* VARIABLE: the value of a symbol that costs are estimated for. */
};

/* Start one with `Builder builder = {.context = context, .arena = &context->arena}`. */
typedef struct Builder {
    Context *context;
    Arena *arena;
    const struct Builder *outer; /* See builder_within. */
    const Expr **table;
    uint8_t *tags; /* Some bits of the hash of each entry, or 0 for none, so that a search reads few expressions. */
    int table_size, table_count;
    int expr_count, tensor_count;
    int slot_count;
    Exprs facts; /* Sums of products of sizes, each of which a guard keeps from being negative. */
} Builder;

/* A builder that also knows the expressions of `outer`, but keeps what it makes in another context, which can be freed
 * sooner. `outer` must make nothing while this one is in use. */
Builder *builder_within(Context *context, const Builder *outer);

/* Variables. Each call makes a new one, of dtype INDEX. */

/* An index of a node. Its extent may use symbols, counters, loads and the node's earlier indices. */
const Expr *index_variable(Builder *builder, const char *name, const Expr *extent);
/* A run-time integer that the caller supplies: a number, of which nothing is known but its range, or a size. */
const Expr *index_symbol(Builder *builder, const char *name, int64_t min, int64_t max);
const Expr *index_size(Builder *builder, const char *name, int64_t min, int64_t max, int64_t typical);
/* The counter of a loop node. */
const Expr *index_counter(Builder *builder, const char *name, const Expr *trips);

/* Values. */

const Expr *expr_constant(Builder *builder, DType dtype, Scalar value);
/* Both convert their number to any dtype. */
const Expr *expr_real(Builder *builder, DType dtype, double value);
const Expr *expr_integer(Builder *builder, DType dtype, int64_t value);
const Expr *expr_bool(Builder *builder, bool value);
/* The value that a reduction starts from, such as 1 for OP_MULTIPLY. Zero for OP_NONE. */
const Expr *expr_identity(Builder *builder, Op reducer, DType dtype);
const Expr *expr_undefined(Builder *builder, DType dtype);
/* Takes one INDEX for each axis. A subscript that comes from data is a cast of it to INDEX. */
const Expr *expr_load(Builder *builder, Tensor *tensor, const Expr *const *subscripts);
const Expr *expr_cast(Builder *builder, const Expr *x, DType dtype);
const Expr *expr_bitcast(Builder *builder, const Expr *x, DType dtype);
const Expr *expr_select(Builder *builder, const Expr *condition, const Expr *chosen, const Expr *otherwise);
/* These two take INDEX operands too: NEGATE, ABS, ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, MODULO, MINIMUM, MAXIMUM
 * and the comparisons. Bool has only NOT, AND, OR, XOR, EQUAL and NOT_EQUAL. */
const Expr *expr_unary(Builder *builder, Op op, const Expr *x);
const Expr *expr_binary(Builder *builder, Op op, const Expr *left, const Expr *right);
const Expr *expr_and(Builder *builder, const Expr *left, const Expr *right);
const Expr *expr_or(Builder *builder, const Expr *left, const Expr *right);
/* True if there are none. */
const Expr *expr_all(Builder *builder, Exprs conditions);
const Expr *expr_is_nan(Builder *builder, const Expr *x);
const Expr *expr_not(Builder *builder, const Expr *x);
/* The same operation on other operands. */
const Expr *expr_rebuild(Builder *builder, const Expr *x, const Expr *const *operands);

/* Questions. */

bool expr_is_constant(const Expr *x);
/* Whether `x` is a constant, of any dtype, that equals `value`. */
bool expr_is(const Expr *x, int64_t value);
bool expr_uses(const Expr *x, const Expr *variable);
bool expr_uses_any(const Expr *x, Exprs variables);
/* Whether any of the list uses the variable. */
bool exprs_use(Exprs list, const Expr *variable);
/* The position of `x`, or -1. */
int exprs_find(Exprs list, const Expr *x);
bool exprs_equal(Exprs first, Exprs second);
Exprs exprs_copy(Arena *arena, Exprs list);
Exprs exprs_without(Arena *arena, Exprs list, Exprs removed);
Exprs exprs_join(Arena *arena, Exprs first, Exprs second);
Exprs exprs_prepend(Arena *arena, const Expr *first, Exprs rest);
