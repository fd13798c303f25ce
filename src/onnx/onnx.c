#include "onnx/model.h"

#include <string.h>

bool is_onnx_path(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".onnx") == 0;
}

static void list_open_dimensions(Arena *arena, const OnnxValue *input, ImportedModel *imported) {
    bool is_tensor = input->type && input->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TensorShapeProto *shape = is_tensor && !input->decides_shape ? input->type->tensor_type->shape : NULL;
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = shape->dim[axis];
        bool is_named = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        if (size->value_case != ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE || size->dim_value < 0)
            PUSH(arena, &imported->open_dimensions,
                 (OpenDimension){input->identifier, (int)axis, is_named ? size->dim_param : NULL});
    }
}

/* They all have one name, so that those which are equal are planned as one size. */
static void list_sizes_by_value(Arena *arena, const OnnxValue *input, ImportedModel *imported) {
    enum { LONGEST_SHAPE = 8 };
    if (input->elements_of || input->decides_shape)
        PUSH(arena, &imported->open_dimensions, (OpenDimension){input->identifier, 0, "size"});
    for (int n = 0; input->elements_of && n < LONGEST_SHAPE; n++)
        PUSH(arena, &imported->open_dimensions,
             (OpenDimension){format_string(arena, "%s[%d]", input->identifier, n), 0, "size"});
}

ImportedModel onnx_import(Context *context, const char *path, ImportOptions options) {
    OnnxModel model = onnx_read(context, path, options.fed);
    if (options.takes_parts || model.has_sizes_from_data)
        onnx_find_data(&context->arena, &model);
    onnx_find_shape_deciders(&context->arena, &model);
    onnx_cut_into_parts(&context->arena, &model);
    ImportedModel imported = onnx_print(context, &model);
    FOR_EACH (input, model.graphs.items[0]->inputs) {
        list_open_dimensions(&context->arena, *input, &imported);
        list_sizes_by_value(&context->arena, *input, &imported);
    }
    FOR_EACH (part, model.parts)
        FOR_EACH (input, (*part)->inputs)
            if ((*input)->elements_of)
                list_sizes_by_value(&context->arena, *input, &imported);
    imported.signature = onnx_signature(context, &model);
    imported.users_file = model.users_file;
    return imported;
}
