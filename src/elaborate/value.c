#include "elaborate/value.h"

#include "elaborate/arithmetic.h"
#include "elaborate/fractions.h"
#include "elaborate/lengths.h"
#include "elaborate/view.h"
#include "ir/index.h"

#include <inttypes.h>
#include <string.h>

/* Making values. */

Value number_value(const Expr *x) {
    return (Value){.kind = VALUE_NUMBER, .dtype = x->dtype, .expr = x};
}

Value integer_value(Elaborator *self, int64_t integer) {
    return number_value(expr_integer(self->builder, DTYPE_I64, integer));
}

Value bool_value(Elaborator *self, bool truth) {
    return number_value(expr_bool(self->builder, truth));
}

Value size_value(Elaborator *self, const Expr *index) {
    return number_value(expr_cast(self->builder, index, DTYPE_I64));
}

Value element_value(Elaborator *self, const Expr *x, Strength strength) {
    DType dtype = x->dtype == DTYPE_INDEX ? DTYPE_I64 : x->dtype;
    const Expr *widened = expr_cast(self->builder, x, dtype_for_arithmetic(dtype));
    return (Value){.kind = VALUE_ELEMENT, .dtype = dtype, .strength = strength, .expr = widened};
}

Value string_value(const char *string) {
    return (Value){.kind = VALUE_STRING, .string = string};
}

Value dtype_value(DType dtype) {
    return (Value){.kind = VALUE_DTYPE, .dtype = dtype};
}

Value view_value(const View *view) {
    Strength strength = view->shape.count > 0 ? STRENGTH_TENSOR : STRENGTH_RANK_ZERO;
    return (Value){.kind = VALUE_TENSOR, .dtype = view->cell->version->dtype, .strength = strength, .view = view};
}

Value collection_value(Elaborator *self, ValueKind kind, Values items) {
    spend(self, items.count);
    Collection *collection = NEW(self->arena, Collection);
    *collection = (Collection){.loop_depth = loop_depth(self), .notation = self->at.notation};
    FOR_EACH (item, items)
        PUSH(self->arena, &collection->items, *item);
    return (Value){.kind = kind, .collection = collection};
}

Value shape_value(Elaborator *self, Exprs shape) {
    Values sizes = {0};
    FOR_EACH (extent, shape)
        PUSH(self->arena, &sizes, size_value(self, *extent));
    return collection_value(self, VALUE_TUPLE, sizes);
}

/* Questions. */

