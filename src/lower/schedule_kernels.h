/* Schedules and lowers every kernel: by the first of the user's schedules that applies, or else by default. */
#pragma once

#include "program/program.h"
#include "target/target.h"

void schedule_kernels(Program *program, const Target *target);
/* Gives a nest of its own to each kernel that has an `original`, for printing it with its own names. */
void lower_repeated_kernels(const Program *program, const Target *target);
