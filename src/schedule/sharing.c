/* Estimates how widely and how finely a launch of a kernel is worth cutting. No result depends on these figures. */
#include "schedule/sharing.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "target/cost.h"
#include "target/host.h"

#include <math.h>

/* To take a part, enter the kernel, and get the prefetchers going. */
enum { PART_CYCLES = 200 };
/* The share of a kernel's time that more parts may add. */
static const double spare_share = 0.01;

/* A cut through the first spread index makes both sides read the operands that do not move with it. That is free only
 * for those that are read in place and stay in the cache. */
static double cycles_of_cut(const Schedule *schedule) {
    Arena *arena = schedule->builder->arena;
    const Target *target = schedule->target;
    double cycles = 0;
    FOR_EACH (operand, schedule->operands) {
        if (!schedule->spread_count || expr_uses(*operand, schedule->spreads[0].index))
            continue;
        double bytes = elements_touched(arena, schedule->stage, *operand) * dtype_bytes((*operand)->dtype);
        bool is_staged = false;
        FOR_EACH (loop, schedule->loops) {
            bytes /= loop->kind == LOOP_PARALLEL && expr_uses(*operand, loop->index) ? typical_trips(loop) : 1;
            FOR_EACH (staging, loop->staged)
                is_staged |= has_operand(arena, staging->value, *operand);
        }
        if (is_staged || 2 * bytes > (double)target->memories.items[1].bytes)
            cycles += bytes / target->memories.items[2].bytes_per_cycle;
    }
    return cycles;
}

Sharing choose_sharing(Builder *builder, const Target *target, const Kernel *kernel) {
    const Nest *nest = kernel->nest;
    double cycles = plain_cycles(target, kernel->operations, kernel->bytes);
    double parts = spare_share * cycles / (PART_CYCLES + cycles_of_cut(kernel->schedules.items[0]));
    Sharing sharing = {.tasks = nest->tasks, .blocks = 1, .width = MAX_THREADS, .parts = (int)fmin(parts, INT32_MAX)};
    if (nest->tasks->has_load) /* A part with no task does nothing. */
        sharing.tasks = index_constant(builder, (int64_t)fmin(fmax(1, typical_value(nest->tasks)), INT32_MAX));
    if (expr_is_constant(nest->blocks) && nest->blocks->max > 0 &&
        cycles > nest->blocks->max * (PART_CYCLES / spare_share))
        sharing.blocks = nest->blocks->max;
    /* Where sizes vary, the work may be far more than is typical. */
    bool varies = false;
    FOR_EACH (integer, kernel->integers)
        varies |= !(*integer)->extent;
    if (!varies)
        sharing.width = (int)fmin(fmax(2, 2 * cycles / target->launch_cycles), MAX_THREADS);
    return sharing;
}
