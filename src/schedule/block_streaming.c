/* Schedules all but products for a block of threads. Neighbouring threads take neighbouring runs of memory, each
 * as long as one access can move. Threads share a reduction if it follows memory, or if there are too few results. */
#include "schedule/scheduler.h"

#include "cost/grid.h"
#include "cost/knobs.h"
#include "cost/thread_tile.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <math.h>

enum {
    RUN_BYTES = 16,
    LEAST_STEPS = 4, /* For each thread that shares a reduction. */
    BLOCKS_PER_UNIT = 2,
};

static int64_t power_of_two_from(double least, int64_t most) {
    int64_t power = 1;
    while (power < most && (double)power < least)
        power *= 2;
    return power;
}

/* Merges the last loop with as many before it as can be. Returns the length of the run of memory that it starts with:
 * the innermost extent, or 0 if that is no constant. */
static int64_t merge_last(Scheduler *scheduler, Words *loops) {
    const Stage *stage = scheduler->schedule->stage;
    const Expr *extent = loop_index(scheduler, loops->items[loops->count - 1])->extent;
    for (; loops->count > 1 && !stage->collides; loops->count--) {
        const char *outer = loops->items[loops->count - 2], *inner = loops->items[loops->count - 1];
        if (!can_merge_inside(loop_index(scheduler, inner)) || bounds_another(stage, loop_index(scheduler, inner)) ||
            bounds_another(stage, loop_index(scheduler, outer)))
            break;
        take_step(scheduler, STEP_MERGE, outer, inner, 0);
    }
    return expr_is_constant(extent) ? extent->max : 0;
}

/* How many adjacent values of the loop a thread takes, if `threads` are to have work. */
static int64_t run_length(const Scheduler *scheduler, const char *loop, int64_t innermost, double threads) {
    const Stage *stage = scheduler->schedule->stage;
    const Expr *index = loop_index(scheduler, loop), *main = main_access(scheduler->arena, stage);
    int64_t run = RUN_BYTES / dtype_bytes(main->dtype);
    run = run < LONGEST_RUN ? run : LONGEST_RUN;
    if (bounds_another(stage, index) || !has_layout(main->tensor) || trips_of(scheduler, loop) < (double)run * threads)
        return 1;
    const Expr *address = address_of(scheduler->schedule->builder, main);
    bool is_adjacent =
        index_is_linear_in(address, index) ? index_coefficient(address, index) == 1 : innermost && innermost % run == 0;
    return is_adjacent && knob_flag(stage->knobs, "runs", true) ? run : 1;
}

/* Splits off a thread's run, and then the threads. Returns the threads' loop. */
static const char *split_threads(Scheduler *scheduler, const char *loop, int64_t threads, int64_t run) {
    if (run > 1)
        PUSH(scheduler->arena, &scheduler->unrolled, unroll_loop(scheduler, loop, run));
    const char *bound = split_loop(scheduler, loop, "thread", threads);
    take_step(scheduler, STEP_BIND, bound, NULL, LEVEL_THREAD);
    return bound;
}

/* The axes whose values can run in any order, and the others. A ragged axis counts as one of the first only in a
 * reduction, since otherwise a neighbouring axis is better for the threads. */
static void list_axes(Scheduler *scheduler, const Expr *apart, Words *free, Words *ordered) {
    const Stage *stage = scheduler->schedule->stage;
    Exprs axes = axis_order(scheduler->arena, stage, NULL);
    FOR_EACH (axis, axes) {
        bool is_last_of_sum = stage->reductions.count && !ordered->count && axis == axes.items + axes.count - 1;
        bool is_free = separates_points(stage, *axis) && (is_last_of_sum || !expr_uses_any((*axis)->extent, axes));
        if (*axis != apart)
            PUSH(scheduler->arena, is_free ? free : ordered, loop_of(scheduler, *axis));
    }
}

