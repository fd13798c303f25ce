/* Work that is done only where a run-time condition holds: the sides of an `if`, or of `a if c else b`.
 *
 * A side is elaborated under the condition as a guard. If its work is slight, its nodes then stay as they are, and can
 * fuse with their neighbours. Otherwise they become the body of a loop of no trips or one,
 * unless they find a length from data, which must stay in sight. */
#pragma once

#include "elaborate/evaluate.h"
#include "elaborate/notation/notation.h"
#include "ir/rename.h"

typedef struct {
    Place outside;
    Guard notation_guard;
    RangeLoop scope;
    const Expr *holds;
    int first_write, first_length;
    LIST(Write) written; /* The cells from outside, each with its version before the side. */
    Tensors versions;    /* Theirs at its end. */
    bool is_loop;
    Map locals;
    Renaming exports; /* From its own tensors to what holds them after it. */
} Branch;

/* Call these in this order, for one side or for two: enter and leave each, close them, and then export values. */

void enter_branch(Elaborator *self, Branch *branch, Condition condition, bool truth);
/* Puts back the cells' versions, so that the other side starts from the same values. */
void leave_branch(Elaborator *self, Branch *branch);
/* Emits the nodes, and gives each written cell its new version. `second` may be NULL. */
void close_branches(Elaborator *self, Branch *first, Branch *second);
/* The value, made usable after the side. Where the side did not run, what it computed holds anything. */
Value export_value(Elaborator *self, Branch *branch, Value value);

/* Whether the current function's own text has put this place under a run-time condition. */
bool is_in_branch(const Elaborator *self);

/* The function's result, whose tensors hold anything where the condition is false. No guard hides constants from it. If
 * it cannot be compiled for these arguments, the result is None, and its error is raised at run time where the
 * condition holds. */
Value call_if(Elaborator *self, Span span, Value condition, const Function *function, Values arguments);
