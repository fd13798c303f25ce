/* The built-in `vmap`: what the language adds round batch.h. */
#pragma once

#include "elaborate/builtins/builtins.h"

Value call_on_batch(Elaborator *self, const BuiltinCall *call);
