/* The built-ins of the schedule language that change the schedule, or decide whether it applies. */
#include "schedule/scripting.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "elaborate/evaluate.h"

#include <string.h>

/* The variable that a statement puts the call's result in, even through a call such as unroll(...); or NULL. */
static const char *assigned_name(const Syntax *syntax, const Syntax *call) {
    if (syntax->kind == SYNTAX_ASSIGN && part(syntax, 0)->kind == SYNTAX_NAME) {
        const Syntax *value = part(syntax, 1);
        if (value == call || (value->kind == SYNTAX_CALL && value->parts.count == 2 && part(value, 1) == call))
            return part(syntax, 0)->text;
    }
    FOR_EACH (inner, syntax->parts) {
        const char *name = *inner && (*inner)->kind >= SYNTAX_BLOCK ? assigned_name(*inner, call) : NULL;
        if (name)
            return name;
    }
    return NULL;
}

/* Errors and generated code call a loop what the schedule calls it. */
static const char *name_for_result(Script *script, const BuiltinCall *call, const char *otherwise) {
    const char *name = assigned_name(script->elaborator.at.activation->function->body, call->syntax);
    return fresh_loop_name(script->schedule, name ? name : otherwise);
}

static Step step_on(Script *script, const BuiltinCall *call, const Value *loops, int count) {
    Step step = {.kind = (StepKind)call->builtin->variant, .span = call->span};
    for (int n = 0; n < count; n++)
        PUSH(script->elaborator.arena, &step.loops, loop_argument(script, call, loops[n])->name);
    return step;
}

/* Loops. */

Value unit_loop(Script *script, Span span, const char *name, bool is_reduced) {
    Step step = {.kind = STEP_MERGE, .number = is_reduced, .span = span};
    PUSH(script->elaborator.arena, &step.loops, name = fresh_loop_name(script->schedule, name));
    schedule_apply(script->schedule, step);
    script->has_shown_loops = true;
    return string_value(name);
}

static Value run_merge(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    if (!call->rest.count)
        return unit_loop(script, call->span, name_for_result(script, call, "unit"),
                         constant_flag(self, call->span, call->arguments[0]));
    Value first = string_value(loop_argument(script, call, call->rest.items[0])->name);
    for (int n = 1; n < call->rest.count; n++)
        schedule_apply(script->schedule, step_on(script, call, (Value[]){first, call->rest.items[n]}, 2));
    return first;
}

static Value run_split(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    Step step = step_on(script, call, call->arguments, 1);
    const char *inner = name_for_result(script, call, format_string(self->arena, "%s_inner", step.loops.items[0]));
    PUSH(self->arena, &step.loops, inner);
    step.number = constant_integer(self, call->span, call->arguments[1], "the factor");
    schedule_apply(script->schedule, step);
    return string_value(inner);
}

static Value run_reorder(Elaborator *self, const BuiltinCall *call) {
    schedule_apply(script_of(self)->schedule, step_on(script_of(self), call, call->rest.items, call->rest.count));
    return NONE_VALUE;
}

static int64_t level_argument(Script *script, const BuiltinCall *call, Value value) {
    const Target *target = script->schedule->target;
    if (value.kind != VALUE_STRING) {
        int64_t level = is_given(value) ? constant_integer(&script->elaborator, call->span, value, "a level") : 0;
        return level < 0 ? level + target->levels.count : level;
    }
    for (int n = 0; n < target->levels.count; n++)
        if (strcmp(target->levels.items[n].name, value.string) == 0)
            return n;
    reject(&script->elaborator, call->span, "0 is the outermost level of any target, and -1 the innermost",
           "the target %s has no parallel level `%s`", target->name, value.string);
}

static Value run_bind(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    Step step = step_on(script, call, call->arguments, 1);
    step.number = level_argument(script, call, call->arguments[1]);
    if (step.number || script->schedule_context->is_alone)
        schedule_apply(script->schedule, step);
    return call->arguments[0];
}

static Value run_spread(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    Step step = step_on(script, call, call->arguments, 1);
    Value grain = call->arguments[1];
    step.number = is_given(grain) ? constant_integer(self, call->span, grain, "the grain") : 1;
    if (script->schedule_context->is_alone)
        schedule_apply(script->schedule, step);
    return call->arguments[0];
}

static Value run_on_loop(Elaborator *self, const BuiltinCall *call) {
    schedule_apply(script_of(self)->schedule, step_on(script_of(self), call, call->arguments, 1));
    return call->arguments[0];
}

