/* Callers' values, and their descriptions for the elaborator. */
#pragma once

#include "einloom.h"
#include "elaborate/elaborate.h"

static inline bool is_dtype(EinloomDType dtype) {
    return (unsigned)dtype <= EINLOOM_F64;
}

static inline bool is_collection(EinloomKind kind) {
    return kind == EINLOOM_TUPLE || kind == EINLOOM_LIST || kind == EINLOOM_DICT;
}

static inline DatumKind datum_kind(EinloomKind kind) {
    return (DatumKind)(kind + (is_collection(kind) ? DATUM_TUPLE - EINLOOM_TUPLE : DATUM_NONE - EINLOOM_NONE));
}

EinloomKind value_kind(DatumKind kind);

/* Fails unless the value is well formed throughout. `name` says which argument it is. */
void value_check(Context *context, const EinloomValue *value, const char *name);
/* A copy of everything but tensors' elements, which the copy may not write and wants no gradient of. */
EinloomValue value_freeze(Arena *arena, const EinloomValue *value);
/* The name of one item of the collection `name`: `name[2]` if `key` is NULL, or else `name['key']`. */
const char *item_name(Arena *arena, const char *name, const char *key, int position);

bool tensor_is_empty(const EinloomTensor *tensor);
/* The stride of each axis. One that never matters, as on an axis of size 1, is as if the tensor were row-major. */
void tensor_normal_strides(const EinloomTensor *tensor, int64_t *strides);
/* The size of its elements when they are packed, or SIZE_MAX if that is too large for any memory. */
size_t tensor_packed_bytes(const EinloomTensor *tensor);
