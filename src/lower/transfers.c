/* Lowers the copies to and from a memory that only DMA reaches. A transfer moves a rectangle of elements unchanged.
 * Whatever is more than that passes through a copy of the window in main memory, which ordinary code fills or reads. */
#include "lower/lowering.h"

#include "ir/index.h"
#include "ir/rewrite.h"

static const ScratchpadSlot *placement_of(const Lowering *lowering, const Tensor *tensor) {
    return map_get(&lowering->nest->placement_of, tensor);
}

bool is_behind_dma(const Lowering *lowering, const Tensor *tensor) {
    const ScratchpadSlot *placement = placement_of(lowering, tensor);
    return placement && placement->memory->copies == COPIES_DMA;
}

const Expr *scratchpad_address(const Lowering *lowering, const Expr *element) {
    Builder *builder = lowering->builder;
    return index_offset(builder, index_scale(builder, address_of(builder, element), dtype_bytes(element->dtype)),
                        placement_of(lowering, element->tensor)->offset);
}

static Filling number(const Lowering *lowering, const char *placeholder, int64_t value) {
    return (Filling){placeholder, index_constant(lowering->builder, value), false};
}

static Filling memory_number(const Lowering *lowering, const Memory *memory) {
    return number(lowering, "memory", memory - lowering->schedule->target->scratchpads.items);
}

static const Expr *at_origin(Builder *builder, const Expr *x, Exprs axes) {
    FOR_EACH (axis, axes)
        x = expr_substitute_one(builder, x, *axis, index_constant(builder, 0));
    return x;
}

/* Waiting. */

static void await_range(const Lowering *lowering, const Memory *memory, const Expr *local, int64_t bytes,
                        Statements *statements) {
    ADD_INTRINSIC(lowering->builder->arena, statements, lowering->schedule->target->transfers.wait,
                  memory_number(lowering, memory), {"local", local, false}, number(lowering, "bytes", bytes));
}

void await_window(const Lowering *lowering, const Window *window, const Expr *element, Statements *statements) {
    Builder *builder = lowering->builder;
    Exprs first = exprs_copy(builder->arena, element->operands);
    for (int n = window->buffer ? 1 : 0; n < first.count; n++)
        first.items[n] = index_constant(builder, 0);
    await_range(lowering, placement_of(lowering, element->tensor)->memory,
                scratchpad_address(lowering, expr_load(builder, element->tensor, first.items)),
                index_product(builder, window->shape)->max * dtype_bytes(element->dtype), statements);
}

void await_transfers(const Lowering *lowering, Statements *statements) {
    const Target *target = lowering->schedule->target;
    for (int n = 0; n < target->scratchpads.count; n++)
        if (lowering->occupied[n] && target->scratchpads.items[n].copies == COPIES_DMA)
            await_range(lowering, &target->scratchpads.items[n], index_constant(lowering->builder, 0),
                        lowering->occupied[n], statements);
}

/* Rectangles: the last two axes of a window, or its only one. */

static Exprs sides_of(const Window *window) {
    int count = window->axes.count < 2 ? window->axes.count : 2;
    return (Exprs){window->axes.items + window->axes.count - count, count, count};
}

/* Whether transfers can reach the access's elements, which are inside its tensor wherever the stage's indices are. */
static bool is_rectangles(const Lowering *lowering, const Window *window, const Expr *access) {
    if (access->op != OP_LOAD || !has_layout(access->tensor) || is_behind_dma(lowering, access->tensor))
        return false;
    const Expr *address = address_of(lowering->builder, access);
    Exprs sides = sides_of(window);
    FOR_EACH (side, sides) {
        if (!index_is_linear_in(address, *side) || address->has_load)
            return false;
        FOR_EACH (value, window->values)
            if (expr_uses(*value, *side) &&
                (index_coefficient(*value, *side) != 1 || (side > sides.items && expr_uses(*value, side[-1]))))
                return false;
    }
    return true;
}

