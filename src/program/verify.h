/* Checks the invariants that program/program.h and program/stage.h state. */
#pragma once

#include "program/plan.h"

/* Returns the first broken invariant, with the command that breaks it, or NULL. `facts` says how far planning has come,
 * and so which invariants apply. Allocates in the builder's arena. */
const char *verify_program(const Plan *plan, PlanFacts facts);
