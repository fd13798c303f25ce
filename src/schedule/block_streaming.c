/* Schedules all but products for a block of threads. Neighbouring threads take neighbouring runs of memory, each
 * as long as one access can move. Threads share a reduction if it follows memory, or if there are too few results. */
#include "schedule/scheduler.h"

#include "cost/grid.h"
#include "cost/knobs.h"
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

/* The axes whose values can run in any order, and the others. */
static void list_axes(Scheduler *scheduler, Words *free, Words *ordered) {
    const Stage *stage = scheduler->schedule->stage;
    Exprs axes = axis_order(scheduler->arena, stage, NULL);
    FOR_EACH (axis, axes) {
        bool is_free = separates_points(stage, *axis) && !expr_uses_any((*axis)->extent, axes);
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

void schedule_block_streaming(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    const Target *target = scheduler->schedule->target;
    double busy = target->block_threads * (scheduler->threads > 1 ? BLOCKS_PER_UNIT * scheduler->threads : 1);
    bool follows_memory = reduces_along_memory(arena, stage);
    Words free = {0}, ordered = {0};
    list_axes(scheduler, &free, &ordered);
    Exprs reduced = is_rectangular(arena, stage) ? sort_by_stride(arena, stage->reduced, main_access(arena, stage))
                                                 : stage->reduced;
    scheduler->inner = loops_of(scheduler, reduced);

    /* A short reduction stays in nested loops, which need no division. */
    bool is_deep = all_trips(scheduler, scheduler->inner) > 16 * LEAST_STEPS;
    int64_t innermost_step = is_deep ? merge_last(scheduler, &scheduler->inner) : 0;
    int64_t innermost_axis = free.count ? merge_last(scheduler, &free) : 0;
    const char *axis = free.count ? free.items[free.count - 1] : NULL;
    const char *step = scheduler->inner.count ? scheduler->inner.items[scheduler->inner.count - 1] : NULL;
    int64_t sharers = threads_for_a_result(scheduler, follows_memory, all_trips(scheduler, free), busy);

    Words threads = {0}, last = {0};
    if (axis && (sharers == 1 || !bounds_another(stage, loop_index(scheduler, axis)))) {
        int64_t count = power_of_two_from(trips_of(scheduler, axis), target->block_threads / sharers);
        int64_t run = step || ordered.count ? 1 : run_length(scheduler, axis, innermost_axis, target->block_threads);
        const char *bound = split_threads(scheduler, axis, count, run);
        if (sharers > 1 && !follows_memory) /* The innermost loop goes to neighbouring threads. */
            PUSH(arena, &last, bound);
        else
            PUSH(arena, &threads, bound);
    }
    if (sharers > 1)
        PUSH(arena, &scheduler->inner,
             split_threads(scheduler, step, sharers,
                           follows_memory ? run_length(scheduler, step, innermost_step, (double)sharers) : 1));
    scheduler->inner = words_join(arena, scheduler->inner, last);
    nest_loops(scheduler, words_join(arena, words_join(arena, free, threads), ordered));
    for (int n = 0; n < free.count && scheduler->threads > 1; n++) {
        if (loop_index(scheduler, free.items[n])->extent->has_load)
            break;
        take_step(scheduler, STEP_BIND, free.items[n], NULL, LEVEL_BLOCK);
    }
}
