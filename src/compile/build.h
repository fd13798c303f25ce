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
    Records records;  /* All the tuning records that it was made with, or none if it used none. */
    bool is_prepared; /* Under the variant's lock. */
};

/* Finds the image in the disk cache or else plans it, with what the tuning database now holds, and loads it. It frees
 * the draft, and makes one if that is NULL. */
Build *build_new(const Specialization *specialization, Variant *variant, Draft *draft, EinloomError **error);
/* How many times this process has planned a build. Images from the cache do not count. */
int64_t builds_planned(void);
/* Both take NULL. */
Build *build_retain(Build *build);
void build_release(Build *build);

/* The variant's build, retained, or NULL if it has none yet. */
Build *build_current(Variant *variant);
/* Replaces each build of the specialisation's variants with a new one. Calls take that up when they next run. */
bool build_again(Specialization *specialization, EinloomError **error);
