/* A variant: a specialisation for one choice of the operands that will be given seeds. Its backward pass leaves out
 * the others' work, where zeros for their seeds would cost time, and turn an infinite derivative into NaN. */
#pragma once

#include "base/os/lock.h"
#include "einloom.h"
#include "image/image.h"
#include "ir/graph.h"

#include <stdatomic.h>

typedef struct Specialization Specialization;
typedef struct Build Build;

/* A graph that has not been planned. */
typedef struct {
    Context context;
    Graph *graph;
} Draft;

Draft *draft_new(EinloomError **error);
/* Takes NULL too. */
void draft_free(Draft *draft);

typedef struct Variant Variant;
struct Variant {
    Variant *_Atomic next;
    Lock compiling;
    Draft *_Atomic draft;  /* Until it is compiled, or NULL. The interpreter keeps it. */
    atomic_bool is_cached; /* Its outline is on disk. */
    Build *_Atomic build;  /* What it runs, once it is compiled. It changes only under that lock. */
    BackwardRole roles[];  /* For each port. */
};

/* Adds a variant to the specialisation's list, and takes the draft whether or not that succeeds. `seeded` has a flag
 * for each port, or is NULL for all. The caller holds the function's lock. */
Variant *variant_add(Specialization *specialization, Draft *draft, const bool *seeded, EinloomError **error);
/* The same, for roles from a cached outline. */
Variant *variant_add_cached(Specialization *specialization, const BackwardRole *roles, EinloomError **error);
/* Frees the rest of the list too. */
void variants_free(Variant *variant);
/* A new graph, with the same inputs and outputs as the variant's draft had. */
Graph *variant_elaborate(Context *context, const Specialization *specialization, const Variant *variant);
/* Finds or adds the variant. `seeded` has a flag for each port. */
Variant *variant_for_seeds(Specialization *specialization, const bool *seeded, EinloomError **error);
