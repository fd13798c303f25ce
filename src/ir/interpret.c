#include "ir/interpret.h"

#include "ir/evaluate.h"
#include "scalar/scalar.h"

#include <stdlib.h>
#include <string.h>

/* A tensor's elements, row-major. Each tensor has one array, which every iteration of a loop reuses. */
typedef struct {
    DType dtype;
    int rank;
    int64_t *shape, size;
    char *elements; /* NULL until it is first needed. */
} Storage;

/* One distinct subexpression of a node, and its value at the current point. */
typedef struct Instruction Instruction;
struct Instruction {
    const Expr *expr;
    Instruction **operands;
    const Storage *array;
    Scalar value;
    int depth; /* The number of the node's indices that must have values first. */
};

typedef LIST(Instruction *) Steps;

/* A definition or update, ready to run. */
typedef struct {
    const Node *node;
    Map step_of;
    Steps indices, extents, subscripts;
    Steps *steps_at; /* By depth, operands first. */
    Instruction *value, *guard;
    Storage *result;
    int64_t position;
    Scalar total;
} Routine;

typedef struct {
    int64_t position;
    Scalar value;
} Write;

typedef struct {
    Context *context;
    Arena *arena;
    Environment environment;
    int64_t *slots;
    Map arrays, routines;
    Map last_reader; /* For a computed tensor: the node, carry or output that reads it last. */
    LIST(Write) writes;
    const Frame *frame;
    StopClock stop_clock;
} Interpreter;

/* Arrays. */

static size_t array_bytes(const Storage *array) {
    return (size_t)array->size * (size_t)dtype_bytes(array->dtype);
}

static Storage *array_of(Interpreter *interpreter, const Tensor *tensor) {
    Storage *array = map_get(&interpreter->arrays, tensor);
    if (array)
        return array;
    array = NEW(interpreter->arena, Storage);
    *array =
        (Storage){.dtype = tensor->dtype, .rank = tensor->shape.count, .size = 1, .elements = (char *)tensor->data};
    array->shape = NEW_ARRAY(interpreter->arena, int64_t, array->rank);
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t extent = evaluate(tensor->shape.items[axis], &interpreter->environment).integer;
        array->shape[axis] = extent < 0 ? 0 : extent;
        if (__builtin_mul_overflow(array->size, array->shape[axis], &array->size) || array->size > INT64_MAX / 8)
            longjmp(*interpreter->arena->escape, ESCAPE_NO_MEMORY);
    }
    map_put(&interpreter->arrays, tensor, array);
    return array;
}

static Storage *writable_array(Interpreter *interpreter, const Tensor *tensor) {
    Storage *array = array_of(interpreter, tensor);
    if (!array->elements)
        array->elements = arena_allocate(interpreter->arena, array_bytes(array));
    return array;
}

static void swap_elements(Storage *first, Storage *second) {
    char *elements = first->elements;
    first->elements = second->elements;
    second->elements = elements;
}

/* Gives `to` the elements of `from`. They are moved, and not copied, if nothing reads `from` later. */
static void transfer(Interpreter *interpreter, const Tensor *to, const Tensor *from, bool finished) {
    Storage *source = array_of(interpreter, from);
    if (finished)
        swap_elements(array_of(interpreter, to), source);
    else
        memcpy(writable_array(interpreter, to)->elements, source->elements, array_bytes(source));
}

/* Returns -1 for subscripts that are out of bounds. */
static int64_t position_in(const Storage *array, Instruction *const *subscripts) {
    int64_t position = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t subscript = subscripts[axis]->value.integer;
        if (subscript < 0 || subscript >= array->shape[axis])
            return -1;
        position = position * array->shape[axis] + subscript;
    }
    return position;
}

static Scalar load_scalar(const Tensor *tensor, void *interpreter) {
    return scalar_read(array_of(interpreter, tensor)->elements, 0, tensor->dtype);
}

/* Definitions and updates. */

static Instruction *step_for(Interpreter *interpreter, Routine *routine, const Expr *x) {
    Instruction *step = map_get(&routine->step_of, x);
    if (step)
        return step;
    step = NEW(interpreter->arena, Instruction);
    *step = (Instruction){.expr = x, .operands = NEW_ARRAY(interpreter->arena, Instruction *, x->operands.count)};
    for (int n = 0; n < x->operands.count; n++) {
        step->operands[n] = step_for(interpreter, routine, x->operands.items[n]);
        if (step->depth < step->operands[n]->depth)
            step->depth = step->operands[n]->depth;
    }
    if (x->op == OP_LOAD)
        step->array = array_of(interpreter, x->tensor);
    map_put(&routine->step_of, x, step);
    PUSH(interpreter->arena, &routine->steps_at[step->depth], step);
    return step;
}

