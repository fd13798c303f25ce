/* Lays out an operand that a block stages in shared memory, so that neither the threads that copy it nor those that
 * read it meet in a bank. */
#include "lower/slices.h"

#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/rewrite.h"

#include <assert.h>
#include <math.h>

enum {
    PIECE_BYTES = 16,      /* The most that a thread moves at once. */
    BANK_ROW_BYTES = 128,  /* All the banks, once each. */
    TILE_ALIGNMENT = 1024, /* A swizzle is a function of the address, and repeats after so many bytes. */
};

static const Expr *capacity(const Lowering *lowering, int position, const Expr *index) {
    return loop_capacity(lowering->schedule, inner_loop(lowering->schedule, position, index));
}

static const Expr *side_of(const Factors *factors, Role role) {
    return factors->dimensions[role == ROLE_INPUT ? DIMENSION_ROWS : DIMENSION_COLUMNS].items[0];
}

/* The indices that the loops from `position` inwards move the operand by: the reduced ones, and then the others. */
static Exprs moving_indices(const Lowering *lowering, int position, const Staging *staging) {
    const Schedule *schedule = lowering->schedule;
    const Factors *factors = &schedule->factors;
    Exprs indices = {0};
    for (int is_axis = false; is_axis <= true; is_axis++)
        for (const Loop *loop = schedule->loops.items + position; loop < schedule->loops.items + schedule->loops.count;
             loop++) {
            bool is_in_tile = factors->instruction && (loop->index == side_of(factors, staging->role) ||
                                                       loop->index == factors->dimensions[DIMENSION_DEPTH].items[0]);
            if ((is_in_tile || expr_uses(staging->value, loop->index)) && loop_is_reduced(schedule, loop) != is_axis &&
                exprs_find(indices, loop->index) < 0)
                PUSH(lowering->builder->arena, &indices, loop->index);
        }
    return indices;
}

bool has_slice(const Lowering *lowering, int position, const Staging *staging) {
    const Instruction *instruction = lowering->schedule->factors.instruction;
    if (!lowering->nest->thread || (instruction && !instruction->operands[staging->role].is_tile))
        return false;
    Exprs indices = moving_indices(lowering, position, staging);
    double elements = 1;
    FOR_EACH (index, indices) {
        const Expr *size = capacity(lowering, position, *index);
        elements *= expr_is_constant(size) ? (double)size->max : INFINITY;
    }
    /* Any other is empty, or is refused for its size. */
    return indices.count && elements >= 1 && elements <= (double)lowering->schedule->target->scratchpads.items[0].bytes;
}

/* The source. */

/* How far the load moves, on the whole, over the first few steps of an index, which may be several merged. */
static double distance_along(Builder *builder, const Expr *load, const Expr *index) {
    enum { STEPS = 8 };
    const Expr *address = address_of(builder, load);
    if (!expr_uses(address, index))
        return INFINITY;
    double distance = 0;
    for (int step = 0; step < STEPS; step++) {
        const Expr *here = expr_substitute_one(builder, address, index, index_constant(builder, step));
        const Expr *next = expr_substitute_one(builder, address, index, index_constant(builder, step + 1));
        const Expr *difference = index_subtract(builder, next, here);
        double bytes = fabs(typical_value(difference)) * dtype_bytes(load->dtype);
        distance += difference->has_load ? BANK_ROW_BYTES : fmin(bytes, BANK_ROW_BYTES);
    }
    return distance;
}

static const Expr *widest_load(Arena *arena, const Expr *value) {
    Exprs loads = {0};
    const Expr *widest = NULL;
    expr_collect_loads(arena, value, &loads);
    FOR_EACH (load, loads)
        widest = !widest || (*load)->variables.count >= widest->variables.count ? *load : widest;
    return widest;
}

/* The index along which the source's elements are closest. Of equals, it is the last. */
static const Expr *closest_index(Builder *builder, const Expr *source, Exprs indices) {
    assert(indices.items);
    const Expr *closest = indices.items[0];
    double least = INFINITY;
    FOR_EACH (index, indices) {
        double distance = source ? distance_along(builder, source, *index) : INFINITY;
        if (distance <= least) {
            least = distance;
            closest = *index;
        }
    }
    return closest;
}

