#include "elaborate/subscript.h"

#include "base/diagnostic.h"
#include "elaborate/arithmetic.h"
#include "elaborate/builtins/builtins.h"
#include "elaborate/evaluate.h"
#include "elaborate/masks.h"
#include "elaborate/notation/notation.h"
#include "elaborate/view.h"
#include "ir/index.h"

#include <inttypes.h>
#include <stdlib.h>

/* Items. */

Values evaluate_subscript_items(Elaborator *self, const Syntax *subscript) {
    Values items = evaluate_items(self, subscript, 1);
    return items.count == 1 && items.items[0].kind == VALUE_TUPLE ? unrolled(self, subscript->span, items.items[0])
                                                                  : items;
}

const Syntax *subscript_item(const Syntax *subscript, Values items, int n) {
    return subscript->parts.count == items.count + 1 ? part(subscript, n + 1) : subscript;
}

static bool is_mask(Value item) {
    return item.kind == VALUE_TENSOR && item.dtype == DTYPE_BOOL;
}

int count_spare_axes(Elaborator *self, const Syntax *subscript, const View *view, Values items) {
    int used = 0, ellipses = 0;
    FOR_EACH (item, items) {
        ellipses += item->kind == VALUE_ELLIPSIS;
        if (item->kind != VALUE_ELLIPSIS && item->kind != VALUE_NONE)
            used += is_mask(*item) ? item->view->shape.count : 1;
    }
    if (ellipses > 1)
        reject(self, subscript->span, NULL, "a subscript can have only one `...`");
    if (used > view->shape.count)
        reject(self, subscript->span, NULL, "%s has %d subscript%s, but %s has shape %s", quote(self, subscript->span),
               used, used == 1 ? "" : "s", quote(self, part(subscript, 0)->span), describe_shape(self, view->shape));
    return view->shape.count - used;
}

static const Expr *from_either_end(Elaborator *self, const Expr *position, const Expr *extent) {
    bool is_negative = !decide_on_sizes(self, index_nonnegative(self->builder, position));
    return is_negative ? index_add(self->builder, position, extent) : position;
}

const Expr *number_position(Elaborator *self, Span span, Value number, const Expr *extent) {
    const Expr *position = integer_index(self, span, number, "a subscript");
    return is_constant(self, number) ? from_either_end(self, position, extent) : position;
}

/* Ranges and slices. */

static int64_t constant_step(Elaborator *self, Span span, Value step) {
    int64_t value = is_given(step) ? constant_integer(self, span, step, "a step") : 1;
    if (value == 0)
        reject(self, span, NULL, "a step cannot be 0");
    return value;
}

static Progression progression_between(Builder *builder, const Expr *start, const Expr *stop, int64_t step) {
    const Expr *distance = step > 0 ? index_subtract(builder, stop, start) : index_subtract(builder, start, stop);
    return (Progression){start, index_divide_up(builder, distance, llabs(step)), step};
}

Progression range_progression(Elaborator *self, Span span, Value range) {
    const Value *bounds = range.collection->items.items;
    const Expr *start = integer_index(self, span, bounds[0], "the start of a range");
    const Expr *stop = integer_index(self, span, bounds[1], "the end of a range");
    return progression_between(self->builder, start, stop, constant_step(self, span, bounds[2]));
}

static bool is_runtime_slice(const Elaborator *self, Value slice) {
    const Value *bounds = slice.collection->items.items;
    return (is_numeric(bounds[0]) && !is_constant(self, bounds[0])) ||
           (is_numeric(bounds[1]) && !is_constant(self, bounds[1]));
}

static const Expr *clamped_bound(Elaborator *self, Span span, Value bound, const Expr *extent, int64_t lowest) {
    Builder *builder = self->builder;
    const Expr *position = from_either_end(self, integer_index(self, span, bound, "the bound of a slice"), extent);
    return index_min(builder, index_max(builder, position, index_constant(builder, lowest)),
                     index_offset(builder, extent, lowest));
}

