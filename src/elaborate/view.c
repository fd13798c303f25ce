#include "elaborate/view.h"

#include "elaborate/arithmetic.h"
#include "elaborate/lengths.h"
#include "ir/estimate.h"
#include "ir/index.h"
#include "ir/product.h"
#include "ir/rewrite.h"

#include <assert.h>

const View *whole_view(Elaborator *self, Cell *cell) {
    View *view = NEW(self->arena, View);
    view->cell = cell;
    view->shape = cell->version->shape;
    view->axes = view->subscripts = axes_for(self->builder, view->shape);
    return view;
}

Value tensor_value(Elaborator *self, Tensor *tensor) {
    return view_value(whole_view(self, new_cell(self, tensor)));
}

static Exprs subscripts_at(Elaborator *self, const View *view, const Expr *const *positions) {
    Exprs subscripts = exprs_copy(self->arena, view->subscripts);
    FOR_EACH (subscript, subscripts)
        *subscript = expr_substitute(self->builder, *subscript, view->axes, positions);
    return subscripts;
}

View *derive_view(Elaborator *self, const View *view, Exprs axes, Exprs positions) {
    View *derived = NEW(self->arena, View);
    *derived = (View){.cell = view->cell,
                      .axes = axes,
                      .shape = extents_of(self->arena, axes),
                      .subscripts = subscripts_at(self, view, positions.items),
                      .argument = view->argument,
                      .may_overlap = view->may_overlap};
    return derived;
}

bool is_whole(const View *view) {
    return exprs_equal(view->axes, view->subscripts) && exprs_equal(view->shape, view->cell->version->shape);
}

/* Reading. */

const Expr *view_load(Elaborator *self, const View *view, const Expr *const *positions) {
    return expr_load(self->builder, view->cell->version, subscripts_at(self, view, positions).items);
}

Tensor *copy_of(Elaborator *self, const View *view) {
    return emit_define(self, view->axes, expr_load(self->builder, view->cell->version, view->subscripts.items));
}

Tensor *materialize(Elaborator *self, const View *view) {
    return is_whole(view) ? view->cell->version : copy_of(self, view);
}

Value define_elements(Elaborator *self, Span span, Exprs axes, Value scalar) {
    return tensor_value(self, emit_define(self, axes, stored(self, span, scalar, settled_dtype(scalar))));
}

const View *as_view(Elaborator *self, Span span, Value value) {
    if (value.kind == VALUE_NUMBER)
        return define_elements(self, span, (Exprs){0}, value).view;
    if (value.kind == VALUE_ELEMENT)
        reject(self, span, "apply it to the whole tensor in a statement of its own",
               "this needs a whole tensor, but in a statement with an index it is given one element");
    if (value.kind != VALUE_TENSOR)
        reject(self, span, NULL, "expected a tensor, but this is given %s", describe(self, value));
    return value.view;
}

Value as_scalar(Elaborator *self, Span span, Value value) {
    if (is_scalar(value))
        return value;
    if (value.kind != VALUE_TENSOR)
        reject(self, span, NULL, "expected one element or a number, but this is %s", describe(self, value));
    if (value.view->shape.count > 0)
        reject(self, span, "give it a subscript for each axis",
               "in a statement with an index every tensor is read down to one element, but here is %s",
               describe(self, value));
    return broadcast_element(self, value, (Exprs){0});
}

/* Broadcasting. */

Exprs shape_of(Value value) {
    return value.kind == VALUE_TENSOR ? value.view->shape : (Exprs){0};
}

/* Sizes that are equal in the example are taken to be equal, even if both are 1 there. */
static bool spreads_to(Elaborator *self, const Expr *extent, const Expr *target) {
    if (extent == target || expr_is(extent, 1))
        return true;
    if (depends_on_data(self, extent) || depends_on_data(self, target))
        return turns_out_one(self, extent) || (!turns_out_one(self, target) && sizes_agree(self, extent, target));
    return size_now(self, extent) == size_now(self, target) ? same_size(self, extent, target)
                                                            : turns_out_one(self, extent);
}

Exprs broadcast_shapes(Elaborator *self, Span span, const Value *operands, int count) {
    Exprs shape = {0};
    for (int n = 0; n < count; n++) {
        Exprs own = shape_of(operands[n]), shorter = own.count > shape.count ? shape : own;
        Exprs joined = exprs_copy(self->arena, own.count > shape.count ? own : shape);
        for (int axis = 0; axis < shorter.count; axis++) {
            const Expr **extent = &joined.items[joined.count - shorter.count + axis], *other = shorter.items[axis];
            if (expr_is(*extent, 1))
                *extent = other;
            else if (!spreads_to(self, other, *extent) && !turns_out_one(self, *extent))
                reject(self, span, NULL, "the shapes %s and %s do not broadcast together", describe_shape(self, shape),
                       describe_shape(self, own));
        }
        shape = joined;
    }
    return shape;
}

