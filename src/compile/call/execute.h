/* Runs the phases of a specialisation, on the interpreter or as compiled code. */
#pragma once

#include "compile/call/call.h"

/* Gives the call its variant's latest build, which it compiles and prepares if need be. The call must hold
 * nothing saved. A failure may be retried. */
bool make_ready(EinloomCall *call, EinloomError **error);
/* On a call that is ready. `seconds` is as for executable_run. */
bool execute(const EinloomCall *call, Phase phase, Frame *frame, double *seconds, EinloomError **error);
/* Whether the backward phase of a call that is ready reads this port's elements. */
bool backward_reads(const EinloomCall *call, const Port *port);
/* Whether it is for a target that has kernels. If not, reports that. */
bool require_kernels(const Specialization *specialization, EinloomError **error);
