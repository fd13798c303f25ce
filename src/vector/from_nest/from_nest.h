/* Turns a kernel's loop nest into the vector IR.
 *   before: for j in 2:  y[8 * j + lane] = x[15 - 8 * j - lane] * 2, where lane counts to 8
 *   after:  loop until j is 2:  store y[8 * j] = multiply(shuffle(load x[8 - 8 * j]), 2) */
#pragma once

#include "program/program.h"
#include "vector/vector.h"

/* Machine code needs loops that step their addresses, and has no C to spell tensor instructions with. */
typedef enum { FOR_SOURCE, FOR_MACHINE_CODE } VectorUse;

/* An export runs the prepare phase on this machine, which may lack the target's instructions. */
bool is_prepared_elsewhere(const Target *target, const Kernel *kernel);
/* The result is pruned, and is in `arena`. */
VectorKernel *nest_to_vectors(Arena *arena, Builder *builder, const Target *target, const Kernel *kernel,
                              VectorUse use);
