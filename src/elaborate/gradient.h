/* `grad`, `jvp` and `@gradient`: what the language adds round grad/grad.h. */
#pragma once

#include "elaborate/builtins/builtins.h"

/* The built-in `grad`. */
Value take_gradient(Elaborator *self, const BuiltinCall *call);
/* The built-in `jvp`. */
Value take_tangent(Elaborator *self, const BuiltinCall *call);
/* Runs a function that has a @gradient, and attaches that to its results. */
Value call_with_gradient(Elaborator *self, Span span, const Function *function, Value *arguments);
/* For a loop that has just joined its list: no `grad` in it may pass from one iteration to another. */
void require_no_crossing(Elaborator *self, const RangeLoop *loop);
