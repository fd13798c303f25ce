/* How a stage suits a grid of blocks of threads. */
#pragma once

#include "cost/factors.h"

/* The most adjacent elements that a thread moves with one access. */
enum { LONGEST_RUN = 8 };

/* Whether the reduction steps through its main operand more closely than any axis does. */
bool reduces_along_memory(Arena *arena, const Stage *stage);

/* Finds the rows, columns and depth of a stage whose operands a block should share. Returns false if they would be
 * reused too little. */
bool find_block_product(Arena *arena, const Stage *stage, Factors *factors);
