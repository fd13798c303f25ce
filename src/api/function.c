#include "compile/function.h"

#include "base/diagnostic.h"
#include "compile/choose_target.h"
#include "compile/error.h"
#include "compile/model.h"
#include "compile/specialization.h"
#include "compile/value.h"
#include "schedule/script.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Each order needs a bit of EinloomTensor.gradients, and one more is for its own backward pass. */
enum { MAX_ORDER = sizeof(unsigned) * CHAR_BIT - 1 };

/* What a function is made from. It defines `name` if there is no `model`, and is otherwise a variant of that. */
typedef struct {
    EinloomFunction *made;
    EinloomModule *module;
    const char *name;
    const EinloomFunction *model;
    const char *target;
    const char *schedule_text, *schedule_path; /* Of a file to add, or both NULL. */
    int order;
    bool fast_math, deterministic, checks_finite;
    const EinloomDynamic *dynamic; /* To add. */
    int dynamic_count;
    const EinloomValue *const *frozen; /* For each of the model's parameters. */
} Recipe;

static void list_parameters(Context *context, EinloomFunction *function) {
    const Signature *signature = function_signature(function->definition);
    FOR_EACH (parameter, signature->parameters)
        PUSH(&context->arena, &function->parameters, *parameter);
    for (int order = 1; order <= function->order; order++) {
        const char *name = format_string(&context->arena, "seeds.%d", order);
        PUSH(&context->arena, &function->parameters, (Parameter){.name = name, .span = signature->span});
    }
}

static void freeze_parameters(Context *context, EinloomFunction *function, const Recipe *recipe) {
    function->frozen = NEW_ARRAY(&context->arena, const EinloomValue *, function->parameters.count);
    for (int n = 0; n < function->parameters.count; n++) {
        const EinloomValue *given = !recipe->model ? model_frozen_value(recipe->module, &function->parameters.items[n])
                                    : n < recipe->model->parameters.count ? recipe->frozen[n]
                                                                          : NULL;
        if (!given) {
            PUSH(&context->arena, &function->open, n);
            continue;
        }
        value_check(context, given, function->parameters.items[n].name);
        EinloomValue value = value_freeze(&context->arena, given);
        function->frozen[n] = arena_copy(&context->arena, &value, sizeof value);
    }
}

static void read_schedules(Context *context, EinloomFunction *function, const Recipe *recipe) {
    if (recipe->schedule_text || recipe->schedule_path)
        PUSH(&context->arena, &function->schedules,
             load_schedules(context, recipe->schedule_text, recipe->schedule_path));
    if (recipe->model)
        FOR_EACH (file, recipe->model->schedules)
            PUSH(&context->arena, &function->schedules, copy_schedules(context, *file));
}

static void add_dynamic(Context *context, EinloomFunction *function, EinloomDynamic size) {
    size.argument = format_string(&context->arena, "%s", size.argument);
    size.name = size.name ? format_string(&context->arena, "%s", size.name) : NULL;
    PUSH(&context->arena, &function->dynamic, size);
}

static void require_open_parameter(Context *context, const EinloomFunction *function, const char *argument) {
    if (!argument)
        fail(context, NOWHERE, "a dynamic size names no argument");
    Spelling spelling = {.name = arena_string(&context->arena, argument, strcspn(argument, "["))};
    FOR_EACH (open, function->open) {
        if (strcmp(function->parameters.items[*open].name, spelling.name) == 0)
            return;
        spelling_consider(&spelling, function->parameters.items[*open].name);
    }
    fail_with_help(context, NOWHERE, spelling_help(&context->arena, &spelling), "`%s` has no parameter `%s`",
                   einloom_function_name(function), spelling.name);
}

static void list_dynamic(Context *context, EinloomFunction *function, const Recipe *recipe) {
    if (recipe->model)
        FOR_EACH (size, recipe->model->dynamic)
            add_dynamic(context, function, *size);
    else
        FOR_EACH (size, recipe->module->dynamic)
            add_dynamic(context, function, *size);
    for (int n = 0; n < recipe->dynamic_count; n++) {
        require_open_parameter(context, function, recipe->dynamic[n].argument);
        add_dynamic(context, function, recipe->dynamic[n]);
    }
}

