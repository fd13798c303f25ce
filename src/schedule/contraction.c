/* Schedules a stage whose vectors are reused by many rows. A block of panels stays in the second cache while all the
 * rows pass over it. For y[i, j] = sum(a[i, k] * b[k, j]) the loops are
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
    BLOCK_DEPTH = 384,   /* Steps in a block of the reduction: a tile's rows then fit the first cache. */
    STRIDED_DEPTH = 32,  /* The same if each step is on another page: the streams that a prefetcher follows. */
    BLOCK_ROWS = 48,     /* Rows that are packed or transposed together: whole cache lines, for any tile. */
    FAR_STRIDE = 128,    /* Elements between steps, from which rows are packed. */
    LIGHT_EPILOGUE = 12, /* Instructions. A longer one is not repeated for each accumulator, but gets a loop. */
};

typedef struct {
    Scheduler *scheduler;
    double cache, element_bytes;
    bool packs_rows;
    int cold; /* The operand whose panels come from afar and are prefetched, or -1. */
    /* The loops, outermost first. Vector operands move with `batch`, and not with `rows`. */
    Words batch, tasks, runs, depth, rows;
    const char *columns;
} Contraction;

bool is_row_operand(const Stage *stage, const Tile *tile, const Expr *load) {
    return !expr_uses_any(load, tile->vector_axes) && expr_uses_any(load, tile->row_axes) &&
           expr_uses_any(load, stage->reduced);
}

bool packs_rows(Arena *arena, const Stage *stage, const Tile *tile, const Expr *innermost) {
    Exprs loads = reduction_loads(arena, stage);
    bool is_costly = false;
    FOR_EACH (load, loads)
        is_costly |= is_row_operand(stage, tile, *load) &&
                     (stride_along(*load, innermost) >= FAR_STRIDE || operand_around(arena, stage, *load) != *load);
    return is_costly && typical_points(tile->vector_axes) > 3.0 * tile->lanes * tile->vectors &&
           !reduction_guards(arena, stage).count;
}

