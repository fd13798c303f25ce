#include "compile/cache/sources.h"

#include "syntax/syntax.h"

typedef struct {
    Digester *digester;
    LIST(const Module *) modules;
    Sources sources;
} Closure;

static int module_number(Closure *closure, const Module *module) {
    for (int n = 0; n < closure->modules.count; n++)
        if (closure->modules.items[n] == module)
            return n;
    PUSH(closure->digester->arena, &closure->modules, module);
    return closure->modules.count - 1;
}

/* The text of a built-in module is part of the build, and its names stand for its own functions. */
static void add_built_in(Closure *closure, const Module *module) {
    digest_string(closure->digester, module->source->name);
    FOR_EACH (file, module->files)
        PUSH(closure->digester->arena, &closure->sources, *file);
}

static void add_users(Closure *closure, const Module *module) {
    digest_bytes(closure->digester, module->source->text, module->source->length);
    PUSH(closure->digester->arena, &closure->sources, module->source);
    DIGEST(closure->digester, module->globals.count);
    FOR_EACH (global, module->globals) {
        digest_string(closure->digester, (*global)->name);
        DIGEST(closure->digester, (int){module_number(closure, (*global)->function->module)});
        digest_string(closure->digester, (*global)->function->signature.name);
    }
}

Sources digest_sources(Digester *digester, const Module *module) {
    Closure closure = {.digester = digester};
    module_number(&closure, module);
    for (int n = 0; n < closure.modules.count; n++) {
        module = closure.modules.items[n];
        DIGEST(digester, module->source->is_library);
        if (module->source->is_library)
            add_built_in(&closure, module);
        else
            add_users(&closure, module);
        if (module->library)
            module_number(&closure, module->library);
    }
    return closure.sources;
}