/* Constant bounds are clamped, as in Python. Run-time ones are taken as they are. The count is never negative. */
static Progression slice_progression(Elaborator *self, Span span, Value slice, const Expr *extent) {
    Builder *builder = self->builder;
    const Value *bounds = slice.collection->items.items;
    int64_t step = constant_step(self, span, bounds[2]), lowest = step > 0 ? 0 : -1;
    const Expr *low = index_constant(builder, lowest), *high = index_offset(builder, extent, lowest);
    const Expr *ends[] = {step > 0 ? low : high, step > 0 ? high : low};
    for (int n = 0; n < 2; n++)
        if (is_given(bounds[n]))
            ends[n] = is_runtime_slice(self, slice) ? integer_index(self, span, bounds[n], "the bound of a slice")
                                                    : clamped_bound(self, span, bounds[n], extent, lowest);
    Progression progression = progression_between(builder, ends[0], ends[1], step);
    if (!is_made_of_sizes(self, progression.count))
        reject(self, span,
               "write x[t:t + n] with a constant n, or read a varying range with a generator: `for k in range(t)`",
               "the length of a slice must be a constant, but this one depends on a run-time value");
    progression.count = index_max(builder, progression.count, index_constant(builder, 0));
    if (progression.count->max <= 1)
        progression.step = 1;
    return progression;
}

/* Tensors. */

typedef struct {
    Elaborator *self;
    Selection selection;
    Access access;
    Exprs gathered_axes; /* What the integer tensors among the items broadcast to. */
} Selecting;

static const Expr *next_extent(const Selecting *selecting) {
    return selecting->selection.view->shape.items[selecting->selection.positions.count];
}

static void add_axis(Selecting *selecting, const Expr *axis) {
    PUSH(selecting->self->arena, &selecting->selection.axes, axis);
    PUSH(selecting->self->arena, &selecting->selection.value_axes, axis);
}

/* `checked` is what must be in bounds, or NULL. */
static void add_position(Selecting *selecting, const Expr *position, const Expr *checked) {
    PUSH(selecting->self->arena, &selecting->selection.positions, position);
    PUSH(selecting->self->arena, &selecting->access.subscripts, checked);
}

static void keep_axes(Selecting *selecting, int count) {
    for (int n = 0; n < count; n++) {
        const Expr *axis = selecting->selection.view->axes.items[selecting->selection.positions.count];
        add_axis(selecting, axis);
        add_position(selecting, axis, NULL);
    }
}

static void select_slice(Selecting *selecting, Span span, Value slice) {
    Builder *builder = selecting->self->builder;
    Progression progression = slice_progression(selecting->self, span, slice, next_extent(selecting));
    const char *name = selecting->selection.view->axes.items[selecting->selection.positions.count]->name;
    const Expr *axis = index_variable(builder, name, progression.count);
    const Expr *position = index_add(builder, progression.start, index_scale(builder, axis, progression.step));
    add_axis(selecting, axis);
    add_position(selecting, position, is_runtime_slice(selecting->self, slice) ? position : NULL);
}

static void select_gathered(Selecting *selecting, Span span, Value tensor) {
    Elaborator *self = selecting->self;
    if (!is_integer(tensor))
        reject(self, span, "convert it with astype(i64)", "a subscript must be an integer, but it is %s",
               describe(self, tensor));
    const Expr *position = as_index(self, broadcast_element(self, tensor, selecting->gathered_axes).expr);
    const Expr *wrapped = position;
    if (dtype_class(tensor.dtype) == CLASS_SIGNED) {
        selecting->access.wrapping_axes |= (uint64_t)1 << selecting->selection.positions.count;
        wrapped = expr_select(self->builder, index_nonnegative(self->builder, position), position,
                              index_add(self->builder, position, next_extent(selecting)));
    }
    add_position(selecting, wrapped, position);
}

static void select_picked(Selecting *selecting, Span span, const View *mask) {
    const Picks *picks = picks_of(selecting->self, span, mask);
    const Expr *axis = index_variable(selecting->self->builder, "picked", picks->length);
    add_axis(selecting, axis);
    FOR_EACH (places, picks->coordinates)
        add_position(selecting, as_index(selecting->self, view_load(selecting->self, places->view, &axis)), NULL);
    selecting->selection.is_strided = false;
}