/* The threads that share each result. `busy` threads would fill the blocks that the stage runs on. */
static int64_t threads_for_a_result(const Scheduler *scheduler, bool follows_memory, double results, double busy) {
    const Schedule *schedule = scheduler->schedule;
    const Target *target = schedule->target;
    int64_t most = target->block_threads, warp = target->levels.items[LEVEL_THREAD].count;
    if (!scheduler->inner.count)
        return 1;
    double depth = trips_of(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    if (follows_memory)
        most = power_of_two_from(fmax((double)warp, busy / results), most);
    else
        most = power_of_two_from(busy / results, most / power_of_two_from(results, warp));
    return power_of_two_from(knob_scale(schedule->stage->knobs, "sharers", depth / LEAST_STEPS / 2), most);
}

/* Rows that differ in length can be shared only one at a time, which does not pay for short ones. */
static bool has_short_ragged_rows(const Scheduler *scheduler, const char *axis) {
    return axis && bounds_another(scheduler->schedule->stage, loop_index(scheduler, axis)) &&
           all_trips(scheduler, scheduler->inner) <= 16 * LEAST_STEPS;
}

/* If the last axis leaves threads idle, and could not merge with the one before, they take some of that one. */
static void fill_block(Scheduler *scheduler, Words free, int64_t spare, Words *threads) {
    const Stage *stage = scheduler->schedule->stage;
    const char *outer = free.count > 1 ? free.items[free.count - 2] : NULL;
    if (outer && spare > 1 && !stage->collides &&
        !expr_uses_any(loop_index(scheduler, free.items[free.count - 1])->extent, stage->axes))
        words_insert(scheduler->arena, threads, 0,
                     split_threads(scheduler, outer, power_of_two_from(trips_of(scheduler, outer), spare), 1));
}

static void bind_blocks(Scheduler *scheduler, Words free) {
    for (int n = 0; n < free.count && scheduler->threads > 1; n++) {
        const Expr *extent = loop_index(scheduler, free.items[n])->extent;
        if (extent->has_load || expr_uses_any(extent, scheduler->schedule->stage->axes))
            break;
        take_step(scheduler, STEP_BIND, free.items[n], NULL, LEVEL_BLOCK);
    }
}

void schedule_block_streaming(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    const Target *target = scheduler->schedule->target;
    double busy = target->block_threads * (scheduler->threads > 1 ? BLOCKS_PER_UNIT * scheduler->threads : 1);
    bool follows_memory = reduces_along_memory(arena, stage);
    ThreadTile tile = choose_thread_tile(arena, stage, busy);
    Words free = {0}, ordered = {0}, threads = {0}, last = {0};
    list_axes(scheduler, tile.is_innermost ? NULL : tile.axis, &free, &ordered);
    const char *apart = tile.axis && !tile.is_innermost ? loop_of(scheduler, tile.axis) : NULL;
    Exprs reduced = is_rectangular(arena, stage) ? sort_by_stride(arena, stage->reduced, main_access(arena, stage))
                                                 : stage->reduced;
    scheduler->inner = loops_of(scheduler, reduced);
    double results = typical_points(stage->axes) / (double)tile.copies;

    /* A short reduction stays in nested loops, which need no division. */
    bool is_deep = all_trips(scheduler, scheduler->inner) > 16 * LEAST_STEPS;
    int64_t innermost_step = is_deep ? merge_last(scheduler, &scheduler->inner) : 0;
    int64_t innermost_axis = free.count && !tile.is_innermost ? merge_last(scheduler, &free) : 0;
    const char *axis = free.count ? free.items[free.count - 1] : NULL;
    const char *step = scheduler->inner.count ? scheduler->inner.items[scheduler->inner.count - 1] : NULL;
    int64_t sharers =
        has_short_ragged_rows(scheduler, axis) ? 1 : threads_for_a_result(scheduler, follows_memory, results, busy);

    if (axis && (sharers == 1 || !bounds_another(stage, loop_index(scheduler, axis)))) {
        int64_t run = step || ordered.count ? 1 : run_length(scheduler, axis, innermost_axis, target->block_threads);
        int64_t own = tile.is_innermost ? tile.copies : 1;
        int64_t count = power_of_two_from(trips_of(scheduler, axis) / (double)own, target->block_threads / sharers);
        const char *bound = split_threads(scheduler, axis, count, run * own);
        /* The innermost loop goes to neighbouring threads. */
        Words *place = sharers > 1 && !follows_memory ? &last : &threads;
        PUSH(arena, place, bound);
        if (sharers == 1)
            fill_block(scheduler, free, target->block_threads / count, &threads);
    }
    if (apart) {
        words_insert(arena, &threads, 0, split_threads(scheduler, apart, 1, tile.copies));
        PUSH(arena, &free, apart);
    }
    if (sharers > 1)
        PUSH(arena, &scheduler->inner,
             split_threads(scheduler, step, sharers,
                           follows_memory ? run_length(scheduler, step, innermost_step, (double)sharers) : 1));
    scheduler->inner = words_join(arena, scheduler->inner, last);
    nest_loops(scheduler, words_join(arena, words_join(arena, free, threads), ordered));
    bind_blocks(scheduler, free);
}
