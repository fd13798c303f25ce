/* The graph: a program without side effects, as a list of nodes in an order that computes each tensor before its
 * readers. A write makes the next version of a tensor, and a view is only an index map inside subscripts. */
#pragma once

#include "image/frame.h"
#include "ir/expr.h"
#include "ir/magnitudes.h"

typedef struct Node Node;
typedef struct GradientRule GradientRule;
typedef LIST(Node *) Nodes;

/* A graph's tensors are all global. The others appear inside kernels. A window is scratch memory that a schedule
 * made, and whose accesses are in bounds by construction. */
typedef enum { SCOPE_GLOBAL, SCOPE_THREAD, SCOPE_WINDOW, SCOPE_REGISTER } Scope;

struct Tensor {
    int id;
    const char *name;
    DType dtype;
    Exprs shape;           /* Constants, or made of symbols. Never of counters or loads. */
    Exprs strides;         /* In elements. An input has the caller's strides, and the planner chooses the others. */
    const void *data;      /* A literal's elements, row-major. It has no producer. */
    Node *producer;        /* NULL for an input or a literal. The loop, for a carry's `current` and `result`. */
    Magnitudes magnitudes; /* Of a frozen input's elements. Ask frozen_magnitudes, which tells the disk cache. */

    /* Set by planning. */
    Scope scope;
    int depth;    /* The number of loops around its definition. */
    bool is_kept; /* The tensor is never inlined, however cheap that would be. */
    /* The tensor holds packed weights that each call reads once, so they will have left the nearer caches. */
    bool is_cold;
    /* Its places among the program's buffers: in the host's memory, and in a device's if it is ever there. */
    int buffer, device_buffer;
};

typedef enum {
    /* result[axes] = value, or reducer(value) over `reduced`. Reductions do not nest: an inner one is a node. */
    NODE_DEFINE,
    /* result = base; then for each point of `axes`, in row-major order, where `guard` holds:
     *     result[subscripts] = value, or reducer(result[subscripts], value).
     * Loads of `base` see the old values. A point whose subscripts are out of bounds writes nothing. */
    NODE_UPDATE,
    /* Runs `body` for each value of `counter`, while it `proceeds`. Only carries leave it. A branch is a loop of no
     * trips or one. */
    NODE_LOOP,
    /* Stops the program with an error unless `value` holds. It has no indices, and loads only tensors of rank 0. */
    NODE_CHECK,
} NodeKind;

/* All four have one shape and dtype. `current` is `initial` in the first iteration, and then the `next` of the one
 * before; `result` is the last `next`, or `initial` after no iterations. To keep a value from every iteration,
 * carry a tensor that starts UNDEFINED and update one row of it each time. */
typedef struct {
    Tensor *initial, *current, *next, *result;
} Carry;

struct Node {
    NodeKind kind;
    Span span;
    Phase phase; /* Set by planning, outside loops. */

    Tensor *result;
    Exprs axes;        /* Variables. A definition's extents are its result's shape. */
    Exprs reduced;     /* Variables. Only these, and an update's axes, may have extents that use other indices. */
    Op reducer;        /* NONE, ADD, MULTIPLY, MINIMUM, MAXIMUM, AND or OR. Never on f16 or bf16. */
    const Expr *value; /* Of the result's dtype. */

    Tensor *base;
    Exprs subscripts;
    const Expr *guard;
    bool may_collide; /* Two points may write one element. */

    bool is_reported; /* The user's text has this write, so `explain` says whether it is in place. */

    const Expr *counter; /* Its extent, the number of iterations, loads only tensors of rank 0 and may be negative. */
    const Expr
        *proceeds; /* Or NULL. Tested before each iteration. It loads only tensors of rank 0, such as a `current`. */
    const Expr *capacity;    /* Or NULL. For an extent from data: one made of symbols that it never exceeds. */
    bool keeps_only_carries; /* Its gradient runs each iteration again, instead of keeping what that computed. */
    LIST(Carry) carries;
    Nodes body;

    const char *message, *help; /* Each "{}" in the message stands for the next of `shown`. */
    Exprs shown;                /* Of dtype INDEX. */
    /* The check does not stop the program, but has the caller print the message, and then the number whose bits are
     * `shown`, if any. */
    bool prints;
    DType printed_dtype;

    const GradientRule *rule; /* Replaces this definition's derivative: see grad/grad.h. */
};

/* Inputs that the graph writes overlap no other input. Arguments that overlap are views of one flat input. */
typedef struct {
    Tensor *tensor;
    Phase phase; /* When its data arrives. */
} Input;

typedef struct {
    Tensor *tensor; /* Any tensor, even an input or another output's: the planner adds the copies. */
    Phase phase;
    /* If the output is the last version of a written input, and so is stored there: that input. Otherwise -1, for fresh
     * row-major memory. */
    int input;
} Output;

/* A condition on the run-time sizes of the calls that a graph serves, and the statement that needed it. */
typedef struct {
    const Expr *condition;
    Span span;
} SizeGuard;

typedef LIST(SizeGuard) SizeGuards;

/* A size that was to be a run-time one, and the statement that needed a constant. */
typedef struct {
    const char *name;
    int64_t value;
    Span span;
} FixedSize;

typedef struct {
    Builder *builder;
    const char *name;
    LIST(Input) inputs;
    LIST(Output) outputs;
    Exprs symbols;
    SizeGuards guards; /* Beyond each symbol's range. */
    LIST(FixedSize) fixed_sizes;
    Nodes nodes;
    /* NULL, or a flag for each input and output that the caller keeps in the device's memory. */
    const bool *inputs_on_device, *outputs_on_device;
    bool fast_math;     /* Passes may make rewrites that change more than the rounding of an output's own terms. */
    bool deterministic; /* Every run must give the same bits, so a grid may not add floats with atomic operations. */
} Graph;

Tensor *tensor_new(Builder *builder, const char *name, DType dtype, Exprs shape);
Tensor *tensor_like(Builder *builder, const Tensor *model);
const Expr *tensor_size(Builder *builder, const Tensor *tensor);
Exprs row_major_strides(Builder *builder, Exprs shape);
/* A fresh variable for each extent. */
Exprs axes_for(Builder *builder, Exprs shape);
Exprs extents_of(Arena *arena, Exprs variables);

/* These append a node to `nodes` and return its result, whose `producer` is the node. */
Tensor *add_define(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs axes, const Expr *value);
Tensor *add_reduction(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs axes, Op reducer,
                      Exprs reduced, const Expr *value);
/* `value` has no indices. */
Tensor *add_fill(Builder *builder, Nodes *nodes, Span span, const char *name, Exprs shape, const Expr *value);
Tensor *add_copy(Builder *builder, Nodes *nodes, Span span, Tensor *source);
/* Takes span, base, axes, subscripts, value, reducer, may_collide and, if there is one, guard from `update`. */
Tensor *add_update(Builder *builder, Nodes *nodes, Node update);

/* Appends the distinct loads in a node's own expressions and extents. A loop's body is not searched. */
void node_collect_loads(Arena *arena, const Node *node, Exprs *loads);
/* The distinct tensors that a node needs from outside itself: for a loop, all that its body and carries need. */
Tensors node_operands(Arena *arena, const Node *node);
/* The tensors that later nodes may read: its result, or those of its carries. */
Tensors node_results(Arena *arena, const Node *node);
/* Applies `replacements` (see expr_replace) to a node's own expressions. An index whose extent changes is replaced
 * by a new variable; for a loop's counter, in the body too. */
void node_replace(Builder *builder, Node *node, Map *replacements);
int tensors_find(Tensors list, const Tensor *tensor);
