/* ONNX to text. A model becomes one function, `main`, with a line for each node:
 *
 *     from onnx import Gemm, Relu
 *
 *     def main(x: f32[N, 784], weights):
 *         hidden = Gemm(x, weights["w"], weights["b"], transB=1)
 *         y = Relu(hidden)
 *         return copy(y)
 *
 * The operators are written in the language, in library/onnx/. */
#pragma once

#include "formats/array.h"
#include "syntax/signature.h"

/* The parameter of each function that follows the inputs: a dict of the model's weights. */
#define ONNX_WEIGHTS "weights"
/* The module, in a file beside the model, in which a user defines more operators. */
#define ONNX_USERS_MODULE "operators"

/* An axis of an input whose length the model does not state, or an integer that is a size. */
typedef struct {
    const char *parameter;
    int axis;
    const char *name; /* Or NULL. */
} OpenDimension;

typedef struct {
    const char *text;
    LIST(OpenDimension) open_dimensions;
    Arrays weights;
    const char *signature;  /* JSON: see einloom_model_signature. */
    const char *users_file; /* The path of the user's operators, or NULL if the model uses none of them. */
} ImportedModel;

typedef struct {
    Names fed; /* The inputs whose initializers are to be ignored. */
    /* The caller can run a model in parts. Otherwise it is cut only if it has an operator such as NonZero, and an input
     * whose data leads to a size is taken by value. */
    bool takes_parts;
} ImportOptions;

bool is_onnx_path(const char *path);
ImportedModel onnx_import(Context *context, const char *path, ImportOptions options);
