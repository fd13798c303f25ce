/* The built-ins that make a new tensor: fills, ranges, literals, joins and padding. */
#include "elaborate/builtins/builtins.h"

#include "elaborate/arithmetic.h"
#include "elaborate/fractions.h"
#include "elaborate/subscript.h"
#include "elaborate/view.h"
#include "ir/index.h"
#include "scalar/scalar.h"

#include <math.h>

/* Fills. */

static Value filled(Elaborator *self, Span span, Exprs shape, Value value, DType dtype) {
    if (value.kind == VALUE_ELEMENT && shape.count == 0)
        return cast(self, span, value, dtype);
    if (value.kind != VALUE_NUMBER)
        as_view(self, span, value);
    if (shape_of(value).count > shape.count || !broadcasts_to(self, shape_of(value), shape))
        reject(self, span, NULL, "cannot fill the shape %s with %s", describe_shape(self, shape),
               describe(self, value));
    Exprs axes = axes_for(self->builder, shape);
    return tensor_value(self, emit_define(self, axes, stored(self, span, broadcast_element(self, value, axes), dtype)));
}

static Value run_constant_fill(Elaborator *self, const BuiltinCall *call) {
    return filled(self, call->span, checked_shape(self, call->span, call->arguments[0]),
                  integer_value(self, call->builtin->variant),
                  constant_dtype(self, call->span, call->arguments[1], DTYPE_F32));
}

static Value run_full(Elaborator *self, const BuiltinCall *call) {
    return filled(self, call->span, checked_shape(self, call->span, call->arguments[0]), call->arguments[1],
                  constant_dtype(self, call->span, call->arguments[2], settled_dtype(call->arguments[1])));
}

static Value run_fill_like(Elaborator *self, const BuiltinCall *call) {
    Value model = call->arguments[0];
    DType dtype = constant_dtype(self, call->span, call->arguments[1], settled_dtype(model));
    if (model.kind == VALUE_ELEMENT)
        return element_value(self, expr_integer(self->builder, dtype, call->builtin->variant), STRENGTH_TENSOR);
    return filled(self, call->span, as_view(self, call->span, model)->shape,
                  integer_value(self, call->builtin->variant), dtype);
}

static Value run_copy(Elaborator *self, const BuiltinCall *call) {
    Values leaves = {0};
    collect_leaves(self, call->arguments[0], &leaves);
    FOR_EACH (leaf, leaves)
        *leaf = leaf->kind == VALUE_TENSOR ? tensor_value(self, copy_of(self, leaf->view)) : *leaf;
    const Value *next = leaves.items;
    return with_leaves(self, call->arguments[0], &next);
}

/* Ranges. */

static Value float_range(Elaborator *self, Span span, const Value *bounds, DType dtype) {
    Builder *builder = self->builder;
    const Expr *reals[3];
    for (int n = 0; n < COUNT_OF(reals); n++) {
        if (!is_constant(self, bounds[n]))
            reject(self, span, NULL, "a range of floats needs constants, but it is given %s",
                   describe(self, bounds[n]));
        reals[n] = expr_cast(builder, bounds[n].expr, DTYPE_F64);
    }
    const Expr *span_covered = expr_binary(builder, OP_SUBTRACT, reals[1], reals[0]);
    const Expr *count = expr_unary(builder, OP_CEIL, expr_binary(builder, OP_DIVIDE, span_covered, reals[2]));
    if (expr_is_constant(count) && !(fabs(count->value.real) <= (double)MAX_ELEMENTS))
        reject(self, span, NULL, "`%s` has no end, or too many elements", quote(self, span));
    count = without_floats(self, expr_cast(builder, count, DTYPE_INDEX));
    Exprs axes = {0};
    PUSH(self->arena, &axes, index_variable(builder, "i", index_max(builder, count, index_constant(builder, 0))));
    const Expr *distance = expr_binary(builder, OP_MULTIPLY, expr_cast(builder, axes.items[0], DTYPE_F64), reals[2]);
    return tensor_value(
        self, emit_define(self, axes, expr_cast(builder, expr_binary(builder, OP_ADD, distance, reals[0]), dtype)));
}