static Routine *routine_for(Interpreter *interpreter, const Node *node) {
    Arena *arena = interpreter->arena;
    Routine *routine = map_get(&interpreter->routines, node);
    if (routine)
        return routine;
    routine = NEW(arena, Routine);
    Exprs indices = exprs_join(arena, node->axes, node->reduced);
    *routine =
        (Routine){.node = node, .step_of = {.arena = arena}, .steps_at = NEW_ARRAY(arena, Steps, indices.count + 1)};
    FOR_EACH (index, indices) {
        PUSH(arena, &routine->extents, step_for(interpreter, routine, (*index)->extent));
        Instruction *step = NEW(arena, Instruction);
        PUSH(arena, &routine->indices, step);
        step->depth = routine->indices.count;
        map_put(&routine->step_of, *index, step);
    }
    FOR_EACH (subscript, node->subscripts)
        PUSH(arena, &routine->subscripts, step_for(interpreter, routine, *subscript));
    routine->value = step_for(interpreter, routine, node->value);
    routine->guard = node->guard ? step_for(interpreter, routine, node->guard) : NULL;
    routine->result = array_of(interpreter, node->result);
    map_put(&interpreter->routines, node, routine);
    return routine;
}

static Scalar compute(const Interpreter *interpreter, const Instruction *step) {
    const Expr *x = step->expr;
    Instruction *const *operands = step->operands;
    switch (x->op) {
    case OP_CONSTANT:
    case OP_UNDEFINED:
    case OP_VARIABLE:
        return evaluate(x, &interpreter->environment);
    case OP_LOAD: {
        int64_t position = position_in(step->array, operands);
        return position < 0 ? (Scalar){.integer = 0} : scalar_read(step->array->elements, position, x->dtype);
    }
    case OP_AFFINE: {
        uint64_t sum = (uint64_t)x->value.integer;
        for (int n = 0; n < x->operands.count; n++)
            sum += (uint64_t)x->coefficients[n] * (uint64_t)operands[n]->value.integer;
        return (Scalar){.integer = (int64_t)sum};
    }
    case OP_SELECT:
        return operands[operands[0]->value.integer ? 1 : 2]->value;
    case OP_CAST:
        return scalar_cast(operands[0]->value, x->operands.items[0]->dtype, x->dtype);
    case OP_BITCAST:
        return scalar_bitcast(operands[0]->value, x->operands.items[0]->dtype, x->dtype);
    default:
        return scalar_apply(x->op, x->operands.items[0]->dtype, operands[0]->value,
                            operands[x->operands.count - 1]->value);
    }
}

static DType total_dtype(const Node *node) {
    return node->reducer == OP_ADD && dtype_is_float(node->result->dtype) ? DTYPE_F64 : node->result->dtype;
}

static void visit_point(Interpreter *interpreter, Routine *routine) {
    const Node *node = routine->node;
    Scalar value = routine->value->value;
    if (node->kind == NODE_DEFINE) {
        routine->total =
            node->reducer == OP_NONE ? value : scalar_apply(node->reducer, total_dtype(node), routine->total, value);
    } else if (!routine->guard || routine->guard->value.integer) {
        int64_t position = position_in(routine->result, routine->subscripts.items);
        if (position >= 0)
            PUSH(interpreter->arena, &interpreter->writes, (Write){position, value});
    }
}

/* Visits every point whose first `depth` indices have their present values. */
static void visit_points(Interpreter *interpreter, Routine *routine, int depth) {
    const Node *node = routine->node;
    FOR_EACH (step, routine->steps_at[depth])
        (*step)->value = compute(interpreter, *step);
    bool is_element = node->kind == NODE_DEFINE && depth == node->axes.count;
    if (is_element)
        routine->total = scalar_identity(node->reducer, total_dtype(node));
    if (depth == routine->indices.count) {
        visit_point(interpreter, routine);
    } else {
        int64_t *index = &routine->indices.items[depth]->value.integer;
        for (*index = 0; *index < routine->extents.items[depth]->value.integer; ++*index)
            visit_points(interpreter, routine, depth + 1);
    }
    if (is_element)
        scalar_write(routine->result->elements, routine->position++, node->result->dtype, routine->total);
}

static void run_define(Interpreter *interpreter, const Node *node) {
    Routine *routine = routine_for(interpreter, node);
    routine->position = 0;
    if (writable_array(interpreter, node->result)->size)
        visit_points(interpreter, routine, 0);
}

