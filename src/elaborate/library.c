/* The files in one folder of the library share a namespace, and need no imports. A function starts with a `def` or a
 * decorator in the first column, so the names are found without parsing anything.
 * Threads that come at once each do the work, and the first to finish wins. A lock could be lost to a fork. */
#include "elaborate/library.h"

#include "base/embedded.h"
#include "elaborate/module.h"

#include <stdatomic.h>
#include <string.h>

typedef struct {
    Module module;
    Arena arena; /* Never freed. */
} Shared;

struct LazyFunction {
    Span text, rule;        /* Its own, and that of its @gradient if it has one. */
    Shared *_Atomic parsed; /* A module of those two functions. */
};

/* The index. */

typedef struct {
    const char *name, *folder;
    const Module *library;
    Shared *result;
} Indexing;

typedef struct {
    const char *of;
    const struct LazyFunction *function;
} Rule;

typedef LIST(Rule) Rules;

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_library_file(const char *path, const char *folder) {
    const char *extension = strrchr(path, '.');
    return starts_with(path, folder) && !strchr(path + strlen(folder), '/') && extension &&
           strcmp(extension, ".ein") == 0;
}

static const Source *library_source(Arena *arena, const char *name, const char *text, size_t length) {
    return arena_copy(arena, &(Source){name, text, length, .is_library = true}, sizeof(Source));
}

static const char *name_after(Arena *arena, const char *line, const char *prefix) {
    line += strlen(prefix);
    return arena_string(arena, line, strcspn(line, "()"));
}

static void index_file(Arena *arena, const Source *source, Module *module, Rules *rules) {
    struct LazyFunction *last = NULL;
    bool is_decorated = false;
    for (const char *line = source->text; *line; line += *line == '\n') {
        bool is_definition = *line == 'd' && starts_with(line, "def ");
        if ((is_definition || *line == '@') && !is_decorated) {
            int start = (int)(line - source->text);
            if (last)
                last->text.end = start;
            last = NEW(arena, struct LazyFunction);
            last->text = (Span){source, start, (int)source->length};
        }
        if (is_definition)
            module_add(arena, module, (Global){.name = name_after(arena, line, "def "), .lazy = last});
        else if (*line == '@' && starts_with(line, "@gradient("))
            PUSH(arena, rules, (Rule){name_after(arena, line, "@gradient("), last});
        is_decorated = *line == '@';
        const char *end = strchr(line, '\n');
        line = end ? end : source->text + source->length;
    }
}

static void index_library(Context *context, void *data) {
    Indexing *indexing = data;
    Arena *arena = &context->arena;
    Module *module = &(indexing->result = NEW(arena, Shared))->module;
    module->source = library_source(arena, indexing->name, "", 0);
    module->library = indexing->library;
    Rules rules = {0};
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (is_library_file(file->path, indexing->folder))
            PUSH(arena, &module->files, library_source(arena, file->path, file->text, file->length));
    FOR_EACH (file, module->files)
        index_file(arena, *file, module, &rules);
    FOR_EACH (rule, rules) {
        const Global *global = module_global(module, rule->of);
        if (!global)
            fail(context, NOWHERE, "the library has a gradient for `%s`, but no such function", rule->of);
        global->lazy->rule = rule->function->text;
    }
    indexing->result->arena = *arena;
}

static const Module *built_in(Context *context, Shared *_Atomic *shared, Indexing indexing) {
    if (!*shared) {
        Context own = {0};
        attempt_within(context, &own, index_library, &indexing);
        if (!atomic_compare_exchange_strong(shared, &(Shared *){NULL}, indexing.result))
            arena_free(&own.arena);
    }
    return &(*shared)->module;
}

const Module *standard_library(Context *context) {
    static Shared *_Atomic shared;
    return built_in(context, &shared, (Indexing){.name = "library", .folder = "library/"});
}

const Module *onnx_operators(Context *context) {
    static Shared *_Atomic shared;
    return built_in(context, &shared,
                    (Indexing){.name = "onnx", .folder = "library/onnx/", .library = standard_library(context)});
}

/* One function. */

typedef struct {
    const Module *library;
    const struct LazyFunction *lazy;
    Shared *result;
} Parsing;

static void parse_function(Context *context, void *data) {
    Parsing *parsing = data;
    Module *module = &(parsing->result = NEW(&context->arena, Shared))->module;
    module->source = parsing->lazy->text.source;
    parse_span(context, parsing->lazy->text, module);
    if (parsing->lazy->rule.source) {
        parse_span(context, parsing->lazy->rule, module);
        attach_gradient(context, module->functions.items[0], module->functions.items[1]);
    }
    FOR_EACH (function, module->functions)
        (*function)->module = parsing->library;
    parsing->result->arena = context->arena;
}

const Function *library_function(Context *context, const Module *library, const Global *global) {
    struct LazyFunction *lazy = global->lazy;
    if (!lazy->parsed) {
        Context own = {0};
        Parsing parsing = {.library = library, .lazy = lazy};
        attempt_within(context, &own, parse_function, &parsing);
        if (!atomic_compare_exchange_strong(&lazy->parsed, &(Shared *){NULL}, parsing.result))
            arena_free(&own.arena);
    }
    return lazy->parsed->module.functions.items[0];
}
