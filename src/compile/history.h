/* What a function's earlier specialisations say about a new one, which is not yet in its list. */
#pragma once

#include "compile/specialization.h"

/* Gives a `size_group` to each leading size that has changed while all else stayed the same. */
void choose_runtime_sizes(Context *context, Specialization *specialization);
/* If the function has just reached too many specialisations, a warning that names what keeps changing. Else NULL. */
const char *churn_warning(Context *context, const Specialization *specialization);
