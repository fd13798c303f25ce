/* A sweep: one kernel that finishes some of a web's outlets. Each block takes a tile of the side that they keep, and
 * walks along the other side. It computes each tile of the products in shared memory, and adds to its totals there. */
#pragma once

#include "stage_passes/sweep/web.h"

typedef struct {
    Outlet outlet;
    bool is_rescaled; /* See deferral.h. */
} SweptOutlet;

typedef struct {
    LIST(SweptOutlet) outlets; /* They all keep the same points. */
    const Expr *maximum;       /* The target of the one that rescales others, or NULL. */
} Sweep;

/* Returns NULL if the tiles do not fit in shared memory, or are too few for the grid. */
Kernel *sweep_kernel(const Target *target, const Web *web, const Sweep *sweep);
