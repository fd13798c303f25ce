/* From a call's arguments to the specialisation that serves them. */
#pragma once

#include "compile/function.h"

/* `ordered` has a value or NULL for each parameter. Specialises the function if nothing fits. */
EinloomCall *dispatch(EinloomFunction *function, const EinloomValue *const *ordered, EinloomError **error);
