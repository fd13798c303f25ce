#include "onnx/model.h"

#include <string.h>

bool is_onnx_path(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".onnx") == 0;
}

ImportedModel onnx_import(Context *context, const char *path, Names fed) {
    OnnxModel model = onnx_read(context, path, fed);
    onnx_find_shape_deciders(&context->arena, &model);
    ImportedModel imported = onnx_print(context, &model);
    imported.signature = onnx_signature(context, &model);
    imported.users_file = model.users_file;
    return imported;
}
