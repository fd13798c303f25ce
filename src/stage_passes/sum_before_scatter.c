/* Where a scatter over ragged ranges adds many points to one element, sums those first, which vectors can do. No
 * tensor could hold the sums, since the ranges come from data, so the stage both reduces and collides.
 *   before: for i, d, p < n[i]:  y[start[i] + p] += a[i, d] * b[p, d]
 *   after:  for i, p < n[i]:  y[start[i] + p] += sum(a[i, d] * b[p, d]) */
#include "stage_passes/passes.h"

#include "program/command.h"

static void sum_unused_axes(Builder *builder, Stage *stage) {
    Store *store = stage->stores.items;
    FOR_EACH (axis, stage->axes)
        if (!expr_uses(store->target, *axis) && !expr_uses(store->guard, *axis) && !bounds_another(stage, *axis) &&
            can_merge_inside(*axis))
            PUSH(builder->arena, &stage->reduced, *axis);
    if (!stage->reduced.count)
        return;
    stage->axes = exprs_without(builder->arena, stage->axes, stage->reduced);
    PUSH(builder->arena, &stage->reductions, reduction_new(builder, OP_ADD, store->value));
    store->value = stage->reductions.items[0].total;
}

void sum_before_scatter(Plan *plan) {
    Arena *arena = plan->builder->arena;
    CommandList commands =
        plan->target->offload && !is_grid(plan->target) ? (CommandList){0} : all_commands(arena, plan->program);
    FOR_EACH (command, commands) {
        Stage *stage = only_stage(*command);
        if (stage && stage->collides && stage->stores.items[0].reducer == OP_ADD &&
            stage->stores.items[0].value->dtype != DTYPE_BOOL && !is_rectangular(arena, stage))
            sum_unused_axes(plan->builder, stage);
    }
}
