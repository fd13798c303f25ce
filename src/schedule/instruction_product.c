/* Schedules a product for a core with a tensor instruction. The core works through blocks that fit the memory of each
 * role, which is a scratchpad or the second cache. For y[i, j] = sum(a[i, k] * b[k, j]) the loops are
 *
 *     for i:  for j:  for k:  stage a and b;  for i_block:  for j_block:  for k_step:  the tile of instructions */
#include "schedule/scheduler.h"

#include "cost/cycles.h"

#include <math.h>

/* The loops that step from block to block, and those within a block. */
typedef struct {
    Words outside[DIMENSION_COUNT], inside[DIMENSION_COUNT];
} Blocks;

/* The elements that one buffer can have. With DMA there are two buffers, so that one fills while the other is used. */
static double room_for(const Scheduler *scheduler, const TileAdvice *advice, Role role) {
    const Target *target = scheduler->schedule->target;
    int buffers = target->has_dma && scheduler->asked->overlaps ? 2 : 1;
    return floor((double)target_bytes_for(target, role) / (double)advice->bytes[role] / buffers);
}

/* A few threads part the longer side of the product. Many have a quarter of it each, and part the other side too. */
static void spread_sides(Scheduler *scheduler, const TileAdvice *advice, const ProductLoops *loops, Words rows) {
    enum { QUARTERS = 4, UNEVEN_TRIPS = 64, MANY_TRIPS = 256 };
    const char *columns = loops->sides[DIMENSION_COLUMNS], *longest_row = rows.items[0];
    FOR_EACH (loop, rows)
        if (trips_of(scheduler, *loop) > trips_of(scheduler, longest_row))
            longest_row = *loop;
    double height = all_trips(scheduler, rows) * (double)(advice->height * advice->shape[DIMENSION_ROWS]);
    double width = trips_of(scheduler, columns) * (double)(advice->width * advice->shape[DIMENSION_COLUMNS]);
    bool parts_rows = height > width && !loops->cold.count;
    const char *first = parts_rows ? longest_row : columns;
    int64_t trips = most_trips(schedule_find(scheduler->schedule, first));
    bool has_even_quarters = trips % QUARTERS == 0 || trips > UNEVEN_TRIPS;
    take_step(scheduler, STEP_SPREAD, first, NULL,
              has_even_quarters && trips <= MANY_TRIPS ? (trips + QUARTERS - 1) / QUARTERS : 1);
    take_step(scheduler, STEP_SPREAD, parts_rows ? columns : longest_row, NULL, 1);
}

static double most_trips_of(const Scheduler *scheduler, Words loops) {
    double trips = 1;
    FOR_EACH (loop, loops)
        trips *= (double)most_trips(schedule_find(scheduler->schedule, *loop));
    return trips;
}

static void cut_blocks(Scheduler *scheduler, Blocks *blocks, Dimension dimension, double most) {
    blocks->outside[dimension] =
        block_loops(scheduler, &blocks->inside[dimension], dimension == DIMENSION_DEPTH ? "step" : "block",
                    fmax(1, floor(within_memory_limit(scheduler, dimension, most))));
}

/* A block of totals is about square, and the blocks of both operands fit beside it. */
static void choose_blocks(Scheduler *scheduler, const TileAdvice *advice, const ProductLoops *loops, Blocks *blocks) {
    const Target *target = scheduler->schedule->target;
    double height = (double)(advice->height * advice->shape[DIMENSION_ROWS]);
    double width = (double)(advice->width * advice->shape[DIMENSION_COLUMNS]);
    double totals = room_for(scheduler, advice, ROLE_ACCUMULATOR), inputs = room_for(scheduler, advice, ROLE_INPUT);
    double side = floor(sqrt(totals)), unit_depth = (double)advice->shape[DIMENSION_DEPTH];

    /* Tuning records know the knob by this name. */
    double quarters = (double)KNOB(scheduler->schedule->stage->knobs, "on_each_core.depth", 4, 2, 1);
    cut_blocks(scheduler, blocks, DIMENSION_DEPTH, fmin(LONGEST_SUM, floor(inputs / side)) * quarters / 4 / unit_depth);
    double depth = most_trips_of(scheduler, blocks->inside[DIMENSION_DEPTH]) * unit_depth;

    /* In a cache, the weights leave room for what else passes through, and cold ones for the block that is prefetched.
     */
    double weights = room_for(scheduler, advice, ROLE_WEIGHT);
    if (!target->has_dma)
        weights /= loops->cold.count ? 8 : 2;
    double widest = side;
    if (target->has_dma) /* Transfers are dear, so the columns take the room that few rows leave. */
        widest = fmax(side, totals / (most_trips_of(scheduler, blocks->inside[DIMENSION_ROWS]) * height));
    cut_blocks(scheduler, blocks, DIMENSION_COLUMNS, fmin(widest, weights / depth) / width);
    if (!blocks->outside[DIMENSION_COLUMNS].count) { /* Buffers alternate along a loop, so even one block needs one. */
        const char **all = blocks->inside[DIMENSION_COLUMNS].items;
        PUSH(scheduler->arena, &blocks->outside[DIMENSION_COLUMNS], *all);
        *all = split_loop(scheduler, *all, "block", most_trips(schedule_find(scheduler->schedule, *all)));
    }

    double tallest = totals / (most_trips_of(scheduler, blocks->inside[DIMENSION_COLUMNS]) * width);
    if (loops->staged[ROLE_INPUT].count)
        tallest = fmin(tallest, inputs / depth);
    cut_blocks(scheduler, blocks, DIMENSION_ROWS, tallest / height);
}

