/* The default scheduler. The tile model chooses the register tile; this file orders the loops around it, blocks them
 * for the caches, and shares them between threads. A product comes out as
 *
 *     parallel j_block:  for k_block:  pack b;  for i:  for j:  for k:  the tile of i and j */
#include "schedule/schedule.h"

#include "ir/index.h"
#include "plan/tile.h"
#include "target/cost.h"

#include <math.h>

enum {
    LONGEST_SUM = 1024,  /* Steps that one accumulator takes before it is added to a total, for precision. */
    BLOCK_DEPTH = 384,   /* Steps in a block of a contraction: its rows then fit the first cache beside a panel. */
    TASK_CYCLES = 1000,  /* The least work in one trip of a parallel loop. */
    UNROLLED_STEPS = 9,  /* A window up to 3 x 3 is unrolled. */
    LIGHT_EPILOGUE = 12, /* Instructions. A longer one is not repeated for each accumulator, but gets a loop. */
    BLOCK_ROWS =
        48, /* Rows that are packed or transposed together: whole cache lines, for every tile and vector width. */
};

typedef struct {
    Schedule *schedule;
    Arena *arena;
    Tile tile; /* Its axes are the merged ones. */
    int threads;
    double cycles;
    const char *unit;             /* The loop along which stores are contiguous, unless that is the vectors'. */
    const char *vector, *row;     /* The loops that step from tile to tile, or NULL. */
    Words outer, inner, unrolled; /* The loops around the reduced ones; the reduced ones; and the tile's own. */
} Scheduler;

static void apply(Scheduler *scheduler, StepKind kind, const char *first, const char *second, int64_t number) {
    Step step = {.kind = kind, .number = number};
    PUSH(scheduler->arena, &step.loops, first);
    if (second)
        PUSH(scheduler->arena, &step.loops, second);
    schedule_apply(scheduler->schedule, step);
}

/* Returns the new inner loop. */
static const char *split(Scheduler *scheduler, const char *loop, const char *role, int64_t factor) {
    const char *name = format_string(scheduler->arena, "%s_%s", loop, role);
    while (schedule_find(scheduler->schedule, name))
        name = format_string(scheduler->arena, "%s_", name);
    apply(scheduler, STEP_SPLIT, loop, name, factor);
    return name;
}

static const char *loop_of(const Scheduler *scheduler, const Expr *index) {
    FOR_EACH (loop, scheduler->schedule->loops)
        if (loop->index == index)
            return loop->name;
    return NULL;
}

static const Expr *index_of(const Scheduler *scheduler, const char *loop) {
    return schedule_find(scheduler->schedule, loop)->index;
}

static double trips(const Scheduler *scheduler, const char *name) {
    const Loop *loop = schedule_find(scheduler->schedule, name);
    double extent = fmax(1, typical_value(loop->index->extent));
    return ceil((loop->reach ? fmin(extent, (double)loop->reach) : extent) / (double)loop->step);
}

static double all_trips(const Scheduler *scheduler, Words loops) {
    double product = 1;
    FOR_EACH (loop, loops)
        product *= trips(scheduler, *loop);
    return product;
}

static Words join(Arena *arena, Words first, Words second) {
    Words both = {0};
    FOR_EACH (word, first)
        PUSH(arena, &both, *word);
    FOR_EACH (word, second)
        PUSH(arena, &both, *word);
    return both;
}

static void insert(Arena *arena, Words *words, int position, const char *word) {
    PUSH(arena, words, word);
    for (int n = words->count - 1; n > position; n--)
        words->items[n] = words->items[n - 1];
    words->items[position] = word;
}

/* A block size near `wanted` that cuts `count` into nearly equal parts. */
static int64_t even_block(double count, double wanted) {
    return (int64_t)ceil(count / ceil(count / fmax(1, floor(wanted))));
}

static double balance(double tasks, int threads) {
    return tasks / (ceil(tasks / threads) * threads);
}

/* The register tile. */

static const char *merge_all(Scheduler *scheduler, Exprs *axes) {
    if (!axes->count)
        return NULL;
    const char *merged = loop_of(scheduler, axes->items[0]);
    for (int n = 1; n < axes->count; n++)
        apply(scheduler, STEP_MERGE, merged, loop_of(scheduler, axes->items[n]), 0);
    *axes = index_of(scheduler, merged)->variables;
    return merged;
}

