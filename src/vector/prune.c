/* Keeps the values that an effect depends on, and the loops and branches around them. */
#include "vector/vector.h"

typedef struct {
    Arena *arena;
    bool *is_kept;
    Values waiting;
    Value **regions; /* By a value's id: the IF or LOOP around it. */
} Pruner;

static void keep(Pruner *pruner, Value *value) {
    if (!value || pruner->is_kept[value->id])
        return;
    pruner->is_kept[value->id] = true;
    PUSH(pruner->arena, &pruner->waiting, value);
}

static void find_effects(Pruner *pruner, const Block *block, Value *region) {
    FOR_EACH (item, block->values) {
        Value *value = *item;
        pruner->regions[value->id] = region;
        if (has_flag(value, V_EFFECT))
            keep(pruner, value);
        if (value->body)
            find_effects(pruner, value->body, value);
        if (value->otherwise)
            find_effects(pruner, value->otherwise, value);
    }
}

static void drop_unkept(const Pruner *pruner, Values *values) {
    int count = 0;
    FOR_EACH (value, *values)
        if (pruner->is_kept[(*value)->id])
            values->items[count++] = *value;
    values->count = count;
}

static void sweep(const Pruner *pruner, Block *block) {
    drop_unkept(pruner, &block->values);
    FOR_EACH (value, block->values) {
        drop_unkept(pruner, &(*value)->phis);
        if ((*value)->body)
            sweep(pruner, (*value)->body);
        if ((*value)->otherwise)
            sweep(pruner, (*value)->otherwise);
    }
}

void prune_vector_kernel(Arena *arena, VectorKernel *kernel) {
    Pruner pruner = {arena, NEW_ARRAY(arena, bool, kernel->value_count),
                     .regions = NEW_ARRAY(arena, Value *, kernel->value_count)};
    find_effects(&pruner, kernel->body, NULL);
    while (pruner.waiting.count) {
        Value *value = pruner.waiting.items[--pruner.waiting.count];
        keep(&pruner, pruner.regions[value->id]);
        keep(&pruner, value->owner);
        if (value->op == V_LOOP)
            keep(&pruner, value->phis.items[0]);
        FOR_EACH (operand, value->operands)
            if (*operand) {
                (*operand)->uses++;
                keep(&pruner, *operand);
            }
    }
    sweep(&pruner, kernel->body);
}
