/* Reads a model: resolves its names, inlines its functions, and finds each node's operator. */
#include "elaborate/elaborate.h"
#include "onnx/file.h"
#include "onnx/model.h"
#include "onnx/names.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* A small file can describe endless work, with functions that call each other. */
enum { DEEPEST_NESTING = 64, MOST_NODES = 1000000 };

/* The names of a graph, or of one call of one of the model's functions. */
typedef struct Namespace Namespace;
struct Namespace {
    Namespace *outer; /* NULL for a function, which sees only its own. */
    Map values;
    OnnxGraph *graph;
    int64_t opset;
    int depth;
    const Onnx__FunctionProto *function;
    const Onnx__NodeProto *call;
    Namespace *caller;
};

typedef struct {
    Context *context;
    Arena *arena;
    OnnxModel model;
    Names fed;
    const char *users_file;
    Functions users_functions;
    Map noted;
    Text missing_operators, missing_types;
    int node_count;
} Reader;

static _Noreturn void refuse_name(const Reader *reader, const char *name, const char *fault) {
    fail(reader->context, NOWHERE, "%s: `%s` %s", reader->model.path, printable_name(reader->arena, name), fault);
}

/* What is not supported. */

static void note_missing(Reader *reader, Text *list, const char *name) {
    void **slot = name_slot(&reader->noted, name);
    if (!*slot)
        text_format(list, "%s%s", list->length ? ", " : "", printable_name(reader->arena, name));
    *slot = list;
}

static bool check_data_type(Reader *reader, int64_t data_type) {
    DType dtype;
    reader->model.has_narrow_values |= onnx_narrow_bits(data_type) > 0;
    if (onnx_dtype(data_type, &dtype) || onnx_narrow_bits(data_type))
        return true;
    note_missing(reader, &reader->missing_types, onnx_type_name(reader->arena, data_type));
    return false;
}

static void check_type(Reader *reader, const Onnx__TypeProto *type);

static void check_inner_type(Reader *reader, const Onnx__TypeProto *type) {
    const char *narrow = onnx_narrow_type(reader->arena, type);
    if (narrow)
        note_missing(reader, &reader->missing_types,
                     format_string(reader->arena, "a sequence or optional of %s", narrow));
    check_type(reader, type);
}

static void check_type(Reader *reader, const Onnx__TypeProto *type) {
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE__NOT_SET:
        break;
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        if (type->tensor_type->elem_type)
            check_data_type(reader, type->tensor_type->elem_type);
        break;
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        check_inner_type(reader, type->sequence_type->elem_type);
        break;
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        check_inner_type(reader, type->optional_type->elem_type);
        break;
    default:
        note_missing(reader, &reader->missing_types,
                     type->value_case == ONNX__TYPE_PROTO__VALUE_MAP_TYPE ? "map" : "sparse tensor");
    }
}

static void require_nothing_missing(const Reader *reader) {
    const Text *operators = &reader->missing_operators, *types = &reader->missing_types;
    if (!operators->length && !types->length)
        return;
    Text message = {.arena = reader->arena};
    if (operators->length)
        text_format(&message, "operators that are not supported: %s", text_string(operators));
    if (types->length)
        text_format(&message, "%stypes that are not supported: %s", message.length ? "; and " : "", text_string(types));
    const char *help =
        format_string(reader->arena, "define each operator as a function of that name in %s", reader->users_file);
    fail_with_help(reader->context, NOWHERE, operators->length ? help : NULL, "%s uses %s", reader->model.path,
                   text_string(&message));
}

/* Values. */

static OnnxValue *new_value(Reader *reader, const Namespace *space, const char *name) {
    OnnxValue *value = NEW(reader->arena, OnnxValue);
    *value = (OnnxValue){.name = name, .graph = space->graph};
    return value;
}

