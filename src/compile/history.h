/* What a function's earlier specialisations say about a new one, which is not yet in its list. */
#pragma once

#include "compile/specialization.h"

typedef LIST(const Specialization *) Specializations;

/* The earlier specialisations that differ from this one only in lengths, strides and dynamic integers. */
Specializations find_siblings(Arena *arena, const Specialization *specialization);
/* If the function has just reached too many specialisations, a warning that names what keeps changing. Else NULL. */
const char *churn_warning(Context *context, const Specialization *specialization);
