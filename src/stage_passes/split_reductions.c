/* Cuts a long reduction with few results into parts for the threads, or a few for each unit of a grid. The parts are
 * fixed, so results repeat, and on the CPU they are the same with any number of threads.
 *   before: y[j] = sum(x[i, j] for i < 1000)
 *   after:  t[p, j] = sum(x[500 * p + i, j] for i < 500);  y[j] = sum(t[p, j]) */
#include "stage_passes/passes.h"

#include "cost/cycles.h"
#include "cost/grid.h"
#include "cost/knobs.h"
#include "ir/index.h"
#include "program/command.h"

#include <math.h>

/* Whether a subscript moves with both an axis and a reduced index, as a convolution's does. */
static bool slides(Arena *arena, const Stage *stage) {
    Exprs loads = reduction_loads(arena, stage);
    FOR_EACH (load, loads)
        FOR_EACH (subscript, (*load)->operands)
            if (expr_uses_any(*subscript, stage->axes) && expr_uses_any(*subscript, stage->reduced))
                return true;
    return false;
}

/* Whether an axis parts the main access into runs that are long for two threads, and whole cache lines for many. */
static bool has_runs(const Stage *stage, const Expr *main, int threads) {
    enum { LONG_RUN = 256, SHORT_RUN = 32 };
    FOR_EACH (axis, stage->axes) {
        double extent = typical_value((*axis)->extent), span = extent * stride_along(main, *axis);
        if (extent >= fmax(8, threads) && span / 2 >= LONG_RUN && span / threads >= SHORT_RUN)
            return true;
    }
    return false;
}

/* The reduced index to cut, or NULL if threads do better to share out the results. */
static const Expr *index_to_cut(const Plan *plan, Stage *stage, int64_t *parts) {
    /* Adding up the parts must be a small share of the work, and each thread's results should stay in its cache. A
     * product's steps are quick, so its parts must be deeper. */
    enum { LEAST_DEPTH = 256, STEPS_OF_SUM = 32, STEPS_OF_PRODUCT = 256, MANY_RESULTS = 4096, MOST_RESULTS = 16384 };
    Arena *arena = plan->builder->arena;
    const Target *target = plan->target;
    double results = typical_points(stage->axes), depth = typical_points(stage->reduced);
    double cycles = results * depth / vector_lanes(target, DTYPE_F32);
    if (!stage->reductions.count || depth < LEAST_DEPTH || !is_rectangular(arena, stage) ||
        !is_worth_threads(target, cycles))
        return NULL;
    bool contracts = is_contraction(arena, stage);
    int threads = threads_worth(target, cycles + streaming_cycles(target, stage_bytes(arena, stage)));
    for (*parts = threads; *parts > 2 && depth / (double)*parts < (contracts ? STEPS_OF_PRODUCT : STEPS_OF_SUM);)
        *parts /= 2;
    /* Threads that share out a convolution's weight gradient each read slivers of every image. */
    bool is_by_images = contracts && depth / threads >= 2 * STEPS_OF_PRODUCT && slides(arena, stage);
    /* Many results serve better than a few parts, and so does a side that has a panel for every thread. */
    bool is_wide = *parts < threads;
    FOR_EACH (axis, stage->axes)
        is_wide |= typical_value((*axis)->extent) >= threads * MAX_LANES && !is_by_images;
    if (results > (is_by_images ? 4 : 1) * MOST_RESULTS || (contracts && is_wide && results >= MANY_RESULTS))
        return NULL;

    const Expr *main = main_access(arena, stage);
    Exprs order = sort_by_stride(arena, stage->reduced, main);
    while (order.count && typical_value(order.items[0]->extent) < fmax(2, (double)*parts / 2))
        order = (Exprs){order.items + 1, order.count - 1, 0};
    if (!order.count)
        return NULL;
    *parts = (int64_t)fmin((double)*parts, typical_value(order.items[0]->extent));
    /* Runs serve as well as parts, unless each thread would then read all of a contraction's other, deep operand. */
    bool is_deep = is_by_images || (contracts && depth >= 4 * results);
    Knobs *knobs = knobs_at(plan->program->advisor, arena, "partial", &stage, 1);
    return knob_flag(knobs, "cuts", is_deep || !has_runs(stage, main, contracts ? 2 : threads)) ? order.items[0] : NULL;
}

