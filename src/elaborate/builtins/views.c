/* The built-ins that give views. */
#include "elaborate/builtins/builtins.h"

#include "elaborate/view.h"
#include "ir/index.h"

#include <inttypes.h>

static const View *viewed(Elaborator *self, const BuiltinCall *call) {
    return as_view(self, call->span, call->arguments[0]);
}

/* f(x, (2, 3)), f(x, 2, 3) and f(x, name=(2, 3)) are the same. */
static Values spread_arguments(Elaborator *self, const BuiltinCall *call) {
    if (call->arguments[1].kind != VALUE_ABSENT && call->rest.count > 0)
        reject(self, call->span, NULL, "`%s` is given the same argument by position and by name", call->builtin->name);
    if (call->arguments[1].kind != VALUE_ABSENT)
        return items_or_itself(self, call->arguments[1]);
    return call->rest.count == 1 ? items_or_itself(self, call->rest.items[0]) : call->rest;
}

/* The length that -1 stands for, or NULL. */
static const Expr *remaining_length(Elaborator *self, Exprs old_shape, Exprs others) {
    FOR_EACH (size, others)
        if (!is_positive_size(self, *size))
            return NULL;
    Builder *builder = self->builder;
    return expr_binary(builder, OP_FLOOR_DIVIDE, index_product(builder, old_shape), index_product(builder, others));
}

static Value run_reshape(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    Values sizes = spread_arguments(self, call);
    Exprs shape = {0};
    int unknown = -1;
    for (int n = 0; n < sizes.count; n++) {
        bool is_unknown = expr_is(constant_size(self, call->span, sizes.items[n], "a size"), -1);
        if (is_unknown && unknown >= 0)
            reject(self, call->span, NULL, "only one size of a shape can be -1");
        unknown = is_unknown ? n : unknown;
        PUSH(self->arena, &shape,
             is_unknown ? index_constant(self->builder, 1) : checked_size(self, call->span, sizes.items[n]));
    }
    require_shape_within_limits(self, call->span, shape);
    const Expr *remaining = unknown >= 0 ? remaining_length(self, view->shape, shape) : NULL;
    if (remaining)
        shape.items[unknown] = remaining;
    if ((unknown >= 0 && !remaining) ||
        !same_size(self, index_product(self->builder, shape), index_product(self->builder, view->shape))) {
        Text wanted = {.arena = self->arena};
        show_value(self, &wanted, collection_value(self, VALUE_LIST, sizes));
        reject(self, call->span, NULL, "cannot reshape %s to %s", describe(self, view_value(view)),
               text_string(&wanted));
    }
    return view_value(reshape_view(self, view, shape));
}

const View *reverse_axes(Elaborator *self, const View *view) {
    int order[MAX_RANK];
    for (int axis = 0; axis < view->shape.count; axis++)
        order[axis] = view->shape.count - 1 - axis;
    return permute_view(self, view, order);
}

static Value run_permute(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    Values axes = spread_arguments(self, call);
    int rank = view->shape.count, order[MAX_RANK];
    if (axes.count != rank)
        reject(self, call->span, NULL, "permute needs each of the tensor's %d axes once, but is given %d", rank,
               axes.count);
    constant_axes(self, call->span, collection_value(self, VALUE_TUPLE, axes), rank);
    for (int axis = 0; axis < rank; axis++)
        order[axis] = constant_axis(self, call->span, axes.items[axis], rank);
    return view_value(permute_view(self, view, order));
}

static Value run_transpose(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    int rank = view->shape.count, order[MAX_RANK];
    int first = constant_axis(self, call->span, call->arguments[1], rank),
        second = constant_axis(self, call->span, call->arguments[2], rank);
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis == first ? second : axis == second ? first : axis;
    return view_value(permute_view(self, view, order));
}

static Value run_squeeze(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    uint64_t chosen = constant_axes(self, call->span, call->arguments[1], view->shape.count);
    Exprs axes = {0}, positions = exprs_copy(self->arena, view->axes);
    for (int axis = 0; axis < view->shape.count; axis++) {
        if (chosen >> axis & 1 && same_size(self, view->shape.items[axis], index_constant(self->builder, 1)))
            positions.items[axis] = index_constant(self->builder, 0);
        else if (chosen >> axis & 1 && is_given(call->arguments[1]))
            reject(self, call->span, NULL, "cannot squeeze axis %d of %s: its length is not 1", axis,
                   describe(self, view_value(view)));
        else
            PUSH(self->arena, &axes, view->axes.items[axis]);
    }
    return view_value(derive_view(self, view, axes, positions));
}

static Value run_unsqueeze(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    return view_value(
        unsqueeze_view(self, view, constant_axis(self, call->span, call->arguments[1], view->shape.count + 1)));
}

static Value run_flip(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    uint64_t chosen = constant_axes(self, call->span, call->arguments[1], view->shape.count);
    Exprs positions = exprs_copy(self->arena, view->axes);
    for (int axis = 0; axis < positions.count; axis++)
        if (chosen >> axis & 1)
            positions.items[axis] = index_subtract(
                self->builder, index_offset(self->builder, view->shape.items[axis], -1), positions.items[axis]);
    return view_value(derive_view(self, view, view->axes, positions));
}

static int optional_axis(Elaborator *self, const BuiltinCall *call, int n, int fallback, const View *view) {
    Value axis = is_given(call->arguments[n]) ? call->arguments[n] : integer_value(self, fallback);
    return constant_axis(self, call->span, axis, view->shape.count);
}

