/* Lowers a schedule's serial and parallel loops. The loop that steps from tile to tile is peeled, so that every tile
 * has a constant shape, but for the last vector of an index whose extent is not constant. */
#include "lower/lowering.h"

#include "cost/grid.h"
#include "ir/index.h"

Range *range_of(const Lowering *lowering, const Expr *index) {
    return &lowering->ranges[exprs_find(lowering->indices, index)];
}

static bool is_padded_for_threads(const Schedule *schedule, const Loop *loop) {
    return is_thread_loop(loop) && !loop_is_reduced(schedule, loop) && threads_cooperate(schedule);
}

const Expr *padded_extent(const Schedule *schedule, const Expr *index) {
    int64_t granule = index_granule(schedule, index);
    FOR_EACH (loop, schedule->loops)
        if (loop->index == index && is_padded_for_threads(schedule, loop) && loop->reach > granule)
            granule = loop->reach;
    return index_scale(schedule->builder, index_divide_up(schedule->builder, index->extent, granule), granule);
}

Exprs padded_axes(const Lowering *lowering) {
    Exprs axes = {0};
    FOR_EACH (axis, lowering->stage->axes)
        if (padded_extent(lowering->schedule, *axis) != (*axis)->extent)
            PUSH(lowering->builder->arena, &axes, *axis);
    return axes;
}

const Expr *is_within_extent(Builder *builder, const Expr *value, const Expr *index) {
    int64_t run = expr_is_constant(index->extent) ? greatest_common_divisor(index->extent->max, LONGEST_RUN) : 1;
    return index_less(builder, index_divide(builder, value, run), index_divide(builder, index->extent, run));
}

const Expr *is_not_padding(const Lowering *lowering, Exprs values) {
    Builder *builder = lowering->builder;
    const Expr *condition = expr_bool(builder, true);
    Exprs axes = padded_axes(lowering);
    FOR_EACH (axis, axes)
        condition = expr_and(builder, condition,
                             is_within_extent(builder, values.items[exprs_find(lowering->indices, *axis)], *axis));
    return condition;
}

const Expr *count_of(const Lowering *lowering, const Expr *index) {
    const Expr *count = range_of(lowering, index)->count;
    return count ? count : lower_scalar(lowering, padded_extent(lowering->schedule, index));
}

/* Inside the loop at `position`, with `count` values of its index from `offset` past the range's start. */
static Lowering narrowed(Lowering lowering, int position, const Expr *offset, const Expr *count) {
    Builder *builder = lowering.builder;
    const Expr *index = lowering.schedule->loops.items[position].index;
    const Loop *inner = inner_loop(lowering.schedule, position + 1, index);
    lowering.ranges = arena_copy(builder->arena, lowering.ranges, (size_t)lowering.indices.count * sizeof(Range));
    Range *range = range_of(&lowering, index);
    *range = (Range){index_add(builder, range->start, offset), count, !inner || inner->kind > LOOP_SERIAL};
    return lowering;
}

static void descend(Lowering lowering, int position, const Expr *offset, const Expr *count, Statements *statements) {
    lower_from(narrowed(lowering, position, offset, count), position + 1, statements);
}

/* The reads of a slice's next steps overlap the arithmetic of this one. The device's compiler starts all the loads from
 * global memory at once, so many steps with those would spill. */
static int steps_to_unroll(const Lowering *lowering) {
    enum { FROM_SLICES = 16, FROM_GLOBAL_MEMORY = 2 };
    Exprs loads = lowering->schedule->factors.instruction ? (Exprs){0}
                                                          : reduction_loads(lowering->builder->arena, lowering->stage);
    FOR_EACH (load, loads)
        if ((*load)->tensor->scope == SCOPE_GLOBAL && expr_uses_any(*load, lowering->stage->reduced))
            return FROM_GLOBAL_MEMORY;
    return FROM_SLICES;
}

