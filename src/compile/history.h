/* What a function's earlier specialisations say about a new one, which is not yet in its list. */
#pragma once

#include "compile/specialization.h"

typedef LIST(const Specialization *) Specializations;

/* The earlier specialisations that differ from this one only in lengths, strides and dynamic integers. */
Specializations find_siblings(Arena *arena, const Specialization *specialization);
/* If the function has just reached too many specialisations, a warning that names what keeps changing. Else NULL. */
const char *churn_warning(Context *context, const Specialization *specialization);

/* What has most often made a function compile again. */
typedef struct {
    int count;        /* Of its specialisations, without those that only serve a known call better. */
    const char *what; /* Such as "the size of `x`", or NULL if nothing has changed. */
    const char *help;
    bool is_of_size;
    double miss_share; /* Of the calls that differed from the one before, the share that had to compile. */
} Churn;

/* Any thread may ask this at any time. */
Churn function_churn(Context *context, EinloomFunction *function);
