/* What the built-in modules share with those that are read from files. elaborate.h has the rest. */
#pragma once

#include "syntax/syntax.h"

/* Of two globals with one name, the first is found. */
void module_add(Arena *arena, Module *module, Global global);
/* Returns NULL if there is none. */
const Global *module_global(const Module *module, const char *name);
/* Fails unless the rule's parameters suit the function. */
void attach_gradient(Context *context, Function *function, const Function *rule);
