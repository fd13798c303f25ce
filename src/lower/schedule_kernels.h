/* Schedules and lowers every kernel: by the first of the user's schedules that applies, or else by default. */
#pragma once

#include "program/program.h"
#include "target/target.h"

void schedule_kernels(Program *program, const Target *target);
