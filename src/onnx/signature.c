/* A model's inputs, outputs and metadata as JSON, in the words that ONNX Runtime uses. */
#include "onnx/file.h"
#include "onnx/model.h"
#include "onnx/names.h"

#include <jansson.h>

static const char *type_text(Arena *arena, const Onnx__TypeProto *type) {
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        return format_string(arena, "tensor(%s)", onnx_type_name(arena, type->tensor_type->elem_type));
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return format_string(arena, "seq(%s)", type_text(arena, type->sequence_type->elem_type));
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        return format_string(arena, "optional(%s)", type_text(arena, type->optional_type->elem_type));
    default:
        return "tensor(undefined)";
    }
}

static json_t *size_json(const Onnx__TensorShapeProto__Dimension *size) {
    if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE && size->dim_value >= 0)
        return json_integer(size->dim_value);
    bool is_named = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    json_t *name = is_named ? json_string(size->dim_param) : NULL;
    return name ? name : json_null();
}

static json_t *shape_json(const Onnx__TypeProto *type) {
    json_t *sizes = json_array();
    bool has_shape = type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE && type->tensor_type->shape;
    for (size_t axis = 0; has_shape && axis < type->tensor_type->shape->n_dim; axis++)
        json_array_append_new(sizes, size_json(type->tensor_type->shape->dim[axis]));
    return sizes;
}

/* A model whose notes are not UTF-8 can still run. */
static const char *valid_text(Arena *arena, const char *text) {
    json_t *string = json_string(or_empty(text));
    const char *valid = string ? or_empty(text) : printable_name(arena, or_empty(text));
    json_decref(string);
    return valid;
}

static json_t *metadata_json(Arena *arena, const Onnx__ModelProto *model) {
    json_t *custom = json_object();
    for (size_t n = 0; n < model->n_metadata_props; n++)
        json_object_set_new(custom, valid_text(arena, model->metadata_props[n]->key),
                            json_string(valid_text(arena, model->metadata_props[n]->value)));
    json_t *metadata =
        json_pack("{s:I, s:o}", "version", (json_int_t)model->model_version, "custom_metadata_map", custom);
    const char *texts[][2] = {{"producer_name", model->producer_name},
                              {"graph_name", model->graph->name},
                              {"domain", model->domain},
                              {"description", model->doc_string},
                              {"graph_description", model->graph->doc_string}};
    for (int n = 0; n < COUNT_OF(texts); n++)
        json_object_set_new(metadata, texts[n][0], json_string(valid_text(arena, texts[n][1])));
    return metadata;
}

/* A value that is taken by value is named a second time. */
static json_t *identifiers_json(OnnxValues values) {
    json_t *names = json_array();
    FOR_EACH (value, values)
        json_array_append_new(names, json_string(((*value)->elements_of ? (*value)->elements_of : *value)->identifier));
    return names;
}

/* The last gives the model's outputs, which need no names. */
static json_t *parts_json(const OnnxModel *model) {
    json_t *parts = json_array();
    FOR_EACH (part, model->parts) {
        bool is_last = part == &model->parts.items[model->parts.count - 1];
        json_array_append_new(parts, json_pack("{s:s, s:o, s:o}", "function", (*part)->identifier, "inputs",
                                               identifiers_json((*part)->inputs), "outputs",
                                               identifiers_json(is_last ? (OnnxValues){0} : (*part)->outputs)));
    }
    return parts;
}

typedef struct {
    const OnnxModel *model;
    json_t *inputs, *outputs, *initializers, *whole;
    char *text;
} Describing;

static void add_port(Context *context, json_t *ports, const char *name, const Onnx__TypeProto *type,
                     const char *narrow) {
    const char *type_name =
        narrow ? format_string(&context->arena, "tensor(%s)", narrow) : type_text(&context->arena, type);
    json_t *port = json_pack("{s:s, s:s, s:o}", "name", name, "type", type_name, "shape", shape_json(type));
    if (json_array_append_new(ports, port) != 0)
        fail(context, NOWHERE, "the name `%s` is not UTF-8", printable_name(&context->arena, name));
}

static void describe(Context *context, void *data) {
    Describing *describing = data;
    const Onnx__GraphProto *graph = describing->model->proto->graph;
    FOR_EACH (input, describing->model->graphs.items[0]->inputs)
        add_port(context, describing->inputs, (*input)->name, (*input)->type, NULL);
    for (size_t n = 0; n < graph->n_output; n++)
        add_port(context, describing->outputs, graph->output[n]->name, graph->output[n]->type,
                 describing->model->graphs.items[0]->outputs.items[n]->narrow);
    FOR_EACH (input, describing->model->initializers)
        add_port(context, describing->initializers, or_empty((*input)->name), (*input)->type, NULL);
    json_object_set_new(describing->whole, "metadata", metadata_json(&context->arena, describing->model->proto));
    if (describing->model->parts.count > 0) {
        json_object_set_new(describing->whole, "parameters",
                            identifiers_json(describing->model->graphs.items[0]->inputs));
        json_object_set_new(describing->whole, "parts", parts_json(describing->model));
    }
    size_t length = json_dumpb(describing->whole, NULL, 0, 0);
    describing->text = NEW_ARRAY(&context->arena, char, length + 1);
    json_dumpb(describing->whole, describing->text, length, 0);
}

const char *onnx_signature(Context *context, const OnnxModel *model) {
    Describing describing = {
        .model = model, .inputs = json_array(), .outputs = json_array(), .initializers = json_array()};
    describing.whole = json_pack("{s:o, s:o, s:o, s:b}", "inputs", describing.inputs, "outputs", describing.outputs,
                                 "initializers", describing.initializers, "is_random", model->seed != NULL);
    bool succeeded = attempt(context, describe, &describing);
    json_decref(describing.whole);
    if (!succeeded)
        fail_again(context);
    return describing.text;
}
