/* Modules: their names, reading files, and following imports. */
#include "elaborate/module.h"

#include "base/diagnostic.h"
#include "base/os/file.h"
#include "elaborate/elaborate.h"
#include "elaborate/library.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

typedef struct {
    Context *context;
    Sources given;
    LIST(Module *) modules; /* Each file is read once, so imports may form a cycle. */
} Loader;

static const void *key_of(const char *name) {
    return hash_key(XXH3_64bits(name, strlen(name)));
}

const Global *module_global(const Module *module, const char *name) {
    const Global *global = map_get(&module->by_name, key_of(name));
    while (global && strcmp(global->name, name) != 0)
        global = global->same_key;
    return global;
}

void module_add(Arena *arena, Module *module, Global global) {
    if (module_global(module, global.name))
        return;
    global.same_key = map_get(&module->by_name, key_of(global.name));
    PUSH(arena, &module->globals, arena_copy(arena, &global, sizeof global));
    module->by_name.arena = arena;
    map_put(&module->by_name, key_of(global.name), module->globals.items[module->globals.count - 1]);
}

const Function *module_find(Context *context, const Module *module, const char *name) {
    const Global *global = module_global(module, name);
    if (!global)
        return NULL;
    return global->lazy ? library_function(context, module, global) : global->function;
}

void module_link(Context *context, Module *module, const char *name, const Function *function) {
    module_add(&context->arena, module,
               (Global){.name = arena_string(&context->arena, name, strlen(name)), .function = function});
}

static void add_global(Context *context, Module *module, Span span, const char *name, const Function *function) {
    const Function *earlier = module_find(context, module, name);
    if (earlier && earlier != function)
        fail_with_help(context, span, "rename one of them", "`%s` is already defined, at %s:%d", name,
                       earlier->signature.span.source->name, span_position(earlier->signature.span).line);
    module_link(context, module, name, function);
}

static _Noreturn void fail_to_find(Context *context, const Module *module, const Syntax *name) {
    Spelling spelling = {.name = name->text};
    FOR_EACH (global, module->globals)
        if ((*global)->lazy || (*global)->function->module == module)
            spelling_consider(&spelling, (*global)->name);
    fail_with_help(context, name->span, spelling_help(&context->arena, &spelling), "%s defines no function `%s`",
                   module->source->name, name->text);
}

/* What the module imports does not count. */
static const Function *find_definition(Context *context, const Module *module, const Syntax *name) {
    const Function *function = module_find(context, module, name->text);
    if (!function || function->module != module || strcmp(function->signature.name, name->text) != 0)
        fail_to_find(context, module, name);
    return function;
}

void attach_gradient(Context *context, Function *function, const Function *rule) {
    const char *name = function->signature.name;
    if (function->gradient)
        fail(context, rule->gradient_of->span, "`%s` already has a gradient, `%s`", name,
             function->gradient->signature.name);
    if (rule->parameters.count != function->parameters.count + 2)
        fail(context, rule->signature.span,
             "the gradient of `%s` must take dy, the result and the %d parameters of `%s`, but it has %d parameters",
             name, function->parameters.count, name, rule->parameters.count);
    function->gradient = rule;
}

static void declare_functions(Context *context, Module *module) {
    FOR_EACH (function, module->functions)
        add_global(context, module, (*function)->signature.span, (*function)->signature.name, *function);
    FOR_EACH (constant, module->constants)
        add_global(context, module, (*constant)->signature.span, (*constant)->signature.name, *constant);
    FOR_EACH (rule, module->functions)
        if ((*rule)->gradient_of)
            attach_gradient(context, (Function *)find_definition(context, module, (*rule)->gradient_of), *rule);
}

/* Files. */

const Source *read_source(Context *context, Span span, const char *path) {
    Source *source = NEW(&context->arena, Source);
    source->name = arena_string(&context->arena, path, strlen(path));
    source->text = file_read(context, path, &source->length);
    if (!source->text)
        fail(context, span, "cannot read %s: %s", path, strerror(errno));
    return source;
}

static Module *add_module(Loader *loader, const Source *source) {
    Module *module = NEW(&loader->context->arena, Module);
    module->source = source;
    module->library = standard_library(loader->context);
    parse_source(loader->context, source, module);
    declare_functions(loader->context, module);
    PUSH(&loader->context->arena, &loader->modules, module);
    return module;
}

static const Module *imported_module(Loader *loader, const Module *importer, const Syntax *file) {
    if (strcmp(file->text, "onnx") == 0)
        return onnx_operators(loader->context);
    const char *beside = importer->source->name, *slash = strrchr(beside, '/');
    const char *path =
        format_string(&loader->context->arena, "%.*s%s.ein", slash ? (int)(slash + 1 - beside) : 0, beside, file->text);
    FOR_EACH (module, loader->modules)
        if (strcmp((*module)->source->name, path) == 0)
            return *module;
    FOR_EACH (source, loader->given)
        if (strcmp((*source)->name, path) == 0)
            return add_module(loader, *source);
    return add_module(loader, read_source(loader->context, file->span, path));
}

Module *parse_sources(Context *context, Sources sources) {
    Loader loader = {.context = context, .given = sources};
    Module *first = add_module(&loader, sources.items[0]);
    for (int n = 0; n < loader.modules.count; n++) {
        Module *module = loader.modules.items[n];
        PUSH(&context->arena, &first->files, module->source);
        FOR_EACH (import, module->imports) {
            const Module *imported = imported_module(&loader, module, import->file);
            add_global(context, module, import->alias->span, import->alias->text,
                       find_definition(context, imported, import->name));
        }
    }
    return first;
}

Module *parse_module(Context *context, const Source *source) {
    return parse_sources(context, (Sources){&source, 1, 1});
}

Sources module_sources(const Module *module) {
    return module->files;
}

Module *load_module(Context *context, const char *path) {
    return parse_module(context, read_source(context, NOWHERE, path));
}

Functions module_functions(const Module *module) {
    return (Functions){(const Function **)module->functions.items, module->functions.count, module->functions.count};
}

Names module_called_names(Context *context, const Module *module) {
    Names names = {0};
    LOCAL_ARENA(scratch, &context->arena);
    Module listed = {0};
    FOR_EACH (function, module->functions)
        FOR_EACH (name, (*function)->names) {
            if (name->is_assigned || module_global(module, name->text) || module_global(&listed, name->text))
                continue;
            module_add(scratch, &listed, (Global){.name = name->text});
            PUSH(&context->arena, &names, name->text);
        }
    return names;
}

const Signature *function_signature(const Function *function) {
    return &function->signature;
}
