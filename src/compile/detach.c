#include "compile/detach.h"

static const char *detach_string(Map *copies, const char *string) {
    return string ? format_string(copies->arena, "%s", string) : NULL;
}

static Tensor *detach_tensor(Map *copies, const Tensor *tensor) {
    Tensor *copy = map_get(copies, tensor);
    if (copy)
        return copy;
    copy = NEW(copies->arena, Tensor);
    map_put(copies, tensor, copy);
    *copy = (Tensor){.id = tensor->id,
                     .name = detach_string(copies, tensor->name),
                     .dtype = tensor->dtype,
                     .shape = detach_exprs(copies, tensor->shape),
                     .strides = detach_exprs(copies, tensor->strides),
                     .buffer = tensor->buffer,
                     .device_buffer = tensor->device_buffer};
    if (tensor->data) {
        size_t bytes = (size_t)dtype_bytes(tensor->dtype);
        for (int axis = 0; axis < tensor->shape.count; axis++)
            bytes *= (size_t)tensor->shape.items[axis]->value.integer;
        copy->data = arena_copy(copies->arena, tensor->data, bytes);
        map_put(copies, tensor->data, copy->data);
    }
    return copy;
}

const Expr *detach_expr(Map *copies, const Expr *x) {
    if (!x)
        return NULL;
    Expr *copy = map_get(copies, x);
    if (copy)
        return copy;
    copy = arena_copy(copies->arena, x, sizeof *x);
    map_put(copies, x, copy);
    copy->operands = detach_exprs(copies, x->operands);
    copy->variables = detach_exprs(copies, x->variables);
    copy->name = detach_string(copies, x->name);
    copy->extent = detach_expr(copies, x->extent);
    if (x->coefficients)
        copy->coefficients = arena_copy(copies->arena, x->coefficients, sizeof(int64_t) * (size_t)x->operands.count);
    if (x->tensor)
        copy->tensor = detach_tensor(copies, x->tensor);
    return copy;
}

Exprs detach_exprs(Map *copies, Exprs list) {
    Exprs copy = {0};
    FOR_EACH (x, list)
        PUSH(copies->arena, &copy, detach_expr(copies, *x));
    return copy;
}

/* A source's text belongs to a module or is embedded, but the Source itself may be the graph's. */
static Span detach_span(Map *copies, Span span) {
    if (span.source) {
        Source *source = arena_copy(copies->arena, span.source, sizeof *source);
        source->name = detach_string(copies, source->name);
        span.source = source;
    }
    return span;
}

static Integers detach_integers(Map *copies, Integers list) {
    Integers copy = {0};
    FOR_EACH (integer, list)
        PUSH(copies->arena, &copy, *integer);
    return copy;
}

static const VendorCall *detach_vendor_call(Map *copies, const VendorCall *call) {
    VendorCall copy = {.number = call->number,
                       .name = detach_string(copies, call->name),
                       .attributes = detach_integers(copies, call->attributes),
                       .repeats = call->repeats};
    FOR_EACH (operand, call->operands)
        PUSH(copies->arena, &copy.operands,
             (VendorOperand){detach_tensor(copies, operand->tensor), detach_expr(copies, operand->offset),
                             detach_integers(copies, operand->shape), detach_integers(copies, operand->strides),
                             operand->repeat_stride, operand->is_fixed});
    return arena_copy(copies->arena, &copy, sizeof copy);
}

static const Node *detach_node(Map *copies, const Node *node) {
    Node copy = {.kind = node->kind,
                 .span = detach_span(copies, node->span),
                 .value = detach_expr(copies, node->value),
                 .counter = detach_expr(copies, node->counter),
                 .message = detach_string(copies, node->message),
                 .help = detach_string(copies, node->help),
                 .shown = detach_exprs(copies, node->shown)};
    return arena_copy(copies->arena, &copy, sizeof copy);
}

static DeviceCheck *detach_check(Map *copies, const DeviceCheck *check) {
    DeviceCheck *copy = NEW(copies->arena, DeviceCheck);
    copy->node = detach_node(copies, check->node);
    copy->alarm = detach_tensor(copies, check->alarm);
    copy->report = detach_tensor(copies, check->report);
    return copy;
}

