/* Elaboration runs a function once, on values whose elements are unknown, and the graph is what that run leaves.
 * Calls are inlined and collections vanish. This is the run's state, its errors and the nodes that it emits. */
#pragma once

#include "elaborate/sizes.h"
#include "elaborate/value.h"

enum {
    MAX_CALL_DEPTH = 200,
    MAX_EVALUATION_DEPTH = 2000,
    MAX_LOOP_DEPTH = 8, /* A body is elaborated twice, so the work doubles with each level. */
    MAX_STEPS = 10000000,
    STEPS_FOR_A_NODE = 20,
};

#define MAX_ELEMENTS ((int64_t)1 << 48)

typedef struct {
    Value value;
    const Syntax *declaration; /* The annotation that its next definition must match. */
    bool is_index;             /* In the current statement. */
    bool has_ended;            /* With the loop that bound it. */
    const char *conflict;      /* Why it has no value after a run-time `if`, or NULL. */
} Variable;

typedef enum { JUMP_RETURN, JUMP_BREAK, JUMP_CONTINUE, JUMP_COUNT } Jump;

/* What keeps the next statement from running. */
typedef struct {
    const Expr *taken[JUMP_COUNT]; /* The condition under which each was made, or NULL for never. */
    bool is_certain;               /* It never runs. If no jump was made, that is because an assertion always fails. */
} Jumps;

typedef struct Activation Activation;
struct Activation {
    const Function *function;
    Variable *variables; /* One for each of the function's names. */
    const Activation *caller;
    Span call;
    int depth;
    Value result; /* ABSENT until it may have returned. */
    Jumps jumps;
    bool has_failed;
};

/* A `grad` inside a loop, with respect to a tensor from outside. It must not pass through a carry. */
typedef struct {
    Span span;
    Tensor *output, *wanted;
} InnerGradient;

typedef struct RangeLoop RangeLoop;
struct RangeLoop {
    RangeLoop *outer;
    int depth;
    const Activation *activation;
    Node *node;
    Nodes *around;    /* The list that the node will join. */
    int first_tensor; /* Tensors with a smaller id are from outside. */
    LIST(InnerGradient) gradients;
    bool is_branch;  /* See branch.h. */
    bool is_guarded; /* A branch whose nodes have its condition as a guard, and so need not be a loop. */
};

/* Where elaboration is. Whoever changes a part of it puts it back, and recovery from an error puts back all. */
typedef struct {
    Activation *activation;
    Span statement; /* The innermost one that the user wrote. */
    Nodes *nodes;
    RangeLoop *loop;
    const Expr *guard;  /* The run-time condition under which whole tensors are computed and written. */
    Notation *notation; /* Inside a statement with indices. */
    int depth;
} Place;

typedef struct {
    Cell *cell;
    Tensor *before;
    Span span;
} Write;

/* A reshape that copied, although at some sizes it gives a view. Only a write or a result can tell the difference. */
typedef struct {
    const Cell *copy, *source;
    const Expr *is_view;
} DoubtfulCopy;

struct Elaborator {
    Context *context;
    Arena *arena;
    Builder *builder;
    Graph *graph;
    Place at;
    LIST(Write) writes;
    Sizes sizes;
    LIST(DoubtfulCopy) doubtful_copies;
    LIST(const struct Picks *) picks; /* See masks.h. */
    bool is_derivative;               /* Writes to arguments do not reach the caller. */
    bool must_stop;                   /* No statement recovers: the sizes have changed, or a limit was reached. */
    int64_t steps;
    /* For a schedule: tables of further built-ins, and then NULL. Its ranges unroll, and its dicts have attributes. */
    const Builtin *const *dialect;
};

/* Errors. One inside the library is reported at the user's call. `help` may be NULL. */
_Noreturn void reject(Elaborator *self, Span span, const char *help, const char *format, ...) PRINTF_LIKE(4);
/* The place and the message that `reject` would give. */
Diagnostic locate(Elaborator *self, Span span, const char *message);
const char *quote(Elaborator *self, Span span);

/* These enforce the limits on work and on recursion. */
void spend(Elaborator *self, int64_t steps);
void descend(Elaborator *self);
void ascend(Elaborator *self);
int loop_depth(const Elaborator *self);

void require_shape_within_limits(Elaborator *self, Span span, Exprs shape);

/* Nodes. Each gets indices of its own and the user's statement, and does nothing where the guard is false. */
Tensor *emit_define(Elaborator *self, Exprs axes, const Expr *value);
Tensor *emit_reduce(Elaborator *self, Exprs axes, Op reducer, Exprs reduced, const Expr *value);
Tensor *emit_update(Elaborator *self, Node update);
/* A copy in another dtype, whatever the guard; or the tensor itself, if it has that dtype. */
Tensor *emit_cast(Elaborator *self, Tensor *tensor, DType dtype);

Cell *new_cell(Elaborator *self, Tensor *tensor);
/* Makes sure that what the cell shares its memory with is the same for all the sizes that the graph serves. */
void settle_sharing(Elaborator *self, const Cell *cell);
void set_version(Elaborator *self, Cell *cell, Tensor *version, Span span);
