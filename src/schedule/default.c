/* The default scheduler. The tile model chooses the register tile. A contraction then goes to contraction.c; in any
 * other stage nothing is reused for long, so the loops simply follow memory. */
#include "schedule/scheduler.h"

#include "cost/cycles.h"
#include "cost/grid.h"
#include "cost/knobs.h"
#include "schedule/script.h"

#include <math.h>

enum {
    ENOUGH_TASKS = 256, /* They keep 16 threads busy to within 6%. */
    UNROLLED_STEPS = 9, /* A window up to 3 x 3 is unrolled. */
};

/* The register tile. */

static const char *merge_all(Scheduler *scheduler, Exprs *axes) {
    if (!axes->count)
        return NULL;
    const char *merged = loop_of(scheduler, axes->items[0]);
    for (int n = 1; n < axes->count; n++)
        take_step(scheduler, STEP_MERGE, merged, loop_of(scheduler, axes->items[n]), 0);
    *axes = loop_index(scheduler, merged)->variables;
    return merged;
}

static void make_tile(Scheduler *scheduler) {
    Tile *tile = &scheduler->tile;
    const Expr *unit = unit_axis(scheduler->schedule->stage);
    bool is_row = exprs_find(tile->row_axes, unit) >= 0, is_vector = exprs_find(tile->vector_axes, unit) >= 0;
    scheduler->vector = merge_all(scheduler, &tile->vector_axes);
    scheduler->row = merge_all(scheduler, &tile->row_axes);
    scheduler->unit = is_row ? scheduler->row : is_vector ? NULL : loop_of(scheduler, unit);
    if (scheduler->row)
        PUSH(scheduler->arena, &scheduler->unrolled, unroll_loop(scheduler, scheduler->row, tile->rows));
    if (!scheduler->vector)
        return;
    const char *lane = split_loop(scheduler, scheduler->vector, "lane", tile->lanes);
    take_step(scheduler, STEP_VECTORIZE, lane, NULL, 0);
    if (tile->vectors > 1)
        PUSH(scheduler->arena, &scheduler->unrolled, unroll_loop(scheduler, scheduler->vector, tile->vectors));
    PUSH(scheduler->arena, &scheduler->unrolled, lane);
}

Exprs axis_order(Arena *arena, const Stage *stage, const Expr *vector_axis) {
    Exprs axes = stage->axes;
    if (stage->collides) {
        /* Threads need an axis that separates points outermost, and vectors need theirs innermost. */
        Exprs separate = {0};
        FOR_EACH (axis, axes)
            if (separates_points(stage, *axis) && !expr_uses_any((*axis)->extent, axes) && *axis != vector_axis)
                PUSH(arena, &separate, *axis);
        axes = exprs_join(arena, separate, exprs_without(arena, axes, separate));
    } else if (is_rectangular(arena, stage)) {
        const Expr *leader =
            product_of(arena, stage).is_contraction ? stage->stores.items[0].target : main_access(arena, stage);
        Exprs unused = {0};
        FOR_EACH (axis, axes)
            if (!expr_uses(leader, *axis))
                PUSH(arena, &unused, *axis);
        axes = exprs_join(arena, unused, sort_by_stride(arena, exprs_without(arena, axes, unused), leader));
    }
    return axes;
}

static void list_loops(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    Exprs axes = axis_order(arena, stage, scheduler->vector ? loop_index(scheduler, scheduler->vector) : NULL);
    Exprs reduced = reduction_order(arena, stage, &scheduler->tile);
    FOR_EACH (axis, axes)
        PUSH(arena, &scheduler->outer, loop_of(scheduler, *axis));
    FOR_EACH (index, reduced)
        PUSH(arena, &scheduler->inner, loop_of(scheduler, *index));
}

/* Threads. */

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
        if (is_tiled(scheduler, loop)) { /* What holds tiles must be serial, so a loop of one trip does that. */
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
           expr_is_constant(last->index->extent) && trips_of(scheduler, last->name) > 1 &&
           all_trips(scheduler, scheduler->inner) > 64 && is_rectangular(scheduler->arena, scheduler->schedule->stage);
}

static void schedule_streaming(Scheduler *scheduler) {
    Words outer = scheduler->outer, blocks = {0};
    distribute(scheduler, &outer);
    if (scheduler->schedule->stage->reductions.count) {
        unroll_window(scheduler, KNOB(scheduler->schedule->stage->knobs, "window", UNROLLED_STEPS, 3, 1));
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
}

/* The library's schedule for products serves every tensor instruction, and every grid. */
static Schedule *schedule_product(Builder *builder, const Target *target, const Stage *stage, int threads) {
    const Module *file = load_schedules(builder->context, NULL, "product");
    Schedule *schedule = run_schedules(&(ScheduleContext){builder, target, stage, .is_alone = threads > 1},
                                       (ScheduleFiles){&file, 1, 1});
    schedule->origin = NULL;
    return schedule;
}

static Schedule *schedule_for_grid(Builder *builder, const Target *target, const Stage *stage, int threads) {
    if (threads > 1 && find_block_product(builder->arena, stage, &(Factors){0}))
        return schedule_product(builder, target, stage, threads);
    Scheduler scheduler = {
        .schedule = schedule_new(builder, target, stage), .arena = builder->arena, .threads = threads};
    schedule_on_grid(&scheduler);
    schedule_check(scheduler.schedule);
    return scheduler.schedule;
}

Schedule *default_schedule(Builder *builder, const Target *target, const Stage *stage, int threads) {
    if (target->block_threads)
        return schedule_for_grid(builder, target, stage, threads);
    Scheduler scheduler = {.schedule = schedule_new(builder, target, stage), .arena = builder->arena};
    scheduler.tile = tile_to_schedule(builder, target, stage, (TileLimits){0});
    if (better_factors(builder, target, stage, NULL, &scheduler.tile).instruction)
        return schedule_product(builder, target, stage, threads);
    scheduler.cycles = scheduler.tile.cycles + streaming_cycles(target, stage_bytes(builder->arena, stage));
    bool is_worth = is_worth_threads(target, scheduler.cycles);
    bool is_doubtful = threads > 1 && is_worth_threads(target, 16 * scheduler.cycles) &&
                       !is_worth_threads(target, scheduler.cycles / 4);
    scheduler.threads = (is_doubtful ? knob_flag(stage->knobs, "threaded", is_worth) : is_worth) ? threads : 1;
    make_tile(&scheduler);
    list_loops(&scheduler);
    stage = scheduler.schedule->stage;
    bool has_columns = scheduler.vector && exprs_find(stage->axes, loop_index(&scheduler, scheduler.vector)) >= 0;
    if (has_columns && scheduler.row && is_rectangular(builder->arena, stage) &&
        (scheduler.tile.packs || product_of(builder->arena, stage).is_contraction))
        schedule_contraction(&scheduler);
    else
        schedule_streaming(&scheduler);
    schedule_check(scheduler.schedule);
    return scheduler.schedule;
}
