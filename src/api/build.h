/* A build: the compiled code of a specialisation. Tuning may replace it with a faster one at any time, so each call
 * holds on to the build that it ran with, which its backward pass needs. */
#pragma once

#include "api/specialization.h"
#include "runtime/runtime.h"

struct Build {
    atomic_int references;
    Context context;
    Program *program;
    Executable *executable;
    Records records;  /* The tuning records that it was made with. */
    bool is_prepared; /* Under the specialisation's lock. */
};

/* Plans and compiles with what the tuning database now holds. `graph` is in `planning`, or else NULL for a new one. */
Build *build_new(const Specialization *specialization, Context *planning, Graph *graph, EinloomError **error);
/* Both take NULL. */
Build *build_retain(Build *build);
void build_release(Build *build);

/* The specialisation's build, retained, or NULL if it has none yet. */
Build *build_current(Specialization *specialization);
/* If the specialisation has a build, replaces it with a new one. Calls take that up when they next run. */
bool build_again(Specialization *specialization, EinloomError **error);
