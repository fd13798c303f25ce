/* Estimates how widely and how finely a launch of a kernel is worth cutting. No result depends on these figures. */
#include "lower/sharing.h"

#include "base/os/host.h"
#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/rewrite.h"

#include <math.h>

/* The share of a kernel's time that more parts may add. */
static const double spare_share = 0.01;

/* A cut through the first spread index makes both sides read the operands that do not move with it, and a cut through
 * both makes two more rectangles. Staging takes about a cycle for each element. */
static double cycles_of_cut(const Schedule *schedule) {
    Arena *arena = schedule->builder->arena;
    const Memory *caches = schedule->target->memories.items;
    double cycles = 0;
    FOR_EACH (operand, schedule->operands) {
        if (!schedule->spread_count || expr_uses(*operand, schedule->spreads[0].index))
            continue;
        double blocks = 1;
        bool is_staged = false;
        FOR_EACH (loop, schedule->loops) {
            blocks *= loop->kind == LOOP_PARALLEL && expr_uses(*operand, loop->index) ? typical_trips(loop) : 1;
            FOR_EACH (staging, loop->staged)
                is_staged |= has_operand(arena, staging->value, *operand);
        }
        double bytes = elements_touched(arena, schedule->stage, *operand) * dtype_bytes((*operand)->dtype) / blocks;
        if (is_staged)
            cycles += points_used(arena, schedule->stage, *operand) / blocks;
        else
            cycles += bytes / caches[2 * bytes > (double)caches[1].bytes ? 2 : 1].bytes_per_cycle;
    }
    return cycles * schedule->spread_count;
}

/* The most tasks worth making of a launch whose work grows with its run-time sizes: one for each launch's cost. */
static const Expr *most_tasks(Builder *builder, const Kernel *kernel, double launches) {
    enum { PRECISION = 1024 };
    Exprs indices = exprs_join(builder->arena, kernel->shared,
                               stage_indices(builder->arena, kernel->stages.items[kernel->busiest]));
    const Expr *points = index_constant(builder, 1), *far = index_constant(builder, (int64_t)1 << 40);
    FOR_EACH (index, indices) {
        if (expr_is_constant((*index)->extent))
            continue;
        if (!index_is_size((*index)->extent) && !has_close_bound((*index)->extent))
            return far;
        if (index_is_size((*index)->extent))
            points = index_multiply(builder, points, (*index)->extent);
    }
    double each = PRECISION * fmax(1, typical_value(points)) / fmax(launches, 1e-3);
    if (expr_is_constant(points) || each < 1 || each > 0x1p50)
        return far;
    return index_divide(builder, index_scale(builder, index_min(builder, points, far), PRECISION), (int64_t)each);
}

Sharing choose_sharing(Builder *builder, const Target *target, const Kernel *kernel) {
    const Nest *nest = kernel->nest;
    double cycles = plain_cycles(target, kernel->operations, kernel->bytes);
    double parts = spare_share * cycles / (target->costs.part_cycles + cycles_of_cut(kernel->schedules.items[0]));
    Sharing sharing = {.tasks = nest->tasks, .blocks = 1, .width = MAX_THREADS, .parts = (int)fmin(parts, INT32_MAX)};
    if (nest->tasks->has_load) /* A part with no task does nothing. */
        sharing.tasks = index_constant(builder, (int64_t)fmin(fmax(1, typical_value(nest->tasks)), INT32_MAX));
    if (expr_is_constant(nest->blocks) && nest->blocks->max > 0 &&
        cycles > nest->blocks->max * (target->costs.part_cycles / spare_share))
        sharing.blocks = nest->blocks->max;
    /* Where sizes vary, the work may be far more than is typical. */
    bool varies = false;
    FOR_EACH (integer, kernel->integers)
        varies |= !(*integer)->extent;
    if (varies)
        sharing.tasks = index_min(builder, sharing.tasks, most_tasks(builder, kernel, cycles / target->launch_cycles));
    else
        sharing.width = (int)fmin(fmax(2, 2 * cycles / target->launch_cycles), MAX_THREADS);
    return sharing;
}
