/* A model's file, and the tensors in it and beside it. */
#pragma once

#include "formats/array.h"
#include "onnx.pb-c.h"

#define ATTRIBUTE(NAME) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##NAME

/* An optional string of the schema. */
static inline const char *or_empty(const char *string) {
    return string ? string : "";
}

/* The result has a graph, and lives in the context's arena. */
const Onnx__ModelProto *onnx_unpack(Context *context, const char *path);
/* The path of a file in the same folder. */
const char *path_beside(Arena *arena, const char *path, const char *name);

/* Takes a TensorProto.DataType. Returns false if there is no such dtype. */
bool onnx_dtype(int64_t data_type, DType *dtype);
/* The width of a float of up to 8 bits or an integer of fewer, which have no dtype; 0 for any other type. */
int onnx_narrow_bits(int64_t data_type);
/* As ONNX spells it in `tensor(float)`. */
const char *onnx_type_name(Arena *arena, int64_t data_type);
/* The tensor must have a supported type. `path` is the model's. A narrow type gives a list of its packed bytes. */
const Array *onnx_tensor(Context *context, const char *path, const Onnx__TensorProto *tensor);
