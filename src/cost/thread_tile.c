#include "cost/thread_tile.h"

#include "cost/cycles.h"
#include "cost/knobs.h"
#include "cost/tile.h"
#include "ir/rewrite.h"

enum {
    LOAD_INSTRUCTIONS = 3, /* With its address. */
    MOST_TOTALS = 16,
    MOST_INSTRUCTIONS = 400, /* In one step of all the copies. */
    LEAST_LENGTH = 64,       /* Of an innermost axis, which then merges with no other. */
    LEAST_STEPS = 16,        /* For each of the busy threads, since fewer would not hide the wait for memory. */
};

/* For one step of a tile of so many copies along the axis. */
static double instructions_of_a_step(const Stage *stage, Exprs parts, const Expr *axis, int64_t copies) {
    double count = (double)(copies * stage->reductions.count);
    FOR_EACH (part, parts)
        if (expr_uses_any(*part, stage->reduced))
            count += ((*part)->op == OP_LOAD ? LOAD_INSTRUCTIONS : instruction_count(*part)) *
                     (double)(axis && expr_uses(*part, axis) ? copies : 1);
    return count;
}

ThreadTile choose_thread_tile(Arena *arena, const Stage *stage, double busy) {
    const double least_gain = 1.2;
    ThreadTile best = {.copies = 1};
    if (!stage->reductions.count || stage->collides)
        return best;
    Exprs terms = {0}, axes = axis_order(arena, stage, NULL), guards = reduction_guards(arena, stage);
    FOR_EACH (reduction, stage->reductions)
        PUSH(arena, &terms, reduction->value);
    Exprs parts = exprs_parts(arena, terms, false);
    double least = instructions_of_a_step(stage, parts, NULL, 1) / least_gain;
    double points = typical_points(stage_indices(arena, stage));
    FOR_EACH (axis, axes) {
        const Expr *extent = (*axis)->extent;
        bool is_short = expr_is_constant(extent) && extent->max <= UNROLLED_EXTENT;
        int64_t copies = is_short ? extent->max : UNROLLED_EXTENT;
        double step = instructions_of_a_step(stage, parts, *axis, copies);
        bool fits = copies > 1 && copies * stage->reductions.count <= MOST_TOTALS && step <= MOST_INSTRUCTIONS &&
                    (is_short || points / (double)copies >= LEAST_STEPS * busy);
        bool is_innermost = !is_short && axis == axes.items + axes.count - 1;
        if (!fits || (is_innermost && typical_value(extent) < LEAST_LENGTH) || exprs_use(guards, *axis) ||
            bounds_another(stage, *axis) || expr_uses_any(extent, axes) || extent->has_load ||
            step / (double)copies >= least)
            continue;
        least = step / (double)copies;
        best = (ThreadTile){*axis, copies, is_innermost};
    }
    return !best.axis || knob_flag(stage->knobs, "thread_tile", true) ? best : (ThreadTile){.copies = 1};
}