/* Returns the trip, and moves `statements` inside the loop, or makes it NULL if no trip runs. A single trip needs no
 * loop, and a thread takes at most one. */
static const Expr *open_loop(const Lowering *lowering, const Loop *loop, const Expr *trips, Statements **statements) {
    Builder *builder = lowering->builder;
    if (is_thread_loop(loop)) {
        const Expr *trip = thread_trip(lowering, loop);
        *statements = add_branch(builder->arena, *statements, index_less(builder, trip, trips));
        return trip;
    }
    if (expr_is(trips, 1))
        return index_constant(builder, 0);
    const Expr *variable = index_variable(builder, loop->name, trips);
    bool is_slice = loop->staged.count && loop_is_reduced(lowering->schedule, loop) && expr_is_constant(trips);
    int unrolls = is_slice ? steps_to_unroll(lowering) : 0;
    PUSH(builder->arena, *statements, (Statement){.kind = STATEMENT_LOOP, .variable = variable, .unrolls = unrolls});
    *statements = &(*statements)->items[(*statements)->count - 1].body;
    return variable;
}

/* Covers `count` values from `offset` in whole steps, and returns the offset of what is left. */
static const Expr *whole_steps(const Lowering *lowering, int position, const Loop *loop, const Expr *offset,
                               const Expr *count, int64_t step, Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *trips = index_divide(builder, count, step);
    const Expr *trip = trips->max > 0 ? open_loop(lowering, loop, trips, &statements) : NULL;
    if (trip && statements)
        descend(*lowering, position, index_add(builder, offset, index_scale(builder, trip, step)),
                index_constant(builder, step), statements);
    return index_add(builder, offset, index_scale(builder, trips, step));
}

/* A reduction loads less for each row in a larger tile, so the 7 rows that 8 leave of a run-time count go as 4, 2
 * and 1. Anything else goes one copy at a time. */
static int64_t largest_tail(const Lowering *lowering, const Loop *copies) {
    int64_t step = copies->step;
    while (lowering->stage->reductions.count && !loop_is_reduced(lowering->schedule, copies) &&
           !lowering->nest->thread && 2 * step < copies->reach)
        step *= 2;
    return step;
}

static void lower_tiles(const Lowering *lowering, int position, const Loop *inner, Statements *statements) {
    Builder *builder = lowering->builder;
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Expr *zero = index_constant(builder, 0), *count = index_max(builder, count_of(lowering, loop->index), zero);
    const Expr *offset = whole_steps(lowering, position, loop, zero, count, loop->step, statements);
    const Expr *rest = index_modulo(builder, count, loop->step);
    const Expr *known = index_modulo(builder, padded_extent(lowering->schedule, loop->index), loop->step);
    if (expr_is(known, 0) || expr_is(rest, 0))
        return;
    if (is_thread_loop(loop)) {
        const Expr *is_next =
            index_equal(builder, thread_trip(lowering, loop), index_divide(builder, count, loop->step));
        if (!(statements = add_branch(builder->arena, statements, is_next)))
            return;
    }
    if (!expr_is_constant(rest) && !expr_is_constant(known) && inner->kind == LOOP_UNROLLED) {
        for (int64_t step = largest_tail(lowering, inner); step >= inner->step; step /= 2) {
            offset = whole_steps(lowering, position, &(Loop){.name = loop->name}, offset, rest, step, statements);
            rest = index_modulo(builder, rest, step);
        }
    }
    Statements *tail = add_branch(builder->arena, statements, index_less(builder, zero, rest));
    if (tail)
        descend(*lowering, position, offset, expr_is_constant(known) ? known : rest, tail);
}

static const Expr *count_inside(Builder *builder, const Expr *count, const Expr *offset, int64_t step) {
    const Expr *whole = index_constant(builder, step);
    return step == 1 || expr_is(index_modulo(builder, count, step), 0)
               ? whole
               : index_min(builder, whole, index_subtract(builder, count, offset));
}

