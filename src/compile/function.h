/* The handle of a function: a definition, a target, and the specialisations made so far. */
#pragma once

#include "base/os/lock.h"
#include "compile/call/drift.h"
#include "compile/kept.h"
#include "compile/module.h"
#include "program/program.h"
#include "runtime/prepared.h"
#include "target/target.h"

struct EinloomFunction {
    Context context;
    EinloomModule *module;
    const Function *definition;
    const char *name; /* In the module, which may have imported it under another than its own. */
    int order;        /* How many times it was differentiated. Each adds a parameter. */
    const char *target_name;
    const Target *target; /* NULL for the interpreter. */
    ScheduleFiles schedules;
    bool fast_math, deterministic, checks_finite;

    LIST(EinloomDynamic) dynamic;
    LIST(Parameter) parameters;
    const EinloomValue **frozen; /* For each parameter, its value or NULL. */
    LIST(int) open;              /* The parameters that are not frozen. */

    SharedAreas shared; /* The prepared weights, and the blocks for saved tensors, of all its plans. */

    Lock measuring;
    Magnitudes *magnitudes; /* Of each frozen tensor, or NULL until a plan needs them. */

    Specialization *_Atomic specializations; /* Oldest first. Calls read the list without the lock. */
    Kept kept;
    Lock specializing;
    _Atomic int plans_made[OCCASION_COUNT]; /* For calls that were served already. */
};

/* Puts each argument in its parameter's place in `ordered`, and the frozen ones in theirs. Those left out are NULL. */
bool order_arguments(const EinloomFunction *function, const EinloomValue *arguments, int count,
                     const EinloomValue **ordered, EinloomError **error);
