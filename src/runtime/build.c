/* Builds an executable: loads the kernels, and decides ahead of any call who runs each command and what it needs. */
#include "device/device.h"
#include "ir/rewrite.h"
#include "runtime/executable.h"

#include <assert.h>

typedef struct {
    Arena *arena;
    Executable *executable;
    Map positions; /* From a kernel to its place in the program's list. */
    Routine *routine;
    bool *is_bound; /* For each buffer, in this routine. */
} Translator;

static int larger(int a, int b) {
    return a > b ? a : b;
}

static void bind_buffer(Translator *translator, int buffer) {
    if (translator->is_bound[buffer])
        return;
    translator->is_bound[buffer] = true;
    const Graph *graph = translator->executable->program->graph;
    Binding binding = {.buffer = buffer, .place = translator->executable->program->buffers.items[buffer]};
    Buffer *place = &binding.place;
    if (place->area == AREA_OUTPUT && graph->outputs.items[place->index].input >= 0)
        *place = (Buffer){.area = AREA_INPUT, .index = graph->outputs.items[place->index].input};
    Exprs shape = {0};
    if (place->area == AREA_INPUT)
        shape = graph->inputs.items[place->index].tensor->shape;
    else if (place->area == AREA_OUTPUT)
        shape = graph->outputs.items[place->index].tensor->shape;
    FOR_EACH (extent, shape)
        if ((*extent)->min <= 0)
            PUSH(translator->arena, &binding.doubtful_extents, *extent);
    PUSH(translator->arena, &translator->routine->bindings, binding);
}

/* Returns whether `x` loads anything. */
static bool bind_loads(Translator *translator, const Expr *x) {
    Exprs loads = {0};
    expr_collect_loads(translator->arena, x, &loads);
    FOR_EACH (load, loads)
        bind_buffer(translator, (*load)->tensor->buffer);
    return loads.count > 0;
}

static void reserve_scratch(Translator *translator, const Expr *bytes) {
    Routine *routine = translator->routine;
    if (bytes->op != OP_CONSTANT && exprs_find(routine->varying_scratch, bytes) < 0)
        PUSH(translator->arena, &routine->varying_scratch, bytes);
    if (bytes->op == OP_CONSTANT && bytes->value.integer > routine->fixed_scratch)
        routine->fixed_scratch = bytes->value.integer;
}

static void translate_launch(Translator *translator, const Kernel *kernel, Step *step) {
    Executable *executable = translator->executable;
    Kernel **position = map_get(&translator->positions, kernel);
    assert(position && "every launched kernel is in the program's list");
    int *buffers = NEW_ARRAY(translator->arena, int, kernel->parameters.count);
    int *slots = NEW_ARRAY(translator->arena, int, kernel->integers.count);
    FOR_EACH (tensor, kernel->parameters) {
        buffers[step->buffer_count++] = (*tensor)->buffer;
        bind_buffer(translator, (*tensor)->buffer);
    }
    FOR_EACH (integer, kernel->integers)
        slots[step->integer_count++] = (*integer)->slot;
    step->kernel = (int)(position - executable->program->kernels.items);
    step->buffers = buffers;
    step->slots = slots;
    step->is_shared = kernel->threaded;
    translator->routine->is_threaded |= kernel->threaded;
    executable->most_buffers = larger(executable->most_buffers, step->buffer_count);
    executable->most_integers = larger(executable->most_integers, step->integer_count);
    if (kernel->scratch_bytes)
        reserve_scratch(translator, kernel->scratch_bytes);
}

static void translate_check(Translator *translator, Step *step) {
    step->waits |= bind_loads(translator, step->node->value);
    FOR_EACH (shown, step->node->shown)
        step->waits |= bind_loads(translator, *shown);
    step->fences = true;
}

static Steps translate(Translator *translator, Commands commands);

static void translate_loop(Translator *translator, Commands body, Step *step) {
    translator->routine->has_loops = true;
    step->body = translate(translator, body);
    step->fences = bind_loads(translator, step->node->counter->extent);
    step->waits |= step->fences;
    FOR_EACH (inner, step->body)
        step->is_shared |= inner->is_shared;
    /* To the other threads, a loop that they take no part in is one step, with all the needs of its body. */
    FOR_EACH (inner, step->body)
        if (!step->is_shared && (inner->waits || inner->fences))
            step->waits = step->fences = true;
}

static Steps translate(Translator *translator, Commands commands) {
    Steps steps = {0};
    FOR_EACH (command, commands) {
        Step step = {.kind = command->kind, .waits = command->waits, .node = command->node};
        if (command->kind == COMMAND_LAUNCH)
            translate_launch(translator, command->kernel, &step);
        else if (command->kind == COMMAND_CHECK)
            translate_check(translator, &step);
        else
            translate_loop(translator, command->body, &step);
        PUSH(translator->arena, &steps, step);
    }
    return steps;
}

Executable *executable_build(Context *context, const Program *program, const Target *target) {
    Arena *arena = &context->arena;
    Executable *executable = NEW(arena, Executable);
    executable->program = program;
    executable->kernels.device = device_for_target(context, target);
    executable->slot_count = program->graph->builder->slot_count;
    executable->threads = target->threads;

    Translator translator = {.arena = arena, .executable = executable, .positions = {.arena = arena}};
    FOR_EACH (kernel, program->kernels)
        map_put(&translator.positions, *kernel, kernel);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        translator.routine = &executable->routines[phase];
        translator.is_bound = NEW_ARRAY(arena, bool, program->buffers.count);
        translator.routine->steps = translate(&translator, program->phases[phase]);
        if (translator.routine->is_threaded && target->threads > 1)
            executable->openmp = openmp_find();
    }
    kernels_load(context, &executable->kernels, program, target);
    return executable;
}

void executable_free(Executable *executable) {
    const EinloomDevice *device = executable->kernels.device;
    kernels_unload(&executable->kernels);
    pool_empty(&executable->saved_blocks, device);
    if (executable->prepared)
        device->release(device, executable->prepared);
    workspace_release();
}
