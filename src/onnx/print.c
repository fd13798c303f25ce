/* Writes a model as text. Nothing of the model's own reaches the text but numbers, quoted strings and identifiers. */
#include "onnx/file.h"
#include "onnx/model.h"
#include "onnx/names.h"
#include "scalar/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Integer constants up to this size, and single floats, are written out, so that the compiler sees their values. */
enum { MOST_WRITTEN_INTEGERS = 32, LINE_COLUMNS = 120 };

typedef struct {
    Context *context;
    Arena *arena;
    const OnnxModel *model;
    Text text;
    Map taken, size_names;
    Arrays weights;
} Printer;

static void add_separator(Printer *printer, int64_t position) {
    text_add(&printer->text, position > 0 ? ", " : "");
}

/* Literals. */

/* The fewest digits that give the same value of the dtype. The decimal point is the host program's until replaced. */
static void print_real(Printer *printer, double real, DType dtype) {
    if (!isfinite(real)) {
        text_add(&printer->text, isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
        return;
    }
    const char *digits;
    int precision = 6;
    do
        digits = format_string(printer->arena, "%.*g", precision++, real);
    while (scalar_cast((Scalar){.real = strtod(digits, NULL)}, DTYPE_F64, dtype).real != real);
    int whole = (int)strspn(digits, "-0123456789");
    const char *rest = digits + whole + strcspn(digits + whole, "0123456789e");
    text_format(&printer->text, "%.*s%s%s", whole, digits, !*rest ? ".0" : *rest == 'e' ? "" : ".", rest);
}

static void print_number(Printer *printer, const void *elements, int64_t position, DType dtype) {
    Scalar number = scalar_read(elements, position, dtype);
    if (dtype_is_float(dtype))
        print_real(printer, number.real, dtype);
    else if (dtype == DTYPE_BOOL)
        text_add(&printer->text, number.integer ? "True" : "False");
    else if (dtype == DTYPE_U64)
        text_format(&printer->text, "%" PRIu64, (uint64_t)number.integer);
    else if (number.integer == INT64_MIN)
        text_format(&printer->text, "%" PRId64 " - 1", -INT64_MAX);
    else
        text_format(&printer->text, "%" PRId64, number.integer);
}

static void print_numbers(Printer *printer, const void *elements, size_t count, DType dtype) {
    text_add(&printer->text, "[");
    for (int64_t n = 0; n < (int64_t)count; n++) {
        add_separator(printer, n);
        print_number(printer, elements, n, dtype);
    }
    text_add(&printer->text, "]");
}

static void print_string(Printer *printer, ProtobufCBinaryData string) {
    static const char special[] = "\n\t\r\\\"", escapes[] = "ntr\\\"";
    text_add(&printer->text, "\"");
    for (size_t n = 0; n < string.len; n++) {
        const char *found = string.data[n] ? strchr(special, string.data[n]) : NULL;
        if (found)
            text_format(&printer->text, "\\%c", escapes[found - special]);
        else if (string.data[n] >= ' ')
            text_append(&printer->text, (const char *)&string.data[n], 1);
        else
            fail(printer->context, NOWHERE, "%s has a string attribute that is not text", printer->model->path);
    }
    text_add(&printer->text, "\"");
}

static void print_elements(Printer *printer, const Array *array, int axis, int64_t position) {
    if (axis == array->rank) {
        print_number(printer, array->data, position, array->dtype);
        return;
    }
    text_add(&printer->text, "[");
    for (int64_t n = 0; n < array->shape[axis]; n++) {
        add_separator(printer, n);
        print_elements(printer, array, axis + 1, position + n * array->strides[axis]);
    }
    text_add(&printer->text, "]");
}

static void print_literal(Printer *printer, const Array *array) {
    bool is_empty = array_size(array) == 0;
    text_add(&printer->text, is_empty ? "zeros(" : "tensor(");
    if (is_empty)
        print_numbers(printer, array->shape, (size_t)array->rank, DTYPE_I64);
    else
        print_elements(printer, array, 0, 0);
    text_format(&printer->text, ", %s)", dtype_name(array->dtype));
}

/* Values. */

static const char *identifier_of(Printer *printer, OnnxValue *value) {
    if (!value->identifier)
        value->identifier = new_identifier(&printer->taken, value->name);
    return value->identifier;
}

static void print_weight(Printer *printer, OnnxValue *value) {
    if (!value->identifier) {
        Array weight = *value->constant;
        weight.name = identifier_of(printer, value);
        PUSH(printer->arena, &printer->weights, weight);
    }
    text_format(&printer->text, ONNX_WEIGHTS "[\"%s\"]", value->identifier);
}

static void print_stored(Printer *printer, OnnxValue *value, char role) {
    const Array *array = value ? value->constant : NULL;
    if (!array)
        text_add(&printer->text, value ? identifier_of(printer, value) : "None");
    else if (role == 'c' && array->rank <= 1 && !dtype_is_float(array->dtype))
        print_elements(printer, array, 0, 0);
    else if (value->decides_shape || array_size(array) <= (dtype_is_float(array->dtype) ? 1 : MOST_WRITTEN_INTEGERS))
        print_literal(printer, array);
    else
        print_weight(printer, value);
}

static void print_value(Printer *printer, OnnxValue *value, char role) {
    if (!value || !value->packed) {
        print_stored(printer, value, role);
        return;
    }
    text_add(&printer->text, "Unpack(");
    print_stored(printer, value, 't');
    text_format(&printer->text, ", \"%s\", ", value->narrow);
    print_numbers(printer, value->packed->dims, value->packed->n_dims, DTYPE_I64);
    text_add(&printer->text, ")");
}

/* Nodes. */

/* A subgraph is a function, and the arguments that follow its own inputs. */
static void print_closure(Printer *printer, const OnnxGraph *graph) {
    text_format(&printer->text, "(%s, ", graph->identifier);
    FOR_EACH (value, graph->captured)
        text_format(&printer->text, "%s, ", identifier_of(printer, *value));
    text_add(&printer->text, ONNX_WEIGHTS ")");
}

static void print_strings(Printer *printer, const Onnx__AttributeProto *proto) {
    text_add(&printer->text, "[");
    for (size_t n = 0; n < proto->n_strings; n++) {
        add_separator(printer, (int64_t)n);
        print_string(printer, proto->strings[n]);
    }
    text_add(&printer->text, "]");
}

static void print_attribute(Printer *printer, const OnnxNode *node, const OnnxAttribute *attribute) {
    const Onnx__AttributeProto *proto = attribute->proto;
    DType dtype;
    bool is_type = proto->type == ATTRIBUTE(INT) && node->row && is_type_attribute(attribute->name);
    text_format(&printer->text, "%s=", attribute->name);
    if (attribute->tensor)
        print_value(printer, attribute->tensor, 't');
    else if (attribute->graph)
        print_closure(printer, attribute->graph);
    else if (is_type && onnx_narrow_bits(proto->i))
        text_format(&printer->text, "\"%s\"", onnx_type_name(printer->arena, proto->i));
    else if (is_type)
        text_add(&printer->text, onnx_dtype(proto->i, &dtype) ? dtype_name(dtype) : "None");
    else if (proto->type == ATTRIBUTE(INT))
        print_number(printer, &proto->i, 0, DTYPE_I64);
    else if (proto->type == ATTRIBUTE(INTS))
        print_numbers(printer, proto->ints, proto->n_ints, DTYPE_I64);
    else if (proto->type == ATTRIBUTE(FLOAT))
        print_number(printer, &proto->f, 0, DTYPE_F32);
    else if (proto->type == ATTRIBUTE(FLOATS))
        print_numbers(printer, proto->floats, proto->n_floats, DTYPE_F32);
    else if (proto->type == ATTRIBUTE(STRING))
        print_string(printer, proto->s);
    else if (proto->type == ATTRIBUTE(STRINGS))
        print_strings(printer, proto);
    else
        fail(printer->context, NOWHERE, "%s: the attribute `%s` of %s is of a kind that is not supported",
             printer->model->path, attribute->name, node->function);
}

/* Returns the number of arguments. */
static int print_inputs(Printer *printer, const OnnxNode *node) {
    const char *star = node->row ? strchr(node->row->inputs, '*') : NULL;
    int singles = star ? (int)(star - node->row->inputs) : node->inputs.count;
    for (int n = 0; n < singles; n++) {
        add_separator(printer, n);
        print_value(printer, n < node->inputs.count ? node->inputs.items[n] : NULL, input_role(node->row, n));
    }
    if (!star)
        return singles;
    text_add(&printer->text, singles ? ", [" : "[");
    for (int n = singles; n < node->inputs.count; n++) {
        add_separator(printer, n - singles);
        print_value(printer, node->inputs.items[n], 't');
    }
    text_add(&printer->text, "]");
    return singles + 1;
}

static void print_node(Printer *printer, const OnnxNode *node) {
    text_add(&printer->text, "    ");
    for (int n = 0; n < node->outputs.count; n++) {
        add_separator(printer, n);
        text_add(&printer->text, node->outputs.items[n] ? identifier_of(printer, node->outputs.items[n]) : "_");
    }
    text_format(&printer->text, "%s%s(", node->outputs.count ? " = " : "", node->function);
    int arguments = print_inputs(printer, node);
    FOR_EACH (attribute, node->attributes) {
        add_separator(printer, arguments++);
        print_attribute(printer, node, attribute);
    }
    if (node->narrow)
        text_format(&printer->text, "%snarrow=\"%s\"", arguments++ ? ", " : "", node->narrow);
    if (node->key.count > 0) {
        text_add(&printer->text, arguments++ ? ", key=[" : "key=[");
        for (int n = 0; n < node->key.count; n++) {
            add_separator(printer, n);
            print_value(printer, node->key.items[n], 'c');
        }
        text_add(&printer->text, "]");
    }
    if (node->row && node->outputs.count > 1)
        text_format(&printer->text, "%soutputs=%d", arguments ? ", " : "", node->outputs.count);
    text_add(&printer->text, ")\n");
}

/* Functions. */

static void print_size(Printer *printer, const Onnx__TensorShapeProto__Dimension *size) {
    if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE && size->dim_value >= 0) {
        text_format(&printer->text, "%" PRId64, size->dim_value);
    } else if (size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *size->dim_param &&
               strcmp(size->dim_param, "?") != 0) {
        void **identifier = name_slot(&printer->size_names, size->dim_param);
        *identifier = *identifier ? *identifier : (void *)new_identifier(&printer->taken, size->dim_param);
        text_add(&printer->text, *identifier);
    } else {
        text_add(&printer->text, "_");
    }
}