static Contraction classify(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    Exprs loads = reduction_loads(arena, stage);
    Contraction contraction = {.scheduler = scheduler,
                               .element_bytes = dtype_bytes(stage->reductions.items[0].value->dtype)};
    contraction.cache = (double)scheduler->schedule->target->memories.items[1].bytes;
    FOR_EACH (loop, scheduler->outer) {
        bool is_batch = false;
        FOR_EACH (load, loads)
            is_batch |=
                is_vector_operand(stage, &scheduler->tile, *load) && expr_uses(*load, loop_index(scheduler, *loop));
        if (!is_tiled(scheduler, *loop))
            PUSH(arena, is_batch ? &contraction.batch : &contraction.rows, *loop);
    }
    PUSH(arena, &contraction.rows, scheduler->row);
    const Expr *innermost = loop_index(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    contraction.packs_rows =
        knob_flag(stage->knobs, "packs_rows", packs_rows(arena, stage, &scheduler->tile, innermost));
    contraction.cold = -1;
    for (int n = 0; n < loads.count && !scheduler->tile.packs; n++)
        if (loads.items[n]->tensor->is_cold && is_vector_operand(stage, &scheduler->tile, loads.items[n]) &&
            knob_flag(stage->knobs, "prefetch", true))
            contraction.cold = n;
    return contraction;
}

/* Of one row of one panel. */
static double panel_width_bytes(const Contraction *contraction) {
    const Tile *tile = &contraction->scheduler->tile;
    return tile->lanes * tile->vectors * contraction->element_bytes;
}

static double row_count(const Contraction *contraction) {
    return all_trips(contraction->scheduler, contraction->rows) * contraction->scheduler->tile.rows;
}

/* Threads. */

static Cutting choose_cutting(const Contraction *contraction, double fitting) {
    const Scheduler *scheduler = contraction->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    const Tile *tile = &scheduler->tile;
    const Costs *costs = &scheduler->schedule->target->costs;
    CuttingProblem product = {
        .batches = all_trips(scheduler, contraction->batch),
        .rows = row_count(contraction),
        .fitting = fitting,
        .panel_price = tile->packs || contraction->cold >= 0 ? costs->panel_pack_rows : costs->panel_read_rows,
        .pass_price = (contraction->packs_rows ? costs->row_pack_columns : costs->row_read_columns) /
                      (tile->lanes * tile->vectors)};
    FOR_EACH (load, scheduler->schedule->operands)
        if (tile->packs && is_vector_operand(stage, tile, *load) && stride_along(*load, tile->vector_axes.items[0]) > 1)
            product.panel_price = costs->panel_gather_rows;
    FOR_EACH (loop, contraction->rows) {
        /* Rows that are stored along their own axis go in whole blocks, where that leaves enough of them. */
        int64_t block = BLOCK_ROWS / tile->rows;
        double trips = trips_of(scheduler, *loop);
        bool is_by_blocks = *loop == scheduler->row && scheduler->unit == *loop && trips >= 8.0 * (double)block;
        /* Rows are packed a vector at a time. */
        int64_t grain = is_by_blocks ? block : 1;
        while (*loop == scheduler->row && contraction->packs_rows && grain * tile->rows % tile->lanes)
            grain++;
        PUSH(scheduler->arena, &product.sides, (ProductSide){*loop, trips, grain});
    }
    PUSH(scheduler->arena, &product.sides, (ProductSide){scheduler->vector, trips_of(scheduler, scheduler->vector), 1});
    Cutting by_rows = best_cutting(&product, false, scheduler->threads);
    Cutting by_panels = best_cutting(&product, true, scheduler->threads);
    return knob_flag(stage->knobs, "parts_rows", by_rows.cost < by_panels.cost) ? by_rows : by_panels;
}

/* Tasks. */

/* The totals of a task's rows wait in scratch memory, which should stay small, and must have a bound. */
static void limit_rows(Contraction *contraction, double panels) {
    Scheduler *scheduler = contraction->scheduler;
    double bytes = contraction->depth.count ? row_count(contraction) * panels * panel_width_bytes(contraction) : 0;
    double parts = fmax(1, ceil(bytes / (4 * contraction->cache)));
    const char **loop = contraction->rows.items;
    FOR_EACH (row, contraction->rows)
        if (trips_of(scheduler, *loop) < parts && trips_of(scheduler, *row) > trips_of(scheduler, *loop))
            loop = row;
    if (parts == 1 && expr_is_constant(loop_index(scheduler, *loop)->extent))
        return;
    /* Whole blocks of rows, where that leaves the parts about equal. */
    double each = trips_of(scheduler, *loop) / parts, block = floor((double)BLOCK_ROWS / scheduler->tile.rows);
    double unit = *loop == scheduler->row && each >= 4 * block ? block : 1;
    PUSH(scheduler->arena, &contraction->tasks, *loop);
    *loop = split_loop(scheduler, *loop, "part", (int64_t)(ceil(each / unit) * unit));
}

/* A prefetched block shares the cache with the next. While the rows stay cached too, small ones cost nothing, and leave
 * less to wait for at the start. */
static double block_bytes(const Contraction *contraction) {
    const Scheduler *scheduler = contraction->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    if (contraction->cold < 0)
        return knob_scale(stage->knobs, "block", contraction->cache / 2);
    double rows = 0;
    FOR_EACH (load, scheduler->schedule->operands)
        if (is_row_operand(stage, &scheduler->tile, *load))
            rows += elements_touched(scheduler->arena, stage, *load) * contraction->element_bytes;
    bool are_rows_cached =
        rows / all_trips(scheduler, contraction->batch) <= contraction->cache * 0.65 && !contraction->packs_rows;
    return knob_scale(stage->knobs, "block", contraction->cache / (are_rows_cached ? 32 : 4));
}

static void make_tasks(Contraction *contraction) {
    Scheduler *scheduler = contraction->scheduler;
    double panels = trips_of(scheduler, scheduler->vector), width = panel_width_bytes(contraction);
    double fitting = fmax(1, floor(block_bytes(contraction) / (all_trips(scheduler, scheduler->inner) * width)));
    Cutting cutting = scheduler->threads > 1 ? choose_cutting(contraction, fitting) : (Cutting){0};
    for (int n = 0; n < cutting.count; n++)
        take_step(scheduler, STEP_SPREAD, cutting.sides[n].loop, NULL, cutting.sides[n].grain);
    /* Blocks are even within the share of one of two threads. */
    if (cutting.sides[0].loop == scheduler->vector && !contraction->batch.count && panels > fitting)
        panels = ceil(panels / 2);
    int64_t block = even_block(panels, fitting);
    contraction->columns = split_loop(scheduler, scheduler->vector, "panel", block);
    limit_rows(contraction, (double)block);
    contraction->tasks = words_join(scheduler->arena, contraction->batch, contraction->tasks);
    PUSH(scheduler->arena, &contraction->tasks, scheduler->vector);
}

/* Totals and panels. */

/* Returns the loop over the tiles of a few dozen rows, which it makes the last of the rows. */
static const char *block_rows(Contraction *contraction) {
    Scheduler *scheduler = contraction->scheduler;
    const char *tiles = contraction->rows.items[contraction->rows.count - 1];
    const Loop *loop = schedule_find(scheduler->schedule, tiles);
    int64_t group = BLOCK_ROWS / scheduler->tile.rows;
    if (trips_of(scheduler, tiles) <= (double)group && is_bounded(scheduler, tiles))
        return tiles;
    while (loop->reach % (group * loop->step))
        group--;
    if (group * scheduler->tile.rows >= scheduler->tile.lanes)
        PUSH(scheduler->arena, &contraction->rows, tiles = split_loop(scheduler, tiles, "row", group));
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
static const char *place_totals(Contraction *contraction, const char *row_block) {
    Scheduler *scheduler = contraction->scheduler;
    const char *unit = scheduler->unit;
    if (contraction->depth.count)
        return contraction->depth.items[0];
    if (unit == scheduler->row)
        return row_block;
    FOR_EACH (loop, contraction->rows)
        if (unit && loop_index(scheduler, *loop) == loop_index(scheduler, unit))
            return *loop;
    double bytes = row_count(contraction) * trips_of(scheduler, contraction->columns) * panel_width_bytes(contraction);
    double run = fmin(MAX_LANES, contraction->cache / bytes);
    if (unit && run >= scheduler->tile.lanes) {
        PUSH(scheduler->arena, &contraction->runs,
             split_loop(scheduler, unit, "run", even_block(trips_of(scheduler, unit), run)));
        return contraction->runs.items[0];
    }
    return knob_flag(scheduler->schedule->stage->knobs, "epilogue_loop", is_epilogue_heavy(scheduler))
               ? contraction->columns
               : NULL;
}

static void pack_operands(const Contraction *contraction, const char *row_block) {
    Scheduler *scheduler = contraction->scheduler;
    const Stage *stage = scheduler->schedule->stage;
    Exprs loads = scheduler->schedule->operands;
    for (int n = 0; n < loads.count; n++) {
        if (scheduler->tile.packs && is_vector_operand(stage, &scheduler->tile, loads.items[n]))
            take_step(scheduler, STEP_COMPUTE, contraction->rows.items[0], NULL, n);
        if (contraction->packs_rows && is_row_operand(stage, &scheduler->tile, loads.items[n]))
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
static double block_depth(const Contraction *contraction) {
    const Scheduler *scheduler = contraction->scheduler;
    double steps = all_trips(scheduler, scheduler->inner);
    int64_t chosen =
        steps > 128 ? KNOB(scheduler->schedule->stage->knobs, "depth", 0, 128, 256, 512, 64, 1024, 2560) : 0;
    if (chosen)
        return (double)chosen;
    if (steps > 128 && strides_over_pages(scheduler))
        return STRIDED_DEPTH;
    return steps > (contraction->packs_rows ? 1.5 * BLOCK_DEPTH : 1.25 * LONGEST_SUM) ? BLOCK_DEPTH : steps;
}

void schedule_contraction(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    Contraction contraction = classify(scheduler);
    Knobs *knobs = scheduler->schedule->stage->knobs;
    contraction.depth = block_reduction(scheduler, block_depth(&contraction));
    make_tasks(&contraction);
    bool transposes_rows = scheduler->unit == scheduler->row && !contraction.depth.count;
    const char *row_block = contraction.packs_rows || transposes_rows ? block_rows(&contraction) : NULL;
    const char *accumulating = place_totals(&contraction, row_block);
    if (scheduler->inner.count > 1 &&
        knob_flag(knobs, "unrolls", !slides_along_rows(scheduler))) /* Few steps are mostly loop. */
        unroll_window(
            scheduler,
            (int64_t)fmin(UNROLLED_EXTENT, trips_of(scheduler, scheduler->inner.items[scheduler->inner.count - 1])));

    if (!contraction.packs_rows && !row_block && !accumulating && knob_flag(knobs, "panels_first", false)) {
        words_insert(arena, &contraction.rows, 0, contraction.columns);
        contraction.columns = contraction.rows.items[--contraction.rows.count];
    }
    Words outer = words_join(arena, words_join(arena, contraction.tasks, contraction.runs),
                             words_join(arena, contraction.depth, contraction.rows));
    PUSH(arena, &outer, contraction.columns);
    nest_loops(scheduler, outer);
    for (int n = 0; n < contraction.batch.count && scheduler->threads > 1; n++)
        take_step(scheduler, STEP_BIND, contraction.tasks.items[n], NULL, 0);
    pack_operands(&contraction, row_block);
    if (contraction.cold >= 0)
        take_step(scheduler, STEP_PREFETCH, outer.items[contraction.tasks.count + contraction.runs.count], NULL,
                  contraction.cold);
    if (accumulating)
        take_step(scheduler, STEP_ACCUMULATE, accumulating, NULL, 0);
}