static OnnxValue *bind_name(Reader *reader, Namespace *space, const char *name, OnnxValue *value) {
    void **slot = name_slot(&space->values, name);
    if (*slot && *name)
        refuse_name(reader, name, "is defined twice");
    return *slot = value;
}

static OnnxValue *define(Reader *reader, Namespace *space, const char *name) {
    return bind_name(reader, space, name, new_value(reader, space, name));
}

static void capture(Reader *reader, OnnxGraph *graph, OnnxValue *value) {
    for (; graph != value->graph && !value->constant; graph = graph->outer) {
        FOR_EACH (earlier, graph->captured)
            if (*earlier == value)
                return;
        PUSH(reader->arena, &graph->captured, value);
    }
}

/* NULL for the empty name, and for an input that the call of a function left out. */
static OnnxValue *look_up(Reader *reader, Namespace *space, const char *name) {
    const Onnx__FunctionProto *function = space->function;
    for (Namespace *around = space; around && *name; around = around->outer) {
        OnnxValue *value = *name_slot(&around->values, name);
        if (value) {
            capture(reader, space->graph, value);
            return value;
        }
    }
    for (size_t n = 0; function && n < function->n_input; n++)
        if (strcmp(function->input[n], name) == 0)
            return NULL;
    if (*name)
        refuse_name(reader, name, "is used before it is defined");
    return NULL;
}

static OnnxValue *require_value(Reader *reader, Namespace *space, const char *name) {
    OnnxValue *value = look_up(reader, space, name);
    if (!value)
        refuse_name(reader, name, "is needed, but has no value");
    return value;
}

static void read_tensor(Reader *reader, OnnxValue *value, const Onnx__TensorProto *tensor) {
    if (check_data_type(reader, tensor->data_type))
        value->constant = onnx_tensor(reader->context, reader->model.path, tensor);
    if (onnx_narrow_bits(tensor->data_type)) {
        value->packed = tensor;
        value->narrow = onnx_type_name(reader->arena, tensor->data_type);
    }
}

/* Attributes. */

static const Onnx__AttributeProto *find_attribute(Onnx__AttributeProto *const *list, size_t count, const char *name) {
    for (size_t n = 0; n < count; n++)
        if (strcmp(or_empty(list[n]->name), name) == 0)
            return list[n];
    return NULL;
}

typedef struct {
    const Onnx__AttributeProto *proto; /* NULL if a call left it out and there is no default. */
    Namespace *space;                  /* Where it was written. */
} Resolved;

/* Follows references to the attributes of calls. */
static Resolved resolve_attribute(Namespace *space, const Onnx__AttributeProto *attribute) {
    const char *name = or_empty(attribute->ref_attr_name);
    if (!*name || !space->call)
        return (Resolved){attribute, space};
    const Onnx__AttributeProto *given = find_attribute(space->call->attribute, space->call->n_attribute, name);
    Resolved resolved = given ? resolve_attribute(space->caller, given) : (Resolved){0};
    if (resolved.proto)
        return resolved;
    return (Resolved){find_attribute(space->function->attribute_proto, space->function->n_attribute_proto, name),
                      space};
}

/* `user` has the node that the graph belongs to, and `outer` the names that it sees. */
static OnnxGraph *read_graph(Reader *reader, const Namespace *user, OnnxNode *node, Namespace *outer,
                             const Onnx__GraphProto *proto);

