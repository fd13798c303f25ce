#include "compile/module.h"

#include "base/diagnostic.h"

EinloomModule *module_retain(EinloomModule *module) {
    module->references++;
    return module;
}

const Function *module_choose(Context *context, const EinloomModule *module, const char *name) {
    Functions functions = module_functions(module->parsed);
    if (!name && functions.count == 1)
        return functions.items[0];
    const Function *found = module_find(context, module->parsed, name ? name : "main");
    if (found && !function_signature(found)->is_constant)
        return found;
    if (functions.count == 0)
        fail(context, NOWHERE, "the module defines no function");

    Spelling spelling = {.name = name ? name : ""};
    Text choices = {.arena = &context->arena};
    FOR_EACH (function, functions) {
        const char *candidate = function_signature(*function)->name;
        spelling_consider(&spelling, candidate);
        text_format(&choices, "%s%s", choices.length ? ", " : "choose one of ", candidate);
    }
    const char *help = spelling.best ? spelling_help(&context->arena, &spelling) : text_string(&choices);
    if (name)
        fail_with_help(context, NOWHERE, help, "the module has no function `%s`", name);
    fail_with_help(context, NOWHERE, help, "the module has %d functions, and none was named", functions.count);
}
