/* Statements with indices. An index's extent depends on all its subscripts, so a statement is first evaluated with a
 * placeholder for each index, and whatever needs extents is deferred: bounds, checks and reductions. A deferred
 * reduction is read through a stand-in tensor. Then the extents are solved, and the deferred work is done in order.
 *
 *   y[i, j] = e[i, j] / sum(e[i, k])    gives    total[i] = sum over k of e[i, k];  y[i, j] = e[i, j] / total[i] */
#pragma once

#include "elaborate/bounds.h"
#include "elaborate/reduce.h"
#include "grad/grad.h"

typedef struct {
    const Expr *placeholder;
    Span span;
    const Expr *extent; /* NULL while unknown. A generator's may use placeholders. */
    bool is_stated;
} Index;

/* The indices that one name, or `...`, stands for. Those of `...` are made once their number is known. */
typedef struct Binding Binding;
struct Binding {
    Binding *outer;
    const Syntax *mention;
    Exprs placeholders;
};

typedef struct {
    const Expr *condition;
    bool is_present; /* Even if the condition simplified to True. */
    Exprs compared;  /* The indices that it compares with a constant. */
} Guard;

typedef enum { DEFERRED_ACCESS, DEFERRED_REQUIREMENT, DEFERRED_NODE, DEFERRED_RULE } DeferredKind;

typedef struct {
    DeferredKind kind;
    Span span;
    Activation *activation;
    const Binding *scope;
    Guard guard;

    Access access; /* ACCESS */
    uint64_t bare_axes;
    const Expr *condition, *shown; /* REQUIREMENT */
    const char *message;
    Reducer reduction; /* NODE */
    Tensor *stand_in;
    GradientRule *rule; /* RULE: its tensors are stand-ins until it is reached. */
} Deferred;

struct Notation {
    const Activation *activation; /* Whose statement it is. The functions that it calls are not in index notation. */
    LIST(Index *) indices;
    Map index_of; /* From a placeholder. */
    Binding *scope, *ellipsis;
    int ellipsis_rank; /* -1 while unknown. */
    Guard guard;
    Exprs comparisons; /* Each index that has been compared with a constant, in order. */
    LIST(Deferred) deferred;
    Map tensor_of; /* From a stand-in. */
};

/* Evaluating (notation.c). */

void begin_notation(Elaborator *self);
/* Whether the statement being evaluated is itself one with indices. */
bool reads_elements(const Elaborator *self);
/* Evaluates something that is about to be subscripted or measured. If it has no index, it is a whole tensor. */
Value evaluate_whole(Elaborator *self, const Syntax *syntax);

/* Binds a name or `...` until `unbind_to`. The extent may be NULL. */
Binding *bind_index(Elaborator *self, const Syntax *mention, const Expr *stated_extent);
/* Binds indices that have no name, with these extents. */
Exprs bind_axes(Elaborator *self, Span span, Exprs shape);
void unbind_to(Elaborator *self, const Binding *outer);
Exprs ellipsis_placeholders(Elaborator *self, Span span, int count);
Index *index_of(const Notation *notation, const Expr *placeholder);

/* A position for each leading axis that the subscript's items cover. The access is deferred. */
Exprs element_positions(Elaborator *self, const Syntax *subscript, const View *view, Values items, bool is_write);
/* A reduction call with one argument. */
Value reduce_elements(Elaborator *self, const Syntax *call, ReductionKind kind);
/* Defers a tensor that holds the scalar for each value of `axes`, and returns its stand-in. */
Tensor *defer_definition(Elaborator *self, Span span, Exprs axes, const Expr *value);
/* The placeholders in scope that any of the expressions needs, outermost first. */
Exprs placeholders_used(Elaborator *self, Exprs expressions);
void defer(Elaborator *self, Deferred deferred);
void defer_requirement(Elaborator *self, Span span, const Expr *condition, const Expr *shown, const char *message);
void note_comparison(Elaborator *self, Value left, Value right);

/* Solving (extents.c). */

void solve_extents(Elaborator *self, Notation *notation);

/* Finishing (deferred.c). */

/* Solves the extents, emits what was deferred, and leaves index notation. */
Notation *finish_notation(Elaborator *self);

/* Replaces placeholders by indices, the same ones each time, and stand-ins by tensors. */
typedef struct {
    Elaborator *self;
    const Notation *notation;
    Map variables;
} Resolver;

Resolver new_resolver(Elaborator *self, const Notation *notation);
const Expr *resolve(Resolver *resolver, const Expr *x);
Exprs resolve_all(Resolver *resolver, Exprs expressions);
/* The tensor whose element [placeholders] is the scalar, in that dtype. */
Tensor *resolve_definition(Elaborator *self, const Notation *notation, Exprs placeholders, Value scalar, DType dtype);
