/* The commands that take a function and its inputs: check, run, explain and bench. */
#include "base/os/file.h"
#include "cli/values.h"
#include "compile/module.h"
#include "compile/value.h"
#include "runtime/runtime.h"
#include "tune/median.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Loads FILE of FILE[:FUNCTION], and returns FUNCTION or NULL. A file's own name may have a colon. */
static const char *open_module(Session *session) {
    if (!session->operands.count)
        refuse_call(session, "name a file, and a function in it, as in ops.ein:layer");
    const char *path = session->operands.items[0], *colon = strrchr(path, ':');
    bool names_function = colon && is_identifier(colon + 1) && access(path, F_OK) != 0;
    if (names_function)
        path = arena_string(&session->context.arena, path, (size_t)(colon - path));
    session->module = einloom_load(path, &session->error);
    require_success(session, session->module);
    return names_function ? colon + 1 : NULL;
}

static void replace_function(Session *session, EinloomFunction *variant) {
    einloom_function_free(session->function);
    session->function = variant;
    require_success(session, variant);
}

static void find_function(Session *session, const char *name) {
    session->function = einloom_function(session->module, name, session->flags[FLAG_TARGET], &session->error);
    require_success(session, session->function);
    const char *schedule = session->flags[FLAG_SCHEDULE];
    if (schedule)
        replace_function(session, einloom_with_schedule(session->function, NULL, schedule, &session->error));
    if (session->flags[FLAG_FAST_MATH])
        replace_function(session, einloom_with_fast_math(session->function, true, &session->error));
}

static void want_gradients(EinloomValue *value) {
    if (value->kind == EINLOOM_TENSOR)
        value->tensor.gradients = value->tensor.dtype >= EINLOOM_F16;
    for (int n = 0; value->kind >= EINLOOM_TUPLE && n < value->collection.count; n++)
        want_gradients(&value->collection.items[n]);
}

static void mark_gradients(Session *session, EinloomValue *arguments, int count) {
    const char *names = session->flags[FLAG_GRADIENTS];
    for (char *rest = names ? arena_string(&session->context.arena, names, strlen(names)) : NULL; rest;) {
        const char *name = strsep(&rest, ",");
        int n = 0;
        while (n < count && !(arguments[n].name && strcmp(arguments[n].name, name) == 0))
            n++;
        if (n == count)
            refuse_call(session, "--gradients names `%s`, but no input is given as %s=...", name, name);
        want_gradients(&arguments[n]);
    }
}

static void bind_inputs(Session *session) {
    int count = session->operands.count - 1;
    EinloomValue *arguments = NEW_ARRAY(&session->context.arena, EinloomValue, count);
    for (int n = 0; n < count; n++)
        arguments[n] = read_input(session, session->operands.items[n + 1], n);
    mark_gradients(session, arguments, count);
    session->call = einloom_bind(session->function, arguments, count, &session->error);
    require_success(session, session->call);
    record(session->report, "function", json_text(einloom_function_name(session->function)));
    const char *warning = einloom_warning(session->call);
    if (warning)
        (void)fprintf(stderr, "warning: %s\n", warning);
}

void prepare_call(Session *session) {
    find_function(session, open_module(session));
    bind_inputs(session);
}

static void show_text(const char *text, void *unused) {
    (void)unused;
    (void)fputs(text, stderr);
}

static void run_call(Session *session) {
    einloom_set_print(session->call, show_text, NULL);
    require_success(session, einloom_run(session->call, &session->error));
}

static void describe_call(Session *session, bool has_run) {
    describe_arrays(session, "results", "result", result_arrays(session), has_run);
    describe_arrays(session, "written", "writes", written_arrays(session), has_run);
}

static void describe_signature(Session *session, json_t *functions) {
    const char *name = einloom_function_name(session->function), *parameter;
    json_t *parameters = json_array();
    say(session, "%s(", name);
    for (int n = 0; (parameter = einloom_parameter_name(session->function, n)); n++) {
        say(session, "%s%s", n ? ", " : "", parameter);
        json_array_append_new(parameters, json_text(parameter));
    }
    say(session, ")\n");
    json_array_append_new(functions, json_pack("{s:o, s:o}", "name", json_text(name), "parameters", parameters));
}

static void list_functions(Session *session) {
    json_t *functions = record(session->report, "functions", json_array());
    const char *name;
    if (session->function)
        describe_signature(session, functions);
    for (int n = 0; !session->function && (name = einloom_defined_name(session->module, n)); n++) {
        find_function(session, name);
        describe_signature(session, functions);
        einloom_function_free(session->function);
        session->function = NULL;
    }
    say(session, "The syntax and names are right. Give a function's inputs to check its shapes and bounds too.\n");
}

void command_check(Session *session) {
    const char *name = open_module(session);
    bool has_inputs = session->operands.count > 1;
    if (name || has_inputs)
        find_function(session, name);
    if (has_inputs || (name && !einloom_parameter_name(session->function, 0))) {
        bind_inputs(session);
        describe_call(session, false);
    } else {
        check_names(&session->context, session->module->parsed);
        list_functions(session);
    }
}

void command_run(Session *session) {
    prepare_call(session);
    run_call(session);
    describe_call(session, true);
    if (!session->flags[FLAG_OUTPUT])
        return;
    Arrays arrays = result_arrays(session), written = written_arrays(session);
    FOR_EACH (array, written)
        PUSH(&session->context.arena, &arrays, *array);
    save_arrays(session, session->flags[FLAG_OUTPUT], arrays);
}

static void pass_on_text(Session *session, const char *key, char *text) {
    require_success(session, text);
    record(session->report, key, json_text(text));
    say(session, "%s", text);
    einloom_text_free(text);
}