static Exprs with_last(Arena *arena, Exprs indices, const Expr *last) {
    Exprs alone = {&last, 1, 1};
    return exprs_join(arena, exprs_without(arena, indices, alone), alone);
}

/* Layouts. Each sets the address of the element for the stage's indices, and the size. */

typedef struct {
    const Lowering *lowering;
    int position;
    int64_t element_bytes;
    const Expr *address, *swizzled;
    int64_t size;
} Layout;

static const Expr *local_value(const Layout *layout, const Expr *index) {
    const Lowering *lowering = layout->lowering;
    const Expr *twin = lowering->twins.items[exprs_find(lowering->indices, index)];
    return index_subtract(lowering->builder, twin, range_of(lowering, index)->start);
}

static int64_t size_along(const Layout *layout, const Expr *index) {
    return capacity(layout->lowering, layout->position, index)->max;
}

/* Repeats what is laid out so far `count` times. */
static void add_axis(Layout *layout, const Expr *subscript, int64_t count) {
    Builder *builder = layout->lowering->builder;
    layout->address = index_add(builder, layout->address, index_scale(builder, subscript, layout->size));
    layout->size *= count;
}

static void add_outer_axes(Layout *layout, Exprs indices, int count) {
    for (int n = count - 1; n >= 0; n--)
        add_axis(layout, local_value(layout, indices.items[n]), size_along(layout, indices.items[n]));
}

static int64_t values_of_a_thread(const Schedule *schedule, const Expr *index) {
    FOR_EACH (loop, schedule->loops)
        if (loop->index == index && loop->kind == LOOP_UNROLLED)
            return loop->reach;
    return 1;
}

/* A row for each step of the reduction. If each thread reads two pieces of a row, all the first pieces come before the
 * second ones, so that a warp reads adjacent memory. Rows that are filled across are one piece longer. */
static void lay_out_rows(Layout *layout, Exprs indices, const Expr *closest) {
    Builder *builder = layout->lowering->builder;
    const Expr *last = indices.items[indices.count - 1], *local = local_value(layout, last);
    int64_t length = size_along(layout, last), piece = PIECE_BYTES / layout->element_bytes;
    int64_t own = values_of_a_thread(layout->lowering->schedule, last);
    if (own > piece && own % piece == 0 && length % own == 0) {
        add_axis(layout, index_modulo(builder, local, piece), piece);
        add_axis(layout, index_divide(builder, local, own), length / own);
        add_axis(layout, index_modulo(builder, index_divide(builder, local, piece), own / piece), own / piece);
    } else {
        add_axis(layout, local, length);
    }
    if (closest != last && length % (2 * piece) == 0)
        layout->size += piece;
    add_outer_axes(layout, indices, indices.count - 1);
    layout->swizzled = layout->address;
}

/* A row for each value of the side, as the source has it, so that whole pieces are copied. A thread then reads several
 * steps at once. A gap after each thread's rows puts the next thread's in other banks. */
static void lay_out_along_depth(Layout *layout, Exprs indices) {
    Builder *builder = layout->lowering->builder;
    const Expr *depth = indices.items[indices.count - 1], *side = indices.items[indices.count - 2];
    int64_t own = values_of_a_thread(layout->lowering->schedule, side);
    add_axis(layout, local_value(layout, depth), size_along(layout, depth));
    add_axis(layout, index_modulo(builder, local_value(layout, side), own), own);
    layout->size += PIECE_BYTES / layout->element_bytes;
    add_axis(layout, index_divide(builder, local_value(layout, side), own), divide_up(size_along(layout, side), own));
    add_outer_axes(layout, indices, indices.count - 2);
    layout->swizzled = layout->address;
}

/* The steps that are read at once take registers, which the largest tiles cannot spare. */
static bool suits_rows_along_depth(const Layout *layout, Exprs indices, const Expr *closest) {
    enum { MOST_TOTALS = 32 };
    const Schedule *schedule = layout->lowering->schedule;
    int64_t totals = schedule->stage->reductions.count;
    FOR_EACH (axis, schedule->stage->axes)
        totals *= values_of_a_thread(schedule, *axis);
    return totals <= MOST_TOTALS && exprs_find(schedule->stage->reduced, closest) >= 0 &&
           exprs_find(schedule->stage->axes, indices.items[indices.count - 1]) >= 0 &&
           size_along(layout, closest) * layout->element_bytes % PIECE_BYTES == 0;
}