static int64_t positive_constant(Elaborator *self, Span span, Value value, const char *what) {
    int64_t constant = constant_integer(self, span, value, what);
    if (constant < 1)
        reject(self, span, NULL, "%s must be positive, but it is %" PRId64, what, constant);
    return constant;
}

static Value run_split(Elaborator *self, const BuiltinCall *call) {
    Builder *builder = self->builder;
    const View *view = viewed(self, call);
    int64_t count = positive_constant(self, call->span, call->arguments[1], "the number of parts");
    int axis = optional_axis(self, call, 2, 0, view);
    const Expr *length = index_divide(builder, view->shape.items[axis], count);
    if (!same_size(self, index_scale(builder, length, count), view->shape.items[axis]))
        reject(self, call->span, NULL, "cannot split an axis of length %s into %" PRId64 " equal parts",
               describe_size(self, view->shape.items[axis]), count);
    Values parts = {0};
    for (int64_t n = 0; n < count; n++) {
        spend(self, view->shape.count);
        PUSH(self->arena, &parts, view_value(narrow_view(self, view, axis, index_scale(builder, length, n), length)));
    }
    return collection_value(self, VALUE_LIST, parts);
}

static Value run_diagonal(Elaborator *self, const BuiltinCall *call) {
    Builder *builder = self->builder;
    const View *view = viewed(self, call);
    int64_t offset =
        is_given(call->arguments[1]) ? constant_integer(self, call->span, call->arguments[1], "an offset") : 0;
    int rows = optional_axis(self, call, 2, 0, view), columns = optional_axis(self, call, 3, 1, view);
    if (rows == columns)
        reject(self, call->span, NULL, "a diagonal needs two different axes");
    int64_t first_row = offset < 0 ? -offset : 0, first_column = offset > 0 ? offset : 0;
    const Expr *length = index_min(builder, index_offset(builder, view->shape.items[rows], -first_row),
                                   index_offset(builder, view->shape.items[columns], -first_column));
    const Expr *along = index_variable(builder, "diagonal", index_max(builder, length, index_constant(builder, 0)));
    Exprs axes = {0}, positions = exprs_copy(self->arena, view->axes);
    for (int axis = 0; axis < view->shape.count; axis++)
        if (axis != rows && axis != columns)
            PUSH(self->arena, &axes, view->axes.items[axis]);
    PUSH(self->arena, &axes, along);
    positions.items[rows] = index_offset(builder, along, first_row);
    positions.items[columns] = index_offset(builder, along, first_column);
    return view_value(derive_view(self, view, axes, positions));
}

static Value run_broadcast_to(Elaborator *self, const BuiltinCall *call) {
    const View *view = viewed(self, call);
    Exprs shape = checked_shape(self, call->span, call->arguments[1]), axes = axes_for(self->builder, shape);
    if (view->shape.count > shape.count || !broadcasts_to(self, view->shape, shape))
        reject(self, call->span, NULL, "cannot broadcast %s to %s", describe(self, view_value(view)),
               describe_shape(self, shape));
    View *wide = derive_view(self, view, axes, broadcast_positions(self, view->shape, axes));
    wide->may_overlap = true;
    return view_value(wide);
}

/* The axis counts windows, and a new last axis runs along each. */
static Value run_windows(Elaborator *self, const BuiltinCall *call) {
    Builder *builder = self->builder;
    const View *view = viewed(self, call);
    int axis = constant_axis(self, call->span, call->arguments[1], view->shape.count);
    const Expr *size = checked_size(self, call->span, call->arguments[2]), *length = view->shape.items[axis];
    int64_t step = is_given(call->arguments[3]) ? positive_constant(self, call->span, call->arguments[3], "a step") : 1;
    if (decide_on_sizes(self, index_less(builder, length, size)))
        reject(self, call->span, NULL, "a window of %s does not fit in an axis of length %s", describe_size(self, size),
               describe_size(self, length));
    Exprs axes = exprs_copy(self->arena, view->axes), positions = exprs_copy(self->arena, view->axes);
    const Expr *count = index_offset(builder, index_divide(builder, index_subtract(builder, length, size), step), 1);
    axes.items[axis] = index_variable(builder, view->axes.items[axis]->name, count);
    PUSH(self->arena, &axes, index_variable(builder, "within", size));
    require_shape_within_limits(self, call->span, extents_of(self->arena, axes));
    positions.items[axis] = index_add(builder, index_scale(builder, axes.items[axis], count->max > 1 ? step : 1),
                                      axes.items[axes.count - 1]);
    View *windows = derive_view(self, view, axes, positions);
    windows->may_overlap |= size->max > step;
    return view_value(windows);
}

enum { VIEW_METHOD = BUILTIN_WHOLE | BUILTIN_METHOD };

const Builtin view_builtins[] = {
    {"reshape", "x * shape=", run_reshape, 0, VIEW_METHOD},
    {"permute", "x * axes=", run_permute, 0, VIEW_METHOD},
    {"transpose", "x a b", run_transpose, 0, VIEW_METHOD},
    {"squeeze", "x axis=", run_squeeze, 0, VIEW_METHOD},
    {"unsqueeze", "x axis", run_unsqueeze, 0, VIEW_METHOD},
    {"flip", "x axis=", run_flip, 0, VIEW_METHOD},
    {"diagonal", "x offset= axis1= axis2=", run_diagonal, 0, VIEW_METHOD},
    {"broadcast_to", "x shape", run_broadcast_to, 0, VIEW_METHOD},
    {"windows", "x axis size step=", run_windows, 0, VIEW_METHOD},
    {"split", "x count axis=", run_split, 0, BUILTIN_WHOLE},
    {0},
};
