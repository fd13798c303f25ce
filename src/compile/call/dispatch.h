/* From a call's arguments to the specialisation that serves them. */
#pragma once

#include "compile/function.h"

/* Whether a call with these arguments can be bound to it. */
bool specialization_serves(Specialization *specialization, const EinloomValue *const *ordered);
/* `ordered` has a value or NULL for each parameter. Specialises the function if nothing fits. */
EinloomCall *dispatch(EinloomFunction *function, const EinloomValue *const *ordered, EinloomError **error);
