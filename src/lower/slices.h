/* A slice is the window of an operand that a block of a grid stages. slices.c lays it out, and copies.c fills it. */
#pragma once

#include "lower/lowering.h"

typedef struct Slice {
    Exprs indices;      /* Those of the stage that move it. The source's elements are closest along the last. */
    Integers sizes;     /* How many values of each it holds. */
    const Expr *source; /* The load that brings most of it, or NULL. */
    /* Its element for the stage's indices. The two differ in a tile, whose instruction swizzles what it reads. */
    const Expr *written, *read;

    int64_t row_bytes, panel_bytes; /* Of a tile. */
    bool is_transposed;             /* A tile's rows run along its side, and not along the depth. */
} Slice;

/* An instruction that takes plain blocks has ordinary windows. */
bool has_slice(const Lowering *lowering, int position, const Staging *staging);
Slice open_slice(const Lowering *lowering, int position, const Staging *staging);

/* Work may come between the start of the copies and their finish, and hides the time that memory takes. */
typedef struct {
    Statements registers, start, finish;
} SliceCopies;

void add_copies(const Lowering *lowering, int position, const Staging *staging, SliceCopies *copies);