Lowering at_trip(const Lowering *lowering, int position, const Expr *trip) {
    Builder *builder = lowering->builder;
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Expr *offset = index_scale(builder, trip, loop->step), *count = count_of(lowering, loop->index);
    Lowering inside = narrowed(*lowering, position, offset, count_inside(builder, count, offset, loop->step));
    inside.trip = trip;
    return inside;
}

static Lowering at_own_thread(const Lowering *lowering, int position) {
    const Loop *loop = &lowering->schedule->loops.items[position];
    return narrowed(*lowering, position, index_scale(lowering->builder, thread_trip(lowering, loop), loop->step),
                    index_constant(lowering->builder, loop->step));
}

static void fill_windows(const Lowering *lowering, int position, Statements *statements) {
    FOR_EACH (staging, lowering->schedule->loops.items[position].staged)
        fill_window(lowering, position, staging, statements);
}

/* Whether the loop's trips take turns with the buffers of what is staged before the next one. */
static bool turns_buffers(const Schedule *schedule, int position) {
    const Loop *next = &schedule->loops.items[position + 1];
    return position + 1 < schedule->loops.count && next->buffers && next->staged.count;
}

/* Starts to copy what the next loop will read in that trip of this one. */
static void fill_ahead(const Lowering *lowering, int position, const Expr *trip, const Expr *trips,
                       Statements *statements) {
    if (!turns_buffers(lowering->schedule, position))
        return;
    if (!(statements = add_branch(lowering->builder->arena, statements, index_less(lowering->builder, trip, trips))))
        return;
    if (!expr_is_constant(trip)) { /* A variable's range says what the branch has tested, which proves the loads. */
        Statement let = {
            .kind = STATEMENT_LET, .variable = index_variable(lowering->builder, "ahead", trips), .value = trip};
        PUSH(lowering->builder->arena, statements, let);
        trip = let.variable;
    }
    Lowering ahead = at_trip(lowering, position, trip);
    fill_windows(&ahead, position + 1, statements);
}

/* Whether threads share each trip of the reduced loop. Only its last trip then needs to test which of them have work.
 */
static bool holds_sharers(const Schedule *schedule, int position) {
    const Loop *loop = &schedule->loops.items[position];
    return position + 1 < schedule->loops.count && loop_is_reduced(schedule, loop) && !is_thread_loop(loop) &&
           loop[1].index == loop->index && is_thread_loop(&loop[1]);
}

static void lower_serial(const Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    const Loop *loop = &lowering->schedule->loops.items[position];
    if (is_padded_for_threads(lowering->schedule, loop)) {
        lower_from(at_own_thread(lowering, position), position + 1, statements);
        return;
    }
    if (holds_tiles(lowering->schedule, loop) || holds_sharers(lowering->schedule, position)) {
        lower_tiles(lowering, position, inner_loop(lowering->schedule, position + 1, loop->index), statements);
        return;
    }
    const Expr *trips = index_divide_up(builder, count_of(lowering, loop->index), loop->step);
    if (lowering->nest->thread && turns_buffers(lowering->schedule, position)) {
        lower_buffered(lowering, position, trips, statements);
        return;
    }
    fill_ahead(lowering, position, index_constant(builder, 0), trips, statements);
    const Expr *trip = open_loop(lowering, loop, trips, &statements);
    if (!statements)
        return;
    fill_ahead(lowering, position, index_offset(builder, trip, 1), trips, statements);
    lower_from(at_trip(lowering, position, trip), position + 1, statements);
}

/* On a grid, every slice but the last has a constant count of steps, which the device's compiler can then unroll. Tiles
 * have zeros past the end of the depth, so their last slice has as many steps too. */
