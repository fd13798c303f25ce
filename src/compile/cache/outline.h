/* Outlines in the disk cache. With one, a call is bound without being elaborated. */
#pragma once

#include "compile/cache/keys.h"

/* Stores the outline of the variant, and that of the specialisation's first, unless they came from the cache. */
void outlines_store(Context *context, const Specialization *specialization, Variant *variant);
/* Gives the arguments what elaboration once set in them, and for their run-time sizes that call's example. Returns
 * false if the outline is not one of such arguments, and may have spoilt them by then. */
bool outline_restore_arguments(const Image *outline, Specialization *specialization);
/* Completes roles that say which operands are seeded. Returns false if the cache lacks that variant. */
bool outline_find_roles(Context *context, const Specialization *specialization, BackwardRole *roles);