static void select_masked(Selecting *selecting, Span span, const View *mask) {
    Elaborator *self = selecting->self;
    Selection *selection = &selecting->selection;
    if (selection->mask || !selection->is_strided)
        reject(self, span, NULL, "a mask cannot be combined with another tensor in one subscript");
    int first = selection->positions.count, rank = mask->shape.count;
    Exprs covered = {rank ? selection->view->shape.items + first : NULL, rank, rank};
    if (!same_shape(self, mask->shape, covered))
        reject(self, span, NULL, "the mask has shape %s, but the axes that it covers have shape %s",
               describe_shape(self, mask->shape), describe_shape(self, covered));
    if (!selecting->access.is_write) {
        select_picked(selecting, span, mask);
        return;
    }
    selection->mask_view = mask;
    selection->mask_axes = rank ? selection->view->axes.items + first : NULL;
    selection->mask = view_load(self, mask, selection->mask_axes);
    keep_axes(selecting, rank);
    selection->value_axes.count -= rank;
    selection->masked = index_variable(self->builder, "masked", index_constant(self->builder, 1));
    PUSH(self->arena, &selection->value_axes, selection->masked);
}

static bool is_gathering(Value item) {
    return item.kind == VALUE_TENSOR && !is_mask(item);
}

static bool are_numbers_together(Values items) {
    int runs = 0;
    for (int n = 0; n < items.count; n++)
        runs += is_numeric(items.items[n]) && (n == 0 || !is_numeric(items.items[n - 1]));
    return runs <= 1;
}

/* NumPy puts the gathered axes where the integers and tensors are, if those are together, and otherwise first. */
static int place_of_gathered_axes(Values items) {
    for (int n = 0; n < items.count; n++)
        if (is_numeric(items.items[n]))
            return are_numbers_together(items) ? n : 0;
    return -1;
}

static void put_last_axis_first(Elaborator *self, Exprs *axes) {
    axes->count--;
    *axes = exprs_prepend(self->arena, axes->items[axes->count], *axes);
}

Selection select_elements(Elaborator *self, const Syntax *subscript, const View *view, Values items, bool is_write) {
    Selecting selecting = {
        self, {.view = view, .is_strided = true}, {subscript, .shape = view->shape, .is_write = is_write}, {0}};
    Selection *selection = &selecting.selection;
    Values gathering = {0};
    FOR_EACH (item, items) {
        if (is_sequence(*item))
            *item = tensor_from_items(self, subscript->span, *item,
                                      item->collection->items.count ? NONE_VALUE : dtype_value(DTYPE_I64));
        if (is_gathering(*item))
            PUSH(self->arena, &gathering, *item);
    }
    selection->is_strided = gathering.count == 0;
    selecting.gathered_axes =
        axes_for(self->builder, broadcast_shapes(self, subscript->span, gathering.items, gathering.count));
    int spare_axes = count_spare_axes(self, subscript, view, items), gathered_place = place_of_gathered_axes(items);
    bool has_ellipsis = false;
    for (int n = 0; n < items.count; n++) {
        Value item = items.items[n];
        Span span = subscript_item(subscript, items, n)->span;
        for (int axis = 0; n == gathered_place && axis < selecting.gathered_axes.count; axis++)
            add_axis(&selecting, selecting.gathered_axes.items[axis]);
        has_ellipsis |= item.kind == VALUE_ELLIPSIS;
        if (item.kind == VALUE_ELLIPSIS) {
            keep_axes(&selecting, spare_axes);
        } else if (item.kind == VALUE_NONE) {
            add_axis(&selecting, index_variable(self->builder, "unit", index_constant(self->builder, 1)));
        } else if (item.kind == VALUE_SLICE) {
            select_slice(&selecting, span, item);
        } else if (is_gathering(item)) {
            select_gathered(&selecting, span, item);
        } else if (is_mask(item)) {
            select_masked(&selecting, span, item.view);
            if (!is_write && !are_numbers_together(items))
                put_last_axis_first(self, &selection->axes);
        } else {
            const Expr *position = number_position(self, span, item, next_extent(&selecting));
            add_position(&selecting, position, position);
        }
    }
    keep_axes(&selecting, has_ellipsis ? 0 : spare_axes);
    selection->is_copy = !selection->is_strided || (selection->axes.count == 0 && !has_ellipsis);
    require_shape_within_limits(self, subscript->span, extents_of(self->arena, selection->axes));
    require_in_bounds(self, selecting.access);
    return *selection;
}

Selection select_all(const View *view) {
    return (Selection){
        .view = view, .axes = view->axes, .positions = view->axes, .value_axes = view->axes, .is_strided = true};
}

