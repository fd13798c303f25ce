#include "stage_passes/zero_points.h"

#include "cost/factors.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "program/product.h"

static bool stays_in_bounds(Builder *builder, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(builder->arena, x, &loads);
    FOR_EACH (load, loads)
        if (!expr_is(bounds_condition(builder, *load, (Exprs){0}), true))
            return false;
    return true;
}

static Stage *sums_of(Builder *builder, const Stage *stage, const Expr *factor) {
    Arena *arena = builder->arena;
    Exprs axes = exprs_without(arena, stage->axes, exprs_without(arena, stage->axes, factor->variables));
    Tensor *sums = tensor_new(builder, "sums", factor->dtype, extents_of(arena, axes));
    sums->strides = row_major_strides(builder, sums->shape);
    Reduction sum = reduction_new(builder, OP_ADD, factor);
    Stage *summing = stage_map(builder, axes, expr_load(builder, sums, axes.items), sum.total);
    summing->reduced = exprs_copy(arena, stage->reduced);
    PUSH(arena, &summing->reductions, sum);
    return summing;
}

Offsetting offset_factor(Builder *builder, const Stage *stage, int side) {
    const Expr *product = product_of(builder->arena, stage).only_term;
    if (!product || product->dtype != DTYPE_I32 || !have_fixed_extents(stage_indices(builder->arena, stage)))
        return (Offsetting){0};
    const Expr *factor = narrowed_value(builder, product->operands.items[side], DTYPE_I8);
    const Expr *other = product->operands.items[!side];
    if (!factor || !stays_in_bounds(builder, other))
        return (Offsetting){0};
    Exprs guards = reduction_guards(builder->arena, stage);
    FOR_EACH (guard, guards)
        factor = expr_select(builder, *guard, factor, expr_integer(builder, DTYPE_I8, 0));
    factor = expr_binary(builder, OP_XOR, expr_cast(builder, factor, DTYPE_U8), expr_integer(builder, DTYPE_U8, 128));

    Offsetting both = {sums_of(builder, stage, other), stage_copy(builder->arena, stage)};
    Reduction sum =
        reduction_new(builder, OP_ADD, expr_binary(builder, OP_MULTIPLY, expr_cast(builder, factor, DTYPE_I32), other));
    const Expr *excess =
        expr_binary(builder, OP_MULTIPLY, both.sums->stores.items[0].target, expr_integer(builder, DTYPE_I32, 128));
    stage_replace(builder, both.product, stage->reductions.items[0].total,
                  expr_binary(builder, OP_SUBTRACT, sum.total, excess));
    both.product->reductions.items[0] = sum;
    return both;
}
