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
    const EinloomFile *imports;
    int import_count;
    const Names *fed; /* Unless NULL, the file is an ONNX model whatever its name. */
} Parsing;

static const Source *copy_source(Arena *arena, EinloomFile file) {
    size_t length = strlen(file.text);
    Source source = {.name = format_string(arena, "%s", file.path),
                     .text = arena_string(arena, file.text, length),
                     .length = length};
    return arena_copy(arena, &source, sizeof source);
}

static void parse(Context *context, void *data) {
    Parsing *parsing = data;
    EinloomModule *module = parsing->module;
    const char *path = format_string(&context->arena, "%s", parsing->path);
    if (parsing->fed || (!parsing->text && is_onnx_path(path)))
        parsing->text = model_load(context, module, path, parsing->fed);
    if (parsing->text) {
        Sources sources = {0};
        PUSH(&context->arena, &sources, copy_source(&context->arena, (EinloomFile){path, parsing->text}));
        for (int n = 0; n < parsing->import_count; n++)
            PUSH(&context->arena, &sources, copy_source(&context->arena, parsing->imports[n]));
        module->parsed = parse_sources(context, sources);
    } else {
        module->parsed = load_module(context, path);
    }
    module->called = module_called_names(context, module->parsed);
}

static EinloomModule *module_new(Parsing parsing, EinloomError **error) {
    EinloomModule *module = parsing.module = calloc(1, sizeof *module);
    if (!module) {
        report_no_memory(error);
        return NULL;
    }
    if (attempt_or_report(&module_retain(module)->context, parse, &parsing, error))
        return module;
    einloom_module_free(module);
    return NULL;
}

EinloomModule *einloom_load(const char *path, EinloomError **error) {
    return require(path, "path", error) ? module_new((Parsing){.path = path}, error) : NULL;
}

EinloomModule *einloom_load_onnx(const char *path, const char *const *fed, int count, EinloomError **error) {
    for (int n = 0; n < count; n++)
        if (!require(fed ? fed[n] : NULL, "name of an initializer", error))
            return NULL;
    Names names = {(const char **)fed, count > 0 ? count : 0, count};
    return require(path, "path", error) ? module_new((Parsing){.path = path, .fed = &names}, error) : NULL;
}

EinloomModule *einloom_compile(const char *text, const char *path, EinloomError **error) {
    return einloom_compile_files(&(EinloomFile){path ? path : "<string>", text}, 1, error);
}

EinloomModule *einloom_compile_files(const EinloomFile *files, int count, EinloomError **error) {
    if (!require(count > 0 ? files : NULL, "array of files", error))
        return NULL;
    for (int n = 0; n < count; n++)
        if (!require(files[n].path, "path", error) || !require(files[n].text, "text", error))
            return NULL;
    return module_new(
        (Parsing){.text = files->text, .path = files->path, .imports = files + 1, .import_count = count - 1}, error);
}

EinloomFile einloom_module_file(const EinloomModule *module, int position) {
    Sources sources = module ? module_sources(module->parsed) : (Sources){0};
    if (position < 0 || position >= sources.count)
        return (EinloomFile){0};
    return (EinloomFile){sources.items[position]->name, sources.items[position]->text};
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
