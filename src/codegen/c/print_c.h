/* Prints the vector IR as C with vector extensions, as CUDA or as OpenCL. */
#pragma once

#include "vector/vector.h"

/* What every file of kernels starts with. */
const char *emit_prelude(Arena *arena, const Target *target);
/* Appends a function named by the macro KERNEL. `arena` is for what is needed only meanwhile. */
void print_c_kernel(Text *text, Arena *arena, const VectorKernel *kernel, bool keeps_names);