/* Frees the text. */
static void save_text(Session *session, const char *path, char *text) {
    require_success(session, text);
    const char *kept = format_string(&session->context.arena, "%s", text);
    einloom_text_free(text);
    file_save(&session->context, path, kept, strlen(kept));
}

static char *starting_schedule(Session *session) {
    char *text = einloom_explain(session->call, EINLOOM_JSON, &session->error);
    require_success(session, text);
    json_t *report = json_loads(text, 0, NULL);
    const char *schedule =
        json_string_value(json_object_get(json_array_get(json_object_get(report, "groups"), 0), "schedule"));
    einloom_text_free(text);
    text = schedule ? strdup(schedule) : NULL;
    json_decref(report);
    if (!text)
        fail(&session->context, NOWHERE, "the call has no generated kernel, so there is no schedule to start from");
    return text;
}

static void explain_call(Session *session) {
    const char *const *flags = session->flags;
    pass_on(session, einloom_explain(session->call, format_of(session), &session->error));
    if (flags[FLAG_HTML])
        save_text(session, flags[FLAG_HTML], einloom_explain(session->call, EINLOOM_HTML, &session->error));
    if (flags[FLAG_TRACE])
        save_text(session, flags[FLAG_TRACE], einloom_explain(session->call, EINLOOM_TRACE, &session->error));
    if (flags[FLAG_STARTER] && access(flags[FLAG_STARTER], F_OK) == 0)
        fail_with_help(&session->context, NOWHERE, "name a new file", "%s exists, and may hold your edits",
                       flags[FLAG_STARTER]);
    if (flags[FLAG_STARTER])
        save_text(session, flags[FLAG_STARTER], starting_schedule(session));
}

void command_explain(Session *session) {
    prepare_call(session);
    if (session->flags[FLAG_SOURCE])
        pass_on_text(session, "source", einloom_source(session->call, &session->error));
    if (session->flags[FLAG_DISASSEMBLY])
        pass_on_text(session, "disassembly", einloom_explain(session->call, EINLOOM_DISASSEMBLY, &session->error));
    if (session->flags[FLAG_SCHEDULES])
        pass_on_text(session, "schedule", einloom_schedule(session->call, &session->error));
    if (!session->flags[FLAG_SOURCE] && !session->flags[FLAG_DISASSEMBLY] && !session->flags[FLAG_SCHEDULES])
        explain_call(session);
}

/* Returns adjoints whose seeds are zero, or NULL if no gradient is wanted. */
static const EinloomAdjoint *make_adjoints(Session *session) {
    Arena *arena = &session->context.arena;
    EinloomOperands operands = einloom_operands(session->call);
    EinloomAdjoint *adjoints = session->flags[FLAG_GRADIENTS] ? NEW_ARRAY(arena, EinloomAdjoint, operands.count) : NULL;
    for (int n = 0; adjoints && n < operands.count; n++) {
        size_t bytes = tensor_packed_bytes(operands.items[n].tensor);
        adjoints[n].seed = operands.items[n].takes_seed ? arena_allocate(arena, bytes) : NULL;
        adjoints[n].gradient = operands.items[n].has_gradient ? arena_allocate(arena, bytes) : NULL;
    }
    return adjoints;
}

/* Makes that many calls, and returns the mean seconds of one. */
static double time_calls(Session *session, const EinloomAdjoint *adjoints, int calls) {
    double start = monotonic_seconds();
    for (int n = 0; n < calls; n++) {
        run_call(session);
        require_success(session, !adjoints || einloom_backward(session->call, adjoints, &session->error));
    }
    return (monotonic_seconds() - start) / calls;
}

static int calls_in(double seconds, double seconds_for_one) {
    return (int)fmin(ceil(seconds / seconds_for_one), 1e9);
}

static void report_time(Session *session, const char *key, const char *label, double seconds) {
    static const char *const units[] = {"s", "ms", "us", "ns"};
    record(session->report, key, json_real(seconds));
    int unit = 0;
    for (; seconds < 1 && unit < COUNT_OF(units) - 1; unit++)
        seconds *= 1000;
    say(session, "%-12s%.4g %s\n", label, seconds, units[unit]);
}

/* Returns the median. A sample is a batch of calls, long enough for the clock's own cost not to count. */
static double report_calls(Session *session, const EinloomAdjoint *adjoints, double seconds) {
    enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 200 };
    double samples[MOST_SAMPLES], end = monotonic_seconds() + seconds, latest = time_calls(session, adjoints, 1);
    int count = 0;
    while (count < FEWEST_SAMPLES || (count < MOST_SAMPLES && monotonic_seconds() < end))
        samples[count++] = latest = time_calls(session, adjoints, calls_in(seconds / MOST_SAMPLES, latest));
    double median = median_of(samples, count);
    report_time(session, "median_seconds", "median", median);
    report_time(session, "fastest_seconds", "fastest", samples[0]);
    return median;
}

void command_bench(Session *session) {
    double seconds = session->flags[FLAG_SECONDS] ? positive_flag(session, FLAG_SECONDS, "--seconds") : 1;
    prepare_call(session);
    const EinloomAdjoint *adjoints = make_adjoints(session);
    report_time(session, "first_call_seconds", "first call", time_calls(session, adjoints, 1));
    double median = report_calls(session, adjoints, seconds * 0.75);
    const char *target = session->flags[FLAG_TARGET];
    if (target && strcmp(target, REFERENCE) == 0)
        return;
    require_success(session, einloom_profile(session->call, calls_in(seconds * 0.25, median), &session->error));
    say(session, "\n");
    explain_call(session);
}