static void lower_steps(const Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    const Loop *loop = &schedule->loops.items[position];
    const Expr *count = count_of(lowering, loop->index);
    bool has_zeros = lowering->tiles[ROLE_INPUT] && lowering->tiles[ROLE_WEIGHT] && loop->staged.count == 2 &&
                     loop->index == schedule->factors.dimensions[DIMENSION_DEPTH].items[0];
    if (lowering->nest->thread && loop->staged.count && loop->reach && !expr_is_constant(count) &&
        position >= register_position(schedule) && (has_zeros || !schedule->factors.instruction)) {
        const Expr *whole = loop_capacity(schedule, loop);
        const Expr *is_whole =
            has_zeros ? expr_bool(builder, true) : index_nonnegative(builder, index_subtract(builder, count, whole));
        Statements *branch = add_branch(builder->arena, statements, is_whole);
        Lowering inside = narrowed(*lowering, position, index_constant(builder, 0), whole);
        range_of(&inside, loop->index)->is_fixed = false;
        if (branch)
            lower_serial(&inside, position, branch);
        statements = add_branch(builder->arena, statements, expr_not(builder, is_whole));
    }
    if (statements)
        lower_serial(lowering, position, statements);
}

static int run_position(const Schedule *schedule) {
    int position = register_position(schedule);
    for (int n = position; n < schedule->loops.count; n++)
        position = schedule->loops.items[n].staged.count ? n : position;
    return position;
}

/* An instruction that runs behind the threads is issued in runs: one for each slice, or else for each tile. */
static void lower_run_of_products(const Lowering *lowering, int position, Statements *statements) {
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Instruction *instruction =
        position == run_position(lowering->schedule) ? lowering->schedule->factors.instruction : NULL;
    Arena *arena = lowering->builder->arena;
    add_intrinsic(arena, statements, instruction ? instruction->open : NULL, NULL, 0);
    lower_steps(lowering, position, statements);
    add_intrinsic(arena, statements, instruction ? instruction->close : NULL, NULL, 0);
    if (instruction && !(loop->buffers && position > register_position(lowering->schedule)))
        await_products(lowering, 0, statements);
}

static void lower_with_windows(Lowering lowering, int position, Statements *statements) {
    const Loop *loop = &lowering.schedule->loops.items[position];
    Window totals = loop->accumulates ? open_totals(&lowering, position, statements) : (Window){0};
    if (loop->staged.count && !loop->buffers)
        (lowering.nest->thread ? fill_slices : fill_windows)(&lowering, position, statements);
    read_windows(&lowering, position, statements);
    if (loop->prefetched)
        start_prefetch(&lowering, position, statements);
    lower_run_of_products(&lowering, position, statements);
    if (loop->accumulates)
        close_totals(&lowering, totals, statements);
}

static const TileLowering *tile_of(const Lowering *lowering) {
    return lowering->schedule->factors.instruction ? &instruction_tile : &vector_tile;
}

static void lower_loop(Lowering lowering, int position, Statements *statements) {
    const Schedule *schedule = lowering.schedule;
    if (lowering.accumulators.count)
        FOR_EACH (guard, lowering.guards) {
            if (exprs_find(lowering.tested, *guard) >= 0 || !is_decided(&lowering, *guard))
                continue;
            lowering.tested = exprs_join(lowering.builder->arena, lowering.tested, (Exprs){guard, 1, 1});
            if (!(statements = add_branch(lowering.builder->arena, statements, lower_guard(&lowering, *guard))))
                return;
        }
    if (position < schedule->loops.count && schedule->loops.items[position].kind <= LOOP_SERIAL) {
        lower_with_windows(lowering, position, statements);
        return;
    }
    step_prefetch(&lowering, statements);
    (lowering.accumulators.count ? tile_of(&lowering)->add : tile_of(&lowering)->store)(&lowering, statements);
}

