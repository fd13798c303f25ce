/* Lowers staged operands and accumulated totals. Each gets a window, and a stage of its own that fills or empties it.
 */
#include "lower/slices.h"

#include "ir/index.h"
#include "ir/rewrite.h"

#include <inttypes.h>

/* Shapes. */

const Expr *loop_capacity(const Schedule *schedule, const Loop *loop) {
    Builder *builder = schedule->builder;
    const Expr *extent = padded_extent(schedule, loop->index);
    if (loop->reach || has_close_bound(extent))
        return index_constant(builder, loop->reach && loop->reach < extent->max ? loop->reach : extent->max);
    for (;;) {
        Exprs counting = {0};
        FOR_EACH (variable, extent->variables)
            if ((*variable)->extent)
                PUSH(builder->arena, &counting, *variable);
        if (!counting.count && !extent->has_load)
            return index_max(builder, extent, index_constant(builder, 0));
        if (!counting.count || !(extent = index_bound(builder, extent, counting, true)))
            fail(builder->context, loop->span, "the loop %s has no bound, so split it to stage or accumulate inside it",
                 loop->name);
    }
}

Window start_window(const Lowering *lowering, int position) {
    Window window = {.is_needed = expr_bool(lowering->builder, true)};
    for (int n = 0; n < lowering->indices.count; n++)
        PUSH(lowering->builder->arena, &window.values, lowering->ranges[n].start);
    if ((window.buffers = lowering->schedule->loops.items[position].buffers))
        window.buffer = index_modulo(lowering->builder, lowering->trip, window.buffers);
    return window;
}

void add_window_axis(const Lowering *lowering, Window *window, const Loop *loop, int64_t step, const Expr *count,
                     const Expr *size, const Expr *subscript) {
    Builder *builder = lowering->builder;
    const Expr *axis =
        index_variable(builder, loop->name, lowering->nest->thread && !expr_is_constant(count) ? size : count);
    window->is_needed = expr_and(builder, window->is_needed, index_less(builder, axis, count));
    PUSH(builder->arena, &window->axes, axis);
    PUSH(builder->arena, &window->shape, size);
    PUSH(builder->arena, &window->subscripts, subscript);
    const Expr **value = &window->values.items[exprs_find(lowering->indices, loop->index)];
    *value = index_add(builder, *value, index_scale(builder, axis, step));
}

/* The axes follow the loops. With `in_panels`, a tiled index is two axes, so that the nest reads in order. */
static Window open_window(const Lowering *lowering, int position, Exprs wanted, bool in_panels) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    Window window = start_window(lowering, position);
    for (int n = position; n < schedule->loops.count; n++) {
        const Loop *loop = &schedule->loops.items[n], *first = &schedule->loops.items[position];
        while (first->index != loop->index)
            first++;
        const Loop *next = inner_loop(schedule, n + 1, loop->index), *tile = first;
        while (tile && tile->kind <= LOOP_SERIAL)
            tile = inner_loop(schedule, (int)(tile - schedule->loops.items) + 1, loop->index);
        bool is_panels = in_panels && tile && tile != first && !loop_is_reduced(schedule, loop);
        bool is_panel_axis = is_panels && next == tile;
        if (exprs_find(wanted, loop->index) < 0 || (next && !is_panel_axis))
            continue;
        const Expr *count = count_of(lowering, loop->index), *size = loop_capacity(schedule, first);
        const Expr *local = index_subtract(builder, loop->index, range_of(lowering, loop->index)->start);
        int64_t width = is_panels ? tile->reach : 1;
        if (is_panel_axis)
            add_window_axis(lowering, &window, loop, width, index_divide_up(builder, count, width),
                            index_divide_up(builder, size, width), index_divide(builder, local, width));
        else if (is_panels)
            add_window_axis(lowering, &window, loop, 1, index_constant(builder, width), index_constant(builder, width),
                            index_modulo(builder, local, width));
        else
            add_window_axis(lowering, &window, loop, 1, count, size, local);
    }
    return window;
}

