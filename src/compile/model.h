/* What a module that was imported from ONNX adds to the API: its weights are frozen from the start, and a tensor that
 * is given for a constant parameter is taken by value. */
#pragma once

#include "compile/function.h"

/* Imports the model into the module, and returns its text. `fed` is NULL unless for einloom_load_onnx. */
const char *model_load(Context *context, EinloomModule *module, const char *path, const Names *fed);
/* What a parameter of one of the module's functions is frozen to, or NULL. */
const EinloomValue *model_frozen_value(const EinloomModule *module, const Parameter *parameter);
/* Replaces each tensor that is given for a constant parameter by its elements, as a number or nested tuples. */
bool model_take_by_value(Context *context, const EinloomFunction *function, const EinloomValue **ordered,
                         EinloomError **error);