void lower_from(Lowering lowering, int position, Statements *statements) {
    const Schedule *schedule = lowering.schedule;
    if (!lowering.stage->reductions.count || position != register_position(schedule)) {
        lower_loop(lowering, position, statements);
        return;
    }
    Lowering own = lowering;
    for (int n = position; n < schedule->loops.count; n++)
        if (is_padded_for_threads(schedule, &schedule->loops.items[n]))
            own = at_own_thread(&own, n);
    tile_of(&own)->start(&own, statements);
    lowering.accumulators = own.accumulators;
    lower_loop(lowering, position, statements);
    if (lowering.stage->reductions.items[0].is_real) {
        Statements *again = start_recount(&lowering, statements);
        lower_loop(lowering, position, again);
    }
    tile_of(&own)->store(&own, statements);
}

/* Narrows a spread index to the grains of one run. */
static Run narrow_to_run(const Lowering *lowering, Spread spread) {
    Builder *builder = lowering->builder;
    const Expr *count = count_of(lowering, spread.index), *grains = index_divide_up(builder, count, spread.grain);
    Run run = {.first = index_variable(builder, "first", grains)};
    run.others = index_variable(builder, "others", index_subtract(builder, grains, run.first));
    const Expr *start = index_scale(builder, run.first, spread.grain);
    const Expr *length = index_scale(builder, index_offset(builder, run.others, 1), spread.grain);
    if (count != index_scale(builder, grains, spread.grain))
        length = index_min(builder, length, index_subtract(builder, count, start));
    *range_of(lowering, spread.index) = (Range){start, length, false};
    return run;
}

void lower_schedule(const Schedule *schedule, Streams streams, Nest *nest, Statements *statements) {
    Builder *builder = schedule->builder;
    Lowering lowering = {.builder = builder, .schedule = schedule, .nest = nest, .stage = schedule->stage};
    lowering.made = &(Map){.arena = builder->arena};
    lowering.indices = stage_indices(builder->arena, schedule->stage);
    FOR_EACH (index, lowering.indices)
        if (nest->thread)
            PUSH(builder->arena, &lowering.twins,
                 index_variable(builder, (*index)->name, index_constant(builder, INDEX_UNBOUNDED)));
    lowering.factors[ROLE_INPUT] = schedule->factors.values[ROLE_INPUT];
    lowering.factors[ROLE_WEIGHT] = schedule->factors.values[ROLE_WEIGHT];
    lowering.occupied = NEW_ARRAY(builder->arena, int64_t, schedule->target->scratchpads.count);
    lowering.guards = branch_guards(schedule, schedule->stage);
    lowering.ranges = NEW_ARRAY(builder->arena, Range, lowering.indices.count);
    for (int n = 0; n < lowering.indices.count; n++)
        lowering.ranges[n].start = index_constant(builder, 0);

    Exprs tasks = {0};
    for (; tasks.count < schedule->loops.count && schedule->loops.items[tasks.count].kind == LOOP_PARALLEL;) {
        const Loop *loop = &schedule->loops.items[tasks.count];
        const Expr *count = count_of(&lowering, loop->index);
        const Expr *task = index_variable(builder, loop->name, index_divide_up(builder, count, loop->step));
        const Loop *inner = inner_loop(schedule, tasks.count + 1, loop->index);
        const Expr *start = index_scale(builder, task, loop->step);
        *range_of(&lowering, loop->index) =
            (Range){start, count_inside(builder, count, start, loop->step), !inner || inner->kind > LOOP_SERIAL};
        PUSH(builder->arena, &tasks, task);
    }
    Runs runs = {0};
    for (int n = 0; n < schedule->spread_count; n++)
        PUSH(builder->arena, &runs, narrow_to_run(&lowering, schedule->spreads[n]));
    Statements *body = runs.count ? add_run_loop(builder, nest, statements, tasks, runs)
                                  : add_task_loop(builder, nest, statements, tasks, true);
    if (!threads_cooperate(schedule))
        body = add_branch(builder->arena, body, is_thread_used(&lowering));
    FOR_EACH (stream, streams)
        start_stream(&lowering, tasks.count, *stream, 0, body);
    lower_from(lowering, tasks.count, body);
    await_transfers(&lowering, statements);
}