static Value run_arange(Elaborator *self, const BuiltinCall *call) {
    Builder *builder = self->builder;
    const Value *given = call->arguments;
    bool has_start = is_given(given[1]), is_float = false;
    Value bounds[] = {has_start ? given[0] : integer_value(self, 0), given[has_start],
                      is_given(given[2]) ? given[2] : integer_value(self, 1)};
    for (int n = 0; n < COUNT_OF(bounds); n++)
        is_float |= is_numeric(bounds[n]) && dtype_is_float(bounds[n].dtype);
    DType dtype = constant_dtype(self, call->span, given[3], is_float ? DTYPE_F32 : DTYPE_I64);
    if (is_float)
        return float_range(self, call->span, bounds, dtype);
    Progression progression =
        range_progression(self, call->span, collection_value(self, VALUE_RANGE, (Values){bounds, 3, 3}));
    if (!is_made_of_sizes(self, progression.count))
        reject(self, call->span, "a parameter is a constant if it is annotated, as in `n: int`",
               "the length of arange must be a constant, but it depends on a run-time value");
    Exprs axes = {0};
    PUSH(self->arena, &axes,
         index_variable(builder, "i", index_max(builder, progression.count, index_constant(builder, 0))));
    const Expr *index = index_add(builder, progression.start, index_scale(builder, axes.items[0], progression.step));
    return tensor_value(self, emit_define(self, axes, expr_cast(builder, index, dtype)));
}

/* Joins. */

/* choices[n] where starts[n] <= position < starts[n + 1], as a balanced tree. */
static const Expr *choose_by_position(Builder *builder, const Expr *position, const Expr *const *starts,
                                      const Expr *const *choices, int count) {
    if (count == 1)
        return choices[0];
    int half = count / 2;
    const Expr *early = choose_by_position(builder, position, starts, choices, half);
    const Expr *late = choose_by_position(builder, position, starts + half, choices + half, count - half);
    return expr_select(builder, index_less(builder, position, starts[half]), early, late);
}

static Value concatenate(Elaborator *self, Span span, Values parts, int axis, DType dtype) {
    Builder *builder = self->builder;
    Exprs shape = exprs_copy(self->arena, parts.items[0].view->shape), starts = {0}, choices = {0};
    const Expr *length = index_constant(builder, 0);
    FOR_EACH (joined, parts) {
        Exprs own = joined->view->shape;
        shape.items[axis] = own.count == shape.count ? own.items[axis] : length;
        bool fits = own.count == shape.count;
        for (int n = 0; n < own.count && fits; n++)
            fits = same_size(self, shape.items[n], own.items[n]);
        if (!fits)
            reject(self, span, NULL, "cannot join %s and %s along axis %d", describe(self, parts.items[0]),
                   describe(self, *joined), axis);
        length = index_add(builder, length, own.items[axis]);
    }
    shape.items[axis] = length;
    Exprs axes = axes_for(builder, shape), positions = exprs_copy(self->arena, axes);
    const Expr *start = index_constant(builder, 0);
    FOR_EACH (joined, parts) {
        const Expr *own_length = joined->view->shape.items[axis];
        if (expr_is(own_length, 0))
            continue;
        positions.items[axis] =
            expr_is(own_length, 1) ? index_constant(builder, 0) : index_subtract(builder, axes.items[axis], start);
        PUSH(self->arena, &starts, start);
        PUSH(self->arena, &choices, expr_cast(builder, view_load(self, joined->view, positions.items), dtype));
        start = index_add(builder, start, own_length);
    }
    const Expr *value = choices.count > 0
                            ? choose_by_position(builder, axes.items[axis], starts.items, choices.items, choices.count)
                            : expr_integer(builder, dtype, 0);
    return tensor_value(self, emit_define(self, axes, value));
}

