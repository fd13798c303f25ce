/* What `explain` shows: a program's kernels, its memory, and whether each write is in place. */
#pragma once

#include "plan/program.h"
#include "target/target.h"

typedef struct {
    Context *context;
    const Program *program;
    const Target *target;
    const int64_t *slots;  /* The values of the run-time sizes. */
    const double *seconds; /* Each kernel's measured time, or NULL. */
} Explanation;

/* Both are in the context's arena, and have no final newline. docs/python.md describes the JSON. */
const char *explain_as_table(const Explanation *explanation);
const char *explain_as_json(const Explanation *explanation);
