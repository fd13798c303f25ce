/* The part of a product that one block of a grid computes, and how its threads share that. */
#pragma once

#include "cost/factors.h"

typedef struct {
    Factors factors;   /* With the instruction, if the tile uses one. */
    int64_t units[2];  /* The threads, or an instruction's groups of them, side by side in the rows and the columns. */
    int64_t copies[2]; /* The results, or instructions, that each of those has. */
    int64_t slice;     /* The depth that is staged at once, in steps or instructions. */
    int buffers;       /* The slices that shared memory holds. */
    double cycles;     /* For the whole grid. */
} BlockTile;

/* Prices every tile for the dimensions that find_block_product gave, with the depth cut into that many parts, and
 * returns the cheapest. The limits count one thread's copies, and `is_scalar` rules out tensor instructions. */
BlockTile choose_block_tile(Builder *builder, const Target *target, const Stage *stage, const Factors *dimensions,
                            TileLimits limits, double parts);

/* The loads of the reduction that the rows, or the columns, of a block share. */
Exprs shared_operands(Arena *arena, const Stage *stage, const Factors *dimensions, Role role);
