/* The default scheduler. It takes every step on tensors, chooses the innermost tile, and hands the stage to one of five
 * parts, by the machine and by whether the stage is a product. */
#include "schedule/scheduler.h"

#include "cost/cycles.h"
#include "cost/grid.h"

/* The same as library/schedules/product.ein. */
static const TensorSteps every_step = {
    .has_innermost = true, .tiles = {true, true, true, true}, .keeps = {true, true, true}, .overlaps = true};

/* A core's vectors. */

static void make_vector_tile(Scheduler *scheduler) {
    Tile *tile = &scheduler->tile;
    const Expr *unit = unit_axis(scheduler->schedule->stage);
    bool is_row = exprs_find(tile->row_axes, unit) >= 0, is_vector = exprs_find(tile->vector_axes, unit) >= 0;
    scheduler->vector = merge_indices(scheduler, tile->vector_axes);
    scheduler->row = merge_indices(scheduler, tile->row_axes);
    if (!is_vector)
        scheduler->unit = is_row ? scheduler->row : loop_of(scheduler, unit);
    if (scheduler->row) {
        tile->row_axes = loop_index(scheduler, scheduler->row)->variables;
        PUSH(scheduler->arena, &scheduler->unrolled, unroll_loop(scheduler, scheduler->row, tile->rows));
    }
    if (!scheduler->vector)
        return;
    tile->vector_axes = loop_index(scheduler, scheduler->vector)->variables;
    const char *lane = split_loop(scheduler, scheduler->vector, "lane", tile->lanes);
    take_step(scheduler, STEP_VECTORIZE, lane, NULL, 0);
    if (tile->vectors > 1)
        PUSH(scheduler->arena, &scheduler->unrolled, unroll_loop(scheduler, scheduler->vector, tile->vectors));
    PUSH(scheduler->arena, &scheduler->unrolled, lane);
}

/* Near the break-even, the tuner may decide otherwise. */
static bool wants_threads(const Scheduler *scheduler) {
    const Target *target = scheduler->schedule->target;
    bool is_worth = is_worth_threads(target, with_room_to_grow(scheduler->schedule->given, scheduler->cycles));
    bool is_doubtful =
        is_worth_threads(target, 16 * scheduler->cycles) && !is_worth_threads(target, scheduler->cycles / 4);
    return is_doubtful ? knob_flag(scheduler->schedule->given->knobs, "threaded", is_worth) : is_worth;
}

static void schedule_vectors(Scheduler *scheduler, bool is_product) {
    Arena *arena = scheduler->arena;
    const Schedule *schedule = scheduler->schedule;
    scheduler->cycles =
        scheduler->tile.cycles + streaming_cycles(schedule->target, stage_bytes(arena, schedule->given));
    if (scheduler->threads > 1 && !wants_threads(scheduler))
        scheduler->threads = 1;
    make_vector_tile(scheduler);
    const Expr *vector_index = scheduler->vector ? loop_index(scheduler, scheduler->vector) : NULL;
    scheduler->outer = loops_of(scheduler, axis_order(arena, schedule->stage, vector_index));
    scheduler->inner = loops_of(scheduler, reduction_order(arena, schedule->stage, &scheduler->tile));
    if (is_product && scheduler->vector && scheduler->row)
        schedule_vector_product(scheduler);
    else
        schedule_streaming(scheduler);
}

/* The two kinds of machine. Each returns false, and takes no step, if it may only schedule a product and has none. */

static bool schedule_for_cores(Scheduler *scheduler, bool only_products) {
    Schedule *schedule = scheduler->schedule;
    scheduler->tile =
        tile_to_schedule(schedule->builder, schedule->target, schedule->given, limits_of(scheduler->asked));
    Factors factors = wished_factors(schedule, scheduler->asked, &scheduler->tile);
    if (factors.instruction) {
        TileAdvice advice = advise_instruction(schedule, scheduler->asked, &factors);
        schedule_instruction_product(scheduler, &advice);
        return true;
    }
    bool is_product = reuses_vectors(scheduler->arena, schedule->given, &scheduler->tile);
    if (only_products && !is_product)
        return false;
    schedule_vectors(scheduler, is_product);
    return true;
}

static bool schedule_for_blocks(Scheduler *scheduler, bool only_products) {
    if (find_block_product(scheduler->arena, scheduler->schedule->given, &(Factors){0})) {
        TileAdvice advice = advise_tile(scheduler->schedule, scheduler->asked);
        schedule_block_product(scheduler, &advice);
        return true;
    }
    if (!only_products)
        schedule_block_streaming(scheduler);
    return !only_products;
}

static Schedule *run_scheduler(Schedule *schedule, int threads, const TensorSteps *asked, bool only_products) {
    Scheduler scheduler = {schedule, schedule->builder->arena, asked,
                           .threads = asked->tiles[TILE_CORES] ? threads : 1};
    bool is_done = schedule->target->block_threads ? schedule_for_blocks(&scheduler, only_products)
                                                   : schedule_for_cores(&scheduler, only_products);
    if (!is_done)
        return NULL;
    schedule_check(schedule);
    return schedule;
}

Schedule *default_schedule(Builder *builder, const Target *target, const Stage *stage, int threads) {
    return run_scheduler(schedule_new(builder, target, stage), threads, &every_step, false);
}

Schedule *schedule_product(Builder *builder, const Target *target, const Stage *stage, int threads,
                           const TensorSteps *steps) {
    return run_scheduler(schedule_new(builder, target, stage), threads, steps, true);
}