static void run_update(Interpreter *interpreter, const Node *node) {
    Routine *routine = routine_for(interpreter, node);
    interpreter->writes.count = 0;
    visit_points(interpreter, routine, 0);
    transfer(interpreter, node->result, node->base, map_get(&interpreter->last_reader, node->base) == node);
    char *elements = routine->result->elements;
    DType dtype = node->result->dtype;
    FOR_EACH (write, interpreter->writes) {
        if (node->reducer != OP_NONE)
            write->value =
                scalar_apply(node->reducer, dtype, scalar_read(elements, write->position, dtype), write->value);
        scalar_write(elements, write->position, dtype, write->value);
    }
}

/* Control. */

static void run_check(Interpreter *interpreter, const Node *check) {
    if (evaluate(check->value, &interpreter->environment).integer)
        return;
    if (check->prints) {
        int64_t bits = check->shown.count ? evaluate(check->shown.items[0], &interpreter->environment).integer : 0;
        frame_print(interpreter->frame, check->message, check->shown.count ? &bits : NULL, check->printed_dtype);
        return;
    }
    char message[1024];
    format_check(message, sizeof message, check, &interpreter->environment);
    fail_with_help(interpreter->context, check->span, check->help, "%s", message);
}

static void run_nodes(Interpreter *interpreter, Nodes nodes);

static void run_loop(Interpreter *interpreter, const Node *loop) {
    int64_t trips = evaluate(loop->counter->extent, &interpreter->environment).integer;
    FOR_EACH (carry, loop->carries)
        transfer(interpreter, carry->result, carry->initial, false);
    for (int64_t counter = 0; counter < trips; counter++) {
        if (is_time_to_ask(interpreter->frame, &interpreter->stop_clock) &&
            interpreter->frame->should_stop(interpreter->frame->should_stop_data))
            fail(interpreter->context, NOWHERE, "the call was interrupted");
        interpreter->slots[loop->counter->slot] = counter;
        FOR_EACH (carry, loop->carries)
            transfer(interpreter, carry->current, carry->result, true);
        if (loop->proceeds && !evaluate(loop->proceeds, &interpreter->environment).integer) {
            FOR_EACH (carry, loop->carries)
                transfer(interpreter, carry->result, carry->current, true);
            return;
        }
        run_nodes(interpreter, loop->body);
        FOR_EACH (carry, loop->carries)
            transfer(interpreter, carry->result, carry->next, map_get(&interpreter->last_reader, carry->next) == carry);
    }
}

static void run_nodes(Interpreter *interpreter, Nodes nodes) {
    static void (*const runners[])(Interpreter *, const Node *) = {
        [NODE_DEFINE] = run_define,
        [NODE_UPDATE] = run_update,
        [NODE_LOOP] = run_loop,
        [NODE_CHECK] = run_check,
    };
    FOR_EACH (node, nodes)
        runners[(*node)->kind](interpreter, *node);
}

/* Records the last reader, a node or a carry, of each tensor that belongs to the body of `loop` or, without a loop,
 * to the top level. Nothing else may take a tensor's elements away. */
static void find_last_readers(Interpreter *interpreter, Nodes nodes, const Node *loop) {
    Map local = {.arena = interpreter->arena};
    for (int n = 0; loop && n < loop->carries.count; n++)
        map_add(&local, loop->carries.items[n].current);
    FOR_EACH (node, nodes) {
        Tensors operands = node_operands(interpreter->arena, *node);
        FOR_EACH (operand, operands)
            if (map_get(&local, *operand))
                map_put(&interpreter->last_reader, *operand, *node);
        if ((*node)->kind == NODE_LOOP)
            find_last_readers(interpreter, (*node)->body, *node);
        Tensors results = node_results(interpreter->arena, *node);
        FOR_EACH (result, results)
            map_add(&local, *result);
    }
    for (int n = 0; loop && n < loop->carries.count; n++)
        if (map_get(&local, loop->carries.items[n].next))
            map_put(&interpreter->last_reader, loop->carries.items[n].next, &loop->carries.items[n]);
}

/* Phases. */

static bool has_check(const Node *node) {
    FOR_EACH (inner, node->body)
        if (has_check(*inner))
            return true;
    return node->kind == NODE_CHECK;
}

static bool holds_any(const Map *set, Tensors tensors) {
    FOR_EACH (tensor, tensors)
        if (map_get(set, *tensor))
            return true;
    return false;
}

static void add_all(Map *set, Tensors tensors) {
    FOR_EACH (tensor, tensors)
        map_add(set, *tensor);
}

