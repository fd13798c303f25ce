/* The elements that a mask picks, in row-major order. Their number is a length from data: see lengths.h. */
#pragma once

#include "elaborate/elaborator.h"

typedef struct Picks {
    const View *mask;
    const Expr *formula; /* What the mask held, at its axes. */
    const Expr *guard;   /* Under which they were counted. */
    const Expr *length;
    Values coordinates; /* For each axis of the mask, a tensor of that length. */
    const View *ranks;  /* For each element that is picked, how many are picked before it. */
} Picks;

/* A mask with the same formula as an earlier one gets the same length. */
const Picks *picks_of(Elaborator *self, Span span, const View *mask);