/* The reduced index with the most values, and a number of parts that divides it if one is near. */
static const Expr *index_to_cut_on_grid(const Plan *plan, const Stage *stage, int64_t *parts) {
    if (!stage->reductions.count || !is_rectangular(plan->builder->arena, stage))
        return NULL;
    const Expr *longest = NULL;
    FOR_EACH (index, stage->reduced)
        longest = !longest || typical_value((*index)->extent) > typical_value(longest->extent) ? *index : longest;
    if (!longest)
        return NULL;
    *parts = (int64_t)fmin(parts_for_grid(plan->builder, plan->target, stage), typical_value(longest->extent));
    if (*parts < 2)
        return NULL;
    int64_t extent = longest->extent->max, divisor = *parts;
    int64_t run = extent / *parts >= 4 * (int64_t)LONGEST_RUN ? greatest_common_divisor(extent, LONGEST_RUN) : 1;
    while (expr_is_constant(longest->extent) && extent % (divisor * run))
        divisor--;
    *parts = 3 * divisor > 2 * *parts ? divisor : *parts;
    return longest;
}

static Stage *cut(const Plan *plan, Stage *first, const Expr *index, int64_t count, int depth) {
    Builder *builder = plan->builder;
    Arena *arena = builder->arena;
    Stage *second = stage_copy(arena, first);
    const Expr *part = index_variable(builder, "part", index_constant(builder, count));
    const Expr *length = index_divide_up(builder, index->extent, count);
    if (is_grid(plan->target) && length->max >= 4 * (int64_t)LONGEST_RUN && length->max * count != index->extent->max)
        length = index_scale(builder, index_divide_up(builder, length, LONGEST_RUN), LONGEST_RUN); /* Aligns runs. */
    const Expr *start = index_multiply(builder, part, length);
    if (!is_grid(plan->target)) { /* Parts differ by one step at most, so that any run of them is a fair share. */
        start = index_divide(builder, index_multiply(builder, part, index->extent), count);
        const Expr *end = index_multiply(builder, index_offset(builder, part, 1), index->extent);
        length = index_min(builder, length, index_subtract(builder, index_divide(builder, end, count), start));
    }
    /* A grid's parts are alike, so that they form a rectangle, and a guard ends the last one. */
    const Expr *inner = index_variable(
        builder, index->name,
        is_grid(plan->target) ? length : index_min(builder, length, index_subtract(builder, index->extent, start)));
    Exprs order = sort_by_stride(arena, first->axes, first->stores.items[0].target);
    stage_replace(builder, first, index, index_add(builder, start, inner));
    first->reduced.items[exprs_find(first->reduced, index)] = inner;
    if (is_grid(plan->target))
        FOR_EACH (reduction, first->reductions)
            reduction->value =
                expr_select(builder, index_less(builder, index_add(builder, start, inner), index->extent),
                            reduction->value, expr_identity(builder, reduction->reducer, reduction->total->dtype));
    first->axes = exprs_join(arena, part->variables, order);
    first->stores.count = 0;
    second->reduced = exprs_copy(arena, part->variables);
    for (int n = 0; n < first->reductions.count; n++) {
        const Expr *total = first->reductions.items[n].total;
        Tensor *parts = tensor_new(builder, "parts", total->dtype, extents_of(arena, first->axes));
        parts->strides = row_major_strides(builder, parts->shape);
        parts->depth = depth;
        second->reductions.items[n].value = expr_load(builder, parts, first->axes.items);
        PUSH(arena, &first->stores,
             (Store){second->reductions.items[n].value, total, expr_bool(builder, true), OP_NONE});
    }
    return second;
}

/* Each returns the stage that adds up the parts, or NULL if it has cut nothing. */

static Stage *cut_for_grid(const Plan *plan, Stage *stage, int depth) {
    int64_t parts;
    const Expr *index = index_to_cut_on_grid(plan, stage, &parts);
    return index ? cut(plan, stage, index, parts, depth) : NULL;
}

/* The part becomes the kernel's shared loop. */
static Stage *cut_for_threads(const Plan *plan, Kernel *kernel, int depth) {
    Stage *stage = kernel->stages.items[0];
    int64_t parts;
    const Expr *index = index_to_cut(plan, stage, &parts);
    if (!index)
        return NULL;
    Stage *second = cut(plan, stage, index, parts, depth);
    PUSH(plan->builder->arena, &kernel->shared, stage->axes.items[0]);
    stage->axes = exprs_copy(plan->builder->arena, (Exprs){stage->axes.items + 1, stage->axes.count - 1, 0});
    return second;
}

static void split_block(const Plan *plan, Commands *block, int depth) {
    Arena *arena = plan->builder->arena;
    Commands commands = *block;
    *block = (Commands){0};
    FOR_EACH (command, commands) {
        split_block(plan, &command->body, depth + 1);
        PUSH(arena, block, *command);
        Stage *stage = only_stage(command);
        if (!stage)
            continue;
        Stage *second =
            is_grid(plan->target) ? cut_for_grid(plan, stage, depth) : cut_for_threads(plan, command->kernel, depth);
        if (second)
            PUSH(arena, block, launch_for(arena, second, command));
    }
}

void split_reductions(Plan *plan) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        split_block(plan, &plan->program->phases[phase], 0);
}
