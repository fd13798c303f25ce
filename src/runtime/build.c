/* Builds an executable: loads the kernels, and decides ahead of any call who runs each command and what it needs. */
#include "device/cpu.h"
#include "device/operators.h"
#include "ir/rewrite.h"
#include "runtime/executable.h"
#include "stage_passes/assign_devices.h"
#include "stage_passes/vendor/use_operators.h"

#include <assert.h>

Device *device_for_target(Context *context, const Target *target);

typedef struct {
    Arena *arena;
    Executable *executable;
    Map positions; /* From a kernel to its place in the program's list. */
    int *entries;  /* For each of that list, its place in its side's table. */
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
        *place = (Buffer){.area = AREA_INPUT, .side = place->side, .index = graph->outputs.items[place->index].input};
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

static void reserve_scratch(Arena *arena, Scratch *scratch, const Expr *bytes) {
    if (bytes->op != OP_CONSTANT && exprs_find(scratch->varying, bytes) < 0)
        PUSH(arena, &scratch->varying, bytes);
    if (bytes->op == OP_CONSTANT && bytes->value.integer > scratch->fixed)
        scratch->fixed = bytes->value.integer;
}

static void list_buffers(Translator *translator, const Kernel *kernel, Step *step) {
    int *buffers = NEW_ARRAY(translator->arena, int, kernel->parameters.count + MOST_VENDOR_OPERANDS);
    bool is_on_device = memory_side(translator->executable->program, kernel) == SIDE_DEVICE;
    int count = kernel->vendor ? kernel->vendor->operands.count : kernel->parameters.count;
    for (int n = 0; n < count; n++) {
        const Tensor *tensor = kernel->vendor ? kernel->vendor->operands.items[n].tensor : kernel->parameters.items[n];
        buffers[step->buffer_count++] = is_on_device ? tensor->device_buffer : tensor->buffer;
        if (kernel->kind == KERNEL_TRANSFER)
            buffers[step->buffer_count++] = is_on_device ? tensor->buffer : tensor->device_buffer;
    }
    for (int n = 0; n < step->buffer_count; n++)
        bind_buffer(translator, buffers[n]);
    step->buffers = buffers;
}

static void translate_launch(Translator *translator, const Kernel *kernel, Step *step) {
    Executable *executable = translator->executable;
    Routine *routine = translator->routine;
    Kernel **position = map_get(&translator->positions, kernel);
    assert(position && "every launched kernel is in the program's list");
    list_buffers(translator, kernel, step);
    int *slots = NEW_ARRAY(translator->arena, int, kernel->integers.count);
    FOR_EACH (integer, kernel->integers)
        slots[step->integer_count++] = (*integer)->slot;
    step->kernel = (int)(position - executable->program->kernels.items);
    step->entry = translator->entries[step->kernel];
    step->slots = slots;
    step->uses_device = kernel->on_device || kernel->kind == KERNEL_TRANSFER;
    step->is_shared = kernel->threaded && !step->uses_device;
    routine->uses_device |= step->uses_device;
    routine->is_threaded |= step->is_shared;
    routine->device_launches += step->uses_device;
    routine->argument_bytes += step->uses_device ? launch_argument_bytes(step) : 0;
    executable->most_buffers = larger(executable->most_buffers, step->buffer_count);
    executable->most_integers = larger(executable->most_integers, step->integer_count);
    if (kernel->scratch_bytes)
        reserve_scratch(translator->arena, &routine->scratch[kernel->on_device], kernel->scratch_bytes);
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
    FOR_EACH (inner, step->body) {
        step->is_shared |= inner->is_shared;
        step->uses_device |= inner->uses_device;
    }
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

static void prepare_operators(Context *context, Executable *executable) {
    const Program *program = executable->program;
    executable->preparations = NEW_ARRAY(&context->arena, Preparation *, program->kernels.count);
    for (int n = 0; n < program->kernels.count; n++) {
        const VendorCall *call = program->kernels.items[n]->vendor;
        if (!call)
            continue;
        EinloomOperation operation = operation_of(&context->arena, call);
        EinloomDeviceError error;
        if (!(executable->preparations[n] = operator_take(executable->device, call->number, &operation, &error)))
            fail(context, NOWHERE, "the device `%s` accepted `%s`, and then failed to prepare it: %s",
                 executable->device->table->name, call->name, error_message(&error));
    }
}

typedef struct {
    Executable *executable;
    const Target *target;
} Loading;

static void load(Context *context, void *data) {
    const Loading *loading = data;
    Executable *executable = loading->executable;
    for (Side side = 0; side < (executable->device ? SIDE_COUNT : 1); side++) {
        executable->kernels[side].device = side == SIDE_HOST ? &cpu_device : executable->device->table;
        kernels_load(context, &executable->kernels[side], generated_on(&context->arena, executable->program, side),
                     side_target(loading->target, side));
    }
    if (executable->device)
        prepare_operators(context, executable);
}

Executable *executable_build(Context *context, const Program *program, const Target *target) {
    Arena *arena = &context->arena;
    Executable *executable = NEW(arena, Executable);
    executable->program = program;
    executable->device = device_for_target(context, target);
    executable->slot_count = program->graph->builder->slot_count;
    executable->threads = side_target(target, SIDE_HOST)->threads;

    Translator translator = {.arena = arena, .executable = executable, .positions = {.arena = arena}};
    translator.entries = NEW_ARRAY(arena, int, program->kernels.count);
    int counts[SIDE_COUNT] = {0};
    FOR_EACH (kernel, program->kernels) {
        map_put(&translator.positions, *kernel, kernel);
        if ((*kernel)->kind == KERNEL_GENERATED)
            translator.entries[kernel - program->kernels.items] = counts[(*kernel)->on_device]++;
    }
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        translator.routine = &executable->routines[phase];
        translator.is_bound = NEW_ARRAY(arena, bool, program->buffers.count);
        translator.routine->steps = translate(&translator, program->phases[phase]);
        if (translator.routine->is_threaded && executable->threads > 1)
            executable->openmp = openmp_find();
    }
    if (attempt(context, load, &(Loading){executable, target}))
        return executable;
    executable_free(executable);
    fail_again(context);
}

/* Work that is still queued on a caller's stream has marked a block of the pool, so emptying that waits for it. */
static void leave_device(Executable *executable) {
    Device *device = executable->device;
    device_pool_empty(device);
    device_block_give(device, executable->device_prepared);
    device_pool_empty(device);
    for (int n = 0; executable->preparations && n < executable->program->kernels.count; n++)
        if (executable->preparations[n])
            operator_give(device, executable->preparations[n]);
    operators_sweep(device);
}

void executable_free(Executable *executable) {
    if (executable->device)
        leave_device(executable);
    for (Side side = 0; side < SIDE_COUNT; side++)
        kernels_unload(&executable->kernels[side]);
    pool_empty(&executable->saved_blocks, &cpu_device);
    if (executable->prepared)
        cpu_device.release(&cpu_device, executable->prepared);
    workspace_release();
}
