/* Runs the phases of a specialisation, on the interpreter or as compiled code. */
#pragma once

#include "api/specialization.h"

/* Compiles, and runs the prepare phase on the frame, unless that has been done. A failure may be retried. */
bool make_ready(Specialization *specialization, Frame *frame, EinloomError **error);
/* `seconds` is as for executable_run. */
bool execute(Specialization *specialization, Phase phase, Frame *frame, double *seconds, EinloomError **error);
/* Whether the backward phase of a specialisation that is ready reads this port's elements. */
bool backward_reads(const Specialization *specialization, const Port *port);
/* Whether it is for a target that has kernels. If not, reports that. */
bool require_kernels(const Specialization *specialization, EinloomError **error);
