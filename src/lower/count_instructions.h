/* Makes a kernel report its own scalar work, for a simulator that runs it natively but keeps a clock of its own. */
#pragma once

#include "lower/nest.h"

/* Ends each run of statements with the target's `count` spelling. Does nothing if the target has none. */
void count_instructions(Builder *builder, const Target *target, Statements *statements);
