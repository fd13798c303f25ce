/* Modules: reading files, following imports, and the built-in library. */
#include "base/diagnostic.h"
#include "base/embedded.h"
#include "base/os/file.h"
#include "elaborate/elaborate.h"
#include "syntax/syntax.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

typedef struct {
    Context *context;
    LIST(Module *) modules; /* Each file is read once, so imports may form a cycle. */
} Loader;

const Function *module_find(const Module *module, const char *name) {
    FOR_EACH (global, module->globals)
        if (global->name[0] == name[0] && strcmp(global->name, name) == 0)
            return global->function;
    return NULL;
}

void module_link(Context *context, Module *module, const char *name, const Function *function) {
    Global global = {arena_string(&context->arena, name, strlen(name)), function};
    PUSH(&context->arena, &module->globals, global);
}

static void add_global(Context *context, Module *module, Span span, const char *name, const Function *function) {
    const Function *earlier = module_find(module, name);
    if (earlier && earlier != function)
        fail_with_help(context, span, "rename one of them", "`%s` is already defined, at %s:%d", name,
                       earlier->signature.span.source->name, span_position(earlier->signature.span).line);
    module_link(context, module, name, function);
}

static Function *find_definition(Context *context, const Module *module, const Syntax *name) {
    Spelling spelling = {.name = name->text};
    FOR_EACH (function, module->functions) {
        if (strcmp((*function)->signature.name, name->text) == 0)
            return *function;
        spelling_consider(&spelling, (*function)->signature.name);
    }
    fail_with_help(context, name->span, spelling_help(&context->arena, &spelling), "%s defines no function `%s`",
                   module->source->name, name->text);
}

static void attach_gradient(Context *context, const Module *module, const Function *rule) {
    Function *function = find_definition(context, module, rule->gradient_of);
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
    FOR_EACH (function, module->functions) {
        add_global(context, module, (*function)->signature.span, (*function)->signature.name, *function);
        if ((*function)->gradient_of)
            attach_gradient(context, module, *function);
    }
}

/* The built-in modules. Each is parsed at its first use and never changes, so the whole process shares it. */

typedef struct {
    Module module;
    Arena arena;
} BuiltIn;

typedef struct {
    const char *name, *folder;
    const Module *library;
    BuiltIn *result;
} LibraryParsing;

static bool is_library_file(const char *path, const char *folder) {
    const char *extension = strrchr(path, '.');
    return strncmp(path, folder, strlen(folder)) == 0 && !strchr(path + strlen(folder), '/') && extension &&
           strcmp(extension, ".ein") == 0;
}

static const Source *library_source(Arena *arena, const char *name, const char *text, size_t length) {
    return arena_copy(arena, &(Source){name, text, length, .is_library = true}, sizeof(Source));
}

/* The files in one folder of the library share a namespace, and need no imports. */
static void parse_library(Context *context, void *data) {
    LibraryParsing *parsing = data;
    Module *module = &(parsing->result = NEW(&context->arena, BuiltIn))->module;
    module->source = library_source(&context->arena, parsing->name, "", 0);
    module->library = parsing->library;
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (is_library_file(file->path, parsing->folder))
            parse_source(context, library_source(&context->arena, file->path, file->text, file->length), module);
    declare_functions(context, module);
    parsing->result->arena = context->arena;
}

/* Threads that come at once each parse it, and the first to finish wins. A lock could be lost to a fork. */
static const Module *built_in(Context *context, BuiltIn *_Atomic *shared, LibraryParsing parsing) {
    if (!*shared) {
        Context own = {0};
        attempt_within(context, &own, parse_library, &parsing);
        if (!atomic_compare_exchange_strong(shared, &(BuiltIn *){NULL}, parsing.result))
            arena_free(&own.arena);
    }
    return &(*shared)->module;
}

static const Module *standard_library(Context *context) {
    static BuiltIn *_Atomic shared;
    return built_in(context, &shared, (LibraryParsing){.name = "library", .folder = "library/"});
}

static const Module *onnx_operators(Context *context) {
    static BuiltIn *_Atomic shared;
    return built_in(context, &shared,
                    (LibraryParsing){.name = "onnx", .folder = "library/onnx/", .library = standard_library(context)});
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
    return add_module(loader, read_source(loader->context, file->span, path));
}

Module *parse_module(Context *context, const Source *source) {
    Loader loader = {.context = context};
    Module *first = add_module(&loader, source);
    for (int n = 0; n < loader.modules.count; n++) {
        Module *module = loader.modules.items[n];
        FOR_EACH (import, module->imports) {
            const Module *imported = imported_module(&loader, module, import->file);
            add_global(context, module, import->alias->span, import->alias->text,
                       find_definition(context, imported, import->name));
        }
    }
    return first;
}

Module *load_module(Context *context, const char *path) {
    return parse_module(context, read_source(context, NOWHERE, path));
}

Functions module_functions(const Module *module) {
    return (Functions){(const Function **)module->functions.items, module->functions.count, module->functions.count};
}

Names module_called_names(Context *context, const Module *module) {
    Names names = {0};
    FOR_EACH (function, module->functions)
        FOR_EACH (name, (*function)->names) {
            bool is_new = !name->is_assigned && !module_find(module, name->text);
            for (int n = 0; is_new && n < names.count; n++)
                is_new = strcmp(names.items[n], name->text) != 0;
            if (is_new)
                PUSH(&context->arena, &names, name->text);
        }
    return names;
}

const Signature *function_signature(const Function *function) {
    return &function->signature;
}
