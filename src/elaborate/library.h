/* The built-in modules. The whole process shares them, and each function is parsed when it is first used. */
#pragma once

#include "syntax/syntax.h"

const Module *standard_library(Context *context);
const Module *onnx_operators(Context *context);
/* The function of a global that has none of its own, which only the built-in modules have. */
const Function *library_function(Context *context, const Module *library, const Global *global);
