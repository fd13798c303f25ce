/* From a kernel's schedules to its nest. */
#pragma once

#include "program/program.h"

/* Also sets what a launch needs to know of the nest: its threads and its memory. Fails if a memory overflows.
 * The schedules must be the kernel's own, and not those of its `original`. */
void lower_kernel(const Program *program, Kernel *kernel);

/* Whether a kernel may read a vector past the end of the parameter, and take its start to be aligned. */
bool parameter_has_slack(const Program *program, const Kernel *kernel, const Tensor *parameter);
