#include "compile/value.h"

#include <assert.h>
#include <string.h>

#define X(NAME, name, bytes, class)                                                                                    \
    static_assert((int)DTYPE_##NAME == (int)EINLOOM_##NAME, "dtypes are numbered alike");
enum { EINLOOM_INDEX = EINLOOM_F64 + 1 };
DTYPES(X)
#undef X
static_assert((int)MAX_RANK == (int)EINLOOM_MAX_RANK, "ranks are limited alike");
static_assert(DATUM_TENSOR - DATUM_NONE == EINLOOM_TENSOR && DATUM_DICT - DATUM_TUPLE == EINLOOM_DICT - EINLOOM_TUPLE,
              "kinds come in one order");

/* Deeper collections are taken to contain themselves. */
enum { MAX_NESTING = 64 };

EinloomKind value_kind(DatumKind kind) {
    if (kind >= DATUM_TUPLE)
        return (EinloomKind)(EINLOOM_TUPLE + (kind - DATUM_TUPLE));
    return kind == DATUM_VIEW ? EINLOOM_TENSOR : (EinloomKind)(kind - DATUM_NONE);
}

const char *item_name(Arena *arena, const char *name, const char *key, int position) {
    return key ? format_string(arena, "%s['%s']", name, key) : format_string(arena, "%s[%d]", name, position);
}

bool tensor_is_empty(const EinloomTensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    return false;
}

void tensor_normal_strides(const EinloomTensor *tensor, int64_t *strides) {
    bool is_row_major = !tensor->strides || tensor_is_empty(tensor);
    uint64_t next = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        strides[axis] = is_row_major || tensor->shape[axis] == 1 ? (int64_t)next : tensor->strides[axis];
        next = (uint64_t)strides[axis] * (uint64_t)(tensor->shape[axis] ? tensor->shape[axis] : 1);
    }
}

size_t tensor_packed_bytes(const EinloomTensor *tensor) {
    int64_t bytes = einloom_dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] && __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
            return SIZE_MAX;
    return tensor_is_empty(tensor) ? 0 : (size_t)bytes;
}

static void check_tensor(Context *context, const EinloomTensor *tensor, const char *name) {
    if (!is_dtype(tensor->dtype))
        fail(context, NOWHERE, "`%s` has dtype %d, which is no EinloomDType", name, (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        fail(context, NOWHERE, "`%s` has %d axes, but a tensor has from 0 to %d", name, tensor->rank, MAX_RANK);
    if (tensor->rank && !tensor->shape)
        fail(context, NOWHERE, "`%s` has %d axes, but its shape is NULL", name, tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0)
            fail(context, NOWHERE, "axis %d of `%s` has the negative size %lld", axis, name,
                 (long long)tensor->shape[axis]);
    if (tensor_packed_bytes(tensor) >= INDEX_UNBOUNDED)
        fail(context, NOWHERE, "`%s` has more elements than any memory holds", name);
    if (tensor->gradients && !dtype_is_float((DType)tensor->dtype))
        fail(context, NOWHERE, "`%s` is %s, and only floats have gradients", name, einloom_dtype_name(tensor->dtype));
}

static void check_key(Context *context, EinloomCollection dict, int position, const char *name) {
    const char *key = dict.items[position].name;
    if (!key)
        fail(context, NOWHERE, "item %d of the dict `%s` has no name", position, name);
    for (int n = 0; n < position; n++)
        if (strcmp(dict.items[n].name, key) == 0)
            fail(context, NOWHERE, "the dict `%s` has the key '%s' twice", name, key);
}

static void check_nested(Context *context, const EinloomValue *value, const char *name, int depth) {
    if ((unsigned)value->kind > EINLOOM_DICT)
        fail(context, NOWHERE, "`%s` has kind %d, which is no EinloomKind", name, (int)value->kind);
    if (value->kind == EINLOOM_STRING && !value->string)
        fail(context, NOWHERE, "the string `%s` is NULL", name);
    if (value->kind == EINLOOM_DTYPE && !is_dtype(value->dtype))
        fail(context, NOWHERE, "`%s` is %d, which is no EinloomDType", name, (int)value->dtype);
    if (value->kind == EINLOOM_TENSOR)
        check_tensor(context, &value->tensor, name);
    if (!is_collection(value->kind))
        return;
    EinloomCollection collection = value->collection;
    if (collection.count < 0 || (collection.count && !collection.items))
        fail(context, NOWHERE, "`%s` has a count of %d, but no such items", name, collection.count);
    if (depth == MAX_NESTING)
        fail(context, NOWHERE, "`%s` is nested more than %d deep", name, MAX_NESTING);
    for (int n = 0; n < collection.count; n++) {
        if (value->kind == EINLOOM_DICT)
            check_key(context, collection, n, name);
        const char *key = value->kind == EINLOOM_DICT ? collection.items[n].name : NULL;
        check_nested(context, &collection.items[n], item_name(&context->arena, name, key, n), depth + 1);
    }
}

void value_check(Context *context, const EinloomValue *value, const char *name) {
    check_nested(context, value, name, 0);
}

EinloomValue value_freeze(Arena *arena, const EinloomValue *value) {
    EinloomValue copy = *value;
    copy.name = NULL;
    if (value->kind == EINLOOM_STRING)
        copy.string = format_string(arena, "%s", value->string);
    if (value->kind == EINLOOM_TENSOR) {
        int64_t *strides = NEW_ARRAY(arena, int64_t, value->tensor.rank);
        tensor_normal_strides(&value->tensor, strides);
        copy.tensor.strides = strides;
        copy.tensor.shape = arena_copy(arena, value->tensor.shape, sizeof(int64_t) * (size_t)value->tensor.rank);
        copy.tensor.read_only = true;
        copy.tensor.gradients = 0;
    }
    if (!is_collection(value->kind))
        return copy;
    copy.collection.items = NEW_ARRAY(arena, EinloomValue, value->collection.count);
    for (int n = 0; n < value->collection.count; n++) {
        copy.collection.items[n] = value_freeze(arena, &value->collection.items[n]);
        if (value->kind == EINLOOM_DICT)
            copy.collection.items[n].name = format_string(arena, "%s", value->collection.items[n].name);
    }
    return copy;
}