static const char *unrolled(Scheduler *scheduler, const char *loop, int64_t copies) {
    const char *inner = split(scheduler, loop, "copy", copies);
    apply(scheduler, STEP_UNROLL, inner, NULL, 0);
    return inner;
}

static void make_tile(Scheduler *scheduler) {
    Tile *tile = &scheduler->tile;
    const Expr *unit = unit_axis(scheduler->schedule->stage);
    bool is_row = exprs_find(tile->row_axes, unit) >= 0, is_vector = exprs_find(tile->vector_axes, unit) >= 0;
    scheduler->vector = merge_all(scheduler, &tile->vector_axes);
    scheduler->row = merge_all(scheduler, &tile->row_axes);
    scheduler->unit = is_row ? scheduler->row : is_vector ? NULL : loop_of(scheduler, unit);
    if (scheduler->row)
        PUSH(scheduler->arena, &scheduler->unrolled, unrolled(scheduler, scheduler->row, tile->rows));
    if (!scheduler->vector)
        return;
    const char *lane = split(scheduler, scheduler->vector, "lane", tile->lanes);
    apply(scheduler, STEP_VECTORIZE, lane, NULL, 0);
    if (tile->vectors > 1)
        PUSH(scheduler->arena, &scheduler->unrolled, unrolled(scheduler, scheduler->vector, tile->vectors));
    PUSH(scheduler->arena, &scheduler->unrolled, lane);
}

static bool is_tiled(const Scheduler *scheduler, const char *loop) {
    return loop == scheduler->vector || loop == scheduler->row;
}

static void list_loops(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    Exprs axes = stage->axes, reduced = reduction_order(arena, stage, &scheduler->tile);
    if (stage->collides) {
        /* Threads need an axis that separates points outermost, and vectors need theirs innermost. */
        Exprs separate = {0};
        FOR_EACH (axis, axes)
            if (separates_points(stage, *axis) && !expr_uses_any((*axis)->extent, axes) &&
                loop_of(scheduler, *axis) != scheduler->vector)
                PUSH(arena, &separate, *axis);
        axes = exprs_join(arena, separate, exprs_without(arena, axes, separate));
    } else if (is_rectangular(arena, stage)) {
        const Expr *leader = is_contraction(arena, stage) ? stage->stores.items[0].target : main_access(arena, stage);
        Exprs unused = {0};
        FOR_EACH (axis, axes)
            if (!expr_uses(leader, *axis))
                PUSH(arena, &unused, *axis);
        axes = exprs_join(arena, unused, sort_by_stride(arena, exprs_without(arena, axes, unused), leader));
    }
    FOR_EACH (axis, axes)
        PUSH(arena, &scheduler->outer, loop_of(scheduler, *axis));
    FOR_EACH (index, reduced)
        PUSH(arena, &scheduler->inner, loop_of(scheduler, *index));
}

static void unroll_window(Scheduler *scheduler) {
    const Stage *stage = scheduler->schedule->stage;
    int64_t steps = 1;
    double body = 1 + arithmetic_count(scheduler->arena, stage->reductions.items[0].value);
    for (int n = scheduler->inner.count - 1; n >= 0; n--) {
        const char *loop = scheduler->inner.items[n];
        const Expr *index = index_of(scheduler, loop);
        if (is_tiled(scheduler, loop) || !expr_is_constant(index->extent) || bounds_another(stage, index) ||
            (steps *= index->extent->max) > UNROLLED_STEPS ||
            body * (double)steps * scheduler->tile.rows * scheduler->tile.vectors > 512)
            return;
        insert(scheduler->arena, &scheduler->unrolled, 0, unrolled(scheduler, loop, index->extent->max));
    }
}

static bool is_short(const Expr *index) {
    return index->extent->max < INT32_MAX;
}

/* Leaves at most about `depth` steps in the inner reduced loops, and returns the loops that it moves out of them. */
static Words block_reduction(Scheduler *scheduler, double depth) {
    Words blocks = {0};
    Words *inner = &scheduler->inner;
    int n = inner->count - 1;
    for (; n >= 0 && trips(scheduler, inner->items[n]) <= depth && is_short(index_of(scheduler, inner->items[n])); n--)
        depth /= trips(scheduler, inner->items[n]);
    for (int outer = 0; outer <= n; outer++)
        PUSH(scheduler->arena, &blocks, inner->items[outer]);
    if (n >= 0) {
        inner->items[n] =
            split(scheduler, inner->items[n], "step",
                  is_short(index_of(scheduler, inner->items[n])) ? even_block(trips(scheduler, inner->items[n]), depth)
                                                                 : (int64_t)fmax(1, depth));
        *inner = (Words){inner->items + n, inner->count - n, 0};
    }
    return blocks;
}

