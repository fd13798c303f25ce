/* Lets an instruction that multiplies u8 by i8 compute a product of two i8 factors, exactly.
 *   before: y[i, j] = sum(a[i, k] * b[k, j])
 *   after:  s[j] = sum(b[k, j]);  y[i, j] = sum(u8(a[i, k] + 128) * b[k, j]) - 128 * s[j] */
#pragma once

#include "program/stage.h"

typedef struct {
    Stage *sums, *product;
} Offsetting;

/* Offsets the factor on that side, 0 or 1. Both stages are NULL if the stage has no such form. */
Offsetting offset_factor(Builder *builder, const Stage *stage, int side);
