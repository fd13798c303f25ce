/* A loop nest: a kernel after its schedule, and before its choice of instructions. Every access is to an array of rank
 * 1, or to a register. An expression that uses its assignment's `lane` variable is a vector. A vector register has
 * rank 1. A register lasts from its first assignment to the end of the statements around that. */
#pragma once

#include "lower/streams.h"
#include "schedule/schedule.h"

/* What a nest knows about a tensor that it reaches through an address. */
typedef struct {
    const Tensor *tensor;
    const Expr *begin, *end; /* The addresses of its elements lie in this range. */
    bool has_slack;          /* A vector's worth of memory past the end can be read. */
    const Expr *offset;      /* In bytes, for one in scratch memory. */
    /* Two rank-1 names for it. An access through the first is in bounds; one through the second may not be. */
    Tensor *proven, *unproven;
} NestArray;

typedef struct {
    const Expr *target, *value;
    const Expr *guard;     /* Or NULL. */
    const Expr *lane;      /* Its extent is the number of active lanes. NULL for a scalar. */
    Op reducer;            /* Combines the value with the target. A scalar register is set to all the lanes combined. */
    bool keeps_idle_lanes; /* A register's inactive lanes must not change. */
    bool is_atomic;
} Assignment;

/* What takes the place of `$placeholder` in a spelling: a scalar, a register, or the address of what a load reads. */
typedef struct {
    const char *placeholder;
    const Expr *value;
    bool is_address;
} Filling;

/* Where a window lies in a scratchpad. */
typedef struct {
    const Memory *memory;
    int64_t offset; /* In bytes. */
} ScratchpadSlot;

typedef enum {
    STATEMENT_LOOP, /* `variable` counts through its extent. A parallel loop covers one part of the kernel. */
    STATEMENT_LET,  /* `variable` is `value` in the statements that follow. */
    STATEMENT_IF,
    STATEMENT_BLOCK,     /* Assigns registers in order, or else stores: then its loads see what was there before. */
    STATEMENT_INTRINSIC, /* A line of C from the target. */
    STATEMENT_PREFETCH,  /* Of the element that `value` loads, which need not exist. */
} StatementKind;

/* Consecutive tasks along one side of a block. Both are variables, and `first` has the side as its extent. */
typedef struct {
    const Expr *first, *others;
} Run;

typedef LIST(Run) Runs;

typedef struct Statement Statement;
typedef LIST(Statement) Statements;
typedef LIST(Assignment) Assignments;

struct Statement {
    StatementKind kind;
    const Expr *variable, *value;
    bool is_parallel;
    /* If a parallel loop has these, each value of `variable` is a block of tasks, which number `value` in all. A block
     * is a row of them or a table, and a trip takes a rectangle: part of a row, or whole rows. */
    Runs runs;
    int unrolls; /* How many trips a grid's compiler should put in one, or 0 to leave that to it. */
    Statements body;
    Assignments assignments;
    int lanes; /* Of a block's vectors. */
    const char *spelling;
    LIST(Filling) fillings;
    const Instruction *instruction; /* That an intrinsic is a step of, or NULL. */
};

typedef struct Nest {
    LIST(NestArray *) arrays;
    Map array_of;     /* From a tensor, or either of its names, to its NestArray. */
    Map placement_of; /* From a window that is in a scratchpad to its ScratchpadSlot. */
    Statements body;
    const Expr *scratch_bytes;
    bool is_threaded;
    const Expr *tasks, *blocks; /* Of its parallel loop. Unless that has runs, they are the same. */
    /* On a grid, where scratch memory is a block's: a thread's number in its block, and the variable that counts
     * blocks. */
    const Expr *thread, *block;
    int64_t total_bytes; /* The most that a thread keeps in the registers of its totals. */
    Tensor *exchange_arrays[DTYPE_COUNT];
} Nest;

Nest *nest_new(Builder *builder, const Target *target);
void note_total_bytes(Nest *nest, int64_t bytes);
NestArray *nest_array(Builder *builder, Nest *nest, const Tensor *tensor);
void print_nest(Text *text, const Nest *nest);
/* Whether its first element is known to be at a multiple of BUFFER_ALIGNMENT, as is all memory but the caller's. */
bool is_aligned_array(const NestArray *array);
/* A load of a new register. */
const Expr *scalar_register(Builder *builder, const char *name, DType dtype);
/* Adds a loop over all the points of `variables`, and returns its body. */
Statements *add_task_loop(Builder *builder, Nest *nest, Statements *statements, Exprs variables, bool is_parallel);
/* Adds a parallel loop with a block of tasks for each point of `variables`, and returns its body. */
Statements *add_run_loop(Builder *builder, Nest *nest, Statements *statements, Exprs variables, Runs runs);

/* These do nothing if `statements` is NULL, as it is under a condition that never holds. */

/* Appends a loop that stays rolled, and returns its body. */
Statements *add_rolled_loop(Arena *arena, Statements *statements, const Expr *variable);
/* Appends a block of scalar assignments. */
void add_assignments(Arena *arena, Statements *statements, Assignments assignments);
void add_assignment(Arena *arena, Statements *statements, const Expr *target, const Expr *value);
/* Appends a branch, unless the condition is constant. Returns where to put what it guards, or NULL for nowhere. */
Statements *add_branch(Arena *arena, Statements *statements, const Expr *condition);
/* On a grid, makes a block's threads wait for each other and see each other's stores. */
void add_barrier(Arena *arena, const Nest *nest, Statements *statements);
/* Fillings without a placeholder are left out. The spelling may be NULL. */
void add_intrinsic(Arena *arena, Statements *statements, const char *spelling, const Filling *fillings, int count);
#define ADD_INTRINSIC(arena, statements, spelling, ...)                                                                \
    add_intrinsic(arena, statements, spelling, (const Filling[]){__VA_ARGS__},                                         \
                  COUNT_OF(((const Filling[]){__VA_ARGS__})))
/* Appends the loops of a checked schedule, which prefetch the streams as they go. */
void lower_schedule(const Schedule *schedule, Streams streams, Nest *nest, Statements *statements);