static DType common_dtype(Elaborator *self, Span span, Values values) {
    FOR_EACH (value, values)
        if (!is_numeric(*value) || value->kind == VALUE_ELEMENT)
            as_view(self, span, *value);
    Value widest = {.kind = VALUE_NUMBER, .dtype = promote(self, span, values.items, values.count)};
    FOR_EACH (value, values)
        widest.strength = value->strength > widest.strength ? value->strength : widest.strength;
    return settled_dtype(widest);
}

static Value join(Elaborator *self, Span span, Values parts, Value along, bool adds_axis, DType dtype) {
    FOR_EACH (joined, parts)
        *joined = joined->kind == VALUE_NUMBER ? filled(self, span, (Exprs){0}, *joined, dtype) : *joined;
    int axis = constant_axis(self, span, is_given(along) ? along : integer_value(self, 0),
                             parts.items[0].view->shape.count + adds_axis);
    Value first = parts.items[0];
    for (int n = 0; adds_axis && n < parts.count; n++) {
        if (!same_shape(self, first.view->shape, parts.items[n].view->shape))
            reject(self, span, NULL, "cannot stack %s and %s", describe(self, first), describe(self, parts.items[n]));
        parts.items[n] = view_value(unsqueeze_view(self, parts.items[n].view, axis));
    }
    return concatenate(self, span, parts, axis, dtype);
}

static Value run_join(Elaborator *self, const BuiltinCall *call) {
    Values parts = unrolled(self, call->span, call->arguments[0]);
    if (parts.count == 0)
        reject(self, call->span, NULL, "`%s` needs at least one tensor", call->builtin->name);
    return join(self, call->span, parts, call->arguments[1], call->builtin->variant,
                common_dtype(self, call->span, parts));
}

/* Literals. */

static void require_rectangular(Elaborator *self, Span span, Value value, Exprs shape, int axis) {
    bool is_right = axis == shape.count
                        ? !is_collection(value)
                        : is_sequence(value) && expr_is(shape.items[axis], value.collection->items.count);
    if (!is_right)
        reject(self, span, NULL, "the lists do not make a tensor of shape %s: one item is %s",
               describe_shape(self, shape), describe(self, value));
    for (int n = 0; axis < shape.count && n < value.collection->items.count; n++)
        require_rectangular(self, span, value.collection->items.items[n], shape, axis + 1);
}

Value tensor_from_items(Elaborator *self, Span span, Value items, Value stated_dtype) {
    Values leaves = {0};
    collect_leaves(self, items, &leaves);
    Exprs shape = {0};
    for (Value first = items; is_sequence(first);
         first = first.collection->items.count ? first.collection->items.items[0] : NONE_VALUE)
        PUSH(self->arena, &shape, index_constant(self->builder, first.collection->items.count));
    require_shape_within_limits(self, span, shape);
    require_rectangular(self, span, items, shape, 0);
    DType dtype =
        constant_dtype(self, span, stated_dtype, leaves.count > 0 ? common_dtype(self, span, leaves) : DTYPE_F32);

    bool is_literal = true;
    FOR_EACH (leaf, leaves)
        is_literal &= leaf->kind == VALUE_NUMBER && expr_is_constant(leaf->expr);
    if (!is_literal) {
        Exprs whole = exprs_join(self->arena, shape, shape_of(leaves.items[0]));
        require_shape_within_limits(self, span, whole);
        return view_value(reshape_view(self, join(self, span, leaves, NONE_VALUE, true, dtype).view, whole));
    }
    if (leaves.count <= 1)
        return filled(self, span, shape, leaves.count ? leaves.items[0] : integer_value(self, 0), dtype);
    void *elements = arena_allocate(self->arena, (size_t)leaves.count * (size_t)dtype_bytes(dtype));
    for (int n = 0; n < leaves.count; n++)
        scalar_write(elements, n, dtype, stored(self, span, leaves.items[n], dtype)->value);
    Tensor *literal = tensor_new(self->builder, "literal", dtype, shape);
    literal->data = elements;
    /* Reads of a literal fold away, so only a copy can have a gradient. */
    return tensor_value(self, copy_of(self, tensor_value(self, literal).view));
}