static void follow_recipe(Context *context, void *data) {
    const Recipe *recipe = data;
    EinloomFunction *function = recipe->made;
    if (recipe->order > MAX_ORDER)
        fail(context, NOWHERE, "a function has at most %d derivatives", MAX_ORDER);
    function->definition =
        recipe->model ? recipe->model->definition : module_choose(context, recipe->module, recipe->name);
    const char *name = recipe->model ? recipe->model->name : recipe->name;
    function->name = format_string(&context->arena, "%s", name ? name : einloom_function_name(function));
    function->order = recipe->order;
    function->fast_math = recipe->fast_math;
    function->deterministic = recipe->deterministic;
    function->checks_finite = recipe->checks_finite;
    list_parameters(context, function);
    freeze_parameters(context, function, recipe);
    list_dynamic(context, function, recipe);
    read_schedules(context, function, recipe);
    function->target_name = recipe->target ? format_string(&context->arena, "%s", recipe->target) : NULL;
    if (!recipe->target || strcmp(recipe->target, "reference") != 0)
        function->target = target_choose(context, function->target_name);
}

static EinloomFunction *function_new(Recipe recipe, EinloomError **error) {
    EinloomFunction *function = recipe.made = calloc(1, sizeof *function);
    if (!function) {
        report_no_memory(error);
        return NULL;
    }
    function->module = module_retain(recipe.module);
    if (attempt_or_report(&function->context, follow_recipe, &recipe, error))
        return function;
    einloom_function_free(function);
    return NULL;
}

static Recipe recipe_of(const EinloomFunction *model) {
    return (Recipe){.module = model->module,
                    .model = model,
                    .target = model->target_name,
                    .order = model->order,
                    .fast_math = model->fast_math,
                    .deterministic = model->deterministic,
                    .checks_finite = model->checks_finite,
                    .frozen = model->frozen};
}

EinloomFunction *einloom_function(EinloomModule *module, const char *name, const char *target, EinloomError **error) {
    if (!require(module, "module", error))
        return NULL;
    const char *setting = getenv("EINLOOM_CHECK_FINITE");
    bool checks_finite = setting && *setting && strcmp(setting, "0") != 0;
    return function_new((Recipe){.module = module, .name = name, .target = target, .checks_finite = checks_finite},
                        error);
}

EinloomFunction *einloom_on(const EinloomFunction *function, const char *target, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.target = target;
    return function_new(recipe, error);
}

EinloomFunction *einloom_with_schedule(const EinloomFunction *function, const char *text, const char *path,
                                       EinloomError **error) {
    if (!require(function, "function", error) || !require(text ? text : path, "schedule", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.schedule_text = text;
    recipe.schedule_path = path;
    return function_new(recipe, error);
}

EinloomFunction *einloom_with_fast_math(const EinloomFunction *function, bool fast_math, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.fast_math = fast_math;
    return function_new(recipe, error);
}

EinloomFunction *einloom_with_determinism(const EinloomFunction *function, bool deterministic, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.deterministic = deterministic;
    return function_new(recipe, error);
}

EinloomFunction *einloom_with_finite_checks(const EinloomFunction *function, bool checks, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.checks_finite = checks;
    return function_new(recipe, error);
}

EinloomFunction *einloom_with_dynamic(const EinloomFunction *function, const EinloomDynamic *sizes, int count,
                                      EinloomError **error) {
    if (!require(function, "function", error) || (count > 0 && !require(sizes, "array of sizes", error)))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.dynamic = sizes;
    recipe.dynamic_count = count;
    return function_new(recipe, error);
}

EinloomFunction *einloom_derivative(const EinloomFunction *function, EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.order++;
    return function_new(recipe, error);
}

EinloomFunction *einloom_freeze(const EinloomFunction *function, const EinloomValue *arguments, int count,
                                EinloomError **error) {
    if (!require(function, "function", error))
        return NULL;
    const EinloomValue *ordered[function->parameters.count + 1];
    if (!order_arguments(function, arguments, count, ordered, error))
        return NULL;
    Recipe recipe = recipe_of(function);
    recipe.frozen = ordered;
    return function_new(recipe, error);
}

void einloom_function_free(EinloomFunction *function) {
    if (!function)
        return;
    free_specializations(function);
    free(function->magnitudes);
    shared_areas_free(&function->shared);
    einloom_module_free(function->module);
    arena_free(&function->context.arena);
    free(function);
}

const char *einloom_function_name(const EinloomFunction *function) {
    return function ? function_signature(function->definition)->name : NULL;
}

const char *einloom_docstring(const EinloomFunction *function) {
    return function ? function_signature(function->definition)->docstring : NULL;
}

const char *einloom_parameter_name(const EinloomFunction *function, int position) {
    if (!function || position < 0 || position >= function->open.count)
        return NULL;
    return function->parameters.items[function->open.items[position]].name;
}

bool einloom_parameter_is_constant(const EinloomFunction *function, int position) {
    return einloom_parameter_name(function, position) &&
           function->parameters.items[function->open.items[position]].is_constant;
}
