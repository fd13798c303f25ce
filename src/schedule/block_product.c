/* Schedules a product for a block of threads. The threads share slices of both operands, and each thread or warp keeps
 * its own totals throughout. For y[i, j] = sum(a[i, k] * b[k, j]) each block takes one trip of i and j, and runs
 *
 *     for k:  stage a and b;  for k_step:  in each thread:  the tile of i and j */
#include "schedule/scheduler.h"

#include <math.h>

/* Threads and slices come in powers of two. */
static int64_t size_within_limit(const Scheduler *scheduler, Dimension dimension, int64_t size) {
    return (int64_t)exp2(floor(log2(within_memory_limit(scheduler, dimension, (double)size))));
}

/* Neighbouring threads take two rows, and then the next column. Shared memory serves a wide read twice as fast if the
 * threads ask for the same address in pairs, and this way they do so for both operands. */
static Words bind_units(Scheduler *scheduler, const TileAdvice *advice, const ProductLoops *loops) {
    Words units = {0};
    const char *pair = NULL;
    for (Dimension side = DIMENSION_ROWS; side <= DIMENSION_COLUMNS; side++) {
        int64_t count =
            scheduler->asked->tiles[TILE_THREADS] ? size_within_limit(scheduler, side, advice->units[side]) : 1;
        const char *unit = split_loop(scheduler, loops->sides[side], advice->instruction ? "warp" : "thread", count);
        if (side == DIMENSION_ROWS && !advice->instruction && count > 2)
            pair = split_loop(scheduler, unit, "pair", 2);
        PUSH(scheduler->arena, &units, unit);
    }
    if (pair)
        PUSH(scheduler->arena, &units, pair);
    FOR_EACH (unit, units)
        take_step(scheduler, STEP_BIND, *unit, NULL, advice->instruction ? LEVEL_WARP : LEVEL_THREAD);
    return units;
}

void schedule_block_product(Scheduler *scheduler, const TileAdvice *advice) {
    Arena *arena = scheduler->arena;
    const TensorSteps *asked = scheduler->asked;
    ProductLoops loops = make_product_tile(scheduler, advice);
    const char *once =
        add_one_trip(scheduler, "once"); /* A serial loop around the whole reduction, to keep totals at. */
    Words units = bind_units(scheduler, advice, &loops);
    const char *depth = loops.sides[DIMENSION_DEPTH];
    int64_t slice = asked->tiles[TILE_MEMORY] ? size_within_limit(scheduler, DIMENSION_DEPTH, advice->slice) : 1;
    int64_t steps = most_trips(schedule_find(scheduler->schedule, depth));
    const char *step = split_loop(scheduler, depth, "step", slice < steps ? slice : steps);

    Words tasks = words_join(arena, words_join(arena, loops.batch, loops.outer), (Words){loops.sides, 2, 0});
    scheduler->inner = words_join(arena, loops.steps, (Words){(const char *[]){depth, step}, 2, 0});
    scheduler->unrolled = words_join(arena, loops.copies, loops.innermost);
    Words outer = words_join(arena, tasks, (Words){&once, 1, 0});
    /* Threads that share no slice have nothing to wait for, so each runs the whole reduction by itself. */
    if ((asked->keeps[ROLE_INPUT] && loops.staged[ROLE_INPUT].count) ||
        (asked->keeps[ROLE_WEIGHT] && loops.staged[ROLE_WEIGHT].count))
        scheduler->inner = words_join(arena, scheduler->inner, units);
    else
        outer = words_join(arena, outer, units);
    nest_loops(scheduler, outer);
    for (int n = 0; n < tasks.count && scheduler->threads > 1; n++)
        take_step(scheduler, STEP_BIND, tasks.items[n], NULL, LEVEL_BLOCK);

    keep_operands(scheduler, &loops, step);
    if (advice->instruction && !advice->holds_totals)
        keep_by_role(scheduler, ROLE_ACCUMULATOR, once, 0);
    if (asked->overlaps && steps > slice && schedule_find(scheduler->schedule, step)->staged.count)
        take_step(scheduler, STEP_DOUBLE_BUFFER, step, NULL, advice->buffers);
}