/* NULL unless the input is stated to be a tensor of some dtype. One of a narrow type has a byte for each element. */
static const Onnx__TypeProto__Tensor *stated_tensor(const OnnxValue *input, DType *dtype) {
    bool is_tensor = input->type && input->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    *dtype = DTYPE_U8;
    return is_tensor && (input->narrow || onnx_dtype(input->type->tensor_type->elem_type, dtype))
               ? input->type->tensor_type
               : NULL;
}

static void print_annotation(Printer *printer, const OnnxValue *input) {
    DType dtype;
    const Onnx__TypeProto__Tensor *tensor = stated_tensor(input, &dtype);
    if (!tensor)
        return;
    size_t rank = tensor->shape ? tensor->shape->n_dim : 0;
    const char *number = dtype == DTYPE_BOOL ? "bool" : dtype_is_float(dtype) ? "float" : "int";
    if (input->decides_shape) {
        text_format(&printer->text, ": %s%s", rank ? "tuple" : number, rank ? "" : " | tuple");
        return;
    }
    /* By itself, `bool` would make the parameter a constant. */
    if (rank || dtype != DTYPE_BOOL)
        text_format(&printer->text, ": %s", dtype_name(dtype));
    for (size_t axis = 0; axis < rank; axis++) {
        text_add(&printer->text, axis ? ", " : "[");
        print_size(printer, tensor->shape->dim[axis]);
    }
    text_add(&printer->text, rank ? "]" : "");
}

