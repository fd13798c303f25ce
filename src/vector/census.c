/* Counts what a kernel does, so that reports and tests need not read its code. */
#include "vector/census.h"

#include <string.h>

static void count_value(Arena *arena, Census *census, const Value *value) {
    const Value *written = has_flag(value, V_ACCESSES) ? operand_of(value, ACCESS_VALUE) : NULL;
    Type type = written ? written->type : value->type;
    if (written)
        type.lanes = value->lane_count;
    bool is_masked = has_flag(value, V_ACCESSES) && operand_of(value, ACCESS_MASK);
    FOR_EACH (counted, census->counts)
        if (counted->op == value->op && types_equal(counted->type, type) && counted->is_masked == is_masked) {
            counted->count++;
            return;
        }
    PUSH(arena, &census->counts, (OpCount){value->op, type, is_masked, 1});
}

static void add_name(Arena *arena, Words *names, const char *name) {
    FOR_EACH (known, *names)
        if (strcmp(*known, name) == 0)
            return;
    PUSH(arena, names, name);
}

static void count_block(Arena *arena, Census *census, const Block *block) {
    FOR_EACH (item, block->values) {
        const Value *value = *item;
        count_value(arena, census, value);
        if (value->op == V_PREFETCH)
            add_name(arena, &census->prefetched, value->array->name);
        if (value->body && !value->body->is_rare)
            count_block(arena, census, value->body);
        if (value->otherwise)
            count_block(arena, census, value->otherwise);
    }
}

Census take_census(Arena *arena, const VectorKernel *kernel) {
    Census census = {0};
    FOR_EACH (name, kernel->functions)
        PUSH(arena, &census.functions, *name);
    count_block(arena, &census, kernel->body);
    return census;
}
