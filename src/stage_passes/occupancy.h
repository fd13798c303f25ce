/* Which bytes of an area are taken at which times. It finds room among n tensors in about log n steps. */
#pragma once

#include "base/arena.h"

typedef struct Occupancy Occupancy;

/* Times run from 0 to `last_time`. */
Occupancy *occupancy_new(Arena *arena, int last_time);
/* Takes so many bytes at the lowest offset that is free from time `start` to time `end`, inclusive, and returns it. */
int64_t occupancy_take(Occupancy *occupancy, int start, int end, int64_t bytes);
