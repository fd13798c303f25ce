#include "cost/grid.h"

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
    while (first > 0 && can_merge_inside(indices.items[first]))
        first--;
    return (Exprs){indices.items + first, indices.count - first, 0};
}

/* The rows or the columns, in the order of the result. */
static Exprs side_of(Arena *arena, const Stage *stage, const Expr *input, const Expr *weight, Dimension dimension) {
    Exprs axes = product_dimension(arena, stage, input, weight, dimension);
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

/* An operand that differs in every term leaves nothing to gain from sharing the others. */
static bool shares_every_operand(const Factors *factors, Exprs operands) {
    FOR_EACH (operand, operands) {
        int count = 0;
        for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
            count += expr_uses_any(*operand, factors->dimensions[dimension]);
        if (count == DIMENSION_COUNT)
            return false;
    }
    return true;
}

bool find_block_product(Arena *arena, const Stage *stage, Factors *factors) {
    *factors = (Factors){0};
    Product product = product_of(arena, stage);
    if (!product.is_contraction || !is_rectangular(arena, stage))
        return false;
    FOR_EACH (input, product.operands)
        FOR_EACH (weight, product.operands) {
            Factors pair = {.dimensions = {side_of(arena, stage, *input, *weight, DIMENSION_ROWS),
                                           side_of(arena, stage, *input, *weight, DIMENSION_COLUMNS),
                                           mergeable(sort_by_stride(arena, stage->reduced, *weight))}};
            Exprs depth = pair.dimensions[DIMENSION_DEPTH];
            if (shortest_side(&pair) < LEAST_SIDE || !expr_uses_any(*input, depth) || !expr_uses_any(*weight, depth) ||
                !shares_every_operand(&pair, product.operands))
                continue;
            /* Neighbouring threads take neighbouring columns, so those should be adjacent in the result. */
            bool is_upright = exprs_find(pair.dimensions[DIMENSION_COLUMNS], unit_axis(stage)) >= 0;
            if (area(&pair) > area(factors) || (area(&pair) == area(factors) && is_upright))
                *factors = pair;
        }
    return factors->dimensions[DIMENSION_DEPTH].count;
}
