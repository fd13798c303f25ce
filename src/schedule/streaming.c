/* Schedules a stage for a core if nothing in it is reused for long, so that the loops simply follow memory. */
#include "schedule/scheduler.h"

#include "cost/cycles.h"
#include "ir/product.h"

#include <math.h>

enum {
    ENOUGH_TASKS = 256, /* So many tasks keep 16 threads busy to within 6%. */
    UNROLLED_STEPS = 9, /* A reduction over 3 x 3 points, or fewer, is unrolled. */
};

static bool can_share(const Scheduler *scheduler, const char *loop) {
    const Stage *stage = scheduler->schedule->stage;
    const Expr *index = loop_index(scheduler, loop);
    return separates_points(stage, index) && !expr_uses_any(index->extent, stage->axes);
}

/* Binds the first few of `loops` and spreads the next, so that each thread gets one run of memory. */
static void distribute(Scheduler *scheduler, Words *loops) {
    if (scheduler->threads == 1 || !loops->count || !can_share(scheduler, loops->items[0]))
        return;
    double tasks = 1;
    for (int n = 0;; n++) {
        const char *loop = loops->items[n];
        tasks *= trips_of(scheduler, loop);
        bool is_enough = expr_is_constant(loop_index(scheduler, loop)->extent) &&
                         (tasks >= ENOUGH_TASKS || fmod(tasks, 4 * scheduler->threads) == 0);
        if (is_enough || scheduler->cycles / tasks < scheduler->schedule->target->costs.task_cycles ||
            n + 1 == loops->count || schedule_find(scheduler->schedule, loops->items[n + 1])->reach ||
            !can_share(scheduler, loops->items[n + 1])) {
            take_step(scheduler, STEP_SPREAD, loop, NULL, 1);
            return;
        }
        if (is_tiled(scheduler, loop)) { /* The loop just around a tile must stay serial, so add one of one trip. */
            words_insert(scheduler->arena, loops, n + 2, split_loop(scheduler, loop, "part", 1));
        }
        take_step(scheduler, STEP_BIND, loop, NULL, 0);
    }
}

/* Whether the innermost outer loop steps across vectors that the reduction then follows down many rows. */
static bool walks_columns(const Scheduler *scheduler, Words outer) {
    const Loop *last =
        outer.count && scheduler->vector ? schedule_find(scheduler->schedule, outer.items[outer.count - 1]) : NULL;
    return last && last->kind == LOOP_SERIAL && last->index == loop_index(scheduler, scheduler->vector) &&
           index_is_size(last->index->extent) && trips_of(scheduler, last->name) > 1 &&
           all_trips(scheduler, scheduler->inner) > 64 && is_rectangular(scheduler->arena, scheduler->schedule->stage);
}

/* Decoding a byte takes so many instructions that the core never runs far enough ahead to fetch the next rows itself.
 * One row times 4-bit weights read 5.4 GB/s without this and 8.7 with it, on an Ice Lake core that can read 12. */
static void prefetch_packed_rows(Scheduler *scheduler) {
    const Schedule *schedule = scheduler->schedule;
    const Expr *lanes = scheduler->vector ? loop_index(scheduler, scheduler->vector) : NULL;
    if (exprs_find(schedule->stage->reduced, lanes) < 0 || !scheduler->inner.count || !scheduler->asked->overlaps)
        return;
    for (int n = 0; n < schedule->operands.count; n++) {
        const Expr *load = schedule->operands.items[n];
        if (dtype_is_byte(load->dtype) && expr_uses(load, lanes) && expr_uses_any(load, schedule->stage->axes) &&
            typical_bytes(load->tensor) > (double)schedule->target->memories.items[0].bytes) {
            take_step(scheduler, STEP_PREFETCH, scheduler->inner.items[0], NULL, n);
            return;
        }
    }
}

void schedule_streaming(Scheduler *scheduler) {
    Words outer = scheduler->outer, blocks = {0};
    distribute(scheduler, &outer);
    if (scheduler->schedule->stage->reductions.count) {
        unroll_short_reduction(scheduler, KNOB(scheduler->schedule->stage->knobs, "window", UNROLLED_STEPS, 3, 1));
        double root = sqrt(all_trips(scheduler, scheduler->inner));
        /* Down a column, each step is on another page: a few rows at a time keep the prefetcher's streams alive. */
        bool is_by_rows =
            walks_columns(scheduler, outer) && knob_flag(scheduler->schedule->stage->knobs, "by_rows", true);
        blocks = block_reduction(scheduler, is_by_rows ? fmax(16, root / 2) : fmax(LONGEST_SUM, root));
        if (blocks.count && is_by_rows)
            PUSH(scheduler->arena, &blocks, outer.items[--outer.count]);
    }
    nest_loops(scheduler, words_join(scheduler->arena, outer, blocks));
    if (blocks.count)
        take_step(scheduler, STEP_ACCUMULATE, blocks.items[0], NULL, 0);
    else
        prefetch_packed_rows(scheduler);
}
