/* Cuts a long reduction with few results into parts for the threads, or a few for each unit of a grid. The parts are
 * fixed, so results repeat, and on the CPU they are the same with any number of threads.
 *   before: y[j] = sum(x[i, j] for i < 1000)
 *   after:  t[p, j] = sum(x[500 * p + i, j] for i < 500);  y[j] = sum(t[p, j]) */
#include "stage_passes/passes.h"

#include "cost/grid.h"
#include "cost/reduction_cut.h"
#include "ir/index.h"
#include "ir/loop.h"
#include "program/command.h"

/* Memory is laid out before any loop runs, so an extent that moves with a counter takes its bound. If one has none, the
 * result is shorter than the axes. */
static Exprs room_for(Builder *builder, Exprs axes) {
    Exprs shape = {0};
    FOR_EACH (axis, axes) {
        const Expr *bound = fixed_bound(builder, (*axis)->extent);
        if (bound)
            PUSH(builder->arena, &shape, bound);
    }
    return shape;
}

/* Limits the cut index to one part, and returns the index that numbers the parts. */
static const Expr *narrow_to_part(Builder *builder, Stage *first, ReductionCut cut) {
    const Expr *index = cut.index;
    int64_t count = cut.parts;
    if (!count) {
        first->reduced = exprs_without(builder->arena, first->reduced, (Exprs){&index, 1, 1});
        return index;
    }
    const Expr *part = index_variable(builder, "part", index_constant(builder, count));
    const Expr *length = index_divide_up(builder, index->extent, count);
    if (cut.are_alike && length->max >= 4 * (int64_t)LONGEST_RUN && length->max * count != index->extent->max)
        length = index_scale(builder, index_divide_up(builder, length, LONGEST_RUN), LONGEST_RUN); /* Aligns runs. */
    const Expr *start = index_multiply(builder, part, length);
    if (!cut.are_alike) {
        start = index_divide(builder, index_multiply(builder, part, index->extent), count);
        const Expr *end = index_multiply(builder, index_offset(builder, part, 1), index->extent);
        length = index_min(builder, length, index_subtract(builder, index_divide(builder, end, count), start));
    }
    const Expr *inner = index_variable(
        builder, index->name,
        cut.are_alike ? length : index_min(builder, length, index_subtract(builder, index->extent, start)));
    stage_replace(builder, first, index, index_add(builder, start, inner));
    first->reduced.items[exprs_find(first->reduced, index)] = inner;
    if (cut.are_alike)
        FOR_EACH (reduction, first->reductions)
            reduction->value =
                expr_select(builder, index_less(builder, index_add(builder, start, inner), index->extent),
                            reduction->value, expr_identity(builder, reduction->reducer, reduction->total->dtype));
    return part;
}

/* Changes `first` to compute the partial results, and returns the stage that combines them. */
static Stage *cut_stage(const Plan *plan, Stage *first, ReductionCut cut, int depth) {
    Builder *builder = plan->builder;
    Arena *arena = builder->arena;
    Stage *second = stage_copy(arena, first);
    Exprs order = sort_by_stride(arena, first->axes, first->stores.items[0].target);
    const Expr *part = narrow_to_part(builder, first, cut);
    first->axes = exprs_join(arena, part->variables, order);
    first->stores.count = 0;
    second->reduced = exprs_copy(arena, part->variables);
    for (int n = 0; n < first->reductions.count; n++) {
        const Expr *total = first->reductions.items[n].total;
        Tensor *parts = tensor_new(builder, "parts", total->dtype, room_for(builder, first->axes));
        parts->strides = row_major_strides(builder, parts->shape);
        parts->depth = depth;
        second->reductions.items[n].value = expr_load(builder, parts, first->axes.items);
        second->reductions.items[n].is_real = NULL;
        PUSH(arena, &first->stores,
             (Store){second->reductions.items[n].value, total, expr_bool(builder, true), OP_NONE});
    }
    return second;
}

/* Makes the stage's first axis, which numbers the parts, the kernel's shared loop. */
static void share_parts(Arena *arena, Kernel *kernel) {
    Stage *stage = kernel->stages.items[0];
    PUSH(arena, &kernel->shared, stage->axes.items[0]);
    stage->axes = exprs_copy(arena, (Exprs){stage->axes.items + 1, stage->axes.count - 1, 0});
}

/* Adds the command, and any that combines its parts. */
static void add_split(const Plan *plan, Commands *block, Command command, int depth) {
    Arena *arena = plan->builder->arena;
    Stage *stage = only_stage(&command);
    PUSH(arena, block, command);
    ReductionCut cut =
        stage ? choose_reduction_cut(plan->builder, plan->target, stage, plan->program->advisor) : (ReductionCut){0};
    if (!cut.index || room_for(plan->builder, stage->axes).count < stage->axes.count)
        return;
    Command combining = launch_for(arena, cut_stage(plan, stage, cut, depth), &command);
    if (cut.parts)
        PUSH(arena, block, combining);
    else
        add_split(plan, block, combining, depth);
    if (!cut.are_alike)
        share_parts(arena, command.kernel);
}

static void split_block(const Plan *plan, Commands *block, int depth) {
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        split_block(plan, &command->body, depth + 1);
        add_split(plan, block, *command, depth);
    }
}

void split_reductions(Plan *plan) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        split_block(plan, &plan->program->phases[phase], 0);
}