static Value run_double_buffer(Elaborator *self, const BuiltinCall *call) {
    Step step = step_on(script_of(self), call, call->arguments, 1);
    step.number = is_given(call->arguments[1]) ? constant_integer(self, call->span, call->arguments[1], "a count") : 2;
    schedule_apply(script_of(self)->schedule, step);
    return call->arguments[0];
}

static Value run_use(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    Step step = step_on(script, call, call->arguments + 1, DIMENSION_COUNT);
    step.name = string_argument(script, call, call->arguments[0], "an instruction's name");
    schedule_apply(script->schedule, step);
    return NONE_VALUE;
}

/* Memories. */

static Value run_staging(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    bool has_operand = call->builtin->variant != STEP_ACCUMULATE;
    Step step = step_on(script, call, call->arguments + has_operand, 1);
    Value memory = step.kind == STEP_PREFETCH ? NONE_VALUE : call->arguments[has_operand + 1];
    step.number = has_operand ? operand_argument(script, call, call->arguments[0]) : 0;
    step.name = is_given(memory) ? string_argument(script, call, memory, "a memory's name or role") : NULL;
    schedule_apply(script->schedule, step);
    return NONE_VALUE;
}

/* The whole. */

static Value run_require(Elaborator *self, const BuiltinCall *call) {
    if (!expr_is(condition_of(self, call->span, call->arguments[0]).holds, true))
        decline(script_of(self));
    return NONE_VALUE;
}

const Step *first_step_on_loops(const Script *script) {
    FOR_EACH (step, script->schedule->steps)
        if (step->kind != STEP_MERGE || step->loops.count > 1)
            return step;
    return NULL;
}

static Value run_default(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    const ScheduleContext *schedule_context = script->schedule_context;
    if (first_step_on_loops(script))
        reject(self, call->span, NULL, "`default` takes all the steps itself, so none can come before it");
    script->schedule = default_schedule(schedule_context->builder, schedule_context->target, schedule_context->stage,
                                        schedule_context->is_alone ? planned_threads(schedule_context->target) : 1);
    return NONE_VALUE;
}

static Value run_choice(Elaborator *self, const BuiltinCall *call) {
    Script *script = script_of(self);
    const char *word = string_argument(script, call, call->arguments[0], "a name");
    const char *name = format_string(self->arena, "%s.%s", self->at.activation->function->signature.name, word);
    if (word[knob_name_length(word)])
        reject(self, call->span, NULL, "the name of a choice is letters, digits and `_`, so that records can hold it");
    Values options = unrolled(self, call->span, call->arguments[1]);
    if (!options.count)
        reject(self, call->span, NULL, "`choice` needs at least one value");
    Integers values = {0};
    FOR_EACH (option, options)
        PUSH(self->arena, &values,
             option->kind == VALUE_NUMBER && option->dtype == DTYPE_BOOL
                 ? constant_flag(self, call->span, *option)
                 : constant_integer(self, call->span, *option, "a value to choose"));
    int64_t chosen = knob_choose(script->schedule_context->stage->knobs, name, values.items, values.count);
    int position = 0;
    while (position + 1 < values.count && values.items[position] != chosen)
        position++;
    return options.items[position];
}

const Builtin step_builtins[] = {
    {"merge", "* reduced=", run_merge, STEP_MERGE, 0},
    {"split", "loop factor", run_split, STEP_SPLIT, 0},
    {"reorder", "*", run_reorder, STEP_REORDER, 0},
    {"bind", "loop level=", run_bind, STEP_BIND, 0},
    {"unroll", "loop", run_on_loop, STEP_UNROLL, 0},
    {"vectorize", "loop", run_on_loop, STEP_VECTORIZE, 0},
    {"use", "instruction rows columns depth", run_use, STEP_USE, 0},
    {"stage", "operand before memory=", run_staging, STEP_STAGE, 0},
    {"compute", "operand before memory=", run_staging, STEP_COMPUTE, 0},
    {"accumulate", "loop memory=", run_staging, STEP_ACCUMULATE, 0},
    {"double_buffer", "loop buffers=", run_double_buffer, STEP_DOUBLE_BUFFER, 0},
    {"prefetch", "operand before", run_staging, STEP_PREFETCH, 0},
    {"spread", "loop grain=", run_spread, STEP_SPREAD, 0},
    {"match", "pattern", run_match, 0, 0},
    {"require", "condition", run_require, 0, 0},
    {"default", "", run_default, 0, 0},
    {"choice", "name values", run_choice, 0, 0},
    {0},
};
