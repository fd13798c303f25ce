#include "vector/abilities.h"

#include <string.h>

static bool has_feature(const Target *target, const char *name) {
    FOR_EACH (feature, target->features)
        if (strcmp(*feature, name) == 0)
            return true;
    return false;
}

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
    can.converts_f16 = has_feature(target, "f16c") || has_feature(target, "asimd");
    if (target->vector_bytes == 32 && has_feature(target, "avx2")) {
        can.least_masked_bytes = 4;
        can.gathers = true;
    }
    if (target->vector_bytes == 64 && has_feature(target, "avx512f") && has_feature(target, "avx512dq") &&
        has_feature(target, "avx512bw") && has_feature(target, "avx512vl")) {
        can.least_masked_bytes = 1;
        can.has_cheap_masks = can.gathers = can.scatters = can.has_wide_integers = true;
    }
    return can;
}
