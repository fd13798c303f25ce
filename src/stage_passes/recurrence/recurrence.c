#include "stage_passes/recurrence/recurrence.h"

#include "cost/cycles.h"
#include "ir/rewrite.h"

/* The kernel's code and its search both grow with the stages. */
enum { MOST_STAGES = 48 };

int place_along(const FreeAxis *axis, const Tensor *tensor) {
    return (int)(intptr_t)map_get(&axis->places, tensor) + PLACE_UNKNOWN;
}

static bool agree_on_place(FreeAxis *axis, const Tensor *tensor, int place) {
    int known = place_along(axis, tensor);
    map_put(&axis->places, tensor, (void *)(intptr_t)(place - PLACE_UNKNOWN));
    return known == PLACE_UNKNOWN || known == place;
}

static bool collect_stages(Arena *arena, Kernel *kernel, const Command *loop) {
    if (loop->node->proceeds || loop->node->counter->extent->has_load)
        return false;
    int position = kernel->loops.count;
    PUSH(arena, &kernel->loops, (KernelLoop){loop->node->counter, kernel->stages.count, 0});
    FOR_EACH (command, loop->body) {
        if (command->kind == COMMAND_LOOP) {
            if (!collect_stages(arena, kernel, command))
                return false;
            continue;
        }
        if (!only_stage(command) || command->kernel->kind != KERNEL_GENERATED || kernel->stages.count == MOST_STAGES)
            return false;
        PUSH(arena, &kernel->stages, only_stage(command));
        kernel_add_spans(arena, kernel, command->kernel);
    }
    kernel->loops.items[position].end = kernel->stages.count;
    return kernel->loops.items[position].first < kernel->stages.count;
}

/* Whether `x` needs neither a total of the stage nor anything that the stage writes. */
static bool is_plain_factor(Arena *arena, const Stage *stage, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(arena, x, &loads);
    FOR_EACH (load, loads)
        if ((*load)->tensor->scope == SCOPE_REGISTER || stage_writes(stage, (*load)->tensor))
            return false;
    return true;
}

/* Whether `x` is one of the stage's sums, with factors and divisors. */
static bool is_scaled_sum(Arena *arena, const Stage *stage, const Expr *x) {
    FOR_EACH (sum, stage->reductions)
        if (x == sum->total)
            return sum->reducer == OP_ADD && dtype_is_float(x->dtype) && is_plain_factor(arena, stage, sum->value);
    const Expr *const *operands = x->operands.items;
    for (int side = 0; side < (x->op == OP_MULTIPLY ? 2 : x->op == OP_DIVIDE); side++)
        if (is_plain_factor(arena, stage, operands[!side]))
            return is_scaled_sum(arena, stage, operands[side]);
    return x->op == OP_NEGATE && is_scaled_sum(arena, stage, operands[0]);
}

/* Whether each store is `t += scale * sum(...)`, or the same with `-=`. */
static bool only_adds_sums(Arena *arena, const Stage *stage) {
    FOR_EACH (store, stage->stores) {
        const Expr *value = store->value;
        int side = exprs_find(value->operands, store->target);
        bool adds = (value->op == OP_ADD && side >= 0) || (value->op == OP_SUBTRACT && side == 0);
        if (!adds || !is_scaled_sum(arena, stage, value->operands.items[!side]) || !expr_is(store->guard, true) ||
            store->reducer != OP_NONE)
            return false;
        FOR_EACH (subscript, store->target->operands)
            if ((*subscript)->has_load)
                return false;
    }
    return true;
}

