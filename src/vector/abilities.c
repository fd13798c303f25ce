#include "vector/abilities.h"

Abilities portable_abilities(const Target *target) {
    return (Abilities){.register_bytes = target->vector_bytes, .fuses = target->fused_multiply_add};
}

Abilities abilities_of(const Target *target) {
    Abilities can = portable_abilities(target);
    if (target->dialect != DIALECT_C) {
        can.is_grid = can.fuses = can.converts_f16 = true;
        can.rounds_to_bf16 = can.has_f32_extremes = target->dialect == DIALECT_CUDA;
        return can;
    }
    can.converts_f16 = target_has_feature(target, "f16c") || target_has_feature(target, "asimd");
    if (has_avx2_vectors(target)) {
        can.least_masked_bytes = 4;
        can.gathers = true;
    }
    if (has_avx512_vectors(target)) {
        can.least_masked_bytes = 1;
        can.has_cheap_masks = can.gathers = can.scatters = can.has_wide_integers = can.looks_up = true;
    }
    return can;
}
