/* Schedules a product for a core's vectors, which many rows reuse. A block of panels stays in the second cache while
 * all the rows pass over it. For y[i, j] = sum(a[i, k] * b[k, j]) the loops are
 *
 *     for j:  for k:  stage b;  for i:  for j_panel:  for k_step:  the tile of i and j
 *
 * and each thread runs them on a rectangle of i and j. */
#include "schedule/scheduler.h"

#include "cost/cutting.h"
#include "cost/cycles.h"
#include "cost/knobs.h"

#include <math.h>

enum {
    MOST_GROWTH = 8,     /* Of a run-time size over its typical value, within one part. */
    BLOCK_DEPTH = 384,   /* Steps in a block of the reduction: a tile's rows then fit the first cache. */
    STRIDED_DEPTH = 32,  /* The same if each step is on another page. A prefetcher follows so many streams. */
    BLOCK_ROWS = 48,     /* Rows that are packed or transposed together: whole cache lines, for any tile. */
    LIGHT_EPILOGUE = 12, /* Instructions. A longer epilogue is not repeated for each accumulator, but gets a loop. */
};

typedef struct {
    Scheduler *scheduler;
    double cache, element_bytes;
    bool packs_rows;
    int cold; /* The operand whose panels come from afar and are prefetched, or -1. */
    /* The loops, outermost first. Vector operands move with `batch`, and not with `rows`. */
    Words batch, tasks, runs, depth, rows;
    const char *columns;
} VectorProduct;

