/* Lowers a schedule's serial and parallel loops. The loop that steps from tile to tile is peeled, so that every tile
 * has a constant shape, but for the last vector of an index whose extent is not constant. */
#include "schedule/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"
#include "ir/scalar.h"

static void lower_from(Lowering lowering, int position, Statements *statements);

static Range *range_of(const Lowering *lowering, const Expr *index) {
    return &lowering->ranges[exprs_find(lowering->indices, index)];
}

static const Loop *inner_loop(const Schedule *schedule, int position, const Expr *index) {
    for (int n = position; n < schedule->loops.count; n++)
        if (schedule->loops.items[n].index == index)
            return &schedule->loops.items[n];
    return NULL;
}

static const Expr *count_of(const Lowering *lowering, const Expr *index) {
    const Expr *count = range_of(lowering, index)->count;
    return count ? count : lower_scalar(lowering, index->extent);
}

/* Continues inside the loop at `position`, with `count` values of its index from `offset` past the range's start. */
static void descend(Lowering lowering, int position, const Expr *offset, const Expr *count, Statements *statements) {
    Builder *builder = lowering.builder;
    const Expr *index = lowering.schedule->loops.items[position].index;
    const Loop *inner = inner_loop(lowering.schedule, position + 1, index);
    lowering.ranges = arena_copy(builder->arena, lowering.ranges, (size_t)lowering.indices.count * sizeof(Range));
    Range *range = range_of(&lowering, index);
    *range = (Range){index_add(builder, range->start, offset), count, !inner || inner->kind > LOOP_SERIAL};
    lower_from(lowering, position + 1, statements);
}

/* Returns the loop's variable, and moves `statements` inside it. A single trip needs no loop. */
static const Expr *open_loop(Builder *builder, const char *name, const Expr *trips, Statements **statements) {
    if (expr_is(trips, 1))
        return index_constant(builder, 0);
    const Expr *variable = index_variable(builder, name, trips);
    PUSH(builder->arena, *statements, (Statement){.kind = STATEMENT_LOOP, .variable = variable});
    *statements = &(*statements)->items[(*statements)->count - 1].body;
    return variable;
}

/* Covers `count` values from `offset` in whole steps, and returns the offset of what is left. */
static const Expr *whole_steps(const Lowering *lowering, int position, const Expr *offset, const Expr *count,
                               int64_t step, Statements *statements) {
    Builder *builder = lowering->builder;
    const Expr *trips = index_divide(builder, count, step);
    if (trips->max > 0) {
        const Expr *trip = open_loop(builder, lowering->schedule->loops.items[position].name, trips, &statements);
        descend(*lowering, position, index_add(builder, offset, index_scale(builder, trip, step)),
                index_constant(builder, step), statements);
    }
    return index_add(builder, offset, index_scale(builder, trips, step));
}

static void lower_tiles(const Lowering *lowering, int position, const Loop *inner, Statements *statements) {
    Builder *builder = lowering->builder;
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Expr *zero = index_constant(builder, 0), *count = index_max(builder, count_of(lowering, loop->index), zero);
    const Expr *offset = whole_steps(lowering, position, zero, count, loop->step, statements);
    const Expr *rest = index_modulo(builder, count, loop->step);
    const Expr *known = index_modulo(builder, loop->index->extent, loop->step);
    if (!expr_is_constant(rest) && !expr_is_constant(known) && inner->kind == LOOP_UNROLLED) {
        offset = whole_steps(lowering, position, offset, rest, inner->step, statements);
        rest = index_modulo(builder, count, inner->step);
    }
    Statements *tail =
        expr_is(known, 0) ? NULL : add_branch(builder->arena, statements, index_less(builder, zero, rest));
    if (tail)
        descend(*lowering, position, offset, expr_is_constant(known) ? known : rest, tail);
}

static const Expr *count_inside(Builder *builder, const Expr *count, const Expr *offset, int64_t step) {
    const Expr *whole = index_constant(builder, step);
    return step == 1 || expr_is(index_modulo(builder, count, step), 0)
               ? whole
               : index_min(builder, whole, index_subtract(builder, count, offset));
}

static void lower_serial(const Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    const Loop *loop = &lowering->schedule->loops.items[position];
    const Loop *inner = inner_loop(lowering->schedule, position + 1, loop->index);
    if (inner && inner->kind > LOOP_SERIAL) {
        lower_tiles(lowering, position, inner, statements);
        return;
    }
    const Expr *count = count_of(lowering, loop->index);
    const Expr *trip = open_loop(builder, loop->name, index_divide_up(builder, count, loop->step), &statements);
    const Expr *offset = index_scale(builder, trip, loop->step);
    descend(*lowering, position, offset, count_inside(builder, count, offset, loop->step), statements);
}

