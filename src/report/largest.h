/* Finds the largest tensor that a plan keeps in memory of its own, and says why it is there. */
#pragma once

#include "program/program.h"

typedef struct {
    const Tensor *tensor; /* NULL if the plan stores nothing but its arguments and results. */
    int64_t bytes;
    const char *reason;
    const Kernel *writer, *reader; /* The first that writes it, and the last that reads it. Either may be NULL. */
    int uses;                      /* The kernels that write or read it. */
    Area area;
} LargestTensor;

/* What is prepared from frozen tensors counts only if `counts_prepared`. */
LargestTensor find_largest_tensor(Arena *arena, const Program *program, const int64_t *slots, bool counts_prepared);
