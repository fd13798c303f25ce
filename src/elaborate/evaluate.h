/* The parts of the evaluator, which all call one another. */
#pragma once

#include "elaborate/elaborator.h"

/* Expressions (expression.c). */

Variable *variable_of(const Elaborator *self, const Syntax *name);
/* Whether the module has a `name = value` for it. */
bool names_constant(const Elaborator *self, const Syntax *name);
/* A constant or function of the module or the library, or a built-in. ABSENT if there is none. */
Value find_global(Elaborator *self, const char *name);
/* "did you mean ...?", or NULL. */
const char *suggest_name(Elaborator *self, const char *name);
_Noreturn void reject_undefined(Elaborator *self, const Syntax *name);
Value evaluate_syntax(Elaborator *self, const Syntax *syntax);
/* The parts from `first` on, with starred ones unpacked. */
Values evaluate_items(Elaborator *self, const Syntax *syntax, int first);
Value apply_operator(Elaborator *self, Span span, const Operator *operator_used, Value left, Value right);

/* Conditions (condition.c). */

typedef struct {
    const Expr *holds;
    bool is_known;   /* It is made of constants, so only one side is looked at. */
    bool is_element; /* It is made of indices or elements. */
    Exprs compared;  /* The indices that it compares with a constant. */
} Condition;

Condition evaluate_condition(Elaborator *self, const Syntax *syntax);
Condition condition_of(Elaborator *self, Span span, Value value);
/* That of an `if`, `while` or `assert`, which may have indices of its own. */
Condition evaluate_statement_condition(Elaborator *self, const Syntax *syntax);
/* `what` names the construct in an error. */
bool evaluate_constant_condition(Elaborator *self, const Syntax *syntax, const char *what);
Value condition_value(Elaborator *self, Condition condition);
/* Narrows the guard of the statement with indices, if there is one, or else that of whole tensors. */
void enter_guard(Elaborator *self, Condition condition);
Value evaluate_conditional(Elaborator *self, const Syntax *syntax);
Value evaluate_logic(Elaborator *self, const Syntax *syntax);
Value evaluate_not(Elaborator *self, const Syntax *syntax);
Value evaluate_comparison(Elaborator *self, const Syntax *syntax);

/* Calls (call.c). */

Value evaluate_call(Elaborator *self, const Syntax *call);
/* Takes a value for each parameter; an ABSENT one gets its default. */
Value inline_call(Elaborator *self, Span span, const Function *function, const Value *arguments);
/* The same without the function's @gradient. It replaces `arguments` by what the parameters were bound to. */
Value run_function(Elaborator *self, Span span, const Function *function, Value *arguments);

/* Annotations (annotation.c). */

/* An annotation of a tensor. */
typedef struct {
    const Syntax *dtype; /* May be NULL. */
    bool has_shape, has_ellipsis;
    Syntaxes axes; /* After any `...`. */
} Pattern;

Pattern read_pattern(Elaborator *self, const Syntax *annotation);
/* The length that one of its axes states, or NULL for `_` and for a name that is not bound yet. */
const Expr *stated_size(Elaborator *self, const Syntax *axis);
/* Checks the parameters' values, converts numbers where need be, and binds the sizes that the annotations name. */
void match_parameters(Elaborator *self, const Function *function);
/* The same for a declared name's value. */
Value match_declaration(Elaborator *self, const Syntax *name, const Syntax *annotation, Value value);

/* Statements (statement.c, assertion.c, print.c, assignment.c, loop.c). */

void execute_block(Elaborator *self, const Syntax *block);
void execute_assert(Elaborator *self, const Syntax *statement);
void execute_print(Elaborator *self, const Syntax *call);
void execute_assignment(Elaborator *self, const Syntax *assignment);
void execute_range_loop(Elaborator *self, const Syntax *syntax, Value range);
void execute_while_loop(Elaborator *self, const Syntax *syntax);
/* Evaluates an expression that is all of a statement's right side, and so may have indices of its own. */
Value evaluate_with_indices(Elaborator *self, const Syntax *syntax);
void assign(Elaborator *self, const Syntax *target, Value value);
