#include "stage_passes/recurrence/tasks.h"

#include "cost/cycles.h"
#include "ir/index.h"

#include <math.h>

enum {
    LEAST_TERMS_OF_PART = 16, /* For each element of a partial sum that a task adds to. */
    MOST_PART_ELEMENTS = 1 << 20,
};

static double whole_length(const FreeAxis *axis) {
    return fmax(1, typical_value(axis->extent));
}

double tiles_along(const FreeAxis *axis) {
    return axis->tile ? ceil(whole_length(axis) / (double)axis->tile) : 1;
}

double count_tasks(const Recurrence *recurrence) {
    double tasks = 1;
    FOR_EACH (axis, recurrence->axes)
        tasks *= tiles_along(axis);
    return tasks;
}

double share_of_task(const Recurrence *recurrence, int position, const Expr *access) {
    double share = 1;
    FOR_EACH (axis, recurrence->axes)
        if (axis->indices[position] && (!access || expr_uses(access, axis->indices[position])))
            share /= tiles_along(axis);
    return share;
}

bool has_small_parts(const Recurrence *recurrence, int position) {
    const Stage *stage = recurrence->kernel->stages.items[position];
    double parts = 1;
    FOR_EACH (axis, recurrence->axes)
        parts *= exprs_find(stage->reduced, axis->indices[position]) >= 0 ? tiles_along(axis) : 1;
    Arena *arena = recurrence->builder->arena;
    double terms = typical_points(stage_indices(arena, stage)) *
                   typical_points(indices_around(arena, recurrence->kernel, position));
    FOR_EACH (store, stage->stores)
        if (parts > 1 &&
            parts * typical_elements(store->target->tensor) > fmin(MOST_PART_ELEMENTS, terms / LEAST_TERMS_OF_PART))
            return false;
    return true;
}

int64_t smaller_tile(const FreeAxis *axis) {
    int64_t half = ((axis->tile ? axis->tile : (int64_t)whole_length(axis)) + 1) / 2;
    if (half > 4 * (int64_t)MAX_LANES)
        return divide_up(half, MAX_LANES) * MAX_LANES;
    for (int64_t tile = half; expr_is_constant(axis->extent) && 3 * tile >= 2 * half; tile--)
        if (axis->extent->max % tile == 0)
            return tile;
    return half;
}

/* A run-time count may be any number, unless it is also the length of something that the loop walks through. */
static bool follows_a_shape(const Recurrence *recurrence, const Expr *symbol) {
    for (int n = 0; n < recurrence->kernel->stages.count; n++)
        FOR_EACH (access, recurrence->accesses[n])
            FOR_EACH (extent, (*access)->tensor->shape)
                if (expr_uses(*extent, symbol))
                    return true;
    return false;
}

bool has_foreseeable_trips(const Recurrence *recurrence) {
    FOR_EACH (loop, recurrence->kernel->loops)
        FOR_EACH (variable, loop->index->extent->variables)
            if (!(*variable)->extent && !has_close_bound(loop->index->extent) &&
                !follows_a_shape(recurrence, *variable))
                return false;
    return true;
}

Exprs shape_in_task(const Recurrence *recurrence, const Tensor *tensor) {
    Exprs shape = exprs_copy(recurrence->builder->arena, tensor->shape);
    FOR_EACH (axis, recurrence->axes)
        if (axis->tile && place_along(axis, tensor) >= 0)
            shape.items[place_along(axis, tensor)] = index_constant(recurrence->builder, axis->tile);
    return shape;
}
