/* Cuts a model where data decides a shape. A part computes such a value, and a later one takes it as a size.
 *   model:   n = ReduceMax(lengths(x));  y = Range(0, n, 1)
 *   part_1:  n = ReduceMax(lengths(x))
 *   part_2:  y = Range(0, n, 1), with n passed by value
 * A node on data runs once, as early as it can. Any other is repeated in each part that needs it, so that arithmetic on
 * shapes stays known when compiling, and work on weights stays frozen.
 * A subgraph cannot be cut. Its part returns what it gives with lengths from data, which the next part sees as shapes.
 */
#include "onnx/model.h"

/* A tensor with more elements than this holds no shape. */
enum { MOST_SHAPE_ELEMENTS = 64 };

typedef struct {
    OnnxValue *value;
    bool is_read;   /* Its elements are, and not only its shape. */
    bool is_needed; /* They must be known when compiling, if they decide a shape. */
} Operand;

typedef LIST(Operand) Operands;

/* A subgraph may need any value that it is given. */
static Operands operands_of(Arena *arena, const OnnxNode *node) {
    Operands operands = {0};
    bool has_subgraphs = false;
    FOR_EACH (attribute, node->attributes) {
        has_subgraphs |= attribute->graph != NULL;
        for (int n = 0; attribute->graph && n < attribute->graph->captured.count; n++)
            PUSH(arena, &operands, (Operand){attribute->graph->captured.items[n], true, true});
    }
    for (int n = 0; n < node->inputs.count; n++)
        if (node->inputs.items[n])
            PUSH(arena, &operands,
                 (Operand){node->inputs.items[n], input_role(node->row, n) != 's',
                           has_subgraphs || onnx_must_be_known(node, n)});
    FOR_EACH (value, node->key)
        PUSH(arena, &operands, (Operand){*value, true, false});
    return operands;
}

/* Data. */

static bool is_data_input(const OnnxValue *input) {
    bool is_tensor = input->type && input->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TensorShapeProto *shape = is_tensor ? input->type->tensor_type->shape : NULL;
    if (!shape || shape->n_dim != 1)
        return shape && shape->n_dim > 1;
    if (shape->dim[0]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
        return shape->dim[0]->dim_value > MOST_SHAPE_ELEMENTS;
    return input->type->tensor_type->elem_type != ONNX__TENSOR_PROTO__DATA_TYPE__INT64;
}

/* A short input, such as a speaker's number, may be meant as a size. It is data once it has met weights. */
void onnx_find_data(Arena *arena, const OnnxModel *model) {
    const OnnxGraph *graph = model->graphs.items[0];
    Map of_inputs = {.arena = arena}, of_weights = {.arena = arena};
    FOR_EACH (input, graph->inputs) {
        (*input)->is_data = is_data_input(*input);
        map_add(&of_inputs, *input);
    }
    FOR_EACH (node, graph->nodes) {
        bool is_data = (*node)->holds_finder || ((*node)->row && is_finder((*node)->row)), has_inputs = false,
             has_weights = false;
        Operands operands = operands_of(arena, *node);
        FOR_EACH (operand, operands) {
            const OnnxValue *value = operand->value;
            if (!operand->is_read)
                continue;
            is_data |= value->is_data || value == model->run;
            has_inputs |= map_get(&of_inputs, value) != NULL;
            has_weights |= value->constant ? array_size(value->constant) > MOST_SHAPE_ELEMENTS
                                           : map_get(&of_weights, value) != NULL;
        }
        FOR_EACH (output, (*node)->outputs) {
            if (!*output)
                continue;
            (*output)->is_data = is_data || (has_inputs && has_weights);
            if (has_inputs)
                map_add(&of_inputs, *output);
            if (has_weights)
                map_add(&of_weights, *output);
        }
    }
}

/* Parts. */

typedef struct {
    Arena *arena;
    OnnxModel *model;
    Map earliest;      /* From each node, to the number of the first part that could hold it. */
    OnnxValues passed; /* The values that the parts made so far take from earlier ones. */
    Map is_passed;
} Cutter;

static bool is_cut(const Operand *operand) {
    return operand->is_needed && operand->value->decides_shape && operand->value->is_data && operand->value->producer;
}

static int earliest_part(const Cutter *cutter, const OnnxValue *value) {
    const int *number = value->producer ? map_get(&cutter->earliest, value->producer) : NULL;
    return number ? *number : 0;
}

/* Returns the number of the last part. */
static int number_nodes(Cutter *cutter) {
    const OnnxGraph *graph = cutter->model->graphs.items[0];
    FOR_EACH (node, graph->nodes) {
        int *number = NEW(cutter->arena, int);
        Operands operands = operands_of(cutter->arena, *node);
        FOR_EACH (operand, operands) {
            int ready =
                earliest_part(cutter, operand->value) + (is_cut(operand) || operand->value->has_length_from_data);
            *number = ready > *number ? ready : *number;
        }
        map_put(&cutter->earliest, *node, number);
    }
    int last = 0;
    FOR_EACH (output, graph->outputs)
        last = earliest_part(cutter, *output) > last ? earliest_part(cutter, *output) : last;
    return last;
}

/* Gives the part, whose outputs are set, the nodes and the inputs that those need. */
static void fill_part(Cutter *cutter, OnnxGraph *part, int number) {
    Arena *arena = cutter->arena;
    const OnnxModel *model = cutter->model;
    Map seen = {.arena = arena}, by_value = {.arena = arena};
    OnnxValues pending = {0}, elements = {0};
    FOR_EACH (output, part->outputs)
        PUSH(arena, &pending, *output);
    while (pending.count > 0) {
        OnnxValue *value = pending.items[--pending.count];
        if (value->constant || value == model->seed || value == model->run || !map_add(&seen, value))
            continue;
        if (!value->producer || (value->is_data && earliest_part(cutter, value) < number)) {
            PUSH(arena, &part->inputs, value);
            if (value->producer && map_add(&cutter->is_passed, value))
                PUSH(arena, &cutter->passed, value);
            continue;
        }
        Operands operands = map_add(&seen, value->producer) ? operands_of(arena, value->producer) : (Operands){0};
        FOR_EACH (operand, operands) {
            PUSH(arena, &pending, operand->value);
            if (is_cut(operand) && map_add(&by_value, operand->value))
                PUSH(arena, &elements,
                     arena_copy(arena, &(OnnxValue){.name = "size", .elements_of = operand->value}, sizeof(OnnxValue)));
        }
    }
    FOR_EACH (value, elements)
        PUSH(arena, &part->inputs, *value);
    FOR_EACH (node, model->graphs.items[0]->nodes)
        if (map_get(&seen, *node))
            PUSH(arena, &part->nodes, *node);
}

/* From the last part back, since each returns what the later ones take. */
void onnx_cut_into_parts(Arena *arena, OnnxModel *model) {
    Cutter cutter = {arena, model, {.arena = arena}, {0}, {.arena = arena}};
    int last = number_nodes(&cutter);
    if (last == 0)
        return;
    OnnxGraph *parts = NEW_ARRAY(arena, OnnxGraph, last + 1);
    parts[last].outputs = model->graphs.items[0]->outputs;
    for (int number = last; number >= 0; number--) {
        FOR_EACH (value, cutter.passed)
            if (earliest_part(&cutter, *value) == number)
                PUSH(arena, &parts[number].outputs, *value);
        fill_part(&cutter, &parts[number], number);
    }
    for (int number = 0; number <= last; number++)
        PUSH(arena, &model->parts, &parts[number]);
}