/* A batch axis that leaves the input alone, as the rows of an image leave a filter, is more columns. Within a block it
 * saves transferring the input again. Removes such axes from the batch, and returns them. */
static Words take_further_columns(const Scheduler *scheduler, ProductLoops *loops) {
    Words batch = {0}, columns = {0};
    FOR_EACH (loop, loops->batch) {
        if (expr_uses(scheduler->schedule->factors.values[ROLE_INPUT], loop_index(scheduler, *loop)))
            PUSH(scheduler->arena, &batch, *loop);
        else
            PUSH(scheduler->arena, &columns, *loop);
    }
    loops->batch = batch;
    return columns;
}

void schedule_instruction_product(Scheduler *scheduler, const TileAdvice *advice) {
    Arena *arena = scheduler->arena;
    const Schedule *schedule = scheduler->schedule;
    const Target *target = schedule->target;
    double cycles = plain_cycles(target, stage_operations(arena, schedule->given), stage_bytes(arena, schedule->given));
    bool is_threaded = scheduler->threads > 1 && threads_worth(target, cycles) > 1;

    ProductLoops loops = make_product_tile(scheduler, advice);
    Words others[DIMENSION_COUNT] = {[DIMENSION_ROWS] = loops.outer, [DIMENSION_DEPTH] = loops.steps};
    if (target->has_dma)
        others[DIMENSION_COLUMNS] = take_further_columns(scheduler, &loops);
    Blocks blocks = {0};
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        blocks.inside[dimension] = words_join(arena, others[dimension], (Words){&loops.sides[dimension], 1, 0});
    if (is_threaded)
        spread_sides(scheduler, advice, &loops, blocks.inside[DIMENSION_ROWS]);
    choose_blocks(scheduler, advice, &loops, &blocks);

    Words outer = loops.batch;
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        outer = words_join(arena, outer, blocks.outside[dimension]);
    for (Dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++)
        scheduler->inner = words_join(arena, scheduler->inner, blocks.inside[dimension]);
    scheduler->unrolled = words_join(arena, loops.copies, loops.innermost);
    nest_loops(scheduler, outer);
    for (int n = 0; n < loops.batch.count && is_threaded; n++)
        take_step(scheduler, STEP_BIND, loops.batch.items[n], NULL, 0);

    /* Totals wait until the reduction ends. Then they leave a row of tiles at a time if that is contiguous in the
     * result, and otherwise a block at a time. */
    const char *rows = blocks.inside[DIMENSION_ROWS].items[0];
    const char *depth = blocks.outside[DIMENSION_DEPTH].count ? blocks.outside[DIMENSION_DEPTH].items[0] : NULL;
    const Expr *result = schedule->stage->stores.items[0].target,
               *column = loop_index(scheduler, loops.sides[DIMENSION_COLUMNS]);
    bool is_contiguous = stride_along(result, column) == 1 && !target->has_dma;
    const char *totals = depth ? depth : rows;
    if (!depth && is_contiguous)
        totals = blocks.inside[DIMENSION_COLUMNS].items[0];

    keep_operands(scheduler, &loops, rows);
    for (int n = 0; n < loops.cold.count && scheduler->asked->overlaps; n++)
        take_step(scheduler, STEP_PREFETCH, depth ? depth : rows, NULL, loops.cold.items[n]);
    keep_by_role(scheduler, ROLE_ACCUMULATOR, totals, 0);
    if (target->has_dma && scheduler->asked->overlaps && !is_threaded) {
        take_step(scheduler, STEP_DOUBLE_BUFFER, rows, NULL, 2);
        take_step(scheduler, STEP_DOUBLE_BUFFER, totals, NULL, 2);
    }
}
