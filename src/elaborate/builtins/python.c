/* The built-ins that are Python's own: collections, types and numbers. */
#include "elaborate/builtins/builtins.h"

#include "elaborate/evaluate.h"
#include "elaborate/subscript.h"
#include "elaborate/view.h"
#include "ir/index.h"

/* Collections. */

static Value pair_of(Elaborator *self, Value first, Value second) {
    return collection_value(self, VALUE_TUPLE, (Values){(Value[]){first, second}, 2, 2});
}

static Value run_len(Elaborator *self, const BuiltinCall *call) {
    Value x = call->arguments[0];
    if (shape_of(x).count > 0)
        return size_value(self, x.view->shape.items[0]);
    if (!is_collection(x) && x.kind != VALUE_RANGE)
        reject(self, call->span, NULL, "%s has no length", describe(self, x));
    const Expr *count = x.kind == VALUE_RANGE ? range_progression(self, call->span, x).count : NULL;
    if (count && is_made_of_sizes(self, count))
        return size_value(self, index_max(self->builder, count, index_constant(self->builder, 0)));
    return integer_value(self, x.kind == VALUE_RANGE ? unrolled(self, call->span, x).count : x.collection->items.count);
}

static Value run_range(Elaborator *self, const BuiltinCall *call) {
    const Value *given = call->arguments;
    bool has_start = is_given(given[1]);
    Value bounds[] = {has_start ? given[0] : integer_value(self, 0), given[has_start],
                      is_given(given[2]) ? given[2] : integer_value(self, 1)};
    for (int n = 0; n < COUNT_OF(bounds); n++)
        if (!is_integer(bounds[n]) || shape_of(bounds[n]).count > 0)
            reject(self, call->span, NULL, "range needs integers, but it is given %s", describe(self, bounds[n]));
    if (constant_integer(self, call->span, bounds[2], "a step") == 0)
        reject(self, call->span, NULL, "a step cannot be 0");
    return collection_value(self, VALUE_RANGE, (Values){bounds, 3, 3});
}

static Value run_zip(Elaborator *self, const BuiltinCall *call) {
    LIST(Values) columns = {0};
    int length = 0;
    FOR_EACH (collection, call->rest) {
        Values column = unrolled(self, call->span, *collection);
        length = columns.count == 0 || column.count < length ? column.count : length;
        PUSH(self->arena, &columns, column);
    }
    Values rows = {0};
    for (int n = 0; n < length; n++) {
        Values row = {0};
        FOR_EACH (column, columns)
            PUSH(self->arena, &row, column->items[n]);
        PUSH(self->arena, &rows, collection_value(self, VALUE_TUPLE, row));
    }
    return collection_value(self, VALUE_LIST, rows);
}

static Value run_enumerate(Elaborator *self, const BuiltinCall *call) {
    Values items = unrolled(self, call->span, call->arguments[0]);
    int64_t position =
        is_given(call->arguments[1]) ? constant_integer(self, call->span, call->arguments[1], "the start") : 0;
    FOR_EACH (item, items)
        *item = pair_of(self, integer_value(self, position++), *item);
    return collection_value(self, VALUE_LIST, items);
}

/* A reversed range is still a range, so a loop over it is not unrolled. */
static Value run_reversed(Elaborator *self, const BuiltinCall *call) {
    Value x = call->arguments[0];
    if (x.kind == VALUE_RANGE) {
        Progression forward = range_progression(self, call->span, x);
        const Expr *stop = index_offset(self->builder, forward.start, -forward.step);
        const Expr *start = index_add(self->builder, stop, index_scale(self->builder, forward.count, forward.step));
        Value bounds[] = {size_value(self, start), size_value(self, stop), integer_value(self, -forward.step)};
        return collection_value(self, VALUE_RANGE, (Values){bounds, 3, 3});
    }
    Values items = unrolled(self, call->span, x), reversed = {0};
    for (int n = items.count - 1; n >= 0; n--)
        PUSH(self->arena, &reversed, items.items[n]);
    return collection_value(self, VALUE_LIST, reversed);
}

static Value run_sequence(Elaborator *self, const BuiltinCall *call) {
    Values items = is_given(call->arguments[0]) ? unrolled(self, call->span, call->arguments[0]) : (Values){0};
    return collection_value(self, (ValueKind)call->builtin->variant, items);
}

enum { DICT_KEYS, DICT_VALUES, DICT_ITEMS };

static Value dict_contents(Elaborator *self, Span span, Value dict, int wanted) {
    Values items = unrolled(self, span, dict);
    for (int n = 0; wanted != DICT_KEYS && n < items.count; n++) {
        Value value = dict.collection->items.items[n];
        items.items[n] = wanted == DICT_VALUES ? value : pair_of(self, items.items[n], value);
    }
    return collection_value(self, VALUE_LIST, items);
}

static Value run_dict_contents(Elaborator *self, const BuiltinCall *call) {
    return dict_contents(self, call->span, call->arguments[0], call->builtin->variant);
}

