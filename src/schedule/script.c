/* Loads schedule files, and runs their functions with the evaluator of programs. */
#include "schedule/scripting.h"

#include "base/embedded.h"
#include "elaborate/evaluate.h"

#include <stdlib.h>
#include <string.h>

static const Builtin *const dialect[] = {step_builtins, tensor_builtins, fact_builtins, NULL};

bool is_script_word(const char *name) {
    return is_keyword(name) || find_in_dialect(dialect, name);
}

/* Files. */

static void check_version(Context *context, const Source *source) {
    static const char mark[] = "# version = ";
    const char *found = strstr(source->text, mark), *code = strstr(source->text, "def ");
    if (!found || (code && code < found))
        return;
    char *end;
    long version = strtol(found + strlen(mark), &end, 10);
    if (version > SCHEDULE_VERSION)
        fail_with_help(context, (Span){source, (int)(found - source->text), (int)(end - source->text)},
                       "upgrade Einloom", "this schedule file has version %ld, and the newest known is %d", version,
                       SCHEDULE_VERSION);
}

static bool is_entry(const Function *function) {
    return !function->parameters.count && function->signature.name[0] != '_';
}

const Module *load_schedules(Context *context, const char *text, const char *path) {
    Arena *arena = &context->arena;
    const EmbeddedFile *built_in = text ? NULL : embedded_file(format_string(arena, "library/schedules/%s.ein", path));
    text = built_in ? built_in->text : text;
    const Source *source = NULL;
    if (text) {
        Source given = {format_string(arena, "%s", path ? path : "<schedule>"), format_string(arena, "%s", text),
                        strlen(text), false};
        source = arena_copy(arena, &given, sizeof given);
    } else {
        source = read_source(context, NOWHERE, path);
    }
    check_version(context, source);
    const Module *module = parse_module(context, source);
    bool has_entry = !module->functions.count;
    FOR_EACH (function, module->functions)
        has_entry |= is_entry(*function);
    if (!has_entry)
        fail_with_help(context, module->functions.items[0]->signature.span,
                       "a schedule is a function without parameters, whose name does not start with `_`",
                       "%s holds no schedule", source->name);
    return module;
}

const Module *copy_schedules(Context *context, const Module *file) {
    return load_schedules(context, file->source->text, file->source->name);
}

/* Running. */

Script *script_of(Elaborator *self) {
    return (Script *)self;
}

void decline(Script *script) {
    script->has_declined = true;
    fail_again(script->elaborator.context);
}

static void run_script(Context *context, void *data) {
    Script *script = data;
    /* Numbers have a builder of their own, so that the kernel's code depends on the steps alone. */
    Builder *builder = NEW(&context->arena, Builder);
    Graph *graph = NEW(&context->arena, Graph);
    *builder = (Builder){.context = context, .arena = &context->arena};
    graph->builder = builder;
    script->elaborator = (Elaborator){context, &context->arena, builder, graph, .dialect = dialect, .must_stop = true};
    script->elaborator.at = (Place){
        .statement = script->function->signature.span, .nodes = &graph->nodes, .guard = expr_bool(builder, true)};
    for (int n = 0; n < script->schedule->operands.count; n++)
        PUSH(&context->arena, &script->operands, n);
    run_function(&script->elaborator, NOWHERE, script->function, NULL);
    finish_tensor_steps(script);
    FOR_EACH (loop, script->schedule->loops)
        loop->span = loop->span.source ? loop->span : script->function->signature.span;
    schedule_check(script->schedule);
    drop_single_lane(script->schedule);
}

static Schedule *try_function(const ScheduleContext *schedule_context, const Function *function, bool is_lenient) {
    Context *context = schedule_context->builder->context;
    Script script = {.schedule_context = schedule_context, .function = function, .is_lenient = is_lenient};
    script.schedule = schedule_new(schedule_context->builder, schedule_context->target, schedule_context->stage);
    if (attempt(context, run_script, &script)) {
        script.schedule->origin = format_string(&context->arena, "%s", function->signature.name);
        return script.schedule;
    }
    if (!script.has_declined)
        fail_again(context);
    return NULL;
}

Schedule *run_schedules(const ScheduleContext *schedule_context, ScheduleFiles files) {
    for (int is_lenient = false; is_lenient <= true; is_lenient++)
        FOR_EACH (file, files)
            FOR_EACH (function, (*file)->functions) {
                Schedule *schedule = is_entry(*function) ? try_function(schedule_context, *function, is_lenient) : NULL;
                if (schedule)
                    return schedule;
            }
    return NULL;
}

/* Values. */

const char *string_argument(Script *script, const BuiltinCall *call, Value value, const char *what) {
    if (value.kind != VALUE_STRING)
        reject(&script->elaborator, call->span, is_sequence(value) ? "unpack it with `*`" : NULL,
               "`%s` needs %s, but it is given %s", call->builtin->name, what, describe(&script->elaborator, value));
    return value.string;
}

Loop *loop_argument(Script *script, const BuiltinCall *call, Value value) {
    const char *name = string_argument(script, call, value, "a loop");
    Loop *loop = schedule_find(script->schedule, name);
    if (!loop)
        reject(&script->elaborator, call->span, "after a merge, only the first of its loops is left",
               "there is no loop named %s", name);
    return loop;
}

int operand_argument(Script *script, const BuiltinCall *call, Value value) {
    int64_t number = constant_integer(&script->elaborator, call->span, value, "an operand's number");
    if (number < 0 || number >= script->operands.count)
        reject(&script->elaborator, call->span, NULL, "the reduction has %d operands, numbered from 0",
               script->operands.count);
    return (int)script->operands.items[number];
}

Value loop_value(Script *script, const Expr *index) {
    script->has_shown_loops = true;
    return string_value(inner_loop(script->schedule, 0, index)->name);
}

Value loop_values(Script *script, Exprs indices) {
    Values loops = {0};
    FOR_EACH (index, indices)
        PUSH(script->elaborator.arena, &loops, loop_value(script, *index));
    return collection_value(&script->elaborator, VALUE_LIST, loops);
}
