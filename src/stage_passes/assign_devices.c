/* Decides which kernels the device runs, and transfers a tensor only when a command needs it on a side where it is
 * missing or stale. What a loop only reads is sent before the loop, and what never changes in the prepare phase.
 *   before: t = f(x);  y = g(t, x)                 where the device lacks g
 *   after:  send x;  t = f(x) on the device;  fetch t;  y = g(t, x) on the CPU */
#include "stage_passes/assign_devices.h"

#include "cost/cycles.h"
#include "ir/index.h"
#include "ir/rewrite.h"
#include "program/command.h"
#include "stage_passes/unattended.h"

#include <string.h>

/* Where a tensor's current elements are: a bit for each side. Neither is set before its first write. */
typedef struct {
    unsigned sides;
    bool is_fixed; /* Nothing writes it after the prepare phase. */
} Presence;

typedef struct {
    Plan *plan;
    Arena *arena;
    Map presences;
    Phase phase;
} Placer;

static const char *why_not_on_device(Arena *arena, const Target *target, const Command *command) {
    if (!target->offload->has_kernels)
        return command->kernel->reason ? command->kernel->reason : "no operator of the device computes it";
    if (effects_tensors(arena, command_effects(arena, command)).count > target->most_tensors)
        return "it has more tensors than a launch can pass";
    return NULL;
}

static Presence *presence_of(Placer *placer, const Tensor *tensor) {
    Presence *presence = map_get(&placer->presences, tensor);
    if (!presence) {
        map_put(&placer->presences, tensor, presence = NEW(placer->arena, Presence));
        *presence = (Presence){.sides = tensor->data ? 1U << SIDE_HOST : 0, .is_fixed = tensor->data};
    }
    return presence;
}

/* Adds to `block` whatever makes the tensor current on that side. */
static void bring(Placer *placer, Commands *block, Tensor *tensor, Side side) {
    Presence *presence = presence_of(placer, tensor);
    bool is_elsewhere = presence->sides && !(presence->sides >> side & 1);
    presence->sides |= 1U << side;
    if (!is_elsewhere)
        return;
    Kernel *transfer = NEW(placer->arena, Kernel);
    *transfer = (Kernel){.kind = KERNEL_TRANSFER, .on_device = side == SIDE_DEVICE, .bytes = typical_bytes(tensor)};
    PUSH(placer->arena, &transfer->parameters, tensor);
    if (presence->is_fixed && placer->phase != PHASE_PREPARE)
        block = &placer->plan->program->phases[PHASE_PREPARE];
    PUSH(placer->arena, block, (Command){.kind = COMMAND_LAUNCH, .kernel = transfer});
}

/* What the command reads and writes itself, not counting its body. */
static Effects own_effects(Arena *arena, const Command *command) {
    return command_effects(arena, &(Command){.kernel = command->kernel, .node = command->node});
}

typedef struct {
    Tensor *tensor;
    Side side;
} Use;

typedef LIST(Use) Uses;

static void list_uses(const Placer *placer, Commands block, Uses *uses) {
    FOR_EACH (command, block) {
        Tensors tensors = effects_tensors(placer->arena, own_effects(placer->arena, command));
        FOR_EACH (tensor, tensors)
            PUSH(placer->arena, uses, (Use){*tensor, memory_side(placer->plan->program, command->kernel)});
        list_uses(placer, command->body, uses);
    }
}

static void place_block(Placer *placer, Commands commands, Commands *block, int depth);

/* A tensor that the loop writes starts and ends each trip on the side that needs it first. */
static void place_loop(Placer *placer, Command *loop, Commands *block, int depth) {
    Tensors written = command_effects(placer->arena, loop).writes;
    Uses uses = {0}, carried = {0};
    Map seen = {.arena = placer->arena};
    Exprs tested = {0};
    if (loop->node->proceeds)
        expr_collect_loads(placer->arena, loop->node->proceeds, &tested);
    FOR_EACH (load, tested)
        PUSH(placer->arena, &uses, (Use){(*load)->tensor, SIDE_HOST});
    list_uses(placer, loop->body, &uses);
    FOR_EACH (use, uses) {
        bool is_written = tensors_find(written, use->tensor) >= 0;
        if (use->tensor->depth > depth || (is_written && !map_add(&seen, use->tensor)))
            continue;
        bring(placer, block, use->tensor, use->side);
        if (is_written)
            PUSH(placer->arena, &carried, *use);
    }
    FOR_EACH (use, carried)
        *presence_of(placer, use->tensor) = (Presence){.sides = 1U << use->side};
    Commands body = loop->body;
    loop->body = (Commands){0};
    place_block(placer, body, &loop->body, depth + 1);
    FOR_EACH (use, carried) {
        bring(placer, &loop->body, use->tensor, use->side);
        presence_of(placer, use->tensor)->sides = 1U << use->side;
    }
}

