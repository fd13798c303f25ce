/* Statements that run only where a run-time condition holds, and what the names mean where two such paths meet again.
 * A jump is a condition too: what follows `if c: break` is a path that runs where c is false. */
#pragma once

#include "elaborate/evaluate.h"

/* Something to elaborate. Without a function it does nothing. */
typedef struct {
    void (*run)(Elaborator *self, const void *data);
    const void *data;
} Task;

/* Runs `chosen` where the condition holds, and `otherwise` elsewhere. */
void fork_paths(Elaborator *self, Span span, Condition condition, Task chosen, Task otherwise);
/* Runs the task where no jump has been made. */
void unless_jumped(Elaborator *self, Span span, Task task);
bool may_have_jumped(const Elaborator *self);

/* Makes a jump where the condition holds. None has been made yet. */
void jump_if(Elaborator *self, Jump jump, const Expr *condition);
/* Reaches the place that the jump leads to. Returns the condition under which it was made, or NULL for never. */
const Expr *land_jump(Elaborator *self, Jump jump);