/* Threads. */

/* Makes the first few of `loops` parallel, splitting the last of them if its trips are short. */
static void distribute(Scheduler *scheduler, Words *loops) {
    const Stage *stage = scheduler->schedule->stage;
    double tasks = 1;
    for (int n = 0; n < loops->count && scheduler->threads > 1; n++) {
        const char *loop = loops->items[n];
        const Expr *index = index_of(scheduler, loop);
        if (!separates_points(stage, index) || expr_uses_any(index->extent, stage->axes))
            return;
        double count = trips(scheduler, loop), each = scheduler->cycles / tasks / count;
        bool is_split = is_tiled(scheduler, loop) || each < TASK_CYCLES;
        if (is_split) {
            double parts =
                expr_is_constant(index->extent) && tasks == 1 ? scheduler->threads : count * each / TASK_CYCLES;
            int64_t block = (int64_t)ceil(count / fmax(1, fmin(count, round(parts))));
            const char *rest = split(scheduler, loop, "part", block);
            insert(scheduler->arena, loops, n + 1, rest);
            if (trips(scheduler, loop) < scheduler->threads && block == 1 && n + 2 < loops->count) {
                loops->items[n + 1] = loops->items[n + 2];
                loops->items[n + 2] = rest;
                is_split = false;
            }
        }
        apply(scheduler, STEP_PARALLEL, loop, NULL, 0);
        tasks *= trips(scheduler, loop);
        if (is_split || (balance(tasks, scheduler->threads) > 0.93 && expr_is_constant(index->extent)) ||
            n + 1 == loops->count || schedule_find(scheduler->schedule, loops->items[n + 1])->reach)
            return;
    }
}

/* Stages whose operands are not reused: loops follow memory. */

static bool is_epilogue_heavy(const Scheduler *scheduler) {
    double count = 0;
    FOR_EACH (store, scheduler->schedule->stage->stores)
        count += 1 + arithmetic_count(scheduler->arena, store->value);
    return count > LIGHT_EPILOGUE && scheduler->tile.rows * scheduler->tile.vectors > 2;
}

static void reorder(Scheduler *scheduler, Words outer) {
    Words all = join(scheduler->arena, join(scheduler->arena, outer, scheduler->inner), scheduler->unrolled);
    if (all.count > 1)
        schedule_apply(scheduler->schedule, (Step){.kind = STEP_REORDER, .loops = all});
}

static void schedule_streaming(Scheduler *scheduler) {
    Words outer = scheduler->outer, blocks = {0};
    const Stage *stage = scheduler->schedule->stage;
    distribute(scheduler, &outer);
    const char *accumulating = NULL;
    if (stage->reductions.count) {
        unroll_window(scheduler);
        double steps = all_trips(scheduler, scheduler->inner);
        const Loop *last = outer.count ? schedule_find(scheduler->schedule, outer.items[outer.count - 1]) : NULL;
        bool walks_columns = last && last->kind == LOOP_SERIAL &&
                             last->index == (scheduler->vector ? index_of(scheduler, scheduler->vector) : NULL) &&
                             trips(scheduler, last->name) > 1 && steps > 64 &&
                             is_rectangular(scheduler->arena, stage) && expr_is_constant(last->index->extent);
        /* Down a column, each step is on another page: a few rows at a time keep the prefetcher's streams alive. */
        blocks = block_reduction(scheduler, walks_columns ? fmax(16, sqrt(steps) / 2) : fmax(LONGEST_SUM, sqrt(steps)));
        if (blocks.count && walks_columns)
            PUSH(scheduler->arena, &blocks, outer.items[--outer.count]);
        accumulating = blocks.count ? blocks.items[0] : NULL;
    }
    reorder(scheduler, join(scheduler->arena, outer, blocks));
    if (accumulating)
        apply(scheduler, STEP_ACCUMULATE, accumulating, NULL, 0);
}

/* Contractions: a block of the vector operand stays in the second cache while all the rows pass over it. */

typedef struct {
    Words batch, rows; /* The loops that the vector operand moves with, and those that it does not. */
    bool packs_rows;
    double element_bytes;
} Contraction;

