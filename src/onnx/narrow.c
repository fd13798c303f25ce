/* Follows the types that the language lacks, such as int4 and float8e4m3fn, through a model. The text holds their
 * values in a wider dtype, so an operator that only moves elements need not know. One that converts to such a type is
 * told its name:
 *     QuantizeLinear(x, scale, Unpack(weights["zero"], "int4", [8]), narrow="int4") */
#include "onnx/file.h"
#include "onnx/model.h"

#include <string.h>

static bool is_one_of(const OnnxNode *node, const char *const *names) {
    for (; *names; names++)
        if (strcmp(node->row->name, *names) == 0)
            return true;
    return false;
}

#define IS_ONE_OF(node, ...) is_one_of(node, (const char *[]){__VA_ARGS__, NULL})

static const char *narrow_name(Arena *arena, int64_t data_type) {
    return onnx_narrow_bits(data_type) ? onnx_type_name(arena, data_type) : NULL;
}

const char *onnx_narrow_type(Arena *arena, const Onnx__TypeProto *type) {
    bool is_tensor = type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor ? narrow_name(arena, type->tensor_type->elem_type) : NULL;
}

static const char *of_input(const OnnxNode *node, int position) {
    return position < node->inputs.count && node->inputs.items[position] ? node->inputs.items[position]->narrow : NULL;
}

static const char *of_attributes(Arena *arena, const OnnxNode *node) {
    FOR_EACH (attribute, node->attributes) {
        const char *found = attribute->tensor ? attribute->tensor->narrow : NULL;
        if (attribute->proto->type == ATTRIBUTE(INT) && is_type_attribute(attribute->name))
            found = narrow_name(arena, attribute->proto->i);
        if (found)
            return found;
    }
    return NULL;
}

/* A subgraph's outputs are its node's, after the condition of a Loop. */
static void follow_subgraphs(const OnnxNode *node) {
    FOR_EACH (attribute, node->attributes) {
        OnnxValues results = attribute->graph ? attribute->graph->outputs : (OnnxValues){0};
        int first = IS_ONE_OF(node, "Loop") ? 1 : 0;
        for (int n = 0; n < node->outputs.count && first + n < results.count; n++)
            if (node->outputs.items[n])
                node->outputs.items[n]->narrow = results.items[first + n]->narrow;
    }
}

const char *onnx_follow_narrow_types(Arena *arena, OnnxNode *node) {
    const char *stated = of_attributes(arena, node), *given = NULL, *result = NULL;
    for (int n = 0; n < node->inputs.count && !given; n++)
        given = of_input(node, n);
    if (IS_ONE_OF(node, "If", "Loop", "Scan")) {
        follow_subgraphs(node);
        return NULL;
    }
    if (!stated && !given)
        return NULL;
    if (IS_ONE_OF(node, "Cast", "ConstantOfShape"))
        result = stated;
    else if (IS_ONE_OF(node, "CastLike"))
        result = node->narrow = of_input(node, 1);
    else if (IS_ONE_OF(node, "QuantizeLinear") && stated)
        result = stated;
    else if (IS_ONE_OF(node, "QuantizeLinear"))
        result = node->narrow = of_input(node, 2);
    else if (IS_ONE_OF(node, "Concat", "Expand", "Flatten", "Gather", "Pad", "Reshape", "Slice", "Split", "Squeeze",
                       "TensorScatter", "Tile", "Transpose", "Unsqueeze"))
        result = given;
    else if (IS_ONE_OF(node, "GatherBlockQuantized"))
        node->narrow = given;
    else if (stated || !IS_ONE_OF(node, "DequantizeLinear", "IsInf", "IsNaN", "Shape", "Size"))
        return stated ? stated : given;
    FOR_EACH (output, node->outputs)
        if (*output)
            (*output)->narrow = result;
    return NULL;
}
