/* Evaluates the interpreter's trip counts, checks and sizes. Nothing here allocates, and threads may share it. */
#pragma once

#include "ir/graph.h"

typedef struct {
    const int64_t *slots;                             /* The values of symbols and counters. */
    Scalar (*load)(const Tensor *tensor, void *data); /* The one element of a tensor of rank 0. */
    void *data;
} Environment;

/* `x` is made of symbols, counters and loads of rank 0. */
Scalar evaluate(const Expr *x, const Environment *environment);
/* Writes a failed check's message, with its values in place, as snprintf would. `size` is not 0. */
void format_check(char *message, size_t size, const Node *check, const Environment *environment);