static bool is_row_operand(const Scheduler *scheduler, const Expr *load) {
    const Stage *stage = scheduler->schedule->stage;
    return !expr_uses_any(load, scheduler->tile.vector_axes) && expr_uses_any(load, scheduler->tile.row_axes) &&
           expr_uses_any(load, stage->reduced);
}

static Contraction classify(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Stage *stage = scheduler->schedule->stage;
    Exprs loads = reduction_loads(arena, stage);
    Contraction contraction = {.element_bytes = dtype_bytes(stage->reductions.items[0].value->dtype)};
    FOR_EACH (loop, scheduler->outer) {
        bool is_batch = false;
        FOR_EACH (load, loads)
            is_batch |=
                is_vector_operand(stage, &scheduler->tile, *load) && expr_uses(*load, index_of(scheduler, *loop));
        if (!is_tiled(scheduler, *loop))
            PUSH(arena, is_batch ? &contraction.batch : &contraction.rows, *loop);
    }
    PUSH(arena, &contraction.rows, scheduler->row);
    const Expr *innermost = index_of(scheduler, scheduler->inner.items[scheduler->inner.count - 1]);
    FOR_EACH (load, loads)
        contraction.packs_rows |= is_row_operand(scheduler, *load) && stride_along(*load, innermost) >= 128 &&
                                  trips(scheduler, scheduler->vector) >= 4 && !reduction_guards(arena, stage).count;
    return contraction;
}

static void pack_operands(Scheduler *scheduler, const char *loop, bool rows) {
    const Stage *stage = scheduler->schedule->stage;
    Exprs loads = reduction_loads(scheduler->arena, stage);
    for (int n = 0; n < loads.count; n++)
        if (rows ? is_row_operand(scheduler, loads.items[n])
                 : is_vector_operand(stage, &scheduler->tile, loads.items[n]))
            apply(scheduler, STEP_PACK, loop, NULL, n);
}

/* The share of the threads' time that is busy, when `tasks` are each cut into `parts` along a loop. */
static double cut_balance(const Scheduler *scheduler, double tasks, double count, double parts) {
    double block = ceil(count / parts);
    return tasks * count / (ceil(tasks * ceil(count / block) / scheduler->threads) * scheduler->threads * block);
}

/* Returns the loop over the tiles of a few dozen rows, which it makes the last of `rows`. */
static const char *block_rows(Scheduler *scheduler, Words *rows) {
    const char *tiles = rows->items[rows->count - 1];
    const Loop *loop = schedule_find(scheduler->schedule, tiles);
    int64_t group = BLOCK_ROWS / scheduler->tile.rows;
    if (trips(scheduler, tiles) <= (double)group && is_short(loop->index))
        return tiles;
    while (loop->reach % (group * loop->step))
        group--;
    if (group * scheduler->tile.rows < scheduler->tile.lanes)
        return tiles;
    PUSH(scheduler->arena, rows, tiles = split(scheduler, tiles, "row", group));
    return tiles;
}