static void place_block(Placer *placer, Commands commands, Commands *block, int depth) {
    FOR_EACH (command, commands) {
        Side side = memory_side(placer->plan->program, command->kernel);
        Effects effects = own_effects(placer->arena, command);
        Tensors tensors = effects_tensors(placer->arena, effects);
        /* A tensor that the command writes must be brought too, since the write may leave some elements as they are. */
        FOR_EACH (tensor, tensors)
            bring(placer, block, *tensor, side);
        FOR_EACH (tensor, effects.writes)
            *presence_of(placer, *tensor) = (Presence){.sides = 1U << side};
        if (command->kind == COMMAND_LOOP)
            place_loop(placer, command, block, depth);
        PUSH(placer->arena, block, *command);
    }
}

/* What the prepare phase wrote is fixed, unless a later phase writes it too. */
static void mark_fixed(Placer *placer, Commands prepare) {
    const Commands *phases = placer->plan->program->phases;
    Tensors written = command_effects(placer->arena, &(Command){.body = prepare}).writes;
    FOR_EACH (tensor, written)
        presence_of(placer, *tensor)->is_fixed = true;
    for (Phase phase = PHASE_FORWARD; phase < PHASE_COUNT; phase++) {
        written = command_effects(placer->arena, &(Command){.body = phases[phase]}).writes;
        FOR_EACH (tensor, written)
            presence_of(placer, *tensor)->is_fixed = false;
    }
}

static void add_transfers(Plan *plan) {
    const Graph *graph = plan->graph;
    Placer placer = {.plan = plan, .arena = plan->builder->arena, .presences.arena = plan->builder->arena};
    for (int n = 0; n < graph->inputs.count; n++)
        *presence_of(&placer, graph->inputs.items[n].tensor) =
            (Presence){1U << input_side(graph, n), graph->inputs.items[n].phase == PHASE_PREPARE};
    for (; placer.phase < PHASE_COUNT; placer.phase++) {
        Commands *block = &plan->program->phases[placer.phase], commands = *block;
        *block = (Commands){0};
        place_block(&placer, commands, block, 0);
        if (placer.phase == PHASE_PREPARE)
            mark_fixed(&placer, commands);
        for (int n = 0; n < graph->outputs.count; n++) {
            if ((graph->outputs.items[n].phase == PHASE_BACKWARD ? PHASE_BACKWARD : PHASE_FORWARD) == placer.phase)
                bring(&placer, block, plan->results.items[n], output_side(graph, n));
        }
    }
}

void assign_devices(Plan *plan) {
    const Offload *offload = plan->target->offload;
    if (!offload)
        return;
    CommandList commands = all_commands(plan->builder->arena, plan->program);
    FOR_EACH (command, commands) {
        Kernel *kernel = (*command)->kernel;
        if (!kernel || kernel->kind != KERNEL_GENERATED)
            continue;
        const char *obstacle = why_not_on_device(plan->builder->arena, plan->target, *command);
        kernel->on_device = !obstacle;
        kernel->reason = obstacle ? obstacle : kernel->reason;
    }
    plan->program->has_device_memory = offload->has_memory;
    if (!offload->has_memory)
        return;
    if (runs_on_cuda(plan->target) && plan->graph->outputs_on_device)
        check_on_device(plan);
    if (plan->target->passes_scalars)
        pass_scalars(plan);
    add_transfers(plan);
}

bool runs_on_cuda(const Target *target) {
    return target->offload && !target->offload->device && strcmp(target->device, "cuda") == 0;
}

Side input_side(const Graph *graph, int input) {
    return graph->inputs_on_device && graph->inputs_on_device[input] ? SIDE_DEVICE : SIDE_HOST;
}

Side output_side(const Graph *graph, int output) {
    if (graph->outputs.items[output].input >= 0)
        return input_side(graph, graph->outputs.items[output].input);
    return graph->outputs_on_device && graph->outputs_on_device[output] ? SIDE_DEVICE : SIDE_HOST;
}

Program *generated_on(Arena *arena, const Program *program, Side side) {
    Program *part = arena_copy(arena, program, sizeof *program);
    part->kernels = (__typeof__(part->kernels)){0};
    FOR_EACH (kernel, program->kernels)
        if ((*kernel)->kind == KERNEL_GENERATED && (*kernel)->on_device == (side == SIDE_DEVICE))
            PUSH(arena, &part->kernels, *kernel);
    return part;
}

const Expr *mirror_bytes(Builder *builder, const Tensor *tensor, const Expr **origin) {
    const Expr *zero = index_constant(builder, 0), *below = zero, *above = index_constant(builder, 1);
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        const Expr *last = index_max(builder, index_offset(builder, tensor->shape.items[axis], -1), zero);
        const Expr *reach = index_multiply(builder, last, tensor->strides.items[axis]);
        if (tensor->strides.items[axis]->max < 0)
            below = index_subtract(builder, below, reach);
        else
            above = index_add(builder, above, reach);
    }
    *origin = index_scale(builder, below, dtype_bytes(tensor->dtype));
    const Expr *bytes = index_scale(builder, index_add(builder, below, above), dtype_bytes(tensor->dtype));
    return index_scale(builder, index_divide_up(builder, bytes, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT);
}