static void print_parameters(Printer *printer, const OnnxGraph *graph) {
    FOR_EACH (input, graph->inputs) {
        text_add(&printer->text, identifier_of(printer, *input));
        if ((*input)->elements_of)
            text_add(&printer->text, ": bool | int | float | tuple");
        else if (!graph->outer)
            print_annotation(printer, *input);
        text_add(&printer->text, ", ");
    }
    FOR_EACH (value, graph->captured)
        text_format(&printer->text, "%s, ", identifier_of(printer, *value));
    text_add(&printer->text, ONNX_WEIGHTS);
    if (!graph->outer && printer->model->seed)
        text_format(&printer->text, ", %s=0, %s=0", identifier_of(printer, printer->model->seed),
                    identifier_of(printer, printer->model->run));
    text_add(&printer->text, "):\n");
    DType dtype;
    FOR_EACH (input, graph->inputs)
        if (!graph->outer && (*input)->decides_shape && stated_tensor(*input, &dtype))
            text_format(&printer->text, "    %s = tensor(%s, %s)\n", (*input)->identifier, (*input)->identifier,
                        dtype_name(dtype));
    FOR_EACH (input, graph->inputs)
        if ((*input)->elements_of)
            text_format(&printer->text, "    %s = tensor(%s, %s.dtype)\n", (*input)->elements_of->identifier,
                        (*input)->identifier, (*input)->elements_of->identifier);
        else if (!graph->outer && (*input)->narrow && !(*input)->producer)
            text_format(&printer->text, "    %s = Decode(%s, \"%s\")\n", (*input)->identifier, (*input)->identifier,
                        (*input)->narrow);
}

