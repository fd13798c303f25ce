/* What the parts of the schedule language share. script.c runs functions, script_steps.c has the built-ins that take
 * steps, script_facts.c those that ask, and pattern.c `match`. A loop is the string that names it. */
#pragma once

#include "elaborate/builtins/builtins.h"
#include "schedule/script.h"

enum { SCHEDULE_VERSION = 1 };

typedef struct {
    Elaborator elaborator;
    const ScheduleContext *schedule_context;
    const Function *function;
    Schedule *schedule;
    Integers operands; /* The schedule's number for each operand, in the order of the last pattern. */
    bool is_lenient;   /* A pattern's index that the kernel lacks becomes a loop of one trip. */
    bool has_shown_loops, has_declined;
} Script;

extern const Builtin step_builtins[], fact_builtins[];

Script *script_of(Elaborator *self);
/* Abandons the function, which does not apply to this kernel. */
_Noreturn void decline(Script *script);

const char *string_argument(Script *script, const BuiltinCall *call, Value value, const char *what);
Loop *loop_argument(Script *script, const BuiltinCall *call, Value value);
/* The schedule's number for it. */
int operand_argument(Script *script, const BuiltinCall *call, Value value);
/* The outermost loop of an index, and a list of such. */
Value loop_value(Script *script, const Expr *index);
Value loop_values(Script *script, Exprs indices);
/* Makes a loop of one trip. */
Value unit_loop(Script *script, Span span, const char *name, bool is_reduced);

Value run_match(Elaborator *self, const BuiltinCall *call);
/* A line that matches the schedule's stage, and binds the names that its first loops have. */
void print_match(Text *text, const Schedule *schedule);
