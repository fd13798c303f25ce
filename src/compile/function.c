#include "compile/function.h"

#include "base/diagnostic.h"
#include "compile/error.h"

#include <string.h>

/* The parameter that an argument is for, or -1. Names usually come in order, so the search starts at `position`. */
static int find_parameter(const EinloomFunction *function, const EinloomValue *argument, int position) {
    int count = function->open.count;
    if (!argument->name)
        return position < count && (position == 0 || !argument[-1].name) ? function->open.items[position] : -1;
    for (int n = 0; n < count; n++) {
        int parameter = function->open.items[(position + n) % count];
        if (strcmp(function->parameters.items[parameter].name, argument->name) == 0)
            return parameter;
    }
    return -1;
}

typedef struct {
    const EinloomFunction *function;
    const EinloomValue *arguments;
    int count, position;
} Misplaced;

static void fail_misplaced(Context *context, void *data) {
    const Misplaced *misplaced = data;
    const EinloomFunction *function = misplaced->function;
    const EinloomValue *argument = &misplaced->arguments[misplaced->position];
    const Signature *signature = function_signature(function->definition);
    if (find_parameter(function, argument, misplaced->position) >= 0)
        fail(context, signature->span, "`%s` was given two values for `%s`", signature->name, argument->name);
    if (argument->name) {
        Spelling spelling = {.name = argument->name};
        FOR_EACH (parameter, function->open)
            spelling_consider(&spelling, function->parameters.items[*parameter].name);
        fail_with_help(context, signature->span, spelling_help(&context->arena, &spelling),
                       "`%s` has no parameter `%s`", signature->name, argument->name);
    }
    if (misplaced->position < function->open.count)
        fail(context, signature->span, "a positional argument of `%s` follows a named one", signature->name);
    fail(context, signature->span, "`%s` takes %d argument%s, but was given %d", signature->name, function->open.count,
         function->open.count == 1 ? "" : "s", misplaced->count);
}

bool order_arguments(const EinloomFunction *function, const EinloomValue *arguments, int count,
                     const EinloomValue **ordered, EinloomError **error) {
    if (count > 0 && !require(arguments, "array of arguments", error))
        return false;
    memcpy(ordered, function->frozen, sizeof *ordered * (size_t)function->parameters.count);
    for (int n = 0; n < count; n++) {
        int parameter = find_parameter(function, &arguments[n], n);
        if (parameter < 0 || ordered[parameter]) {
            Context context = {0};
            attempt_or_report(&context, fail_misplaced, &(Misplaced){function, arguments, count, n}, error);
            arena_free(&context.arena);
            return false;
        }
        ordered[parameter] = &arguments[n];
    }
    return true;
}