/* Memory. */

static double constant_bytes(const Tensor *tensor) {
    double bytes = dtype_bytes(tensor->dtype);
    FOR_EACH (extent, tensor->shape)
        bytes *= (double)(*extent)->max;
    return bytes;
}

static void place_in_scratchpad(const Lowering *lowering, const Staging *staging, const Tensor *tensor) {
    Builder *builder = lowering->builder;
    const Memory *memory = staging->memory;
    int64_t *occupied = &lowering->occupied[memory - lowering->schedule->target->scratchpads.items];
    int64_t offset = divide_up(*occupied, memory->alignment) * memory->alignment;
    const char *help = "split the loops inside it, or stage it further in";
    if (!expr_is_constant(tensor_size(builder, tensor)))
        fail_with_help(builder->context, staging->span, help,
                       "the memory %s could overflow, since this depends on a run-time size", memory->name);
    if ((double)offset + constant_bytes(tensor) > (double)memory->bytes)
        fail_with_help(builder->context, staging->span, help,
                       "the memory %s would overflow: it needs %.0f bytes, and has %" PRId64, memory->name,
                       (double)offset + constant_bytes(tensor), memory->bytes);
    *occupied = offset + (int64_t)constant_bytes(tensor);
    ScratchpadSlot placement = {memory, offset};
    map_put(&lowering->nest->placement_of, tensor, arena_copy(builder->arena, &placement, sizeof placement));
}

const Expr *window_element(const Lowering *lowering, const Window *window, const void *key, const Staging *staging,
                           DType dtype, Exprs subscripts) {
    Builder *builder = lowering->builder;
    Tensor *tensor = map_get(lowering->made, key);
    if (!tensor) {
        Exprs shape = window->buffer
                          ? exprs_prepend(builder->arena, index_constant(builder, window->buffers), window->shape)
                          : window->shape;
        if (shape.count > MAX_RANK)
            fail(builder->context, staging->span, "this would have more than %d axes", MAX_RANK);
        tensor = tensor_new(builder, staging->value ? "panel" : "totals", dtype, shape);
        tensor->scope = SCOPE_WINDOW;
        tensor->strides = row_major_strides(builder, shape);
        map_put(lowering->made, key, tensor);
        if (staging->memory)
            place_in_scratchpad(lowering, staging, tensor);
    }
    return expr_load(builder, tensor,
                     (window->buffer ? exprs_prepend(builder->arena, window->buffer, subscripts) : subscripts).items);
}

void lower_map(const Lowering *lowering, Stage *stage, Statements *statements) {
    Builder *builder = lowering->builder;
    stage->knobs = NULL;
    stage->axes = exprs_copy(builder->arena, stage->axes);
    drop_unit_axes(builder, stage);
    lower_schedule(default_schedule(builder, lowering->schedule->target, stage, 1), (Streams){0}, lowering->nest,
                   statements);
}

/* Operands. */

/* Sets `value` to what belongs at each point of the window. */
static Window open_operand(const Lowering *lowering, int position, const Staging *staging, const Expr **value) {
    const Factors *factors = &lowering->schedule->factors;
    *value = staging->value;
    if (factors->instruction)
        return open_blocks(lowering, position, staging->role, value);
    Window window = open_window(lowering, position, (*value)->variables, true);
    *value = expr_substitute(lowering->builder, *value, lowering->indices, window.values.items);
    return window;
}

void fill_window(const Lowering *lowering, int position, const Staging *staging, Statements *statements) {
    const Expr *value;
    Window window = open_operand(lowering, position, staging, &value);
    const Expr *element = window_element(lowering, &window, staging, staging, value->dtype, window.axes);
    if (is_behind_dma(lowering, element->tensor))
        transfer_in(lowering, &window, element, staging, value, statements);
    else
        lower_map(lowering, stage_map(lowering->builder, window.axes, element, value), statements);
}

