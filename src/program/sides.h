/* The two sides of a program for a device: the host, and the device itself. */
#pragma once

#include "program/program.h"
#include "target/offload.h"

/* The memory that a kernel works on, or that a transfer fills. With NULL, the memory that loops and checks read. */
Side memory_side(const Program *program, const Kernel *kernel);
/* What that side's kernels are scheduled and compiled for. */
const Target *side_target(const Target *target, Side side);
