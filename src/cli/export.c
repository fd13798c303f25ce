/* The command that writes a call as C and weights. */
#include "export/export.h"
#include "base/diagnostic.h"
#include "base/os/file.h"
#include "cli/values.h"
#include "compile/call/call.h"
#include "compile/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* An item of --dynamic: PARAMETER[:AXIS][=NAME]. */
typedef struct {
    int parameter, axis;
    const char *name; /* Or NULL. */
} DynamicAxis;

/* A run-time size. Its group is its place in the list, counting from 1. */
typedef struct {
    const char *name;
    int64_t example;
    const Argument *last_user;
} SharedSize;

typedef struct {
    Session *session;
    LIST(DynamicAxis) dynamic;
    LIST(SharedSize) sizes;
    ExportedArguments arguments;
    int port;
    int parameter;  /* The one that is being listed, */
    bool is_stored; /* and whether it goes in the weights file. */
} Lister;

/* The flags. */

static Words items_of(Session *session, Flag flag) {
    Arena *arena = &session->context.arena;
    const char *list = session->flags[flag];
    Words items = {0};
    for (char *rest = list ? arena_string(arena, list, strlen(list)) : NULL; rest;) {
        const char *item = strsep(&rest, ", ");
        if (*item)
            PUSH(arena, &items, item);
    }
    return items;
}

static int parameter_named(Session *session, const char *name) {
    const EinloomFunction *function = session->function;
    Spelling spelling = {.name = name};
    for (int n = 0; n < function->parameters.count; n++) {
        if (strcmp(function->parameters.items[n].name, name) == 0)
            return n;
        spelling_consider(&spelling, function->parameters.items[n].name);
    }
    fail_with_help(&session->context, NOWHERE, spelling_help(&session->context.arena, &spelling),
                   "`%s` has no parameter `%s`", einloom_function_name(function), name);
}

static bool is_c_name(const char *name) {
    const char *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    return !*end && isalpha((unsigned char)*name);
}

static DynamicAxis read_dynamic_axis(Session *session, const char *item) {
    size_t length = strcspn(item, ":=");
    char *rest = (char *)item + length;
    long axis = *rest == ':' ? strtol(item + length + 1, &rest, 10) : 0;
    const char *name = *rest == '=' ? rest + 1 : NULL;
    if ((item[length] == ':' && rest == item + length + 1) || labs(axis) > MAX_RANK ||
        (name ? !is_c_name(name) || strlen(name) >= sizeof((Size){0}.name) : *rest))
        refuse_call(session, "--dynamic takes items such as `x`, `x:1` and `x:1=length`, not `%s`", item);
    return (DynamicAxis){parameter_named(session, arena_string(&session->context.arena, item, length)), (int)axis,
                         name};
}

/* The arguments. */

/* Axes with one name are one size. So are those without a name that are equal in the example, in different tensors. */
static int group_for(Lister *lister, const Argument *tensor, const char *name, int64_t example) {
    FOR_EACH (size, lister->sizes) {
        bool is_shared = name ? size->name && strcmp(size->name, name) == 0
                              : !size->name && size->example == example && size->last_user != tensor;
        if (!is_shared)
            continue;
        if (size->example != example)
            fail(&lister->session->context, NOWHERE, "the size `%s` is both %" PRId64 " and %" PRId64 " in the example",
                 name, size->example, example);
        size->last_user = tensor;
        return (int)(size - lister->sizes.items) + 1;
    }
    PUSH(&lister->session->context.arena, &lister->sizes, (SharedSize){name, example, tensor});
    return lister->sizes.count;
}

static void let_size_vary(Lister *lister, Argument *tensor, const char *name, DynamicAxis dynamic) {
    Context *context = &lister->session->context;
    int axis = dynamic.axis + (dynamic.axis < 0 ? tensor->rank : 0);
    if (lister->is_stored)
        fail(context, NOWHERE, "`%s` is among the weights, so its size cannot vary", name);
    if (axis < 0 || axis >= tensor->rank)
        fail(context, NOWHERE, "`%s` has no axis %d", name, dynamic.axis);
    if (!tensor->axes)
        tensor->axes = NEW_ARRAY(&context->arena, Axis, tensor->rank);
    Size *size = &tensor->axes[axis].length;
    if (size->group)
        fail(context, NOWHERE, "--dynamic names axis %d of `%s` twice", axis, name);
    size->group = group_for(lister, tensor, dynamic.name, tensor->shape[axis]);
    size->typical = tensor->shape[axis] ? tensor->shape[axis] : 1;
    (void)snprintf(size->name, sizeof size->name, "%s", dynamic.name ? dynamic.name : "");
}

/* The specialisation may be for any sizes, as a model with open dimensions asks, and have another call's as its
 * example. An export is for this call's, and only --dynamic lets one vary. */
static void take_given_sizes(Arena *arena, Argument *tensor, const EinloomTensor *given) {
    int64_t *strides = NEW_ARRAY(arena, int64_t, given->rank);
    tensor_normal_strides(given, strides);
    tensor->shape = given->shape;
    tensor->strides = strides;
    tensor->axes = NULL;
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
    const EinloomTensor *given = &lister->session->call->arguments[lister->port++];
    take_given_sizes(arena, argument, given);
    FOR_EACH (dynamic, lister->dynamic)
        if (dynamic->parameter == lister->parameter)
            let_size_vary(lister, argument, name, *dynamic);
    argument->is_frozen = lister->is_stored && !argument->is_written;
    if (argument->is_frozen)
        argument->magnitudes =
            measure_magnitudes(given->data, argument->dtype, argument->rank, argument->shape, argument->strides);
    PUSH(arena, &lister->arguments, (ExportedArgument){name, argument, lister->is_stored, given->data});
}

static void require_sizes_to_vary(const Lister *lister, const Graph *graph) {
    FOR_EACH (exported, lister->arguments) {
        const Argument *tensor = exported->argument;
        for (int axis = 0; tensor->axes && axis < tensor->rank; axis++) {
            if (!tensor->axes[axis].length.group || tensor->axes[axis].length.slot >= 0)
                continue;
            Span span = NOWHERE;
            FOR_EACH (fixed, graph->fixed_sizes)
                span = !span.source && fixed->value == tensor->shape[axis] ? fixed->span : span;
            const char *help = tensor->shape[axis] == 1
                                   ? "give an example in which it is 2 or more"
                                   : "name every argument that shares the size, or export each size apart";
            fail_with_help(&lister->session->context, span, help, "`%s` needs axis %d of `%s` to have a constant size",
                           graph->name, axis, exported->name);
        }
    }
}

/* The export. */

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
    Lister lister = {.session = session};
    Words stored = items_of(session, FLAG_WEIGHTS), dynamic = items_of(session, FLAG_DYNAMIC);
    bool *is_stored = NEW_ARRAY(&context->arena, bool, function->parameters.count);
    FOR_EACH (name, stored)
        is_stored[parameter_named(session, *name)] = true;
    FOR_EACH (item, dynamic)
        PUSH(&context->arena, &lister.dynamic, read_dynamic_axis(session, *item));
    Argument *arguments =
        arena_copy(&context->arena, specialization->arguments, sizeof *arguments * (size_t)function->parameters.count);
    for (int n = 0; n < function->parameters.count; n++) {
        lister.is_stored = is_stored[n] || function->frozen[n];
        lister.parameter = n;
        list_argument(&lister, &arguments[n], function->parameters.items[n].name);
    }
    Elaboration elaboration = elaborate(context, (Call){.function = function->definition, .arguments = arguments});
    require_sizes_to_vary(&lister, elaboration.graph);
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