/* The nodes that the phase's outputs need, and the checks that cannot run before it. */
static Nodes nodes_of_phase(Arena *arena, const Graph *graph, Phase phase) {
    Map late = {.arena = arena}, needed = {.arena = arena};
    FOR_EACH (input, graph->inputs)
        if (input->phase == PHASE_BACKWARD)
            map_add(&late, input->tensor);
    FOR_EACH (output, graph->outputs)
        if ((output->phase == PHASE_BACKWARD) == (phase == PHASE_BACKWARD))
            map_add(&needed, output->tensor);
    FOR_EACH (node, graph->nodes) {
        bool is_late = holds_any(&late, node_operands(arena, *node));
        if (is_late)
            add_all(&late, node_results(arena, *node));
        if (has_check(*node) && is_late == (phase == PHASE_BACKWARD))
            map_add(&needed, *node);
    }
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const Node *node = graph->nodes.items[n];
        if (map_get(&needed, node) || holds_any(&needed, node_results(arena, node))) {
            map_add(&needed, node);
            add_all(&needed, node_operands(arena, node));
        }
    }
    Nodes nodes = {0};
    FOR_EACH (node, graph->nodes)
        if (map_get(&needed, *node))
            PUSH(arena, &nodes, *node);
    return nodes;
}

/* Copies between an array and the caller's memory for `input`, which has the caller's strides. */
static void exchange(Interpreter *interpreter, Storage *array, const Tensor *input, char *memory, bool reading) {
    int64_t *strides = NEW_ARRAY(interpreter->arena, int64_t, array->rank), bytes = dtype_bytes(array->dtype);
    for (int axis = 0; axis < array->rank; axis++)
        strides[axis] = evaluate(input->strides.items[axis], &interpreter->environment).integer;
    for (int64_t position = 0; position < array->size; position++) {
        int64_t offset = 0, rest = position;
        for (int axis = array->rank - 1; axis >= 0; rest /= array->shape[axis--])
            offset += rest % array->shape[axis] * strides[axis];
        char *ours = array->elements + position * bytes, *theirs = memory + offset * bytes;
        memcpy(reading ? ours : theirs, reading ? theirs : ours, (size_t)bytes);
    }
}

static void read_inputs(Interpreter *interpreter, const Graph *graph, Phase phase, const Frame *frame) {
    char *saved = frame->saved;
    for (int n = 0; n < graph->inputs.count; n++) {
        Input input = graph->inputs.items[n];
        if ((input.phase == PHASE_BACKWARD) == (phase == PHASE_BACKWARD)) {
            exchange(interpreter, writable_array(interpreter, input.tensor), input.tensor, frame->inputs[n], true);
        } else if (phase == PHASE_BACKWARD) {
            Storage *array = array_of(interpreter, input.tensor);
            array->elements = saved;
            saved += array_bytes(array);
        }
    }
}

static void save_inputs(Interpreter *interpreter, const Graph *graph, Frame *frame) {
    Text saved = {.arena = interpreter->arena};
    FOR_EACH (input, graph->inputs) {
        const Storage *array = array_of(interpreter, input->tensor);
        if (input->phase != PHASE_BACKWARD)
            text_append(&saved, array->elements, array_bytes(array));
    }
    frame->saved = malloc(saved.length + 1);
    if (!frame->saved)
        longjmp(*interpreter->arena->escape, ESCAPE_NO_MEMORY);
    memcpy(frame->saved, text_string(&saved), saved.length);
}

static void write_output(Interpreter *interpreter, const Graph *graph, int index, const Frame *frame) {
    Output output = graph->outputs.items[index];
    Storage *array = array_of(interpreter, output.tensor);
    if (output.input >= 0)
        exchange(interpreter, array, graph->inputs.items[output.input].tensor, frame->inputs[output.input], false);
    else if (array->size)
        memcpy(frame->outputs[index], array->elements, array_bytes(array));
}

void interpret(Context *context, const Graph *graph, Phase phase, Frame *frame) {
    if (phase == PHASE_PREPARE)
        return;
    Arena *arena = &context->arena;
    Map empty = {.arena = arena};
    Interpreter interpreter = {
        .context = context, .arena = arena, .arrays = empty, .routines = empty, .last_reader = empty, .frame = frame};
    interpreter.slots = arena_copy(arena, frame->slots, sizeof(int64_t) * (size_t)graph->builder->slot_count);
    interpreter.environment = (Environment){.slots = interpreter.slots, .load = load_scalar, .data = &interpreter};

    Nodes nodes = nodes_of_phase(arena, graph, phase);
    find_last_readers(&interpreter, nodes, NULL);
    FOR_EACH (output, graph->outputs)
        map_put(&interpreter.last_reader, output->tensor, output);
    read_inputs(&interpreter, graph, phase, frame);
    run_nodes(&interpreter, nodes);

    bool has_later_outputs = false;
    for (int n = 0; n < graph->outputs.count; n++) {
        if ((graph->outputs.items[n].phase == PHASE_BACKWARD) == (phase == PHASE_BACKWARD))
            write_output(&interpreter, graph, n, frame);
        else
            has_later_outputs = phase == PHASE_FORWARD;
    }
    if (has_later_outputs)
        save_inputs(&interpreter, graph, frame);
}
