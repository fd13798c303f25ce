/* What `explain` and `bench` show. facts.c gathers it, and each other file writes one form. */
#pragma once

#include "base/diagnostic.h"
#include "compile/history.h"
#include "cost/work.h"
#include "runtime/runtime.h"

typedef struct {
    Context *context;
    const Program *program;
    const Target *target;
    const int64_t *slots;     /* The values of the run-time sizes. */
    const double *seconds;    /* Each kernel's measured time, or NULL. */
    const Timeline *timeline; /* With `seconds`: one call's launches. */
    Churn churn;
    double planning_seconds; /* What making this plan took. */
} Explanation;

/* All are in the context's arena, and have no final newline. docs/python.md describes the JSON. */
const char *explain_as_table(const Explanation *explanation);
const char *explain_as_json(const Explanation *explanation);
const char *explain_as_page(const Explanation *explanation);
/* In the Trace Event Format, which Perfetto opens. */
const char *explain_as_trace(const Explanation *explanation);