/* Takes `index` to be the stage's own along the axis, and notes what follows for the tensors that the loop writes. */
static bool assign_index(const Recurrence *recurrence, FreeAxis *axis, int position, const Expr *index) {
    const Stage *stage = recurrence->kernel->stages.items[position];
    bool is_reduced = exprs_find(stage->reduced, index) >= 0;
    if (is_reduced ? !only_adds_sums(recurrence->builder->arena, stage) : exprs_find(stage->axes, index) < 0)
        return false;
    axis->indices[position] = index;
    FOR_EACH (access, recurrence->accesses[position]) {
        const Tensor *tensor = (*access)->tensor;
        if (!map_get(&recurrence->written, tensor))
            continue;
        int place = exprs_find((*access)->operands, index);
        bool is_local = tensor->depth > recurrence->depth;
        if (is_reduced && stage_writes(stage, tensor) && !is_local)
            place = PLACE_SUMMED;
        else if (place < 0 && is_local && !stage_writes(stage, tensor))
            place = PLACE_REPEATED;
        if (place == PLACE_UNKNOWN || !agree_on_place(axis, tensor, place))
            return false;
    }
    return index->extent == axis->extent;
}

static const Expr *implied_index(const Recurrence *recurrence, const FreeAxis *axis, int position) {
    FOR_EACH (access, recurrence->accesses[position])
        if (place_along(axis, (*access)->tensor) >= 0)
            return (*access)->operands.items[place_along(axis, (*access)->tensor)];
    return NULL;
}

/* Follows an axis of one stage through all the others. Every task repeats a stage that it never reaches. */
static bool follow_index(const Recurrence *recurrence, int first, const Expr *index, FreeAxis *axis) {
    Arena *arena = recurrence->builder->arena;
    int count = recurrence->kernel->stages.count;
    *axis = (FreeAxis){index->extent, NEW_ARRAY(arena, const Expr *, count), {.arena = arena}, 0};
    if (!assign_index(recurrence, axis, first, index))
        return false;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int n = 0; n < count; n++) {
            const Expr *implied = axis->indices[n] ? NULL : implied_index(recurrence, axis, n);
            if (implied && !assign_index(recurrence, axis, n, implied))
                return false;
            has_grown |= implied != NULL;
        }
    }
    for (int n = 0; n < count; n++)
        FOR_EACH (access, recurrence->accesses[n])
            if (!axis->indices[n] && map_get(&recurrence->written, (*access)->tensor) &&
                (*access)->tensor->depth <= recurrence->depth)
                return false;
    return true;
}

static bool is_new_axis(const Recurrence *recurrence, const FreeAxis *axis) {
    FOR_EACH (other, recurrence->axes)
        for (int n = 0; n < recurrence->kernel->stages.count; n++)
            if (axis->indices[n] && axis->indices[n] == other->indices[n])
                return false;
    return true;
}

static bool is_made_of_symbols(const Expr *extent) {
    FOR_EACH (variable, extent->variables)
        if ((*variable)->slot < 0 || (*variable)->extent)
            return false;
    return !extent->has_load;
}

bool find_recurrence(Builder *builder, const Command *loop, int depth, Recurrence *recurrence) {
    Arena *arena = builder->arena;
    Kernel *kernel = NEW(arena, Kernel);
    *recurrence = (Recurrence){builder, depth, kernel, .written.arena = arena, .in_scratch.arena = arena};
    if (!collect_stages(arena, kernel, loop))
        return false;
    recurrence->accesses = NEW_ARRAY(arena, Exprs, kernel->stages.count);
    int widest = 0;
    for (int n = 0; n < kernel->stages.count; n++) {
        const Stage *stage = kernel->stages.items[n];
        recurrence->accesses[n] = stage_accesses(arena, stage);
        FOR_EACH (store, stage->stores)
            map_add(&recurrence->written, store->target->tensor);
        if (typical_points(stage->axes) > typical_points(kernel->stages.items[widest]->axes))
            widest = n;
    }
    const Stage *stage = kernel->stages.items[widest];
    Exprs order = sort_by_stride(arena, stage->axes, stage->stores.items[0].target);
    FOR_EACH (index, order) {
        FreeAxis axis;
        if (is_made_of_symbols((*index)->extent) && follow_index(recurrence, widest, *index, &axis) &&
            is_new_axis(recurrence, &axis))
            PUSH(arena, &recurrence->axes, axis);
    }
    return true;
}