static void schedule_contraction(Scheduler *scheduler) {
    Arena *arena = scheduler->arena;
    const Tile *tile = &scheduler->tile;
    Contraction contraction = classify(scheduler);
    Words *rows = &contraction.rows;
    double steps = all_trips(scheduler, scheduler->inner);
    Words depth_blocks = block_reduction(
        scheduler, steps > (contraction.packs_rows ? 1.5 * BLOCK_DEPTH : LONGEST_SUM * 1.25) ? BLOCK_DEPTH : steps);

    double cache = (double)scheduler->schedule->target->memories.items[1].bytes, width = tile->lanes * tile->vectors;
    double panel_bytes = all_trips(scheduler, scheduler->inner) * width * contraction.element_bytes;
    double panels = trips(scheduler, scheduler->vector), batches = all_trips(scheduler, contraction.batch);
    double fewest = ceil(panels / fmax(1, floor(cache / 2 / panel_bytes))), blocks = fewest;
    for (int extra = 1; extra < scheduler->threads && fewest + extra <= panels; extra++)
        if (cut_balance(scheduler, batches, panels, fewest + extra) >
            cut_balance(scheduler, batches, panels, blocks) + 0.02)
            blocks = fewest + extra;

    /* Threads that part the rows each pack the same panels; threads that part the panels each read all the rows. */
    int longest = 0;
    for (int n = 1; n < rows->count; n++)
        if (balance(trips(scheduler, rows->items[n]), scheduler->threads) >
            balance(trips(scheduler, rows->items[longest]), scheduler->threads) + 0.05)
            longest = n;
    double row_count = all_trips(scheduler, *rows) * tile->rows, row_parts = 1,
           along = trips(scheduler, rows->items[longest]);
    double by_rows = balance(along, scheduler->threads) - 8 / row_count;
    if (scheduler->threads > 1 &&
        by_rows > cut_balance(scheduler, batches, panels, blocks) - (blocks > fewest ? 4 / (panels * width) : 0)) {
        blocks = fewest;
        row_parts = scheduler->threads;
    }
    if (depth_blocks.count) /* The totals of a task's rows wait in scratch memory. */
        row_parts *=
            ceil(row_count / row_parts * ceil(panels / blocks) * width * contraction.element_bytes / (4 * cache));

    Words tasks = join(arena, contraction.batch, (Words){0});
    const char *columns = split(scheduler, scheduler->vector, "panel", (int64_t)ceil(panels / blocks));
    if (row_parts > 1 || !expr_is_constant(index_of(scheduler, rows->items[longest])->extent)) {
        insert(arena, &tasks, 0, rows->items[longest]);
        /* Whole blocks of rows, where that leaves the parts about equal. */
        double unit = rows->items[longest] == scheduler->row && along / row_parts >= 4.0 * BLOCK_ROWS / tile->rows
                          ? floor((double)BLOCK_ROWS / tile->rows)
                          : 1;
        rows->items[longest] =
            split(scheduler, rows->items[longest], "part", (int64_t)(ceil(along / row_parts / unit) * unit));
    }
    PUSH(arena, &tasks, scheduler->vector);
    /* Totals wait until there are enough along the contiguous axis to store whole vectors. */
    const char *accumulating = is_epilogue_heavy(scheduler) ? columns : NULL;
    Words serial = {0};
    double totals_bytes = row_count / row_parts * trips(scheduler, columns) * width * contraction.element_bytes;
    const char *unit = depth_blocks.count ? NULL : scheduler->unit;
    for (int n = 0; unit && n < contraction.batch.count; n++)
        if (contraction.batch.items[n] == unit && totals_bytes * tile->lanes <= cache)
            PUSH(arena, &serial,
                 accumulating =
                     split(scheduler, unit, "run",
                           even_block(trips(scheduler, unit), totals_bytes * 16 <= cache ? 16 : tile->lanes)));
    for (int n = 0; unit && n < rows->count; n++)
        if (index_of(scheduler, rows->items[n]) == index_of(scheduler, unit))
            accumulating = rows->items[n];
    const char *row_block = NULL;
    if (contraction.packs_rows || (unit && unit == scheduler->row))
        row_block = block_rows(scheduler, rows);
    if (unit && unit == scheduler->row)
        accumulating = row_block;
    FOR_EACH (task, tasks)
        if (scheduler->threads > 1)
            apply(scheduler, STEP_PARALLEL, *task, NULL, 0);
    tasks = join(arena, tasks, serial);
    accumulating = depth_blocks.count ? depth_blocks.items[0] : accumulating;
    PUSH(arena, rows, columns);
    reorder(scheduler, join(arena, join(arena, tasks, depth_blocks), *rows));
    if (tile->packs)
        pack_operands(scheduler, rows->items[0], false);
    if (contraction.packs_rows)
        pack_operands(scheduler, row_block, true);
    if (accumulating)
        apply(scheduler, STEP_ACCUMULATE, accumulating, NULL, 0);
}

Schedule *default_schedule(Builder *builder, const Target *target, const Stage *stage, int threads) {
    Scheduler scheduler = {.schedule = schedule_new(builder, target, stage), .arena = builder->arena};
    scheduler.tile = choose_tile(builder, target, stage, NULL);
    scheduler.cycles = scheduler.tile.cycles + streaming_cycles(target, stage_bytes(builder->arena, stage));
    scheduler.threads = is_worth_threads(target, scheduler.cycles) ? threads : 1;
    make_tile(&scheduler);
    list_loops(&scheduler);
    stage = scheduler.schedule->stage;
    bool has_columns = scheduler.vector && exprs_find(stage->axes, index_of(&scheduler, scheduler.vector)) >= 0;
    if (has_columns && scheduler.row && is_rectangular(builder->arena, stage) &&
        (scheduler.tile.packs || is_contraction(builder->arena, stage)))
        schedule_contraction(&scheduler);
    else
        schedule_streaming(&scheduler);
    schedule_check(scheduler.schedule);
    return scheduler.schedule;
}