static void read_attribute(Reader *reader, Namespace *space, OnnxNode *node, const Onnx__AttributeProto *written) {
    Resolved resolved = resolve_attribute(space, written);
    OnnxAttribute attribute = {.name = or_empty(written->name), .proto = resolved.proto};
    const Onnx__AttributeProto *proto = attribute.proto;
    if (!proto)
        return;
    if (!is_plain_name(attribute.name))
        refuse_name(reader, attribute.name, "cannot be the name of an attribute");
    if (proto->type == ATTRIBUTE(TENSOR) && proto->t) {
        attribute.tensor = new_value(reader, space, attribute.name);
        read_tensor(reader, attribute.tensor, proto->t);
    } else if (proto->type == ATTRIBUTE(GRAPH) && proto->g) {
        attribute.graph = read_graph(reader, space, node, resolved.space, proto->g);
        attribute.graph->identifier = attribute.name;
    } else if (proto->type == ATTRIBUTE(TYPE_PROTO)) {
        check_type(reader, proto->tp);
        return;
    } else if (proto->type == ATTRIBUTE(INT) && proto->i && node->row && is_type_attribute(attribute.name)) {
        check_data_type(reader, proto->i);
    }
    PUSH(reader->arena, &node->attributes, attribute);
}

static const Array *numbers_array(Reader *reader, DType dtype, int rank, size_t count, const void *numbers) {
    Array *array = NEW(reader->arena, Array);
    *array = (Array){.dtype = dtype, .rank = rank, .shape = {(int64_t)count}, .strides = {1}};
    array->data = arena_copy(reader->arena, numbers, count * (size_t)dtype_bytes(dtype));
    return array;
}

/* The value of a Constant node that holds no tensor, or NULL if its type is not supported. */
static const Array *constant_array(Reader *reader, const Onnx__AttributeProto *proto) {
    switch (proto->type) {
    case ATTRIBUTE(FLOAT):
        return numbers_array(reader, DTYPE_F32, 0, 1, &proto->f);
    case ATTRIBUTE(FLOATS):
        return numbers_array(reader, DTYPE_F32, 1, proto->n_floats, proto->floats);
    case ATTRIBUTE(INT):
        return numbers_array(reader, DTYPE_I64, 0, 1, &proto->i);
    case ATTRIBUTE(INTS):
        return numbers_array(reader, DTYPE_I64, 1, proto->n_ints, proto->ints);
    default:
        note_missing(reader, &reader->missing_types,
                     proto->type == ATTRIBUTE(SPARSE_TENSOR) ? "sparse tensor" : "string");
        return NULL;
    }
}

/* Nodes. */

