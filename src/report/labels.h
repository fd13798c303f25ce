/* Short names for kernels and statements. Imported models have long names, so these keep the operator in sight. */
#pragma once

#include "program/program.h"

/* The kind of work of its busiest stage, and the functions that its statements call, as in "i8 product: MatMul, Add".
 */
const char *kernel_label(Arena *arena, const Kernel *kernel);
/* About `width` bytes of the statement. A long name on the left of `=` loses its start before the right side is cut. */
const char *shortened_statement(Arena *arena, const char *statement, size_t width);
