/* The peaks of arithmetic that bound a call: one for each dtype and each tensor instruction that its kernels use. */
#pragma once

#include "report/facts.h"

typedef struct {
    const char *name;  /* Dtypes with one peak share a roof, as in "f32, i32". */
    double operations; /* In a cycle. */
    bool is_used;      /* False for an instruction that a product could have used. */
} Roof;

typedef LIST(Roof) Roofs;

/* There is at least one, and the highest comes first. */
Roofs find_roofs(const Facts *all);
