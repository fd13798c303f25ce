/* What a target's instructions can do. The vector IR spells anything else in simpler operations. */
#pragma once

#include "target/target.h"

typedef struct {
    int register_bytes;
    bool is_grid; /* Indices take 32 bits where they can, functions are the device's, and its compiler hoists. */
    bool fuses;   /* Multiply-adds round once. */
    int least_masked_bytes; /* Of the elements that masked loads and stores move, or 0 if there are none. */
    bool has_cheap_masks;   /* A masked store costs no more than a plain one. On AMD's AVX2 it takes 40 operations. */
    bool gathers, scatters; /* Elements of 4 and 8 bytes. */
    bool has_wide_integers; /* Vectors of i64 convert to and from floats, and shift with their sign. */
    bool looks_up;          /* One instruction picks among 16 floats by a vector of indices. */
    bool converts_f16, rounds_to_bf16, has_f32_extremes;
} Abilities;

Abilities abilities_of(const Target *target);
/* Those that any processor has, with the target's vectors. */
Abilities portable_abilities(const Target *target);