/* Returns the element for the stage's indices. */
static const Expr *read_window(Lowering *lowering, int position, const Staging *staging, Statements *statements) {
    if (has_slice(lowering, position, staging)) {
        Slice slice = open_slice(lowering, position, staging);
        if (lowering->schedule->factors.instruction)
            lowering->tiles[staging->role] = arena_copy(lowering->builder->arena, &slice, sizeof slice);
        return slice.read;
    }
    const Expr *value;
    Window window = open_operand(lowering, position, staging, &value);
    const Expr *element = window_element(lowering, &window, staging, staging, value->dtype, window.subscripts);
    if (is_behind_dma(lowering, element->tensor))
        await_window(lowering, &window, element, statements);
    return element;
}

void read_windows(Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    FOR_EACH (staging, lowering->schedule->loops.items[position].staged) {
        const Expr *element = read_window(lowering, position, staging, statements);
        if (lowering->schedule->factors.instruction) {
            lowering->factors[staging->role] = element;
            continue;
        }
        Stage *stage = stage_copy(builder->arena, lowering->stage);
        stage_replace(builder, stage, staging->value, element);
        lowering->stage = stage;
    }
}

/* Totals. */

static const Expr *total_element(const Lowering *lowering, const Window *window, const Reduction *reduction,
                                 Exprs subscripts) {
    return window_element(lowering, window, reduction, &lowering->schedule->totals, reduction->total->dtype,
                          subscripts);
}

Window open_totals(Lowering *lowering, int position, Statements *statements) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    const Instruction *instruction = schedule->factors.instruction;
    Window window = instruction ? open_total_blocks(lowering, position)
                                : open_window(lowering, position, schedule->stage->axes, false);
    for (int n = position; n < register_position(schedule); n++)
        lowering->adds_totals |= loop_is_reduced(schedule, &schedule->loops.items[n]);
    add_barrier(builder->arena, lowering->nest, statements);
    FOR_EACH (reduction, schedule->stage->reductions) {
        const Expr *element = total_element(lowering, &window, reduction, window.axes);
        const Expr *identity = expr_identity(builder, reduction->reducer, reduction->total->dtype);
        if (is_behind_dma(lowering, element->tensor))
            await_window(lowering, &window, element, statements);
        if (lowering->adds_totals && (!instruction || instruction->totals.source))
            lower_map(lowering, stage_map(builder, window.axes, element, identity), statements);
        PUSH(builder->arena, &lowering->totals, total_element(lowering, &window, reduction, window.subscripts));
    }
    add_barrier(builder->arena, lowering->nest, statements);
    return window;
}

void close_totals(const Lowering *lowering, Window window, Statements *statements) {
    Builder *builder = lowering->builder;
    Stage *epilogue = stage_copy(builder->arena, lowering->schedule->stage);
    *epilogue = (Stage){.axes = exprs_copy(builder->arena, window.axes),
                        .stores = epilogue->stores,
                        .collides = lowering->nest->thread && lowering->schedule->given->collides};
    stage_substitute(builder, epilogue, lowering->indices, window.values.items);
    if (lowering->nest->thread)
        FOR_EACH (store, epilogue->stores)
            store->guard = expr_and(builder, expr_and(builder, store->guard, window.is_needed),
                                    is_not_padding(lowering, window.values));
    add_barrier(builder->arena, lowering->nest, statements);
    FOR_EACH (reduction, lowering->schedule->stage->reductions) {
        const Expr *element = total_element(lowering, &window, reduction, window.axes);
        if (is_behind_dma(lowering, element->tensor))
            element = transfer_out(lowering, &window, element, epilogue, statements);
        if (!element)
            return;
        if (lowering->schedule->guarded_term)
            recount_window(lowering, &window, element, statements);
        stage_replace(builder, epilogue, reduction->total, element);
    }
    lower_map(lowering, epilogue, statements);
}
