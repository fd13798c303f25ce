/* What the parts of the translation share. statements.c makes the loops and branches, values.c and indices.c the
 * arithmetic, and loads.c, stores.c and runs.c the accesses. */
#pragma once

#include "cost/lanes.h"
#include "lower/nest.h"
#include "vector/from_nest/from_nest.h"
#include "vector/operations/operations.h"

typedef struct {
    VectorBuilder *code;
    Arena *arena;
    Builder *builder;
    const Nest *nest;
    VectorUse use;
    Value *part, *parts;
    Map bound;         /* From each variable, array and register to what holds it now. */
    Tensors registers; /* Those that are in scope. */

    /* The statement in hand. */
    int lanes;
    Exprs lane_variables;
    Exprs loads;
    Map uses;   /* How many parents and assignments each of its expressions has. */
    Map values; /* Of its expressions so far. */
    Map spans;  /* From the first element of each vector that was loaded with a test of its bounds. */
    Map read;   /* The registers that those depend on. */
} Translator;

/* Expressions (values.c). */

void begin_statement(Translator *translator, const Statement *statement);
/* The lane variable that `x` uses, or NULL if it is a scalar. */
const Expr *lane_in(const Translator *translator, const Expr *x);
Value *translate(Translator *translator, const Expr *x);
/* The same with so many lanes, also if `x` is a scalar. */
Value *translate_lanes(Translator *translator, const Expr *x, int lanes);
/* What a map of the statement's has for `key`, if that is still in sight. */
Value *recall(const Map *map, const void *key);

/* Indices (indices.c). */

/* An index takes 32 bits where it can, unless it is a scalar on a CPU. */
DType index_dtype(const Translator *translator, const Expr *x);
Value *translate_as(Translator *translator, const Expr *x, Type type);
/* Takes a sum, an operation on indices, or a test of one. */
Value *translate_index(Translator *translator, const Expr *x);
/* Takes an AND of conditions. */
Value *translate_conjunction(Translator *translator, const Expr *x);
/* Whether 0 <= x < extent. */
Value *translate_within(Translator *translator, const Expr *x, const Expr *extent);
/* The mask of the lanes from `first` to before `end`. */
Value *lanes_between(Translator *translator, int first, const Expr *end);
/* Where an element is, or each lane's if `address` uses a lane variable. */
Address locate_element(Translator *translator, const NestArray *array, const Expr *address);

/* Accesses (loads.c, stores.c and runs.c). */

typedef struct {
    const NestArray *array;
    const Expr *element, *lane;
    const Expr *first; /* The address of lane 0. */
    LanePattern pattern;
    bool is_proven;
} Access;

Access describe_access(Translator *translator, const Expr *element, const Expr *lane);
const Expr *address_at_lane(Translator *translator, const Access *access, const Expr *lane);
/* The position among `others`, which may hold NULL, of the access whose lanes are all so much further on; or -1. */
int find_at_distance(const Access *access, Exprs others, int64_t distance);

Value *translate_load(Translator *translator, const Expr *load);
void translate_stores(Translator *translator, Assignments assignments);

/* On a grid, a thread moves adjacent elements with one access. The first returns NULL if the load is in no such run.
 * The second skips NULL targets, and replaces by NULL those that it stores. */
Value *read_in_run(Translator *translator, const Access *access);
void write_in_runs(Translator *translator, Exprs targets, Value *const *values);

/* Registers (registers.c) and the target's instructions (intrinsics.c). */

void set_register(Translator *translator, const Tensor *tensor, Value *value);
Value *read_register(Translator *translator, const Expr *load);
void assign_register(Translator *translator, const Assignment *assignment);
void translate_intrinsic(Translator *translator, const Statement *statement);