static VectorProduct classify(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    const TensorSteps *asked = scheduler->asked;
    Exprs loads = scheduler->schedule->operands;
    scheduler->tile.packs &= asked->keeps[ROLE_WEIGHT];
    VectorProduct product = {.scheduler = scheduler,
                             .element_bytes = dtype_bytes(stage->reductions.items[0].value->dtype)};
    product.cache = (double)scheduler->schedule->target->memories.items[1].bytes;
    FOR_EACH (loop, scheduler->outer) {
        bool is_batch = false;
        FOR_EACH (load, loads)
            is_batch |=
                is_vector_operand(stage, &scheduler->tile, *load) && expr_uses(*load, loop_index(scheduler, *loop));
        if (is_tiled(scheduler, *loop))
            continue;
        if (is_batch)
            PUSH(arena, &product.batch, *loop);
        else
            PUSH(arena, &product.rows, *loop);
    }
    PUSH(arena, &product.rows, scheduler->row);
    const Expr *innermost = loop_index(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    product.packs_rows = asked->keeps[ROLE_INPUT] &&
                         knob_flag(stage->knobs, "packs_rows", packs_rows(arena, stage, &scheduler->tile, innermost));
    product.cold = -1;
    for (int n = 0; n < loads.count && !scheduler->tile.packs && asked->overlaps; n++)
        if (loads.items[n]->tensor->is_cold && is_vector_operand(stage, &scheduler->tile, loads.items[n]) &&
            knob_flag(stage->knobs, "prefetch", true))
            product.cold = n;
    return product;
}

/* The bytes in one row of one panel. */
static double panel_width_bytes(const VectorProduct *product) {
    const Tile *tile = &product->scheduler->tile;
    return tile->lanes * tile->vectors * product->element_bytes;
}

static double row_count(const VectorProduct *product) {
    return all_trips(product->scheduler, product->rows) * product->scheduler->tile.rows;
}

/* Threads. */

static Cutting choose_cutting(const VectorProduct *product, double fitting) {
    const Scheduler *scheduler = product->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    const Tile *tile = &scheduler->tile;
    const Costs *costs = &scheduler->schedule->target->costs;
    CuttingProblem problem = {.batches = all_trips(scheduler, product->batch),
                              .rows = row_count(product),
                              .fitting = fitting,
                              .panel_price =
                                  tile->packs || product->cold >= 0 ? costs->panel_pack_rows : costs->panel_read_rows,
                              .pass_price = (product->packs_rows ? costs->row_pack_columns : costs->row_read_columns) /
                                            (tile->lanes * tile->vectors)};
    FOR_EACH (load, scheduler->schedule->operands)
        if (tile->packs && is_vector_operand(stage, tile, *load) && stride_along(*load, tile->vector_axes.items[0]) > 1)
            problem.panel_price = costs->panel_gather_rows;
    FOR_EACH (loop, product->rows) {
        /* Rows that are stored along their own axis go in whole blocks, where that leaves enough of them. */
        int64_t block = BLOCK_ROWS / tile->rows;
        double trips = trips_of(scheduler, *loop);
        bool is_by_blocks = *loop == scheduler->row && scheduler->unit == *loop && trips >= 8.0 * (double)block;
        /* Rows are packed a vector at a time. */
        int64_t grain = is_by_blocks ? block : 1;
        while (*loop == scheduler->row && product->packs_rows && grain * tile->rows % tile->lanes)
            grain++;
        PUSH(scheduler->arena, &problem.sides, (ProductSide){*loop, trips, grain});
    }
    PUSH(scheduler->arena, &problem.sides, (ProductSide){scheduler->vector, trips_of(scheduler, scheduler->vector), 1});
    Cutting by_rows = best_cutting(&problem, false, scheduler->threads);
    Cutting by_panels = best_cutting(&problem, true, scheduler->threads);
    return knob_flag(stage->knobs, "parts_rows", by_rows.cost < by_panels.cost) ? by_rows : by_panels;
}

/* Tasks. */

/* The totals of a task's rows wait in scratch memory, which should stay small, and must have a bound. */
static void limit_rows(VectorProduct *product, double panels) {
    Scheduler *scheduler = product->scheduler;
    double bytes = product->depth.count ? row_count(product) * panels * panel_width_bytes(product) : 0;
    double parts = fmax(1, ceil(bytes / (4 * product->cache)));
    if (scheduler->asked->in_memory[DIMENSION_ROWS]) {
        double most = within_memory_limit(scheduler, DIMENSION_ROWS, all_trips(scheduler, product->rows) / parts);
        product->tasks = block_loops(scheduler, &product->rows, "part", most);
        return;
    }
    const char **loop = product->rows.items;
    FOR_EACH (row, product->rows)
        if (trips_of(scheduler, *loop) < parts && trips_of(scheduler, *row) > trips_of(scheduler, *loop))
            loop = row;
    if (parts == 1 && has_close_bound(loop_index(scheduler, *loop)->extent))
        return;
    /* Each part packs its panels again, so a run-time count of rows gets all the room that there is. */
    if (parts == 1)
        parts = fmax(1.0 / MOST_GROWTH, bytes / (4 * product->cache));
    /* Whole blocks of rows, where that leaves the parts about equal. */
    double each = trips_of(scheduler, *loop) / parts, block = floor((double)BLOCK_ROWS / scheduler->tile.rows);
    double unit = *loop == scheduler->row && each >= 4 * block ? block : 1;
    PUSH(scheduler->arena, &product->tasks, *loop);
    *loop = split_loop(scheduler, *loop, "part", (int64_t)(ceil(each / unit) * unit));
}

/* The bytes of one block of panels. A prefetched block shares the cache with the next block. If the rows stay cached
 * too, small blocks cost nothing, and leave less to wait for at the start. */
static double block_bytes(const VectorProduct *product) {
    const Scheduler *scheduler = product->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    if (product->cold < 0)
        return knob_scale(stage->knobs, "block", product->cache / 2);
    double rows = 0;
    FOR_EACH (load, scheduler->schedule->operands)
        if (is_row_operand(stage, &scheduler->tile, *load))
            rows += elements_touched(scheduler->arena, stage, *load) * product->element_bytes;
    bool are_rows_cached = rows / all_trips(scheduler, product->batch) <= product->cache * 0.65 && !product->packs_rows;
    return knob_scale(stage->knobs, "block", product->cache / (are_rows_cached ? 32 : 4));
}

static void make_tasks(VectorProduct *product) {
    Scheduler *scheduler = product->scheduler;
    double panels = trips_of(scheduler, scheduler->vector), width = panel_width_bytes(product);
    double fitting = fmax(1, floor(block_bytes(product) / (all_trips(scheduler, scheduler->inner) * width)));
    fitting =
        scheduler->asked->tiles[TILE_MEMORY] ? within_memory_limit(scheduler, DIMENSION_COLUMNS, fitting) : panels;
    Cutting cutting = scheduler->threads > 1 ? choose_cutting(product, fitting) : (Cutting){0};
    for (int n = 0; n < cutting.count; n++)
        take_step(scheduler, STEP_SPREAD, cutting.sides[n].loop, NULL, cutting.sides[n].grain);
    /* Blocks are even within the share of one of two threads. */
    if (cutting.sides[0].loop == scheduler->vector && !product->batch.count && panels > fitting)
        panels = ceil(panels / 2);
    int64_t block = even_block(panels, fitting);
    product->columns = split_loop(scheduler, scheduler->vector, "panel", block);
    limit_rows(product, (double)block);
    product->tasks = words_join(scheduler->arena, product->batch, product->tasks);
    PUSH(scheduler->arena, &product->tasks, scheduler->vector);
}

/* Totals and panels. */

/* Returns the loop over the tiles of a few dozen rows, which it makes the last of the rows. */
static const char *block_rows(VectorProduct *product) {
    Scheduler *scheduler = product->scheduler;
    const char *tiles = product->rows.items[product->rows.count - 1];
    const Loop *loop = schedule_find(scheduler->schedule, tiles);
    int64_t group = BLOCK_ROWS / scheduler->tile.rows;
    if (trips_of(scheduler, tiles) <= (double)group && is_bounded(scheduler, tiles))
        return tiles;
    while (loop->reach % (group * loop->step))
        group--;
    if (group * scheduler->tile.rows >= scheduler->tile.lanes)
        PUSH(scheduler->arena, &product->rows, tiles = split_loop(scheduler, tiles, "row", group));
    return tiles;
}

static bool is_epilogue_heavy(const Scheduler *scheduler) {
    double count = 0;
    FOR_EACH (store, scheduler->schedule->stage->stores)
        count += 1 + arithmetic_count(scheduler->arena, store->value);
    return count > LIGHT_EPILOGUE && scheduler->tile.rows * scheduler->tile.vectors > 2;
}

/* Totals wait in scratch memory until the reduction ends, and until there are enough along the contiguous axis to
 * store whole vectors. Returns the loop that they wait for, or NULL if they are stored straight from registers. */
static const char *place_totals(VectorProduct *product, const char *row_block) {
    Scheduler *scheduler = product->scheduler;
    const char *unit = scheduler->unit;
    if (product->depth.count)
        return product->depth.items[0];
    if (!scheduler->asked->keeps[ROLE_ACCUMULATOR])
        return NULL;
    if (unit == scheduler->row)
        return row_block;
    FOR_EACH (loop, product->rows)
        if (unit && loop_index(scheduler, *loop) == loop_index(scheduler, unit))
            return *loop;
    double bytes = row_count(product) * trips_of(scheduler, product->columns) * panel_width_bytes(product);
    double run = fmin(MAX_LANES, product->cache / bytes);
    if (unit && run >= scheduler->tile.lanes) {
        PUSH(scheduler->arena, &product->runs,
             split_loop(scheduler, unit, "run", even_block(trips_of(scheduler, unit), run)));
        return product->runs.items[0];
    }
    return knob_flag(scheduler->schedule->stage->knobs, "epilogue_loop", is_epilogue_heavy(scheduler))
               ? product->columns
               : NULL;
}

static void pack_operands(const VectorProduct *product, const char *row_block) {
    Scheduler *scheduler = product->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    Exprs loads = scheduler->schedule->operands;
    for (int n = 0; n < loads.count; n++) {
        if (scheduler->tile.packs && is_vector_operand(stage, &scheduler->tile, loads.items[n]))
            take_step(scheduler, STEP_COMPUTE, product->rows.items[0], NULL, n);
        if (product->packs_rows && is_row_operand(stage, &scheduler->tile, loads.items[n]))
            take_step(scheduler, STEP_COMPUTE, row_block, NULL, n);
    }
}

/* Whether the innermost step reads what a neighbouring row did. Unrolled, the compiler would hold all such values at
 * once, and spill the totals. */
static bool slides_along_rows(const Scheduler *scheduler) {
    const Expr *innermost = loop_index(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    Exprs loads = reduction_loads(scheduler->arena, scheduler->schedule->stage);
    FOR_EACH (load, loads)
        FOR_EACH (subscript, (*load)->operands)
            if (expr_uses(*subscript, innermost) && expr_uses_any(*subscript, scheduler->tile.row_axes))
                return true;
    return false;
}

/* Whether each step reads its vectors from another page. */
static bool strides_over_pages(const Scheduler *scheduler) {
    enum { PAGE_SHARE_BYTES = 1024 };
    const Expr *innermost = loop_index(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    FOR_EACH (load, scheduler->schedule->operands)
        if (!scheduler->tile.packs && is_vector_operand(scheduler->schedule->stage, &scheduler->tile, *load) &&
            stride_along(*load, innermost) * dtype_bytes((*load)->dtype) >= PAGE_SHARE_BYTES)
            return true;
    return false;
}

/* The steps of the reduction that a tile takes before its totals go to memory. */
static double block_depth(const VectorProduct *product) {
    const Scheduler *scheduler = product->scheduler;
    double steps = all_trips(scheduler, scheduler->inner);
    if (!scheduler->asked->tiles[TILE_MEMORY])
        return LONGEST_SUM;
    int64_t chosen =
        steps > 128 ? KNOB(scheduler->schedule->stage->knobs, "depth", 0, 128, 256, 512, 64, 1024, 2560, 192, 384, 32)
                    : 0;
    if (chosen)
        return (double)chosen;
    if (steps > 128 && strides_over_pages(scheduler))
        return STRIDED_DEPTH;
    return steps > (product->packs_rows ? 1.5 * BLOCK_DEPTH : 1.25 * LONGEST_SUM) ? BLOCK_DEPTH : steps;
}

/* Several steps in each trip share the counting and the moving of pointers. The code grows as many times, so by default
 * only a long product of plain loads takes them, where no step is left over. The tuner kept choosing 4 for ResNets,
 * which gained 1 to 5% on six products and networks on Ice Lake. */
static void unroll_long_reduction(Scheduler *scheduler) {
    enum { FEWEST_TRIPS = 16, USUAL_STEPS = 4, LEAST_CYCLES = 1 << 20 };
    const Stage *stage = scheduler->schedule->stage;
    const char *loop = scheduler->inner.items[scheduler->inner.count - 1];
    if (is_tiled(scheduler, loop) || trips_of(scheduler, loop) < FEWEST_TRIPS)
        return;
    const Expr *extent = loop_index(scheduler, loop)->extent;
    bool pays = scheduler->cycles >= LEAST_CYCLES && stage->reductions.count == 1 &&
                arithmetic_count(scheduler->arena, stage->reductions.items[0].value) <= 1 && expr_is_constant(extent) &&
                extent->max % USUAL_STEPS == 0 && schedule_find(scheduler->schedule, loop)->reach % USUAL_STEPS == 0;
    int64_t steps = KNOB(stage->knobs, "steps", pays ? USUAL_STEPS : 1, 1, 2, 4);
    if (steps > 1)
        words_insert(scheduler->arena, &scheduler->unrolled, 0, unroll_loop(scheduler, loop, steps));
}

void schedule_vector_product(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    VectorProduct product = classify(scheduler);
    Knobs *knobs = scheduler->schedule->stage->knobs;
    double depth = within_memory_limit(scheduler, DIMENSION_DEPTH, block_depth(&product));
    product.depth = scheduler->asked->in_memory[DIMENSION_DEPTH]
                        ? block_loops(scheduler, &scheduler->inner, "step", depth)
                        : block_reduction(scheduler, depth);
    make_tasks(&product);
    bool transposes_rows = scheduler->unit == scheduler->row && !product.depth.count;
    const char *row_block = product.packs_rows || transposes_rows ? block_rows(&product) : NULL;
    const char *accumulating = place_totals(&product, row_block);
    /* An innermost loop of a few steps would spend most of its time on counting them. */
    if (scheduler->inner.count > 1 && knob_flag(knobs, "unrolls", !slides_along_rows(scheduler)))
        unroll_short_reduction(
            scheduler,
            (int64_t)fmin(UNROLLED_EXTENT, trips_of(scheduler, scheduler->inner.items[scheduler->inner.count - 1])));
    unroll_long_reduction(scheduler);

    if (!product.packs_rows && !row_block && !accumulating && knob_flag(knobs, "panels_first", false)) {
        words_insert(arena, &product.rows, 0, product.columns);
        product.columns = product.rows.items[--product.rows.count];
    }
    Words outer = words_join(arena, words_join(arena, product.tasks, product.runs),
                             words_join(arena, product.depth, product.rows));
    PUSH(arena, &outer, product.columns);
    nest_loops(scheduler, outer);
    for (int n = 0; n < product.batch.count && scheduler->threads > 1; n++)
        take_step(scheduler, STEP_BIND, product.tasks.items[n], NULL, 0);
    pack_operands(&product, row_block);
    if (product.cold >= 0)
        take_step(scheduler, STEP_PREFETCH, outer.items[product.tasks.count + product.runs.count], NULL, product.cold);
    if (accumulating)
        take_step(scheduler, STEP_ACCUMULATE, accumulating, NULL, 0);
}