/* Windows: scratch memory with an element for each point that the loops from one position inwards visit. */

/* The most values of the loop's index that it covers. It is made of symbols. */
static const Expr *capacity(Builder *builder, const Loop *loop) {
    const Expr *extent = loop->index->extent;
    if (loop->reach || has_close_bound(extent))
        return index_constant(builder, loop->reach && loop->reach < extent->max ? loop->reach : extent->max);
    for (;;) {
        Exprs counting = {0};
        FOR_EACH (variable, extent->variables)
            if ((*variable)->extent)
                PUSH(builder->arena, &counting, *variable);
        if (!counting.count)
            return index_max(builder, extent, index_constant(builder, 0));
        if (!(extent = index_bound(builder, extent, counting, true)))
            fail(builder->context, NOWHERE, "the loop %s has no bound, so split it to pack or accumulate inside it",
                 loop->name);
    }
}

/* A stage over a window's points. `values` are the outer stage's indices there. */
typedef struct {
    Exprs axes, values;
    Exprs shape, subscripts; /* Of the window, and of its element for the outer stage's indices. */
} Window;

static void add_window_axis(Builder *builder, Window *window, const Loop *loop, const Expr *count, const Expr *size,
                            const Expr *subscript) {
    PUSH(builder->arena, &window->axes, index_variable(builder, loop->name, count));
    PUSH(builder->arena, &window->shape, size);
    PUSH(builder->arena, &window->subscripts, subscript);
}

/* The axes follow the loops. With `in_panels`, a tiled index is two axes, so that the nest reads the window in order.
 */
static Window open_window(const Lowering *lowering, int position, Exprs wanted, bool in_panels) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    Window window = {0};
    for (int n = 0; n < lowering->indices.count; n++)
        PUSH(builder->arena, &window.values, lowering->ranges[n].start);
    for (int n = position; n < schedule->loops.count; n++) {
        const Loop *loop = &schedule->loops.items[n], *first = inner_loop(schedule, position, loop->index);
        const Loop *next = inner_loop(schedule, n + 1, loop->index), *tile = first;
        while (tile && tile->kind <= LOOP_SERIAL)
            tile = inner_loop(schedule, (int)(tile - schedule->loops.items) + 1, loop->index);
        bool is_panels = in_panels && tile && tile != first && !loop_is_reduced(schedule, loop);
        bool is_panel_axis = is_panels && next == tile;
        if (exprs_find(wanted, loop->index) < 0 || (next && !is_panel_axis))
            continue;
        const Expr *count = count_of(lowering, loop->index), *size = capacity(builder, first);
        const Expr *local = index_subtract(builder, loop->index, range_of(lowering, loop->index)->start);
        int64_t width = is_panels ? tile->reach : 1;
        if (is_panel_axis)
            add_window_axis(builder, &window, loop, index_divide_up(builder, count, width),
                            index_divide_up(builder, size, width), index_divide(builder, local, width));
        else if (is_panels)
            add_window_axis(builder, &window, loop, index_constant(builder, width), index_constant(builder, width),
                            index_modulo(builder, local, width));
        else
            add_window_axis(builder, &window, loop, count, size, local);
        const Expr **value = &window.values.items[exprs_find(lowering->indices, loop->index)];
        *value = index_add(builder, *value,
                           index_scale(builder, window.axes.items[window.axes.count - 1], is_panel_axis ? width : 1));
    }
    return window;
}

/* The window's tensor for `x`, which every branch of the nest shares. */
static Tensor *window_tensor(const Lowering *lowering, const Window *window, const void *key, const char *name,
                             DType dtype) {
    Tensor *tensor = map_get(lowering->made, key);
    if (!tensor) {
        tensor = tensor_new(lowering->builder, name, dtype, window->shape);
        tensor->scope = SCOPE_WINDOW;
        tensor->strides = row_major_strides(lowering->builder, window->shape);
        map_put(lowering->made, key, tensor);
    }
    return tensor;
}

static void lower_map(const Lowering *lowering, Stage *stage, Statements *statements) {
    Builder *builder = lowering->builder;
    drop_unit_axes(builder, stage);
    lower_schedule(default_schedule(builder, lowering->schedule->target, stage, 1), lowering->nest, statements);
}

static void pack(Lowering *lowering, int position, const Expr *const *operand, Statements *statements) {
    Builder *builder = lowering->builder;
    Window window = open_window(lowering, position, (*operand)->variables, true);
    Tensor *panel = window_tensor(lowering, &window, operand, "panel", (*operand)->dtype);
    const Expr *value = expr_substitute(builder, *operand, lowering->indices, window.values.items);
    lower_map(lowering, stage_map(builder, window.axes, expr_load(builder, panel, window.axes.items), value),
              statements);
    Stage *stage = stage_copy(builder->arena, lowering->stage);
    stage_replace(builder, stage, *operand, expr_load(builder, panel, window.subscripts.items));
    lowering->stage = stage;
}

