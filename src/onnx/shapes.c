/* Finds the values whose elements decide a shape: those that an operator needs when compiling, and all that they are
 * computed from. Such a constant is written into the text, and such an input is taken by value.
 *   in Reshape(x, Concat([Shape(y), n])), `n` decides a shape; `y` does not, since its elements are never read.
 * The search stops at a value that is data. The model is cut there: see parts.c. */
#include "onnx/model.h"

static void mark(Arena *arena, OnnxValues *pending, OnnxValue *value) {
    if (!value || value->decides_shape)
        return;
    value->decides_shape = true;
    PUSH(arena, pending, value);
}

static void mark_sources(Arena *arena, OnnxValues *pending, const OnnxNode *node) {
    for (int n = 0; n < node->inputs.count; n++)
        if (input_role(node->row, n) != 's')
            mark(arena, pending, node->inputs.items[n]);
    FOR_EACH (attribute, node->attributes) {
        mark(arena, pending, attribute->tensor);
        for (int n = 0; attribute->graph && n < attribute->graph->outputs.count; n++)
            mark(arena, pending, attribute->graph->outputs.items[n]);
    }
}

bool onnx_must_be_known(const OnnxNode *node, int position) {
    const OnnxValue *input = node->inputs.items[position];
    char role = input_role(node->row, position);
    return role == 'c' || role == 'k' ||
           (role == 'i' && input && (node->holds_finder || (input->type && !input->graph->outer)));
}

void onnx_find_shape_deciders(Arena *arena, const OnnxModel *model) {
    OnnxValues pending = {0};
    FOR_EACH (graph, model->graphs)
        FOR_EACH (node, (*graph)->nodes)
            for (int n = 0; n < (*node)->inputs.count; n++)
                if (onnx_must_be_known(*node, n))
                    mark(arena, &pending, (*node)->inputs.items[n]);
    while (pending.count > 0) {
        const OnnxValue *value = pending.items[--pending.count];
        mark(arena, &pending, value->initial);
        if (value->producer && !value->is_data)
            mark_sources(arena, &pending, value->producer);
    }
}
