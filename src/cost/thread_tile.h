/* The results that one thread of a grid takes in a reduction that is no product. Their terms share work, as the three
 * colours of a pixel share an exponential, or as rows share a load. */
#pragma once

#include "program/stage.h"

typedef struct {
    const Expr *axis; /* Or NULL, for one result. */
    int64_t copies;
    bool is_innermost; /* Neighbouring threads take that axis too. */
} ThreadTile;

/* `busy` threads would fill the blocks that the stage runs on. */
ThreadTile choose_thread_tile(Arena *arena, const Stage *stage, double busy);
