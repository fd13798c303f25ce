#include "stage_passes/sweep/web.h"

#include "cost/cycles.h"
#include "cost/grid.h"
#include "ir/rewrite.h"
#include "stage_passes/stream/mask.h"
#include "stage_passes/sweep/members.h"

enum {
    /* The product's result has this many times the elements of each operand, and of each outlet. */
    LEAST_SAVING = 4,
    /* Of a product's depth, since each sweep computes it again, and of an outlet's results for one row. */
    MOST_VALUES = 256,
};

const Stage *product_behind(const Web *web, const Expr *x) {
    FOR_EACH (product, web->products)
        if (x == (*product)->stores.items[0].target)
            return *product;
    return NULL;
}

bool reads_a_product(const Web *web, const Expr *x) {
    LOCAL_ARENA(scratch, web->block->builder->arena);
    Exprs loads = {0};
    expr_collect_loads(scratch, x, &loads);
    FOR_EACH (load, loads)
        if (product_behind(web, *load))
            return true;
    return false;
}

Tensors tensors_behind(const Web *web, const Expr *x) {
    Arena *arena = web->block->builder->arena;
    Exprs loads = {0};
    Tensors tensors = {0};
    expr_collect_loads(arena, x, &loads);
    for (int n = 0; n < loads.count; n++) {
        const Stage *product = product_behind(web, loads.items[n]);
        if (product)
            expr_collect_loads(arena, product->reductions.items[0].value, &loads);
        else
            PUSH(arena, &tensors, loads.items[n]->tensor);
    }
    return tensors;
}

/* Reducing the members to products and outlets. */

static const Expr *defined_value(Builder *builder, const Expr *x, void *values) {
    (void)builder;
    const Expr *value = x->op == OP_LOAD ? map_get(values, x->tensor) : NULL;
    return value ? value : x;
}

static bool are_few(const Web *web, Exprs indices) {
    FOR_EACH (index, indices)
        if (!has_close_bound((*index)->extent) || (*index)->extent->min < 1)
            return false;
    FOR_EACH (side, web->sides)
        if (LEAST_SAVING * typical_points(indices) > typical_value((*side)->extent))
            return false;
    return typical_points(indices) <= MOST_VALUES;
}

/* Two sweeps may round a product differently, so neither may look for a value that the other found. */
static bool tests_equality(const Web *web, const Expr *x) {
    Exprs parts = expr_parts(web->block->builder->arena, x);
    FOR_EACH (part, parts)
        if (((*part)->op == OP_EQUAL || (*part)->op == OP_NOT_EQUAL) && !expr_is_constant((*part)->operands.items[1]) &&
            (*part)->operands.items[0] != (*part)->operands.items[1] && reads_a_product(web, *part))
            return true;
    return false;
}

static bool add_outlet(Web *web, int position, const Stage *stage) {
    Arena *arena = web->block->builder->arena;
    const Reduction *reduction = stage->reductions.items;
    if (!stage->reductions.count || stage->stores.items[0].value != reduction->total)
        return false;
    Outlet outlet = {position, reduction->reducer, reduction->value, .target = stage->stores.items[0].target};
    outlet.kept = exprs_without(arena, web->points, stage->reduced);
    outlet.extras = exprs_without(arena, stage->axes, web->points);
    PUSH(arena, &web->outlets, outlet);
    return exprs_without(arena, web->sides, stage->reduced).count == 1 &&
           !exprs_without(arena, stage->reduced, web->points).count && are_few(web, outlet.extras) &&
           !tests_equality(web, outlet.term);
}

/* `values` has what each large tensor so far stands for. */
static bool take_stage(Web *web, int position, Map *values) {
    Builder *builder = web->block->builder;
    Stage *stage = web->members[position];
    Store *store = stage->stores.items;
    const Expr **formula = stage->reductions.count ? &stage->reductions.items[0].value : &store->value;
    *formula = expr_rewrite(builder, *formula, defined_value, values);
    Exprs loads = {0};
    expr_collect_loads(builder->arena, *formula, &loads);
    FOR_EACH (load, loads)
        if (map_get(&web->elements, (*load)->tensor) && !product_behind(web, *load))
            return false;
    if (!map_get(&web->elements, store->target->tensor))
        return add_outlet(web, position, stage);
    if (map_get(values, store->target->tensor) || stage->axes.count != web->points.count)
        return false;
    map_put(values, store->target->tensor, stage->reductions.count ? store->target : store->value);
    if (!stage->reductions.count)
        return true;
    lift_mask(builder, stage);
    PUSH(builder->arena, &web->products, stage);
    return !reads_a_product(web, *formula) && are_few(web, stage->reduced);
}

/* A member's work may move to a later place, where what it uses must be as it was. */
static bool are_operands_steady(const Web *web) {
    Map used = {.arena = web->block->builder->arena};
    for (int n = web->first; n <= web->last; n++) {
        Effects effects = web->block->effects[n];
        FOR_EACH (tensor, effects.writes)
            if (map_get(&used, *tensor))
                return false;
        Tensors tensors = web->members[n] ? effects_tensors(used.arena, effects) : (Tensors){0};
        FOR_EACH (tensor, tensors)
            map_add(&used, *tensor);
    }
    return true;
}

static const Expr *longest(Exprs indices) {
    const Expr *found = indices.items[0];
    FOR_EACH (index, indices)
        found = typical_value((*index)->extent) >= typical_value(found->extent) ? *index : found;
    return found;
}

bool find_web(const Block *block, int position, Web *web) {
    Builder *builder = block->builder;
    const Stage *product = stage_at(block, position);
    Factors factors;
    if (!product || !find_block_product(builder->arena, product, &factors))
        return false;
    *web = (Web){block, axes_for(builder, extents_of(builder->arena, product->axes)), .elements.arena = builder->arena,
                 .first = position};
    for (Dimension side = DIMENSION_ROWS; side <= DIMENSION_COLUMNS; side++)
        PUSH(builder->arena, &web->sides,
             web->points.items[exprs_find(product->axes, longest(factors.dimensions[side]))]);
    FOR_EACH (point, web->points)
        if ((*point)->extent->min < 1 || (*point)->extent->has_load)
            return false;
    if (!are_few(web, product->reduced) || !find_members(web, product) || !are_operands_steady(web))
        return false;
    Map values = {.arena = builder->arena};
    for (int n = web->first; n <= web->last; n++)
        if (web->members[n] && !take_stage(web, n, &values))
            return false;
    return web->outlets.count;
}
