/* The windows of a tensor instruction. An operand is a sequence of whole blocks, each in the instruction's layout, in
 * the order that the loops read them. Totals are matrices whose rows and columns are padded to whole blocks. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

static const Loop *tensor_loop(const Schedule *schedule, Dimension dimension) {
    const Expr *index = schedule->factors.dimensions[dimension].items[0];
    return inner_loop(schedule, schedule->loops.count - DIMENSION_COUNT, index);
}

static const Expr *local_index(const Lowering *lowering, const Expr *index) {
    return index_subtract(lowering->builder, index, range_of(lowering, index)->start);
}

static void add_loop_axis(const Lowering *lowering, Window *window, int position, const Loop *loop) {
    Builder *builder = lowering->builder;
    const Loop *first = inner_loop(lowering->schedule, position, loop->index);
    const Expr *count = count_of(lowering, loop->index), *size = loop_capacity(lowering->schedule, first);
    const Expr *local = local_index(lowering, loop->index);
    if (loop != first) {
        size = index_min(builder, size, index_constant(builder, loop->reach));
        count = expr_is_constant(size) ? size : index_min(builder, count, size);
        local = index_modulo(builder, local, loop->reach);
    }
    add_window_axis(lowering, window, loop, loop->step, index_divide_up(builder, count, loop->step),
                    index_divide_up(builder, size, loop->step), index_divide(builder, local, loop->step));
}

Window open_blocks(const Lowering *lowering, int position, Role role, const Expr **value) {
    Builder *builder = lowering->builder;
    const Schedule *schedule = lowering->schedule;
    const InstructionOperand *operand = &schedule->factors.instruction->operands[role];
    const Expr *depth = tensor_loop(schedule, DIMENSION_DEPTH)->index, *zero = index_constant(builder, 0);
    /* A block that is only a few steps of depth is read as quickly from a plain row, which is much quicker to copy. */
    bool is_by_rows = operand->layout.count == 1 && operand->layout.items[0].dimension == DIMENSION_DEPTH;
    Window window = start_window(lowering, position);
    for (int pass = 0; pass < 2; pass++)
        for (int n = position; n < schedule->loops.count - DIMENSION_COUNT; n++) {
            const Loop *loop = &schedule->loops.items[n];
            if ((expr_uses(*value, loop->index) || loop->index == depth) &&
                pass == (is_by_rows && loop_is_reduced(schedule, loop)))
                add_loop_axis(lowering, &window, position, loop);
        }
    FOR_EACH (digit, operand->layout) {
        const Expr *size = index_constant(builder, digit->size);
        add_window_axis(lowering, &window, tensor_loop(schedule, digit->dimension), digit->step, size, size, zero);
    }
    *value = expr_substitute(builder, *value, lowering->indices, window.values.items);
    /* Padded rows and columns give totals that nothing stores, but padded depth must add nothing. */
    if (padded_extent(schedule, depth) != depth->extent) {
        const Expr *reached = window.values.items[exprs_find(lowering->indices, depth)];
        *value = expr_select(builder, index_less(builder, reached, depth->extent), *value,
                             expr_integer(builder, (*value)->dtype, 0));
    }
    return window;
}

static void add_total_axis(const Lowering *lowering, Window *window, const Loop *loop) {
    Builder *builder = lowering->builder;
    const Expr *count = count_of(lowering, loop->index), *start = range_of(lowering, loop->index)->start;
    if (padded_extent(lowering->schedule, loop->index) != loop->index->extent)
        count = index_min(builder, count, index_subtract(builder, loop->index->extent, start));
    add_window_axis(lowering, window, loop, 1, count, loop_capacity(lowering->schedule, loop),
                    local_index(lowering, loop->index));
}

Window open_total_blocks(const Lowering *lowering, int position) {
    const Schedule *schedule = lowering->schedule;
    const Expr *rows = tensor_loop(schedule, DIMENSION_ROWS)->index;
    const Expr *columns = tensor_loop(schedule, DIMENSION_COLUMNS)->index;
    Window window = start_window(lowering, position);
    for (int n = position; n < schedule->loops.count; n++) {
        const Loop *loop = &schedule->loops.items[n];
        if (loop == inner_loop(schedule, position, loop->index) && !loop_is_reduced(schedule, loop) &&
            loop->index != rows && loop->index != columns)
            add_total_axis(lowering, &window, loop);
    }
    add_total_axis(lowering, &window, inner_loop(schedule, position, rows));
    add_total_axis(lowering, &window, inner_loop(schedule, position, columns));
    return window;
}
