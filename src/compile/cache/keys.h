/* The keys of the disk cache. Whatever can change an outline or an image must be in its key, since a stale hit is a
 * wrong result. Each key starts from the one above it.
 *
 *     function   the build, the sources, the name and order, the target, the options and the schedule files
 *     call       the arguments, as they are given to `elaborate`
 *     variant    the operands that are given seeds                                  -> the outline
 *     plan       the target's tuning records                                        -> the image
 *     values     the magnitudes of the frozen tensors                               -> an image that relies on them */
#pragma once

#include "compile/specialization.h"

/* How much a call's key says of the lengths that are run-time sizes. */
typedef enum {
    LIKENESS_EXACT,
    LIKENESS_NEAR, /* Only each one's power of two. */
    LIKENESS_ANY,
    LIKENESS_COUNT,
} Likeness;

/* It is zero if the function's images are not cached. Also lists the sources that checks can point into. */
Digest function_key(Arena *arena, const EinloomFunction *function, Sources *sources);
/* `roles` is NULL for the variant that expects every seed. */
Digest variant_key(Arena *arena, const Specialization *specialization, Likeness likeness, const BackwardRole *roles);
Digest plan_key(Arena *arena, Digest variant, Records records);
/* The specialisation must have been measured. */
Digest values_key(Arena *arena, Digest plan, const Specialization *specialization);