static Value read_element(Elaborator *self, const Syntax *subscript, Value tensor, Values items) {
    const View *view = tensor.view;
    Exprs positions = element_positions(self, subscript, view, items, false), rest = {0};
    if (positions.count == view->axes.count)
        return element_value(self, view_load(self, view, positions.items), tensor.strength);
    for (int axis = positions.count; axis < view->axes.count; axis++)
        PUSH(self->arena, &rest, view->axes.items[axis]);
    if (!reads_elements(self))
        reject(self, subscript->span, NULL, "%s needs a subscript for each of its %d axes",
               quote(self, subscript->span), view->axes.count);
    return view_value(derive_view(self, view, rest, exprs_join(self->arena, positions, rest)));
}

static Value read_tensor(Elaborator *self, const Syntax *subscript, Value tensor, Values items) {
    bool has_element = false;
    FOR_EACH (item, items)
        has_element |= item->kind == VALUE_ELEMENT;
    if (reads_elements(self) || (has_element && self->at.notation))
        return read_element(self, subscript, tensor, items);
    Notation *notation = self->at.notation;
    self->at.notation = NULL;
    Selection selection = select_elements(self, subscript, tensor.view, items, false);
    const View *view = derive_view(self, selection.view, selection.axes, selection.positions);
    self->at.notation = notation;
    return selection.is_copy ? tensor_value(self, copy_of(self, view)) : view_value(view);
}

/* Collections. */

Value *find_item(Elaborator *self, const Syntax *subscript, Value collection, Values items) {
    if (items.count != 1)
        reject(self, subscript->span, NULL, "%s takes one subscript, not %d", describe(self, collection), items.count);
    Span span = subscript_item(subscript, items, 0)->span;
    Values held = collection.collection->items;
    Value key = items.items[0];
    if (collection.kind == VALUE_DICT) {
        int position = key.kind == VALUE_STRING ? find_key(collection, key.string) : -1;
        if (position >= 0)
            return &held.items[position];
        Spelling spelling = {.name = key.kind == VALUE_STRING ? key.string : ""};
        FOR_EACH (candidate, collection.collection->keys)
            spelling_consider(&spelling, *candidate);
        reject(self, span, spelling_help(self->arena, &spelling), "%s is not a key of %s", describe(self, key),
               quote(self, part(subscript, 0)->span));
    }
    if (is_integer(key) && !is_constant(self, key))
        reject(self, span, "loop over the collection itself, use a list comprehension, or stack its tensors",
               "the subscript of %s must be a constant, but it is %s", describe(self, collection), describe(self, key));
    int64_t position = constant_integer(self, span, key, "the subscript of a tuple or list");
    if (position < -held.count || position >= held.count)
        reject(self, subscript->span, NULL, "position %" PRId64 " is out of range for %s", position,
               describe(self, collection));
    return &held.items[position < 0 ? position + held.count : position];
}

static Value slice_sequence(Elaborator *self, Span span, Value sequence, Value slice) {
    Values held = sequence.collection->items, kept = {0};
    if (is_runtime_slice(self, slice))
        reject(self, span, NULL, "the bounds of a slice of %s must be constants", describe(self, sequence));
    Progression progression = slice_progression(self, span, slice, index_constant(self->builder, held.count));
    int64_t start = fixed(self, progression.start)->value.integer,
            count = fixed(self, progression.count)->value.integer;
    for (int64_t n = 0; n < count; n++)
        PUSH(self->arena, &kept, held.items[start + n * progression.step]);
    return collection_value(self, sequence.kind, kept);
}

Value read_subscript(Elaborator *self, const Syntax *subscript, Value object, Values items) {
    if (object.kind == VALUE_TENSOR)
        return read_tensor(self, subscript, object, items);
    if (is_sequence(object) && items.count == 1 && items.items[0].kind == VALUE_SLICE)
        return slice_sequence(self, subscript->span, object, items.items[0]);
    if (is_collection(object))
        return *find_item(self, subscript, object, items);
    if (is_scalar(object) && items.count == 1 && items.items[0].kind == VALUE_ELLIPSIS)
        return object;
    reject(self, subscript->span, NULL, "%s cannot be subscripted: it is %s", quote(self, part(subscript, 0)->span),
           describe(self, object));
}
