/* The columns that a block of rows computes, where a mask leaves the others out. */
#pragma once

#include "stage_passes/stream/chain.h"

typedef struct {
    Axis columns;
    const Expr *start, *width; /* A window is never empty, so a row that sees nothing still gives NaN. */
} Window;

/* For the rows from `first_row`, `height` of them. Returns false if no mask leaves out enough. */
bool find_window(const Block *block, const Chain *chain, const Expr *first_row, int64_t height, Window *window);
