/* What the two halves of lowering share: loops.c makes the loops, and body.c what runs inside them. */
#pragma once

#include "schedule/nest.h"

/* The part of an index's range that the loops so far have left: [start, start + count). */
typedef struct {
    const Expr *start, *count;
    bool is_fixed; /* Only unrolled and vector loops are left, or none. */
} Range;

/* A copy is cheap, and each branch of the nest changes its own. */
typedef struct {
    Builder *builder;
    const Schedule *schedule;
    Nest *nest;
    const Stage *stage; /* With packed operands replaced. */
    Exprs indices;
    Range *ranges;    /* For each of `indices`. */
    Exprs guards;     /* The reduction's guards that no vector depends on, which become branches. */
    Exprs tested;     /* Those that the statements so far have tested. */
    Exprs totals;     /* If totals are kept in scratch memory: an access to each. */
    bool adds_totals; /* They hold the sums of earlier blocks. */
    Tensors accumulators;
    Map *made; /* Lane variables and windows, which the branches share. */
} Lowering;

/* The value of an expression of the stage's indices, all of which are fixed and have a single value, in the nest. */
const Expr *lower_scalar(const Lowering *lowering, const Expr *x);
/* Whether a guard can be tested here, once for the whole tile. */
bool is_decided(const Lowering *lowering, const Expr *guard);
Exprs branch_guards(const Schedule *schedule);

/* Each appends the statements for one register tile. */
void start_totals(Lowering *lowering, Statements *statements);
void add_to_totals(const Lowering *lowering, Statements *statements);
void store_results(const Lowering *lowering, Statements *statements);

/* Appends a branch, unless the condition is constant. Returns where to put what it guards, or NULL for nowhere. */
Statements *add_branch(Arena *arena, Statements *statements, const Expr *condition);