static void lower_packed(Lowering lowering, int position, Statements *statements) {
    FOR_EACH (operand, lowering.schedule->loops.items[position].packed)
        pack(&lowering, position, operand, statements);
    lower_serial(&lowering, position, statements);
}

static void lower_accumulating(Lowering lowering, int position, Statements *statements) {
    Builder *builder = lowering.builder;
    const Schedule *schedule = lowering.schedule;
    Window window = open_window(&lowering, position, schedule->stage->axes, false);
    Stage *epilogue = stage_copy(builder->arena, schedule->stage);
    *epilogue = (Stage){.axes = window.axes, .stores = epilogue->stores};
    for (int n = position; n < register_position(schedule); n++)
        lowering.adds_totals |= loop_is_reduced(schedule, &schedule->loops.items[n]);

    Exprs replaced = exprs_copy(builder->arena, lowering.indices);
    FOR_EACH (reduction, schedule->stage->reductions) {
        DType dtype = reduction->total->dtype;
        Tensor *totals = window_tensor(&lowering, &window, reduction, "totals", dtype);
        const Expr *element = expr_load(builder, totals, window.axes.items);
        const Expr *identity = expr_constant(builder, dtype, scalar_identity(reduction->reducer, dtype));
        if (lowering.adds_totals)
            lower_map(&lowering, stage_map(builder, window.axes, element, identity), statements);
        PUSH(builder->arena, &lowering.totals, expr_load(builder, totals, window.subscripts.items));
        PUSH(builder->arena, &replaced, reduction->total);
        PUSH(builder->arena, &window.values, element);
    }
    lower_packed(lowering, position, statements);
    stage_substitute(builder, epilogue, replaced, window.values.items);
    lower_map(&lowering, epilogue, statements);
}

static void lower_loop(Lowering lowering, int position, Statements *statements) {
    const Schedule *schedule = lowering.schedule;
    if (lowering.accumulators.count)
        FOR_EACH (guard, lowering.guards) {
            if (exprs_find(lowering.tested, *guard) >= 0 || !is_decided(&lowering, *guard))
                continue;
            lowering.tested = exprs_join(lowering.builder->arena, lowering.tested, (Exprs){guard, 1, 1});
            if (!(statements = add_branch(lowering.builder->arena, statements, lower_scalar(&lowering, *guard))))
                return;
        }
    if (position == schedule->loops.count || schedule->loops.items[position].kind > LOOP_SERIAL)
        (lowering.accumulators.count ? add_to_totals : store_results)(&lowering, statements);
    else if (schedule->loops.items[position].accumulates)
        lower_accumulating(lowering, position, statements);
    else
        lower_packed(lowering, position, statements);
}

static void lower_from(Lowering lowering, int position, Statements *statements) {
    bool starts_totals = lowering.stage->reductions.count && position == register_position(lowering.schedule);
    if (starts_totals)
        start_totals(&lowering, statements);
    lower_loop(lowering, position, statements);
    if (starts_totals)
        store_results(&lowering, statements);
}

void lower_schedule(const Schedule *schedule, Nest *nest, Statements *statements) {
    Builder *builder = schedule->builder;
    Lowering lowering = {.builder = builder, .schedule = schedule, .nest = nest, .stage = schedule->stage};
    lowering.made = &(Map){.arena = builder->arena};
    lowering.indices = stage_indices(builder->arena, schedule->stage);
    lowering.guards = branch_guards(schedule);
    lowering.ranges = NEW_ARRAY(builder->arena, Range, lowering.indices.count);
    for (int n = 0; n < lowering.indices.count; n++)
        lowering.ranges[n].start = index_constant(builder, 0);

    Exprs tasks = {0};
    for (; tasks.count < schedule->loops.count && schedule->loops.items[tasks.count].kind == LOOP_PARALLEL;) {
        const Loop *loop = &schedule->loops.items[tasks.count];
        const Expr *count = count_of(&lowering, loop->index);
        const Expr *task = index_variable(builder, loop->name, index_divide_up(builder, count, loop->step));
        const Expr *start = index_scale(builder, task, loop->step);
        *range_of(&lowering, loop->index) = (Range){start, count_inside(builder, count, start, loop->step),
                                                    !inner_loop(schedule, tasks.count + 1, loop->index)};
        PUSH(builder->arena, &tasks, task);
    }
    lower_from(lowering, tasks.count, add_task_loop(builder, nest, statements, tasks, true));
}