static Value run_tensor(Elaborator *self, const BuiltinCall *call) {
    return tensor_from_items(self, call->span, call->arguments[0], call->arguments[1]);
}

/* Padding. A negative amount crops. */

static Value run_pad(Elaborator *self, const BuiltinCall *call) {
    Builder *builder = self->builder;
    const View *view = as_view(self, call->span, call->arguments[0]);
    int first_padded = view->shape.count - call->rest.count;
    if (first_padded < 0)
        reject(self, call->span, NULL, "pad is given %d pairs, but the tensor has shape %s", call->rest.count,
               describe_shape(self, view->shape));
    Exprs axes = exprs_copy(self->arena, view->axes), positions = exprs_copy(self->arena, view->axes);
    const Expr *inside = expr_bool(builder, true);
    for (int axis = first_padded; axis < axes.count; axis++) {
        Value pair = call->rest.items[axis - first_padded];
        if (!is_sequence(pair) || pair.collection->items.count != 2)
            reject(self, call->span, "write pad(x, (1, 1), (2, 2), value=0)",
                   "pad takes a (before, after) pair for each axis, but is given %s", describe(self, pair));
        const Expr *before = constant_size(self, call->span, pair.collection->items.items[0], "an amount of padding");
        const Expr *after = constant_size(self, call->span, pair.collection->items.items[1], "an amount of padding");
        const Expr *length = index_add(builder, view->shape.items[axis], index_add(builder, before, after));
        axes.items[axis] =
            index_variable(builder, axes.items[axis]->name, checked_size(self, call->span, size_value(self, length)));
        positions.items[axis] = index_subtract(builder, axes.items[axis], before);
        inside = expr_and(builder, inside, index_within(builder, positions.items[axis], view->shape.items[axis]));
    }
    Value fill = is_given(call->arguments[1]) ? call->arguments[1] : integer_value(self, 0);
    if (shape_of(fill).count > 0 || fill.kind == VALUE_ELEMENT)
        reject(self, call->span, NULL, "the value to pad with must be one number, but it is %s", describe(self, fill));
    const Expr *outside = stored(self, call->span, as_scalar(self, call->span, fill), view->cell->version->dtype);
    return tensor_value(
        self, emit_define(self, axes, expr_select(builder, inside, view_load(self, view, positions.items), outside)));
}

const Builtin making_builtins[] = {
    {"zeros", "shape dtype=", run_constant_fill, 0, BUILTIN_WHOLE},
    {"ones", "shape dtype=", run_constant_fill, 1, BUILTIN_WHOLE},
    {"full", "shape value dtype=", run_full, 0, BUILTIN_WHOLE},
    {"zeros_like", "x dtype=", run_fill_like, 0, BUILTIN_WHOLE},
    {"ones_like", "x dtype=", run_fill_like, 1, BUILTIN_WHOLE},
    {"copy", "x", run_copy, 0, BUILTIN_WHOLE},
    {"arange", "start stop= step= dtype=", run_arange, 0, BUILTIN_WHOLE},
    {"tensor", "data dtype=", run_tensor, VALUE_TENSOR, BUILTIN_WHOLE | BUILTIN_TYPE},
    {"concat", "tensors axis=", run_join, false, BUILTIN_WHOLE},
    {"stack", "tensors axis=", run_join, true, BUILTIN_WHOLE},
    {"pad", "x * value=", run_pad, 0, BUILTIN_WHOLE},
    {0},
};