bool is_given(Value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

bool is_scalar(Value value) {
    return value.kind == VALUE_NUMBER || value.kind == VALUE_ELEMENT;
}

bool is_numeric(Value value) {
    return is_scalar(value) || value.kind == VALUE_TENSOR;
}

bool is_integer(Value value) {
    return is_numeric(value) && value.dtype != DTYPE_BOOL && !dtype_is_float(value.dtype);
}

bool is_sequence(Value value) {
    return value.kind == VALUE_TUPLE || value.kind == VALUE_LIST;
}

bool is_collection(Value value) {
    return is_sequence(value) || value.kind == VALUE_DICT;
}

bool is_constant(const Elaborator *self, Value value) {
    return value.kind == VALUE_NUMBER && is_made_of_sizes(self, value.expr);
}

/* Checked conversions. */

const Expr *integer_index(Elaborator *self, Span span, Value value, const char *what) {
    if (!is_integer(value) || shape_of(value).count > 0 || (value.kind == VALUE_ELEMENT && !self->at.notation))
        reject(self, span, NULL, "%s must be an integer, but it is %s", what, describe(self, value));
    if (value.kind == VALUE_TENSOR)
        return as_index(self, expr_load(self->builder, materialize(self, value.view), NULL));
    return as_index(self, is_constant(self, value) ? without_floats(self, value.expr) : value.expr);
}

const Expr *constant_size(Elaborator *self, Span span, Value value, const char *what) {
    if (is_integer(value) && !is_constant(self, value))
        reject(self, span,
               value.kind == VALUE_NUMBER ? "a parameter is a constant if it is annotated, as in `n: int`" : NULL,
               "%s must be a constant, but it is %s", what, describe(self, value));
    return integer_index(self, span, value, what);
}

int64_t constant_integer(Elaborator *self, Span span, Value value, const char *what) {
    return fixed(self, constant_size(self, span, value, what))->value.integer;
}

DType constant_dtype(Elaborator *self, Span span, Value value, DType fallback) {
    if (is_given(value) && value.kind != VALUE_DTYPE)
        reject(self, span, NULL, "expected a dtype, such as f32 or x.dtype, but this is %s", describe(self, value));
    return is_given(value) ? value.dtype : fallback;
}

int constant_axis(Elaborator *self, Span span, Value value, int rank) {
    int64_t axis = constant_integer(self, span, value, "an axis");
    if (axis < -rank || axis >= rank)
        reject(self, span, NULL, "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint64_t constant_axes(Elaborator *self, Span span, Value value, int rank) {
    if (!is_given(value))
        return ((uint64_t)1 << rank) - 1;
    uint64_t axes = 0;
    Values items = items_or_itself(self, value);
    FOR_EACH (item, items) {
        int axis = constant_axis(self, span, *item, rank);
        if (axes >> axis & 1)
            reject(self, span, NULL, "axis %d is given twice", axis);
        axes |= (uint64_t)1 << axis;
    }
    return axes;
}

Values items_or_itself(Elaborator *self, Value value) {
    return is_sequence(value) ? value.collection->items : (Values){arena_copy(self->arena, &value, sizeof value), 1, 1};
}

/* Collections. */

static Values unrolled_range(Elaborator *self, Span span, const Value *bounds) {
    static const char what[] = "the bound of a range that is unrolled";
    int64_t start = constant_integer(self, span, bounds[0], what), stop = constant_integer(self, span, bounds[1], what);
    int64_t step = constant_integer(self, span, bounds[2], what), count = divide_up(stop - start, step);
    spend(self, count > 0 ? count : 0);
    Values items = {0};
    for (int64_t n = 0; n < count; n++)
        PUSH(self->arena, &items, integer_value(self, start + n * step));
    return items;
}

Values unrolled(Elaborator *self, Span span, Value value) {
    Values items = {0};
    if (value.kind == VALUE_RANGE)
        return unrolled_range(self, span, value.collection->items.items);
    if (is_sequence(value))
        return collection_value(self, VALUE_LIST, value.collection->items).collection->items;
    if (value.kind != VALUE_DICT)
        reject(self, span, value.kind == VALUE_TENSOR ? "use `for t in range(len(x))`, or split(x, count)" : NULL,
               "expected a tuple, a list or a dict, but this is %s", describe(self, value));
    FOR_EACH (key, value.collection->keys)
        PUSH(self->arena, &items, string_value(*key));
    return items;
}

int find_key(Value dict, const char *key) {
    for (int n = 0; n < dict.collection->keys.count; n++)
        if (strcmp(dict.collection->keys.items[n], key) == 0)
            return n;
    return -1;
}

void put_key(Elaborator *self, Span span, Value dict, Value key, Value item) {
    if (key.kind != VALUE_STRING)
        reject(self, span, NULL, "a dict's key must be a string, but this is %s", describe(self, key));
    int position = find_key(dict, key.string);
    if (position >= 0) {
        dict.collection->items.items[position] = item;
        return;
    }
    PUSH(self->arena, &dict.collection->keys, key.string);
    PUSH(self->arena, &dict.collection->items, item);
}

void require_changeable(Elaborator *self, Span span, Value collection) {
    if (collection.kind == VALUE_TUPLE)
        reject(self, span, "to write into a tensor that it holds, add `[...]`", "a tuple cannot be changed");
    if (collection.collection->loop_depth < loop_depth(self))
        reject(self, span, "write into a tensor instead, as in `y[t] = h`",
               "%s cannot change a collection that was made outside it",
               self->at.loop->is_branch ? "what runs under a run-time condition" : "a run-time loop");
    if (self->at.notation && collection.collection->notation != self->at.notation)
        reject(self, span, NULL, "a statement with an index cannot change a collection that was made outside it");
}

void collect_leaves(Elaborator *self, Value value, Values *leaves) {
    descend(self);
    if (is_collection(value))
        FOR_EACH (item, value.collection->items)
            collect_leaves(self, *item, leaves);
    else
        PUSH(self->arena, leaves, value);
    ascend(self);
}

Value with_leaves(Elaborator *self, Value model, const Value **leaves) {
    if (!is_collection(model))
        return *(*leaves)++;
    Value copy = collection_value(self, model.kind, model.collection->items);
    FOR_EACH (key, model.collection->keys)
        PUSH(self->arena, &copy.collection->keys, *key);
    FOR_EACH (item, copy.collection->items)
        *item = with_leaves(self, *item, leaves);
    return copy;
}

bool same_structure(Elaborator *self, Value first, Value second) {
    if (!is_collection(first) || !is_collection(second))
        return !is_collection(first) && !is_collection(second);
    const Collection *left = first.collection, *right = second.collection;
    bool same = left->items.count == right->items.count && left->keys.count == right->keys.count;
    descend(self);
    for (int n = 0; same && n < left->items.count; n++)
        same = (n >= left->keys.count || strcmp(left->keys.items[n], right->keys.items[n]) == 0) &&
               same_structure(self, left->items.items[n], right->items.items[n]);
    ascend(self);
    return same;
}

static bool collections_equal(Elaborator *self, Span span, Value first, Value second) {
    Values left = first.collection->items, right = second.collection->items;
    bool equal = left.count == right.count;
    descend(self);
    for (int n = 0; equal && n < left.count; n++) {
        int match = first.kind == VALUE_DICT ? find_key(second, first.collection->keys.items[n]) : n;
        equal = match >= 0 && values_equal(self, span, left.items[n], right.items[match]);
    }
    ascend(self);
    return equal;
}

bool is_identical(Value first, Value second) {
    return first.kind == second.kind && first.dtype == second.dtype && first.identity == second.identity;
}

bool values_equal(Elaborator *self, Span span, Value first, Value second) {
    if (is_numeric(first) && is_numeric(second)) {
        if (!is_constant(self, first) || !is_constant(self, second))
            reject(self, span, NULL, "only constants can be compared here, but one value is %s",
                   describe(self, is_constant(self, first) ? second : first));
        return decide_on_sizes(self, without_floats(self, binary(self, span, OP_EQUAL, first, second).expr));
    }
    if (first.kind != second.kind)
        return false;
    if (first.kind == VALUE_STRING)
        return strcmp(first.string, second.string) == 0;
    if (is_collection(first) || first.kind == VALUE_RANGE)
        return collections_equal(self, span, first, second);
    return is_identical(first, second);
}

/* Descriptions. */

const char *describe_size(Elaborator *self, const Expr *size) {
    return format_string(self->arena, "%s%" PRId64, depends_on_data(self, size) ? "up to " : "", size_now(self, size));
}

const char *describe_shape(Elaborator *self, Exprs shape) {
    Text text = {.arena = self->arena};
    FOR_EACH (extent, shape)
        text_format(&text, "%s%s", extent == shape.items ? "" : ", ", describe_size(self, *extent));
    return format_string(self->arena, "[%s]", text_string(&text));
}

static const char *describe_number(Elaborator *self, Value value) {
    const char *type = value.dtype == DTYPE_BOOL ? "bool" : value.dtype == DTYPE_F64 ? "float" : "integer";
    if (!expr_is_constant(value.expr))
        return format_string(self->arena, "a run-time %s", type);
    Text text = {.arena = self->arena};
    show_value(self, &text, value);
    return format_string(self->arena, "the %s %s", type, text_string(&text));
}

const char *describe(Elaborator *self, Value value) {
    static const char *const kinds[] = {
        [VALUE_ABSENT] = "missing", [VALUE_FAILED] = "unknown",      [VALUE_NONE] = "None",
        [VALUE_ELLIPSIS] = "`...`", [VALUE_TUPLE] = "a tuple",       [VALUE_LIST] = "a list",
        [VALUE_DICT] = "a dict",    [VALUE_RANGE] = "a range",       [VALUE_SLICE] = "a slice",
        [VALUE_DTYPE] = "a dtype",  [VALUE_FUNCTION] = "a function", [VALUE_BUILTIN] = "a function",
    };
    if (value.kind == VALUE_NUMBER)
        return describe_number(self, value);
    if (value.kind == VALUE_ELEMENT)
        return format_string(self->arena, "a run-time %s element", dtype_name(value.dtype));
    if (value.kind == VALUE_TENSOR)
        return format_string(self->arena, "a tensor %s%s", dtype_name(value.dtype),
                             describe_shape(self, value.view->shape));
    if (value.kind == VALUE_STRING)
        return format_string(self->arena, "the string \"%s\"", value.string);
    if (!is_collection(value))
        return kinds[value.kind];
    int count = value.collection->items.count;
    return format_string(self->arena, "%s of %d item%s", kinds[value.kind], count, count == 1 ? "" : "s");
}

void show_value(Elaborator *self, Text *text, Value value) {
    if (value.kind == VALUE_STRING || value.kind == VALUE_DTYPE) {
        text_add(text, value.kind == VALUE_STRING ? value.string : dtype_name(value.dtype));
    } else if (is_constant(self, value)) {
        Scalar number = fixed(self, value.expr)->value;
        if (value.dtype == DTYPE_BOOL)
            text_add(text, number.integer ? "True" : "False");
        else if (value.dtype == DTYPE_F64)
            text_format(text, "%g", number.real);
        else
            text_format(text, value.dtype == DTYPE_U64 ? "%" PRIu64 : "%" PRId64, number.integer);
    } else if (is_sequence(value)) {
        descend(self);
        text_add(text, value.kind == VALUE_TUPLE ? "(" : "[");
        FOR_EACH (item, value.collection->items) {
            text_add(text, item == value.collection->items.items ? "" : ", ");
            show_value(self, text, *item);
        }
        text_add(text, value.kind == VALUE_LIST ? "]" : value.collection->items.count == 1 ? ",)" : ")");
        ascend(self);
    } else {
        text_add(text, describe(self, value));
    }
}