/* With `clips`, it leaves out the points that are only padding. */
static void move_rectangles(const Lowering *lowering, const Window *window, const Expr *element, const Expr *access,
                            bool clips, const char *spelling, Statements *statements) {
    Builder *builder = lowering->builder;
    Exprs sides = sides_of(window);
    for (int n = 0; n < window->axes.count - sides.count; n++)
        statements = add_task_loop(builder, lowering->nest, statements, (Exprs){&window->axes.items[n], 1, 1}, false);
    const Expr *lengths[2] = {sides.count > 1 ? sides.items[0]->extent : index_constant(builder, 1),
                              sides.items[sides.count - 1]->extent};
    const Expr *is_inside = expr_bool(builder, true);
    for (int n = 0; n < lowering->indices.count && clips; n++) {
        const Expr *value = window->values.items[n], *extent = lowering->indices.items[n]->extent;
        const Expr *first = at_origin(builder, value, sides);
        if (expr_uses_any(value, window->axes))
            is_inside = expr_and(builder, is_inside, index_less(builder, first, extent));
        for (int side = 0; side < sides.count; side++) {
            const Expr **length = &lengths[2 - sides.count + side];
            if (expr_uses(value, sides.items[side]))
                *length = index_min(builder, *length, index_subtract(builder, extent, first));
        }
    }
    if (!(statements = add_branch(builder->arena, statements, is_inside)))
        return;
    const Expr *local = scratchpad_address(lowering, element), *address = address_of(builder, access);
    int64_t bytes = dtype_bytes(element->dtype);
    ADD_INTRINSIC(builder->arena, statements, spelling,
                  memory_number(lowering, placement_of(lowering, element->tensor)->memory),
                  {"local", at_origin(builder, local, sides), false},
                  number(lowering, "local_stride", index_coefficient(local, sides.items[0])),
                  {"address", flattened(lowering, at_origin(builder, access, sides), (Exprs){0}), true},
                  number(lowering, "bytes", bytes), {"rows", lengths[0], false}, {"columns", lengths[1], false},
                  number(lowering, "row_stride", index_coefficient(address, sides.items[0]) * bytes),
                  number(lowering, "column_stride", index_coefficient(address, sides.items[sides.count - 1]) * bytes));
}

static const Expr *in_main_memory(const Lowering *lowering, const Expr *element) {
    Tensor *copy = map_get(lowering->made, element->tensor);
    if (!copy) {
        copy = tensor_like(lowering->builder, element->tensor);
        copy->scope = SCOPE_WINDOW;
        copy->strides = element->tensor->strides;
        map_put(lowering->made, element->tensor, copy);
    }
    return expr_load(lowering->builder, copy, element->operands.items);
}

static bool stays_inside(Builder *builder, const Expr *access) {
    return access->op == OP_LOAD && expr_is(bounds_condition(builder, access, (Exprs){0}), true);
}

void transfer_in(const Lowering *lowering, const Window *window, const Expr *element, const Staging *staging,
                 const Expr *value, Statements *statements) {
    Builder *builder = lowering->builder;
    bool is_direct = stays_inside(builder, staging->value) && is_rectangles(lowering, window, value);
    await_window(lowering, window, element, statements);
    if (!is_direct) {
        const Expr *copy = in_main_memory(lowering, element);
        lower_map(lowering, stage_map(builder, window->axes, copy, value), statements);
        value = copy;
    }
    move_rectangles(lowering, window, element, value, is_direct, lowering->schedule->target->transfers.load,
                    statements);
}

const Expr *transfer_out(const Lowering *lowering, const Window *window, const Expr *element, const Stage *stores,
                         Statements *statements) {
    const Stage *stage = lowering->schedule->stage;
    const Store *store = stage->stores.items;
    bool is_direct = !lowering->schedule->guarded_term && stage->stores.count == 1 &&
                     store->value == stage->reductions.items[0].total && store->reducer == OP_NONE &&
                     expr_is(store->guard, true) && stays_inside(lowering->builder, store->target) &&
                     is_rectangles(lowering, window, stores->stores.items[0].target);
    const Expr *access = is_direct ? stores->stores.items[0].target : in_main_memory(lowering, element);
    move_rectangles(lowering, window, element, access, false, lowering->schedule->target->transfers.store, statements);
    if (is_direct)
        return NULL;
    await_window(lowering, window, element, statements);
    return access;
}
