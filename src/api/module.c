#include "compile/module.h"

#include "compile/error.h"
#include "compile/function.h"
#include "compile/model.h"
#include "onnx/onnx.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    EinloomModule *module;
    const char *text; /* NULL to read the file. */
    const char *path;
    const Names *fed; /* Unless NULL, the file is an ONNX model whatever its name. */
} Parsing;

static void parse(Context *context, void *data) {
    Parsing *parsing = data;
    EinloomModule *module = parsing->module;
    const char *path = format_string(&context->arena, "%s", parsing->path);
    if (parsing->fed || (!parsing->text && is_onnx_path(path)))
        parsing->text = model_load(context, module, path, parsing->fed);
    if (parsing->text) {
        size_t length = strlen(parsing->text);
        Source *source = NEW(&context->arena, Source);
        *source =
            (Source){.name = path, .text = arena_string(&context->arena, parsing->text, length), .length = length};
        module->parsed = parse_module(context, source);
    } else {
        module->parsed = load_module(context, path);
    }
    module->called = module_called_names(context, module->parsed);
}

static EinloomModule *module_new(const char *text, const char *path, const Names *fed, EinloomError **error) {
    EinloomModule *module = calloc(1, sizeof *module);
    if (!module) {
        report_no_memory(error);
        return NULL;
    }
    if (attempt_or_report(&module_retain(module)->context, parse, &(Parsing){module, text, path, fed}, error))
        return module;
    einloom_module_free(module);
    return NULL;
}

EinloomModule *einloom_load(const char *path, EinloomError **error) {
    return require(path, "path", error) ? module_new(NULL, path, NULL, error) : NULL;
}

EinloomModule *einloom_load_onnx(const char *path, const char *const *fed, int count, EinloomError **error) {
    for (int n = 0; n < count; n++)
        if (!require(fed ? fed[n] : NULL, "name of an initializer", error))
            return NULL;
    Names names = {(const char **)fed, count > 0 ? count : 0, count};
    return require(path, "path", error) ? module_new(NULL, path, &names, error) : NULL;
}

EinloomModule *einloom_compile(const char *text, const char *path, EinloomError **error) {
    return require(text, "text", error) ? module_new(text, path ? path : "<string>", NULL, error) : NULL;
}

void einloom_module_free(EinloomModule *module) {
    if (!module || --module->references > 0)
        return;
    FOR_EACH (link, module->links)
        if (link->module != module)
            einloom_module_free(link->module);
    arena_free(&module->context.arena);
    free(module);
}

const char *einloom_defined_name(const EinloomModule *module, int position) {
    Functions functions = module ? module_functions(module->parsed) : (Functions){0};
    return position >= 0 && position < functions.count ? function_signature(functions.items[position])->name : NULL;
}

const char *einloom_called_name(const EinloomModule *module, int position) {
    return module && position >= 0 && position < module->called.count ? module->called.items[position] : NULL;
}

typedef struct {
    EinloomModule *module;
    const char *name;
    const EinloomFunction *function;
} Linking;

static void add_link(Context *context, void *data) {
    Linking *linking = data;
    EinloomModule *module = linking->module, *other = linking->function->module;
    const char *name = format_string(&context->arena, "%s", linking->name);
    PUSH(&context->arena, &module->links,
         (Link){name, format_string(&context->arena, "%s", linking->function->name), other});
    if (other != module)
        module_retain(other);
    module_link(context, module->parsed, name, linking->function->definition);
}

bool einloom_link(EinloomModule *module, const char *name, const EinloomFunction *function, EinloomError **error) {
    return require(module, "module", error) && require(name, "name", error) && require(function, "function", error) &&
           attempt_or_report(&module->context, add_link, &(Linking){module, name, function}, error);
}

const char *einloom_model_signature(const EinloomModule *module) {
    return module ? module->model_signature : NULL;
}
