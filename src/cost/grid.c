#include "cost/grid.h"

#include "cost/block_tile.h"
#include "cost/cycles.h"
#include "ir/rewrite.h"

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

bool find_grid_product(Arena *arena, const Stage *stage, Factors *factors) {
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

/* The most terms that one total takes in, so that their rounding errors stay near those of a CPU's blocks. The operands
 * of an instruction have few bits to lose. */
enum { LONGEST_CHAIN = 4096, LONGEST_CHAIN_IN_INSTRUCTION = 16384 };

static double parts_for_precision(const Stage *stage, double chain, double longest) {
    FOR_EACH (reduction, stage->reductions)
        if (reduction->reducer == OP_ADD && reduction->total->dtype == DTYPE_F32 && chain > 2 * longest)
            return ceil(chain / longest);
    return 1;
}

static double parts_for_product(Builder *builder, const Target *target, const Stage *stage, const Factors *factors) {
    enum { LEAST_DEPTH = 32 };
    double depth = typical_points(stage->reduced), best = 1, least = INFINITY;
    BlockTile whole = choose_block_tile(builder, target, stage, factors, true, 1);
    int64_t parts = (int64_t)parts_for_precision(
        stage, depth, whole.factors.instruction ? LONGEST_CHAIN_IN_INSTRUCTION : LONGEST_CHAIN);
    double bandwidth = target->threads * target->memories.items[1].bytes_per_cycle;
    for (; least == INFINITY || (depth >= LEAST_DEPTH * (double)parts && parts <= 2 * (int64_t)target->threads);
         parts += (parts + 1) / 2) {
        double cycles = choose_block_tile(builder, target, stage, factors, true, (double)parts).cycles;
        if (parts > 1)
            cycles +=
                target->launch_cycles + 2 * (double)parts * typical_points(stage->axes) * sizeof(float) / bandwidth;
        best = cycles < least ? (double)parts : best;
        least = fmin(least, cycles);
    }
    return best;
}

double parts_for_grid(Builder *builder, const Target *target, const Stage *stage) {
    enum { LEAST_STEPS = 16, LEAST_PARTS = 4 }; /* The first is for each thread in a part. */
    Factors factors;
    if (find_grid_product(builder->arena, stage, &factors))
        return parts_for_product(builder, target, stage, &factors);
    double warp = target->levels.items[LEVEL_THREAD].count, depth = typical_points(stage->reduced);
    bool follows_memory = reduces_along_memory(builder->arena, stage);
    double results = follows_memory ? 1 : warp, sharers = target->block_threads / results;
    double blocks = ceil(typical_points(stage->axes) / results);
    double parts = floor(fmin(2 * target->threads / blocks, depth / sharers / LEAST_STEPS));
    return fmax(parts < LEAST_PARTS ? 1 : parts,
                parts_for_precision(stage, follows_memory ? depth / warp : depth, LONGEST_CHAIN));
}
