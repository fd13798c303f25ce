/* The handle of a module. Its functions, and the modules that link to them, each hold a reference. */
#pragma once

#include "einloom.h"
#include "elaborate/elaborate.h"

#include <stdatomic.h>

typedef struct {
    const char *name, *function; /* What the caller and the callee's own module call it. */
    EinloomModule *module;
} Link;

struct EinloomModule {
    Context context;
    atomic_int references;
    Module *parsed;
    Names called;
    LIST(Link) links;
    const char *model_signature; /* NULL unless it was imported from ONNX. */
    EinloomValue weights;
    LIST(EinloomDynamic) dynamic; /* The dimensions that a model leaves open. */
};

EinloomModule *module_retain(EinloomModule *module);
/* The function that `name` asks for: see einloom_function. */
const Function *module_choose(Context *context, const EinloomModule *module, const char *name);