static const Expr *exclusive_or(Builder *builder, const Expr *a, const Expr *b, int64_t limit) {
    const Expr *bits = expr_binary(builder, OP_XOR, expr_cast(builder, a, DTYPE_I32), expr_cast(builder, b, DTYPE_I32));
    return index_modulo(builder, expr_cast(builder, bits, DTYPE_INDEX), limit);
}

/* Panels of rows of up to 128 bytes, which run as the source's do. See prelude/tensor_cores.h. */
static void lay_out_tile(Layout *layout, Exprs indices, Slice *slice) {
    Builder *builder = layout->lowering->builder;
    const Expr *along = indices.items[indices.count - 1], *across = indices.items[indices.count - 2];
    const Expr *column = local_value(layout, along), *row = local_value(layout, across);
    int64_t piece = PIECE_BYTES / layout->element_bytes, length = size_along(layout, along);
    int64_t width = greatest_common_divisor(length, BANK_ROW_BYTES / layout->element_bytes), pieces = width / piece;
    add_axis(layout, index_modulo(builder, column, width), width);
    add_axis(layout, row, size_along(layout, across));
    slice->row_bytes = width * layout->element_bytes;
    slice->panel_bytes = layout->size * layout->element_bytes;
    add_axis(layout, index_divide(builder, column, width), length / width);
    add_outer_axes(layout, indices, indices.count - 2);

    const Expr *plain = index_modulo(builder, index_divide(builder, column, piece), pieces);
    const Expr *turn = index_modulo(builder, index_divide(builder, row, BANK_ROW_BYTES / slice->row_bytes), pieces);
    const Expr *move = index_subtract(builder, exclusive_or(builder, plain, turn, pieces), plain);
    layout->swizzled = index_add(builder, layout->address, index_scale(builder, move, piece));
}

static void align_window(const Lowering *lowering, const Tensor *tensor) {
    Nest *nest = lowering->nest;
    if (map_get(&nest->array_of, tensor))
        return;
    const Expr *count = index_divide_up(lowering->builder, nest->scratch_bytes, TILE_ALIGNMENT);
    nest->scratch_bytes = index_scale(lowering->builder, count, TILE_ALIGNMENT);
    nest_array(lowering->builder, nest, tensor);
}

Slice open_slice(const Lowering *lowering, int position, const Staging *staging) {
    Builder *builder = lowering->builder;
    Arena *arena = builder->arena;
    const Factors *factors = &lowering->schedule->factors;
    Exprs indices = moving_indices(lowering, position, staging);
    Slice slice = {.source = widest_load(arena, staging->value)};
    Layout layout = {lowering, position, dtype_bytes(staging->value->dtype), index_constant(builder, 0), .size = 1};
    if (factors->instruction) {
        const Expr *side = side_of(factors, staging->role), *depth = factors->dimensions[DIMENSION_DEPTH].items[0];
        slice.is_transposed =
            closest_index(builder, slice.source, (Exprs){(const Expr *[]){side, depth}, 2, 2}) == side;
        slice.indices = with_last(arena, indices, slice.is_transposed ? depth : side);
        slice.indices = with_last(arena, slice.indices, slice.is_transposed ? side : depth);
        lay_out_tile(&layout, slice.indices, &slice);
    } else {
        const Expr *closest = closest_index(builder, slice.source, indices);
        slice.indices = with_last(arena, indices, closest);
        if (suits_rows_along_depth(&layout, indices, closest))
            lay_out_along_depth(&layout, slice.indices);
        else
            lay_out_rows(&layout, indices, closest);
    }
    FOR_EACH (index, slice.indices)
        PUSH(arena, &slice.sizes, size_along(&layout, *index));

    Window window = start_window(lowering, position);
    PUSH(arena, &window.shape, index_constant(builder, layout.size));
    DType dtype = staging->value->dtype;
    slice.read = window_element(lowering, &window, staging, staging, dtype, (Exprs){&layout.address, 1, 1});
    slice.written = window_element(lowering, &window, staging, staging, dtype, (Exprs){&layout.swizzled, 1, 1});
    if (factors->instruction)
        align_window(lowering, slice.read->tensor);
    return slice;
}