bool broadcasts_to(Elaborator *self, Exprs shape, Exprs target) {
    for (int back = 1; back <= shape.count; back++) {
        const Expr *extent = shape.items[shape.count - back];
        if (back > target.count ? !turns_out_one(self, extent)
                                : !spreads_to(self, extent, target.items[target.count - back]))
            return false;
    }
    return true;
}

Exprs broadcast_positions(Elaborator *self, Exprs shape, Exprs axes) {
    Exprs positions = {0};
    for (int axis = 0, place = axes.count - shape.count; axis < shape.count; axis++, place++) {
        assert(place < 0 || axes.items);
        bool is_spread = place < 0 || (expr_is(shape.items[axis], 1) && !expr_is(axes.items[place]->extent, 1));
        PUSH(self->arena, &positions, is_spread ? index_constant(self->builder, 0) : axes.items[place]);
    }
    return positions;
}

Value broadcast_element(Elaborator *self, Value value, Exprs axes) {
    if (value.kind != VALUE_TENSOR)
        return value;
    const Expr *load = view_load(self, value.view, broadcast_positions(self, value.view->shape, axes).items);
    return element_value(self, load, value.strength);
}

/* Strides. */

static const Expr *address_of_subscripts(Builder *builder, Exprs subscripts, Exprs strides) {
    const Expr *address = index_constant(builder, 0);
    for (int axis = 0; axis < subscripts.count; axis++)
        address = index_add(builder, address, index_multiply(builder, subscripts.items[axis], strides.items[axis]));
    return address;
}

static const Expr *address_at(Elaborator *self, const View *view, Exprs cell_strides, int moved_axis) {
    const Expr *positions[MAX_RANK];
    for (int axis = 0; axis < view->axes.count; axis++)
        positions[axis] = index_constant(self->builder, axis == moved_axis);
    return address_of_subscripts(self->builder, subscripts_at(self, view, positions), cell_strides);
}

/* Subscripts may hold quotients and remainders, but a view's address is linear, so one step gives each stride. A step
 * along an axis whose length turns out to be 1 may give any stride. */
Placement view_placement(Elaborator *self, const View *view) {
    const Cell *cell = view->cell;
    Exprs cell_strides = cell->input ? cell->input->strides : row_major_strides(self->builder, cell->version->shape);
    Placement placement = {.offset = address_at(self, view, cell_strides, -1)};
    const Expr *address = address_of_subscripts(self->builder, view->subscripts, cell_strides);
    for (int axis = 0; axis < view->axes.count; axis++) {
        const Expr *stride =
            index_is_size(address) ? NULL : index_stride(self->builder, address, view->axes.items[axis]);
        if (!stride || expr_is_constant(stride) || expr_uses_any(stride, view->axes))
            stride = index_subtract(self->builder, address_at(self, view, cell_strides, axis), placement.offset);
        PUSH(self->arena, &placement.strides, stride);
    }
    return placement;
}

/* Reshaping. */

/* Neighbouring axes of the old shape and of the new one that hold the same elements. Axes of length 1 are in none. */
typedef struct {
    Integers from, to;
} AxisGroup;

typedef LIST(AxisGroup) AxisGroups;

static void take_axis(Elaborator *self, Exprs shape, int *axis, Integers *group, const Expr **product) {
    while (*axis < shape.count && expr_is(shape.items[*axis], 1))
        ++*axis;
    if (*axis == shape.count)
        return;
    *product = index_multiply(self->builder, *product, shape.items[*axis]);
    PUSH(self->arena, group, (*axis)++);
}

/* Counts that differ as expressions may still be equal, if they are so both in the example and typically. */
static bool are_counts_equal(Elaborator *self, const Expr *first, const Expr *second) {
    return first == second || (depends_on_data(self, first) == depends_on_data(self, second) &&
                               typical_value(first) == typical_value(second) &&
                               size_now(self, first) == size_now(self, second) && same_size(self, first, second));
}

static AxisGroups group_axes(Elaborator *self, Exprs from, Exprs to) {
    AxisGroups groups = {0};
    for (int old_axis = 0, new_axis = 0; old_axis < from.count || new_axis < to.count;) {
        AxisGroup group = {0};
        const Expr *old_count = index_constant(self->builder, 1), *new_count = old_count;
        take_axis(self, from, &old_axis, &group.from, &old_count);
        take_axis(self, to, &new_axis, &group.to, &new_count);
        while ((old_axis < from.count || new_axis < to.count) && !are_counts_equal(self, old_count, new_count))
            if (new_axis == to.count || (old_axis < from.count && typical_value(old_count) < typical_value(new_count)))
                take_axis(self, from, &old_axis, &group.from, &old_count);
            else
                take_axis(self, to, &new_axis, &group.to, &new_count);
        PUSH(self->arena, &groups, group);
    }
    return groups;
}

