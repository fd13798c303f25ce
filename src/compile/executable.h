/* From a host program to something that runs. */
#pragma once

#include "program/program.h"
#include "runtime/runtime.h"
#include "target/target.h"

/* Opens the target's device, and fails if this machine cannot run the target. */
Surroundings surroundings_for(Context *context, const Target *target);
/* False if new kernels for the target need a C compiler, and this machine has none. Takes NULL too. */
bool can_make_code(const Target *target);
/* Writes the program's image and loads it, apart from any function. Its failed checks have no places. */
Executable *executable_build(Context *context, const Program *program, const Target *target);
