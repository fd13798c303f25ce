/* The command that writes a call as C and weights. */
#include "export/export.h"
#include "base/diagnostic.h"
#include "base/os/file.h"
#include "cli/values.h"
#include "compile/call/call.h"
#include "compile/value.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    Session *session;
    ExportedArguments arguments;
    int port;
    bool is_stored, is_dynamic; /* What the flags say about the parameter that is being listed. */
} Lister;

/* For each parameter, whether the flag's list names it. */
static bool *named_parameters(Session *session, Flag flag) {
    Arena *arena = &session->context.arena;
    const EinloomFunction *function = session->function;
    bool *is_named = NEW_ARRAY(arena, bool, function->parameters.count);
    for (char *rest = session->flags[flag] ? arena_string(arena, session->flags[flag], strlen(session->flags[flag]))
                                           : NULL;
         rest;) {
        Spelling spelling = {.name = strsep(&rest, ", ")};
        bool is_found = !*spelling.name;
        for (int n = 0; n < function->parameters.count; n++) {
            bool is_it = strcmp(function->parameters.items[n].name, spelling.name) == 0;
            is_named[n] |= is_it;
            is_found |= is_it;
            spelling_consider(&spelling, function->parameters.items[n].name);
        }
        if (!is_found)
            fail_with_help(&session->context, NOWHERE, spelling_help(arena, &spelling), "`%s` has no parameter `%s`",
                           einloom_function_name(function), spelling.name);
    }
    return is_named;
}

/* Leading sizes that are equal in the example are one run-time size. */
static void let_size_vary(Lister *lister, Argument *argument, const char *name) {
    if (lister->is_stored)
        fail(&lister->session->context, NOWHERE, "`%s` is among the weights, so its size cannot vary", name);
    if (!argument->rank || argument->shape[0] < 2 || argument->shape[0] > INT32_MAX)
        fail_with_help(&lister->session->context, NOWHERE, "give an example of the usual size",
                       "the leading size of `%s` can vary only if it is 2 or more", name);
    argument->axes = NEW_ARRAY(&lister->session->context.arena, Axis, argument->rank);
    argument->axes[0].length.group = (int)argument->shape[0];
}

static void list_argument(Lister *lister, Argument *argument, const char *name) {
    Arena *arena = &lister->session->context.arena;
    argument->items.items = arena_copy(arena, argument->items.items, sizeof *argument * (size_t)argument->items.count);
    for (int n = 0; n < argument->items.count; n++)
        list_argument(lister, &argument->items.items[n], item_name(arena, name, argument->items.items[n].key, n));
    if (argument->is_runtime)
        PUSH(arena, &lister->arguments, (ExportedArgument){.name = name, .argument = argument});
    if (argument->kind != DATUM_TENSOR)
        return;
    argument->is_frozen = lister->is_stored && !argument->is_written;
    if (lister->is_dynamic)
        let_size_vary(lister, argument, name);
    void *elements = lister->session->call->arguments[lister->port++].data;
    if (argument->is_frozen)
        argument->magnitudes =
            measure_magnitudes(elements, argument->dtype, argument->rank, argument->shape, argument->strides);
    PUSH(arena, &lister->arguments, (ExportedArgument){name, argument, lister->is_stored, elements});
}

static bool is_c_name(const char *name) {
    const char *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    return !*end && isalpha((unsigned char)*name);
}

/* The default name is the function's, or the file's if the function is `main`. */
static const char *export_name(Session *session) {
    const char *name = session->flags[FLAG_NAME];
    if (name && !is_c_name(name))
        refuse_call(session, "--name takes letters, digits and underscores that start with a letter, not `%s`", name);
    if (name)
        return name;
    name = einloom_function_name(session->function);
    size_t length = strlen(name);
    if (strcmp(name, "main") == 0) {
        const char *path = session->operands.items[0];
        name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
        length = strrchr(name, '.') ? (size_t)(strrchr(name, '.') - name) : strlen(name);
    }
    char *safe = arena_string(&session->context.arena, name, length);
    for (char *at = safe; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '_';
    return is_c_name(safe) ? safe : format_string(&session->context.arena, "model_%s", safe);
}

/* Elaborates the bound call again, now that it is known which weights are written, and plans it. */
static Export plan_export(Session *session) {
    Context *context = &session->context;
    const Specialization *specialization = session->call->specialization;
    const EinloomFunction *function = session->function;
    if (!function->target || strcmp(function->target->device, "cpu") != 0)
        fail_with_help(context, NOWHERE, "`einloom targets` lists them", "only a target for a CPU can be exported");
    const bool *is_stored = named_parameters(session, FLAG_WEIGHTS),
               *is_dynamic = named_parameters(session, FLAG_DYNAMIC);
    Argument *arguments =
        arena_copy(&context->arena, specialization->arguments, sizeof *arguments * (size_t)function->parameters.count);
    Lister lister = {.session = session};
    for (int n = 0; n < function->parameters.count; n++) {
        lister.is_stored = is_stored[n] || function->frozen[n];
        lister.is_dynamic = is_dynamic[n];
        list_argument(&lister, &arguments[n], function->parameters.items[n].name);
    }
    Elaboration elaboration = elaborate(context, (Call){.function = function->definition, .arguments = arguments});
    FOR_EACH (exported, lister.arguments)
        if (exported->argument->axes && (leading_slot(exported->argument) < 0 || elaboration.graph->guards.count))
            fail_with_help(context, NOWHERE, "name every argument that shares the size, or export each size apart",
                           "`%s` needs the leading size of `%s` to be a constant", einloom_function_name(function),
                           exported->name);
    return (Export){.program =
                        specialization_plan(specialization, elaboration.graph,
                                            advice_from_database(&session->context, specialization->function->target)),
                    .target = function->target,
                    .arguments = lister.arguments,
                    .result = arena_copy(&context->arena, &elaboration.result, sizeof elaboration.result)};
}

static void save(Session *session, const char *key, const char *path, const void *bytes, size_t length) {
    file_save(&session->context, path, bytes, length);
    record(session->report, key, json_text(path));
}

void command_export(Session *session) {
    Arena *arena = &session->context.arena;
    prepare_call(session);
    const char *name = export_name(session), *folder = session->flags[FLAG_OUTPUT] ? session->flags[FLAG_OUTPUT] : ".";
    Export export = plan_export(session);
    export.name = name;
    ExportedFiles files = export_program(&session->context, &export);
    make_folder(&session->context, folder);
    const char *stem = format_string(arena, "%s/%s", folder, name);
    save(session, "source", format_string(arena, "%s.c", stem), files.source, strlen(files.source));
    save(session, "header", format_string(arena, "%s.h", stem), files.header, strlen(files.header));
    save(session, "weights", format_string(arena, "%s.weights", stem), files.weights, files.weights_bytes);
    record(session->report, "flags", json_text(files.flags));
    say(session, "wrote %s.c, %s.h and %s.weights\nbuild with: cc %s -fopenmp -c %s.c\n", stem, stem, stem, files.flags,
        stem);
}
