/* Schedules every kernel: by the first of the user's schedules that applies, or else by default. */
#pragma once

#include "program/program.h"
#include "target/target.h"

void schedule_kernels(Program *program, const Target *target);

/* For the tuner. These return false, and leave no error, if the knobs give an illegal schedule. Lowering takes most of
 * the time, and finds only a few more faults, such as a memory that overflows. */
bool try_to_schedule(const Program *program, const Target *target, Kernel *kernel, Knobs *knobs);
bool try_to_lower(const Program *program, Kernel *kernel);

/* For listings: gives every kernel a lasting nest of its own, with its own names. */
void lower_all_kernels(const Program *program, const Target *target);