/* The condition on sizes under which each group's old axes follow one another in memory. */
static const Expr *contiguity(Elaborator *self, const View *view, AxisGroups groups) {
    Builder *builder = self->builder;
    const Expr *holds = expr_bool(builder, true), *one = index_constant(builder, 1);
    Exprs strides = {0};
    FOR_EACH (group, groups) {
        const Expr *span = NULL; /* Of the nearest inner axis whose length is not 1. */
        const Expr *has_span = expr_bool(builder, false);
        for (int n = group->from.count - 1; n >= 0 && group->from.count > 1; n--) {
            strides = strides.count ? strides : view_placement(self, view).strides;
            assert(strides.items && "a group has two axes");
            const Expr *stride = strides.items[group->from.items[n]], *length = view->shape.items[group->from.items[n]];
            const Expr *own = index_multiply(builder, stride, length), *is_unit = index_equal(builder, length, one);
            if (span) {
                const Expr *follows = index_equal(builder, stride, span);
                follows = is_made_of_sizes(self, follows) ? follows : expr_bool(builder, false);
                holds = expr_and(builder, holds,
                                 expr_or(builder, expr_or(builder, is_unit, expr_not(builder, has_span)), follows));
            }
            bool is_dense = !span || expr_is(index_equal(builder, stride, span), true);
            span = is_dense ? own : expr_select(builder, expr_and(builder, is_unit, has_span), span, own);
            has_span = expr_or(builder, has_span, expr_not(builder, is_unit));
        }
    }
    return holds;
}

static const View *contiguous_view(Elaborator *self, const View *view, AxisGroups groups) {
    const Expr *is_view = contiguity(self, view, groups);
    if (expr_is(is_view, true))
        return view;
    const View *copy = tensor_value(self, copy_of(self, view)).view;
    if (!expr_is(is_view, false))
        PUSH(self->arena, &self->doubtful_copies, (DoubtfulCopy){copy->cell, view->cell, is_view});
    return copy;
}

const View *reshape_view(Elaborator *self, const View *view, Exprs shape) {
    Builder *builder = self->builder;
    Exprs axes = axes_for(builder, shape), positions = {0};
    for (int axis = 0; axis < view->shape.count; axis++)
        PUSH(self->arena, &positions, index_constant(builder, 0));
    const Expr *count = index_product(builder, shape);
    if (expr_is(count, 0)) {
        /* A read keeps an index with no values, which shows that there is nothing to check. */
        for (int from = 0; from < view->shape.count; from++)
            for (int to = 0; to < shape.count; to++)
                if (expr_is(view->shape.items[from], 0) && expr_is(shape.items[to], 0))
                    positions.items[from] = axes.items[to];
        return derive_view(self, view, axes, positions);
    }

    AxisGroups groups = group_axes(self, view->shape, shape);
    view = contiguous_view(self, view, groups);
    FOR_EACH (group, groups) {
        const Expr *rest = index_constant(builder, 0);
        FOR_EACH (axis, group->to)
            rest = index_add(builder, index_multiply(builder, rest, shape.items[*axis]), axes.items[*axis]);
        for (int n = group->from.count - 1; n > 0; n--) {
            const Expr *extent = view->shape.items[group->from.items[n]];
            if (!is_positive_size(self, extent))
                fixed(self, extent);
            positions.items[group->from.items[n]] = expr_binary(builder, OP_MODULO, rest, extent);
            rest = expr_binary(builder, OP_FLOOR_DIVIDE, rest, extent);
        }
        if (group->from.count > 0)
            positions.items[group->from.items[0]] = rest;
    }
    return derive_view(self, view, axes, positions);
}

/* Other views. */

const View *permute_view(Elaborator *self, const View *view, const int *order) {
    Exprs axes = {0};
    for (int axis = 0; axis < view->axes.count; axis++)
        PUSH(self->arena, &axes, view->axes.items[order[axis]]);
    return derive_view(self, view, axes, view->axes);
}

const View *narrow_view(Elaborator *self, const View *view, int axis, const Expr *start, const Expr *length) {
    Exprs axes = exprs_copy(self->arena, view->axes), positions = exprs_copy(self->arena, view->axes);
    axes.items[axis] = index_variable(self->builder, axes.items[axis]->name, length);
    positions.items[axis] = index_add(self->builder, start, axes.items[axis]);
    return derive_view(self, view, axes, positions);
}

const View *unsqueeze_view(Elaborator *self, const View *view, int axis) {
    Exprs axes = {0};
    for (int n = 0; n <= view->axes.count; n++)
        PUSH(self->arena, &axes,
             n == axis ? index_variable(self->builder, "unit", index_constant(self->builder, 1))
                       : view->axes.items[n - (n > axis)]);
    require_shape_within_limits(self, self->at.statement, extents_of(self->arena, axes));
    return derive_view(self, view, axes, view->axes);
}
