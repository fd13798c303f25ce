/* What a kernel's vector IR is made of, but for the branches that rarely run. */
#pragma once

#include "vector/vector.h"

typedef struct {
    VectorOp op;
    Type type; /* Of the result, or of what is written. */
    bool is_masked;
    int count;
} OpCount;

typedef struct {
    LIST(OpCount) counts;
    Words functions, prefetched; /* The names of elementary functions, and of arrays. */
} Census;

Census take_census(Arena *arena, const VectorKernel *kernel);