static bool is_standard(const char *domain) {
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

static int64_t standard_opset(Onnx__OperatorSetIdProto *const *imports, size_t count, int64_t fallback) {
    for (size_t n = 0; n < count; n++)
        if (is_standard(imports[n]->domain))
            return imports[n]->version;
    return fallback;
}

static bool are_equal(const char *first, const char *second) {
    return strcmp(or_empty(first), or_empty(second)) == 0;
}

static const Onnx__FunctionProto *find_function(const Onnx__ModelProto *model, const Onnx__NodeProto *call) {
    for (size_t n = 0; n < model->n_functions; n++) {
        const Onnx__FunctionProto *function = model->functions[n];
        if (are_equal(function->name, call->op_type) && are_equal(function->domain, call->domain) &&
            are_equal(function->overload, call->overload))
            return function;
    }
    return NULL;
}

static void read_node(Reader *reader, Namespace *space, const Onnx__NodeProto *proto);

static void read_nodes(Reader *reader, Namespace *space, Onnx__NodeProto *const *nodes, size_t count) {
    const Onnx__NodeProto **sorted = onnx_sorted_nodes(reader->arena, nodes, count);
    for (size_t n = 0; n < count; n++)
        read_node(reader, space, sorted[n]);
}

static void inline_function(Reader *reader, Namespace *caller, const Onnx__NodeProto *call,
                            const Onnx__FunctionProto *function) {
    Namespace space = {.values = {.arena = reader->arena},
                       .graph = caller->graph,
                       .opset = standard_opset(function->opset_import, function->n_opset_import, caller->opset),
                       .depth = caller->depth + 1,
                       .function = function,
                       .call = call,
                       .caller = caller};
    if (call->n_input > function->n_input || call->n_output > function->n_output)
        refuse_name(reader, or_empty(call->op_type), "is called with more inputs or outputs than it has");
    for (size_t n = 0; n < call->n_input; n++)
        bind_name(reader, &space, function->input[n], look_up(reader, caller, call->input[n]));
    read_nodes(reader, &space, function->node, function->n_node);
    for (size_t n = 0; n < call->n_output; n++)
        bind_name(reader, caller, call->output[n], require_value(reader, &space, function->output[n]));
}

static void find_operator(Reader *reader, const Namespace *space, const Onnx__NodeProto *proto, OnnxNode *node) {
    const char *name = node->function = or_empty(proto->op_type);
    FOR_EACH (function, reader->users_functions)
        if (strcmp(function_signature(*function)->name, name) == 0) {
            reader->model.users_file = reader->users_file;
            return;
        }
    if (is_standard(proto->domain))
        node->row = onnx_operator(name, space->opset);
    else if (are_equal(proto->domain, "com.microsoft"))
        node->row = microsoft_operator(name);
    if (node->row)
        node->function = node->row->function ? node->row->function : name;
    else if (!is_standard(proto->domain))
        name = format_string(reader->arena, "%s.%s", proto->domain, name);
    else if (onnx_operator(name, NEWEST_OPSET))
        name = format_string(reader->arena, "%s of opset %" PRId64, name, space->opset);
    if (!node->row)
        note_missing(reader, &reader->missing_operators, name);
}

static bool is_operator(const OnnxNode *node, const char *name) {
    return node->row && strcmp(node->row->name, name) == 0;
}

static size_t count_given(char *const *names, size_t count) {
    while (count > 0 && !*names[count - 1])
        count--;
    return count;
}

/* Dropout is random only in training. */
static bool is_random(const OnnxNode *node) {
    if (!is_operator(node, "Dropout"))
        return node->row && is_random_operator(node->row->name);
    const OnnxValue *training = node->inputs.count > 2 ? node->inputs.items[2] : NULL;
    const Array *known = training ? training->constant : NULL;
    return known ? array_size(known) != 1 || *(const char *)known->data : training != NULL;
}

static OnnxValue *parameter_of_main(Reader *reader, OnnxValue **parameter, const char *name) {
    if (!*parameter)
        *parameter = new_value(reader, &(Namespace){.graph = reader->model.graphs.items[0]}, name);
    return *parameter;
}

/* Random numbers differ from run to run, and from one trip of a Loop to the next. Unless the node has a seed of its
 * own, they also depend on the caller's seed and on which node it is. */
static void choose_key(Reader *reader, Namespace *space, OnnxNode *node) {
    OnnxValue *seed = parameter_of_main(reader, &reader->model.seed, "seed");
    PUSH(reader->arena, &node->key, parameter_of_main(reader, &reader->model.run, "run"));
    for (const OnnxGraph *graph = space->graph; graph->user; graph = graph->outer)
        if (is_operator(graph->user, "Loop") && graph->inputs.count > 0)
            PUSH(reader->arena, &node->key, graph->inputs.items[0]);
        else if (!is_operator(graph->user, "If"))
            note_missing(reader, &reader->missing_operators,
                         format_string(reader->arena, "%s inside %s", node->function, graph->user->function));
    bool has_seed = false;
    FOR_EACH (attribute, node->attributes)
        has_seed |= strcmp(attribute->name, "seed") == 0;
    if (!has_seed) {
        OnnxValue *number = new_value(reader, space, "number");
        number->constant = numbers_array(reader, DTYPE_I32, 0, 1, &reader->node_count);
        PUSH(reader->arena, &node->key, seed);
        PUSH(reader->arena, &node->key, number);
    }
    FOR_EACH (value, node->key)
        capture(reader, space->graph, *value);
}

static void add_finder(Reader *reader, const Namespace *space, OnnxNode *node) {
    for (const OnnxGraph *graph = space->graph; graph->user; graph = graph->outer)
        graph->user->holds_finder = true;
    OnnxNode *finder = arena_copy(reader->arena, node, sizeof *node);
    finder->row = finder_for(node->row);
    finder->function = finder->row->function;
    node->inputs = (OnnxValues){0};
    for (int n = 0; n < 2; n++) {
        OnnxValue *output = new_value(reader, space, n ? "count" : "found");
        output->producer = finder;
        output->is_data = true;
        PUSH(reader->arena, &finder->outputs, output);
        PUSH(reader->arena, &node->inputs, output);
    }
    FOR_EACH (input, finder->inputs)
        PUSH(reader->arena, &node->inputs, *input);
    PUSH(reader->arena, &space->graph->nodes, finder);
    reader->model.has_sizes_from_data = true;
}

static void read_node(Reader *reader, Namespace *space, const Onnx__NodeProto *proto) {
    if (space->depth > DEEPEST_NESTING || ++reader->node_count > MOST_NODES)
        fail(reader->context, NOWHERE,
             "%s has more than %d nodes, or its functions and subgraphs nest more than %d deep", reader->model.path,
             MOST_NODES, DEEPEST_NESTING);
    const Onnx__FunctionProto *function = find_function(reader->model.proto, proto);
    if (function) {
        inline_function(reader, space, proto, function);
        return;
    }
    OnnxNode *node = NEW(reader->arena, OnnxNode);
    find_operator(reader, space, proto, node);
    for (size_t n = 0, count = count_given(proto->input, proto->n_input); n < count; n++)
        PUSH(reader->arena, &node->inputs, look_up(reader, space, proto->input[n]));
    for (size_t n = 0; n < proto->n_attribute; n++)
        read_attribute(reader, space, node, proto->attribute[n]);
    if (is_random(node))
        choose_key(reader, space, node);
    if (node->row && finder_for(node->row))
        add_finder(reader, space, node);

    bool is_constant = is_operator(node, "Constant"), is_identity = is_operator(node, "Identity");
    if ((is_constant || is_identity) &&
        (proto->n_output != 1 || node->attributes.count + node->inputs.count != 1 || node->inputs.count != is_identity))
        refuse_name(reader, node->function, "has the wrong number of inputs, outputs or attributes");
    if (is_constant && node->attributes.items[0].tensor) {
        bind_name(reader, space, proto->output[0], node->attributes.items[0].tensor)->name = proto->output[0];
    } else if (is_constant) {
        define(reader, space, proto->output[0])->constant = constant_array(reader, node->attributes.items[0].proto);
    } else if (is_identity) {
        bind_name(reader, space, proto->output[0], node->inputs.items[0]);
    } else {
        for (size_t n = 0, count = count_given(proto->output, proto->n_output); n < count; n++) {
            OnnxValue *output = define(reader, space, proto->output[n]);
            output->producer = node;
            output->has_length_from_data = node->holds_finder;
            PUSH(reader->arena, &node->outputs, *output->name ? output : NULL);
        }
        PUSH(reader->arena, &space->graph->nodes, node);
        const char *refused = node->row ? onnx_follow_narrow_types(reader->arena, node) : NULL;
        if (refused)
            note_missing(reader, &reader->missing_operators,
                         format_string(reader->arena, "%s of %s", node->row->name, refused));
    }
}

/* Graphs. */

static bool is_fed(const Reader *reader, const Namespace *space, const char *name) {
    FOR_EACH (fed, reader->fed)
        if (!space->graph->outer && strcmp(*fed, name) == 0)
            return true;
    return false;
}

static void require_fed_inputs(const Reader *reader, const OnnxGraph *graph) {
    FOR_EACH (fed, reader->fed) {
        bool is_input = false;
        FOR_EACH (input, graph->inputs)
            is_input |= strcmp((*input)->name, *fed) == 0;
        if (!is_input)
            refuse_name(reader, *fed, "is not an input, so it cannot be fed");
    }
}

/* An input that has an initializer is a weight, unless it is to be fed. */
static void read_inputs(Reader *reader, Namespace *space, const Onnx__GraphProto *proto) {
    enum { FIRST_VERSION_TO_FEED = 4 }; /* Before it, every initializer had to be an input. */
    for (size_t n = 0; n < proto->n_initializer; n++) {
        const char *name = or_empty(proto->initializer[n]->name);
        if (!is_fed(reader, space, name))
            read_tensor(reader, define(reader, space, name), proto->initializer[n]);
    }
    for (size_t n = 0; n < proto->n_sparse_initializer; n++) {
        const Onnx__TensorProto *values = proto->sparse_initializer[n]->values;
        define(reader, space, values ? or_empty(values->name) : "");
        note_missing(reader, &reader->missing_types, "sparse tensor");
    }
    for (size_t n = 0; n < proto->n_input; n++) {
        const char *name = or_empty(proto->input[n]->name);
        const OnnxValue *earlier = *name_slot(&space->values, name);
        check_type(reader, proto->input[n]->type);
        if (earlier && !earlier->type) {
            if (!space->graph->outer && reader->model.proto->ir_version >= FIRST_VERSION_TO_FEED)
                PUSH(reader->arena, &reader->model.initializers, proto->input[n]);
            continue;
        }
        OnnxValue *input = define(reader, space, name);
        input->type = proto->input[n]->type;
        input->narrow = onnx_narrow_type(reader->arena, input->type);
        const OnnxValues *starts = space->graph->user ? &space->graph->user->inputs : &(OnnxValues){0};
        input->initial = n < (size_t)starts->count ? starts->items[n] : NULL;
        if (input->initial)
            input->narrow = input->initial->narrow;
        PUSH(reader->arena, &space->graph->inputs, input);
    }
    if (!space->graph->outer)
        require_fed_inputs(reader, space->graph);
}

static OnnxGraph *read_graph(Reader *reader, const Namespace *user, OnnxNode *node, Namespace *outer,
                             const Onnx__GraphProto *proto) {
    OnnxGraph *graph = NEW(reader->arena, OnnxGraph);
    graph->outer = user->graph;
    graph->user = node;
    PUSH(reader->arena, &reader->model.graphs, graph);
    Namespace space = *outer;
    space.outer = outer;
    space.values = (Map){.arena = reader->arena};
    space.graph = graph;
    space.depth = user->depth + 1;
    read_inputs(reader, &space, proto);
    read_nodes(reader, &space, proto->node, proto->n_node);
    for (size_t n = 0; n < proto->n_output; n++) {
        check_type(reader, proto->output[n]->type);
        PUSH(reader->arena, &graph->outputs, require_value(reader, &space, or_empty(proto->output[n]->name)));
    }
    return graph;
}

OnnxModel onnx_read(Context *context, const char *path, Names fed) {
    Arena *arena = &context->arena;
    const Onnx__ModelProto *proto = onnx_unpack(context, path);
    Reader reader = {.context = context,
                     .arena = arena,
                     .model = {.path = path, .proto = proto},
                     .fed = fed,
                     .users_file = path_beside(arena, path, ONNX_USERS_MODULE ".ein"),
                     .noted = {.arena = arena},
                     .missing_operators = {.arena = arena},
                     .missing_types = {.arena = arena}};
    Namespace model = {.values = {.arena = arena},
                       .opset = standard_opset(proto->opset_import, proto->n_opset_import, 0)};
    if (model.opset > NEWEST_OPSET)
        fail_with_help(context, NOWHERE, "export it for an earlier one",
                       "%s is for opset %" PRId64 ", and the newest that is supported is %d", path, model.opset,
                       NEWEST_OPSET);
    if (access(reader.users_file, F_OK) == 0)
        reader.users_functions = module_functions(load_module(context, reader.users_file));
    read_graph(&reader, &model, NULL, &model, proto->graph);
    require_nothing_missing(&reader);
    return reader.model;
}
