/* Calls that run only if a run-time condition holds. Each is a loop of no trips or one. */
#pragma once

#include "elaborate/elaborator.h"

/* The function's result, with zeros in each tensor where the condition is false. If the function cannot be compiled for
 * these arguments, the result is None, and its error is raised at run time where the condition holds. */
Value call_if(Elaborator *self, Span span, Value condition, const Function *function, Values arguments);
