#include "plan/grid.h"

#include "ir/rewrite.h"
#include "target/cost.h"

#include <math.h>

enum { LEAST_SIDE = 8 }; /* Of a product's rows, columns and depth. */

bool reduces_along_memory(Arena *arena, const Stage *stage) {
    const Expr *main = main_access(arena, stage), *closest = NULL;
    Exprs indices = sort_by_stride(arena, stage_indices(arena, stage), main);
    FOR_EACH (index, indices)
        closest = expr_uses(main, *index) && typical_value((*index)->extent) >= LEAST_SIDE ? *index : closest;
    return closest && exprs_find(stage->reduced, closest) >= 0;
}

/* Products. */

/* As many of the last indices as can merge. */
static Exprs mergeable(Exprs indices) {
    int first = indices.count ? indices.count - 1 : 0;
    while (first > 0 && expr_is_constant(indices.items[first]->extent))
        first--;
    return (Exprs){indices.items + first, indices.count - first, 0};
}

static Exprs axes_of_one(Arena *arena, const Stage *stage, const Expr *user, const Expr *other) {
    Exprs axes = {0};
    FOR_EACH (axis, stage->axes)
        if (expr_uses(user, *axis) && !expr_uses(other, *axis))
            PUSH(arena, &axes, *axis);
    return mergeable(sort_by_stride(arena, axes, stage->stores.items[0].target));
}

static double shortest_side(const Factors *factors) {
    double side = INFINITY;
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        side = fmin(side, typical_points(factors->dimensions[dimension]));
    return side;
}

static double area(const Factors *factors) {
    return typical_points(factors->dimensions[DIMENSION_ROWS]) * typical_points(factors->dimensions[DIMENSION_COLUMNS]);
}

bool find_grid_product(Builder *builder, const Target *target, const Stage *stage, bool may_use_instruction,
                       Factors *factors) {
    Arena *arena = builder->arena;
    double cycles;
    *factors = may_use_instruction ? find_factors(builder, target, stage, NULL, &cycles) : (Factors){0};
    if (factors->instruction && shortest_side(factors) >= LEAST_SIDE)
        return true;
    *factors = (Factors){0};
    if (stage->collides || !is_rectangular(arena, stage))
        return false;
    Exprs loads = reduction_loads(arena, stage);
    FOR_EACH (input, loads)
        FOR_EACH (weight, loads) {
            Factors pair = {.dimensions = {axes_of_one(arena, stage, *input, *weight),
                                           axes_of_one(arena, stage, *weight, *input),
                                           mergeable(sort_by_stride(arena, stage->reduced, *weight))}};
            Exprs depth = pair.dimensions[DIMENSION_DEPTH];
            if (shortest_side(&pair) < LEAST_SIDE || !expr_uses_any(*input, depth) || !expr_uses_any(*weight, depth))
                continue;
            /* Neighbouring threads take neighbouring columns, so those should be adjacent in the result. */
            bool is_upright = exprs_find(pair.dimensions[DIMENSION_COLUMNS], unit_axis(stage)) >= 0;
            if (area(&pair) > area(factors) || (area(&pair) == area(factors) && is_upright))
                *factors = pair;
        }
    return factors->dimensions[DIMENSION_DEPTH].count;
}

/* Split reductions. */

double parts_for_grid(Builder *builder, const Target *target, const Stage *stage) {
    enum { PRODUCT_RESULTS = 64 * 64, LEAST_STEPS = 16 }; /* Of a block, and of each thread in a part. */
    Factors factors;
    double results = 1, sharers = target->block_threads;
    if (find_grid_product(builder, target, stage, true, &factors)) {
        results = PRODUCT_RESULTS;
        sharers = LEAST_STEPS;
    } else if (!reduces_along_memory(builder->arena, stage)) {
        results = target->levels.items[LEVEL_THREAD].count;
        sharers = target->levels.items[LEVEL_WARP].count;
    }
    double blocks = ceil(typical_points(stage->axes) / results);
    return floor(fmin(2 * target->threads / blocks, typical_points(stage->reduced) / sharers / LEAST_STEPS));
}