static Kernel *detach_kernel(Map *copies, const Kernel *kernel) {
    Kernel *copy = NEW(copies->arena, Kernel);
    map_put(copies, kernel, copy);
    *copy = (Kernel){.kind = kernel->kind,
                     .on_device = kernel->on_device,
                     .vendor = kernel->vendor ? detach_vendor_call(copies, kernel->vendor) : NULL,
                     .check = kernel->check ? detach_check(copies, kernel->check) : NULL,
                     .blocks = detach_expr(copies, kernel->blocks),
                     .block_threads = kernel->block_threads,
                     .shared_bytes = kernel->shared_bytes,
                     .integers = detach_exprs(copies, kernel->integers),
                     .hash = kernel->hash,
                     .operations = kernel->operations,
                     .bytes = kernel->bytes,
                     .threaded = kernel->threaded,
                     .scratch_bytes = detach_expr(copies, kernel->scratch_bytes),
                     .code = kernel->code};
    copy->sharing = kernel->sharing;
    copy->sharing.tasks = detach_expr(copies, kernel->sharing.tasks);
    FOR_EACH (parameter, kernel->parameters)
        PUSH(copies->arena, &copy->parameters, detach_tensor(copies, *parameter));
    return copy;
}

static Commands detach_commands(Map *copies, Commands commands) {
    Commands copy = {0};
    FOR_EACH (command, commands)
        PUSH(copies->arena, &copy,
             (Command){.kind = command->kind,
                       .waits = command->waits,
                       .kernel = command->kernel ? map_get(copies, command->kernel) : NULL,
                       .node = command->node ? detach_node(copies, command->node) : NULL,
                       .body = detach_commands(copies, command->body)});
    return copy;
}

/* The inputs, outputs and symbols, without the nodes. */
static const Graph *detach_interface(Map *copies, const Graph *graph) {
    Graph *copy = NEW(copies->arena, Graph);
    copy->builder = NEW(copies->arena, Builder);
    copy->builder->slot_count = graph->builder->slot_count;
    copy->name = detach_string(copies, graph->name);
    copy->symbols = detach_exprs(copies, graph->symbols);
    FOR_EACH (input, graph->inputs)
        PUSH(copies->arena, &copy->inputs, (Input){detach_tensor(copies, input->tensor), input->phase});
    FOR_EACH (output, graph->outputs)
        PUSH(copies->arena, &copy->outputs,
             (Output){detach_tensor(copies, output->tensor), output->phase, output->input});
    return copy;
}

Program *detach_program(Arena *arena, const Program *program) {
    Map copies = {.arena = arena};
    Program *copy = NEW(arena, Program);
    copy->graph = detach_interface(&copies, program->graph);
    FOR_EACH (kernel, program->kernels)
        PUSH(arena, &copy->kernels, detach_kernel(&copies, *kernel));
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        copy->phases[phase] = detach_commands(&copies, program->phases[phase]);
        copy->workspace_bytes[phase] = detach_expr(&copies, program->workspace_bytes[phase]);
        copy->device_bytes.workspace[phase] = detach_expr(&copies, program->device_bytes.workspace[phase]);
    }
    /* Every literal that is read has been copied by now. */
    FOR_EACH (buffer, program->buffers)
        PUSH(arena, &copy->buffers,
             (Buffer){.area = buffer->area,
                      .side = buffer->side,
                      .index = buffer->index,
                      .data = buffer->data ? map_get(&copies, buffer->data) : NULL,
                      .offset = detach_expr(&copies, buffer->offset)});
    copy->prepared_bytes = detach_expr(&copies, program->prepared_bytes);
    copy->saved_bytes = detach_expr(&copies, program->saved_bytes);
    FOR_EACH (scalar, program->scalars)
        PUSH(arena, &copy->scalars, *scalar);
    copy->has_device_memory = program->has_device_memory;
    copy->device_bytes.prepared = detach_expr(&copies, program->device_bytes.prepared);
    copy->device_bytes.saved = detach_expr(&copies, program->device_bytes.saved);
    copy->backward_reads_input = arena_copy(arena, program->backward_reads_input, (size_t)program->graph->inputs.count);
    copy->backward_reads_output =
        arena_copy(arena, program->backward_reads_output, (size_t)program->graph->outputs.count);
    return copy;
}