static Value run_dict(Elaborator *self, const BuiltinCall *call) {
    Value dict = collection_value(self, VALUE_DICT, (Values){0}), source = call->arguments[0];
    source = source.kind == VALUE_DICT ? dict_contents(self, call->span, source, DICT_ITEMS) : source;
    Values pairs = is_given(source) ? unrolled(self, call->span, source) : (Values){0};
    FOR_EACH (pair, pairs) {
        if (!is_sequence(*pair) || pair->collection->items.count != 2)
            reject(self, call->span, NULL, "dict needs (key, value) pairs, but it is given %s", describe(self, *pair));
        put_key(self, call->span, dict, pair->collection->items.items[0], pair->collection->items.items[1]);
    }
    return dict;
}

/* Types and numbers. */

static Value run_number(Elaborator *self, const BuiltinCall *call) {
    DType dtype = (DType)call->builtin->variant;
    Value x = call->arguments[0];
    if (!is_numeric(x) || shape_of(x).count > 0)
        reject(self, call->span, x.kind == VALUE_TENSOR ? "convert a tensor with astype" : NULL,
               "`%s` needs one number, but it is given %s", call->builtin->name, describe(self, x));
    Value scalar =
        as_scalar(self, call->span, x.kind == VALUE_TENSOR ? tensor_value(self, materialize(self, x.view)) : x);
    Value number = number_value(expr_cast(self->builder, scalar.expr, dtype));
    number.kind = x.kind == VALUE_ELEMENT ? VALUE_ELEMENT : VALUE_NUMBER;
    return number;
}

static Value run_bool(Elaborator *self, const BuiltinCall *call) {
    Condition condition = condition_of(self, call->span, call->arguments[0]);
    return condition.is_element ? element_value(self, condition.holds, STRENGTH_TENSOR) : number_value(condition.holds);
}

static Value run_str(Elaborator *self, const BuiltinCall *call) {
    Text text = {.arena = self->arena};
    show_value(self, &text, call->arguments[0]);
    return string_value(text_string(&text));
}

bool is_type(Value value) {
    return value.kind == VALUE_NONE || value.kind == VALUE_TUPLE ||
           (value.kind == VALUE_DTYPE && value.dtype == DTYPE_BOOL) ||
           (value.kind == VALUE_BUILTIN && value.builtin->flags & BUILTIN_TYPE);
}

static bool has_type(Value value, Value type) {
    if (type.kind != VALUE_BUILTIN)
        return type.kind == VALUE_NONE ? value.kind == VALUE_NONE
                                       : value.kind == VALUE_NUMBER && value.dtype == DTYPE_BOOL;
    if (type.builtin->run == run_number)
        return value.kind == VALUE_NUMBER && (value.dtype == DTYPE_F64) == (type.builtin->variant == DTYPE_F64);
    return (int)(value.kind == VALUE_ELEMENT ? VALUE_TENSOR : value.kind) == type.builtin->variant;
}

bool is_instance(Elaborator *self, Span span, Value value, Value types) {
    Values options = {0};
    collect_leaves(self, types, &options);
    bool matches = false;
    FOR_EACH (type, options) {
        if (!is_type(*type))
            reject(self, span, "the types are int, float, bool, str, tuple, list, dict and tensor",
                   "expected a type, but this is %s", describe(self, *type));
        matches |= has_type(value, *type);
    }
    return matches;
}

static Value run_isinstance(Elaborator *self, const BuiltinCall *call) {
    return bool_value(self, is_instance(self, call->span, call->arguments[0], call->arguments[1]));
}

/* As a statement, it is execute_print. */
static Value run_print(Elaborator *self, const BuiltinCall *call) {
    reject(self, call->span, NULL, "`print` must be a statement of its own");
}

const Builtin python_builtins[] = {
    {"print", "*", run_print, 0, 0},
    {"len", "x", run_len, 0, 0},
    {"range", "start stop= step=", run_range, 0, 0},
    {"zip", "*", run_zip, 0, 0},
    {"enumerate", "items start=", run_enumerate, 0, 0},
    {"reversed", "items", run_reversed, 0, BUILTIN_WHOLE},
    {"isinstance", "x types", run_isinstance, 0, 0},
    {"tuple", "items=", run_sequence, VALUE_TUPLE, BUILTIN_TYPE},
    {"list", "items=", run_sequence, VALUE_LIST, BUILTIN_TYPE},
    {"dict", "items=", run_dict, VALUE_DICT, BUILTIN_TYPE},
    {"str", "x", run_str, VALUE_STRING, BUILTIN_TYPE},
    {"int", "x", run_number, DTYPE_I64, BUILTIN_TYPE},
    {"float", "x", run_number, DTYPE_F64, BUILTIN_TYPE},
    {0},
};

const Builtin dict_methods[] = {
    {"keys", "dict", run_dict_contents, DICT_KEYS, 0},
    {"values", "dict", run_dict_contents, DICT_VALUES, 0},
    {"items", "dict", run_dict_contents, DICT_ITEMS, 0},
    {0},
};

const Builtin bool_conversion = {"bool", "x", run_bool, 0, 0};
