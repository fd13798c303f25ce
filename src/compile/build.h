/* A build: the compiled code of a variant. Tuning may replace it with a faster one at any time, so each call
 * holds on to the build that it ran with, which its backward pass needs. */
#pragma once

#include "compile/specialization.h"
#include "runtime/runtime.h"

struct Build {
    atomic_int references;
    Context context;
    Image image;
    Executable *executable;
    Records records;  /* The tuning records that it was made with. */
    bool is_prepared; /* Under the variant's lock. */
};

/* Plans and compiles with what the tuning database now holds. It frees the draft, and makes one if that is NULL. */
Build *build_new(const Specialization *specialization, const Variant *variant, Draft *draft, EinloomError **error);
/* Both take NULL. */
Build *build_retain(Build *build);
void build_release(Build *build);

/* The variant's build, retained, or NULL if it has none yet. */
Build *build_current(Variant *variant);
/* Replaces each build of the specialisation's variants with a new one. Calls take that up when they next run. */
bool build_again(Specialization *specialization, EinloomError **error);
