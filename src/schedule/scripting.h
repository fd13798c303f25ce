/* What the parts of the schedule language share. script.c runs functions, script_steps.c has the built-ins that take
 * steps on loops, script_tensor_steps.c those on tensors, script_facts.c those that ask, and pattern.c has `match`.
 * A loop is the string that names it. */
#pragma once

#include "elaborate/builtins/builtins.h"
#include "schedule/script.h"
#include "schedule/tensor_steps.h"

enum { SCHEDULE_VERSION = 1 };

typedef struct {
    Elaborator elaborator;
    const ScheduleContext *schedule_context;
    const Function *function;
    Schedule *schedule;
    TensorSteps tensor_steps; /* Its span is nowhere until the first is taken. */
    Integers operands;        /* The schedule's number for each operand, in the order of the last pattern. */
    bool is_lenient;          /* A pattern's index that the kernel lacks becomes a loop of one trip. */
    bool has_shown_loops, has_declined;
} Script;

extern const Builtin step_builtins[], tensor_builtins[], fact_builtins[];

Script *script_of(Elaborator *self);
/* Abandons the function, which does not apply to this kernel. */
_Noreturn void decline(Script *script);

const char *string_argument(Script *script, const BuiltinCall *call, Value value, const char *what);
Loop *loop_argument(Script *script, const BuiltinCall *call, Value value);
/* Returns the schedule's number for the operand, which may differ from the pattern's. */
int operand_argument(Script *script, const BuiltinCall *call, Value value);
/* The outermost loop of an index, and a list of such. */
Value loop_value(Script *script, const Expr *index);
Value loop_values(Script *script, Exprs indices);
/* Makes a loop of one trip. */
Value unit_loop(Script *script, Span span, const char *name, bool is_reduced);

/* The first step so far that does more than add a loop of one trip, as `match` may. Or NULL. */
const Step *first_step_on_loops(const Script *script);

InstructionWish wish_argument(Elaborator *self, const BuiltinCall *call, Value value);
/* Makes the loops for the steps on tensors, if the function took any. */
void finish_tensor_steps(Script *script);

Value run_match(Elaborator *self, const BuiltinCall *call);
/* A line that matches the schedule's stage, and binds the names that its first loops have. */
void print_match(Text *text, const Schedule *schedule);