/* A subgraph returns a list, and so does any part but the last. The model's results are copies, so that none is a view
 * of an input or a weight. */
static void print_graph(Printer *printer, const OnnxGraph *graph, bool ends_model) {
    text_format(&printer->text, "\n\ndef %s(", graph->identifier);
    print_parameters(printer, graph);
    FOR_EACH (node, graph->nodes)
        print_node(printer, *node);
    bool is_list = !ends_model || graph->outputs.count == 0;
    text_add(&printer->text, is_list ? "    return [" : "    return ");
    for (int n = 0; n < graph->outputs.count; n++) {
        add_separator(printer, n);
        OnnxValue *output = graph->outputs.items[n];
        if (!is_list)
            text_add(&printer->text, output->narrow ? "Encode(" : "copy(");
        print_value(printer, output, 't');
        if (!is_list && output->narrow)
            text_format(&printer->text, ", \"%s\"", output->narrow);
        text_add(&printer->text, is_list ? "" : ")");
    }
    text_add(&printer->text, is_list ? "]\n" : "\n");
}

static void print_refusing_main(Printer *printer) {
    text_add(&printer->text, "\n\ndef main(");
    print_parameters(printer, printer->model->graphs.items[0]);
    text_add(&printer->text, "    assert False, \"the data decides a size, so call the parts in turn, as "
                             "einloom.onnx.InferenceSession does\"\n");
}

static int by_name(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void print_imports(Printer *printer, const char *module, bool are_standard) {
    LIST(const char *) names = {0};
    FOR_EACH (graph, printer->model->graphs)
        FOR_EACH (node, (*graph)->nodes)
            if (((*node)->row != NULL) == are_standard && !*name_slot(&printer->taken, (*node)->function)) {
                reserve_identifier(&printer->taken, (*node)->function);
                PUSH(printer->arena, &names, (*node)->function);
            }
    static const char *const codecs[] = {"Decode", "Encode", "Unpack"};
    for (int n = 0; n < COUNT_OF(codecs) && are_standard && printer->model->has_narrow_values; n++) {
        reserve_identifier(&printer->taken, codecs[n]);
        PUSH(printer->arena, &names, codecs[n]);
    }
    if (names.count)
        qsort(names.items, (size_t)names.count, sizeof *names.items, by_name);
    for (int n = 0; n < names.count;) {
        size_t start = printer->text.length;
        text_format(&printer->text, "from %s import %s", module, names.items[n++]);
        while (n < names.count && printer->text.length - start + strlen(", ") + strlen(names.items[n]) <= LINE_COLUMNS)
            text_format(&printer->text, ", %s", names.items[n++]);
        text_add(&printer->text, "\n");
    }
}

ImportedModel onnx_print(Context *context, const OnnxModel *model) {
    Arena *arena = &context->arena;
    Printer printer = {context, arena, model, {.arena = arena}, reserved_identifiers(arena), {.arena = arena}, {0}};
    const char *slash = strrchr(model->path, '/');
    text_format(&printer.text, "# Imported from %s.\n", printable_name(arena, slash ? slash + 1 : model->path));
    print_imports(&printer, "onnx", true);
    print_imports(&printer, ONNX_USERS_MODULE, false);
    FOR_EACH (input, model->graphs.items[0]->inputs)
        identifier_of(&printer, *input);
    FOR_EACH (graph, model->graphs)
        (*graph)->identifier = (*graph)->outer ? new_identifier(&printer.taken, (*graph)->identifier) : "main";
    FOR_EACH (part, model->parts)
        (*part)->identifier =
            new_identifier(&printer.taken, format_string(arena, "part_%d", (int)(part - model->parts.items) + 1));
    if (model->parts.count > 0)
        print_refusing_main(&printer);
    FOR_EACH (part, model->parts)
        print_graph(&printer, *part, part == &model->parts.items[model->parts.count - 1]);
    FOR_EACH (graph, model->graphs)
        if ((*graph)->outer || model->parts.count == 0)
            print_graph(&printer, *graph, !(*graph)->outer);
    return (ImportedModel){.text = text_string(&printer.text), .weights = printer.weights};
}
