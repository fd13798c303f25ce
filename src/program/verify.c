#include "program/verify.h"

#include "ir/loop.h"
#include "ir/verify.h"
#include "program/command.h"
#include "program/sides.h"

typedef LIST(const Tensor *) Residents;

typedef struct {
    const Plan *plan;
    Arena *arena;
    PlanFacts facts;
    Phase phase;
    const Command *command;
    const char *problem;

    Map inputs;   /* From a tensor to its Input. */
    Map written;  /* The tensors that earlier commands wrote. */
    Exprs scope;  /* Counters, shared indices and the stage's own. */
    int launches; /* So far, in the whole program. */

    /* For each side's workspace: the tensors whose bytes are intact, and those that another has overwritten. */
    Residents residents[SIDE_COUNT];
    Map overwritten[SIDE_COUNT];
} Verifier;

static bool require(Verifier *verifier, bool holds, const char *invariant) {
    if (holds || verifier->problem)
        return holds;
    Text text = {.arena = verifier->arena};
    text_format(&text, "%s\n", invariant);
    if (verifier->command)
        print_command(&text, verifier->command);
    verifier->problem = text_string(&text);
    return false;
}

static bool require_of(Verifier *verifier, bool holds, const Tensor *tensor, const char *fault) {
    return holds ||
           require(verifier, false, format_string(verifier->arena, "%s.%d %s", tensor->name, tensor->id, fault));
}

/* Tensors. */

/* A definition of undefined values, or of none at all, has no stage. */
static bool needs_no_write(const Tensor *tensor) {
    bool is_empty = false;
    FOR_EACH (extent, tensor->shape)
        is_empty |= (*extent)->max <= 0;
    const Node *node = tensor->producer;
    return tensor->data || is_empty || (node && node->kind == NODE_DEFINE && node->value->op == OP_UNDEFINED);
}

static void verify_read(Verifier *verifier, const Tensor *tensor) {
    const Input *input = map_get(&verifier->inputs, tensor);
    if (input)
        require_of(verifier, input->phase <= verifier->phase, tensor, "is read before the phase in which it arrives");
    else
        require_of(verifier, map_get(&verifier->written, tensor) || needs_no_write(tensor), tensor,
                   "is read before anything writes it");
}

static void verify_write(Verifier *verifier, const Tensor *tensor) {
    require_of(verifier, !tensor->data, tensor, "is a literal, but is written");
    map_add(&verifier->written, tensor);
}

/* Stages. */

static void verify_expr(Verifier *verifier, const Expr *x) {
    const char *fault = verify_types(verifier->arena, x);
    require(verifier, !fault, fault);
    const Kernel *kernel = verifier->command->kernel;
    FOR_EACH (variable, x->variables) {
        if ((*variable)->extent && exprs_find(verifier->scope, *variable) < 0)
            require(verifier, false, format_string(verifier->arena, "%s is not in scope", (*variable)->name));
        if (kernel && verifier->facts & HAS_BUFFERS && (*variable)->slot >= 0)
            require(verifier, exprs_find(kernel->integers, *variable) >= 0,
                    "a kernel is not passed an integer that it uses");
    }
}

static void bind_indices(Verifier *verifier, Exprs indices) {
    FOR_EACH (index, indices) {
        if (!require(verifier, (*index)->op == OP_VARIABLE && (*index)->extent, "an axis is not an index variable"))
            return;
        require(verifier, exprs_find(verifier->scope, *index) < 0, "an index is bound twice");
        verify_expr(verifier, (*index)->extent);
        PUSH(verifier->arena, &verifier->scope, *index);
    }
}

static bool is_total_of(const Stage *stage, const Expr *load) {
    FOR_EACH (reduction, stage->reductions)
        if (reduction->total == load)
            return true;
    return false;
}

static void verify_reductions(Verifier *verifier, const Stage *stage) {
    int outer_scope = verifier->scope.count;
    require(verifier, stage->reductions.count || !stage->reduced.count, "there are reduced indices but no reduction");
    require(verifier, !stage->reductions.count || !stage->collides || !is_rectangular(verifier->arena, stage),
            "a rectangular stage both reduces and collides");
    bind_indices(verifier, stage->reduced);
    FOR_EACH (reduction, stage->reductions) {
        require(verifier, reduction->reducer != OP_NONE, "a reduction has no reducer");
        require(verifier, reduction->value->dtype == reduction->total->dtype, "a total's dtype is not its term's");
        verify_expr(verifier, reduction->value);
    }
    Exprs operands = reduction_loads(verifier->arena, stage);
    FOR_EACH (operand, operands)
        require(verifier, (*operand)->tensor->scope != SCOPE_REGISTER, "a reduction reads a total");
    verifier->scope.count = outer_scope;
}

static void verify_stage(Verifier *verifier, const Stage *stage) {
    int outer_scope = verifier->scope.count;
    bind_indices(verifier, stage->axes);
    verify_reductions(verifier, stage);
    if (!require(verifier, stage->stores.count, "a stage stores nothing"))
        return;
    FOR_EACH (store, stage->stores) {
        if (!require(verifier, store->target->op == OP_LOAD, "a store's target is not an element"))
            return;
        require(verifier, store->value->dtype == store->target->dtype, "a store's value is not of its target's dtype");
        require(verifier, store->guard->dtype == DTYPE_BOOL, "a guard is not bool");
        verify_expr(verifier, store->target);
        verify_expr(verifier, store->value);
        verify_expr(verifier, store->guard);
    }
    Exprs parts = stage_parts(verifier->arena, stage);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && (*part)->tensor->scope == SCOPE_REGISTER)
            require(verifier, is_total_of(stage, *part), "a store reads another stage's total");
        else if ((*part)->op == OP_LOAD)
            verify_read(verifier, (*part)->tensor);
    }
    FOR_EACH (store, stage->stores)
        verify_write(verifier, store->target->tensor);
    Exprs accesses = stage_accesses(verifier->arena, stage);
    FOR_EACH (access, accesses)
        require_of(verifier, !(verifier->facts & HAS_STRIDES) || has_layout((*access)->tensor), (*access)->tensor,
                   "has no strides");
    verifier->scope.count = outer_scope;
}

/* Commands. */

static void verify_generated(Verifier *verifier, const Kernel *kernel) {
    require(verifier, kernel->stages.count, "a kernel has no stage");
    if (verifier->facts & HAS_LONE_STAGES)
        require(verifier, kernel->stages.count == 1 || kernel->loops.count,
                "a kernel has several stages before tiling");
    for (int n = 0, outer_scope = verifier->scope.count; n < kernel->stages.count; n++) {
        bind_indices(verifier, indices_around(verifier->arena, kernel, n));
        verify_stage(verifier, kernel->stages.items[n]);
        verifier->scope.count = outer_scope;
    }
    /* A thread's scratch memory does not outlive its kernel. */
    FOR_EACH (stage, kernel->stages)
        FOR_EACH (store, (*stage)->stores)
            if (store->target->op == OP_LOAD && store->target->tensor->scope == SCOPE_THREAD)
                map_put(&verifier->written, store->target->tensor, NULL);
    if (verifier->facts & HAS_SCHEDULES)
        require(verifier, kernel->instructions.count == kernel->stages.count, "a stage has no schedule");
}

static void verify_launch(Verifier *verifier, const Kernel *kernel) {
    if (kernel->kind == KERNEL_GENERATED)
        verify_generated(verifier, kernel);
    for (int n = 1; kernel->vendor && n < kernel->vendor->operands.count; n++)
        verify_read(verifier, kernel->vendor->operands.items[n].tensor);
    if (kernel->vendor)
        verify_write(verifier, kernel->vendor->operands.items[0].tensor);
    if (!(verifier->facts & HAS_BUFFERS) || verifier->problem)
        return;
    const Program *program = verifier->plan->program;
    int number = verifier->launches++;
    require(verifier,
            number < program->kernels.count && program->kernels.items[number] == kernel && kernel->number == number &&
                kernel->phase == verifier->phase,
            "the list of kernels is not that of the launches");
    Tensors tensors = effects_tensors(verifier->arena, command_effects(verifier->arena, verifier->command));
    FOR_EACH (tensor, tensors)
        require_of(verifier, tensors_find(kernel->parameters, *tensor) >= 0, *tensor, "is used, but is no parameter");
}

static void verify_commands(Verifier *verifier, Commands commands) {
    int outer_scope = verifier->scope.count;
    FOR_EACH (command, commands) {
        verifier->command = NULL;
        bool is_whole =
            command->kind == COMMAND_LAUNCH ? command->kernel && !command->node : command->node && !command->kernel;
        if (!require(verifier, is_whole && (command->kind == COMMAND_LOOP || !command->body.count),
                     "a command's parts do not suit its kind"))
            return;
        verifier->command = command;
        if (command->kind == COMMAND_LAUNCH) {
            verify_launch(verifier, command->kernel);
        } else {
            Tensors reads = command_effects(verifier->arena, &(Command){.node = command->node}).reads;
            FOR_EACH (tensor, reads)
                verify_read(verifier, *tensor);
        }
        if (command->kind == COMMAND_CHECK)
            verify_expr(verifier, command->node->value);
        if (command->kind == COMMAND_LOOP) {
            bind_indices(verifier, command->node->counter->variables);
            verify_commands(verifier, command->body);
        }
        verifier->scope.count = outer_scope;
    }
}

/* Storage. This follows the commands as they would run, and notes whose bytes each write destroys. */

static const Buffer *buffer_on(const Verifier *verifier, const Tensor *tensor, Side side) {
    return &verifier->plan->program->buffers.items[side == SIDE_HOST ? tensor->buffer : tensor->device_buffer];
}

/* The tensor's bytes in the workspace, or 0 if it is elsewhere or its place depends on a run-time size. */
static int64_t workspace_range(const Verifier *verifier, const Tensor *tensor, Side side, int64_t *start) {
    const Buffer *buffer = buffer_on(verifier, tensor, side);
    if (buffer->area != AREA_WORKSPACE || !expr_is_constant(buffer->offset) || map_get(&verifier->inputs, tensor))
        return 0;
    int64_t bytes = dtype_bytes(tensor->dtype);
    FOR_EACH (extent, tensor->shape)
        if (!expr_is_constant(*extent) || __builtin_mul_overflow(bytes, (*extent)->max, &bytes))
            return 0;
    *start = buffer->offset->max;
    return bytes;
}

static void occupy(Verifier *verifier, const Tensor *tensor, Side side) {
    Residents *residents = &verifier->residents[side];
    const Buffer *buffer = buffer_on(verifier, tensor, side);
    if (buffer->area == AREA_WORKSPACE || buffer->area == AREA_SAVED)
        require_of(verifier, is_fixed_extent(buffer->bytes), tensor,
                   "has a size that is not known when the call starts");
    int64_t start, bytes = workspace_range(verifier, tensor, side, &start);
    if (bytes <= 0)
        return;
    int kept = 0;
    FOR_EACH (other, *residents) {
        int64_t other_start = 0, other_bytes = workspace_range(verifier, *other, side, &other_start);
        if (other_start - start < bytes && start - other_start < other_bytes)
            map_put(&verifier->overwritten[side], *other, tensor);
        else
            residents->items[kept++] = *other;
    }
    residents->count = kept;
    PUSH(verifier->arena, residents, tensor);
    map_put(&verifier->overwritten[side], tensor, NULL);
}

static Effects own_effects(const Verifier *verifier, const Command *command) {
    return command_effects(verifier->arena, &(Command){.kernel = command->kernel, .node = command->node});
}

/* A transfer reads the side that it does not fill. */
static Side side_read_by(const Verifier *verifier, const Command *command) {
    Side side = memory_side(verifier->plan->program, command->kernel);
    if (!command->kernel || command->kernel->kind != KERNEL_TRANSFER)
        return side;
    return side == SIDE_HOST ? SIDE_DEVICE : SIDE_HOST;
}

/* Whether one of the kernel's stages writes the tensor before any reads it. */
static bool writes_first(Arena *arena, const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (stage, kernel->stages) {
        Exprs loads = stage_loads(arena, *stage);
        FOR_EACH (load, loads)
            if ((*load)->tensor == tensor)
                return false;
        if (stage_writes(*stage, tensor))
            return kernel->stages.count > 1;
    }
    return false;
}

static void verify_intact(Verifier *verifier, const Command *command) {
    verifier->command = command;
    Effects effects = own_effects(verifier, command);
    const Map *overwritten = &verifier->overwritten[side_read_by(verifier, command)];
    FOR_EACH (tensor, effects.reads) {
        bool starts_undefined = (*tensor)->depth && needs_no_write(*tensor); /* It owes nothing to the trip before. */
        bool is_made_here = command->kernel && writes_first(verifier->arena, command->kernel, *tensor);
        require_of(verifier, starts_undefined || is_made_here || !map_get(overwritten, *tensor), *tensor,
                   "is read after another tensor has taken its memory");
    }
}

/* The commands may run at once, so their reads may come before or after any of their writes. */
static void follow_together(Verifier *verifier, const Command *first, const Command *end) {
    const Program *program = verifier->plan->program;
    for (const Command *command = first; command < end; command++) {
        verify_intact(verifier, command);
        Effects effects = own_effects(verifier, command);
        for (const Command *earlier = first; earlier < command; earlier++)
            require(verifier, !effects_conflict(own_effects(verifier, earlier), effects),
                    "a command does not wait for one that it depends on");
        FOR_EACH (tensor, effects.writes)
            occupy(verifier, *tensor, memory_side(program, command->kernel));
    }
    for (const Command *command = first; command < end; command++) {
        verify_intact(verifier, command);
        Effects effects = own_effects(verifier, command);
        FOR_EACH (tensor, effects.writes)
            require_of(verifier, !map_get(&verifier->overwritten[memory_side(program, command->kernel)], *tensor),
                       *tensor, "shares its memory with a tensor that is written at the same time");
    }
}

/* A loop's body is followed twice, so that what one trip leaves meets the next. A loop within a repeated body has had
 * its own two trips already. */
static void follow_commands(Verifier *verifier, Commands commands, bool is_repeat) {
    for (int first = 0, end = 0; first < commands.count; first = end) {
        const Command *command = &commands.items[first];
        for (end = first + 1; end < commands.count && !commands.items[end].waits;)
            end++;
        verifier->command = command;
        require(verifier, command->kind == COMMAND_LAUNCH || end == first + 1, "a command overlaps a loop or a check");
        follow_together(verifier, command, commands.items + end);
        follow_commands(verifier, command->body, is_repeat);
        if (!is_repeat)
            follow_commands(verifier, command->body, true);
    }
}

const char *verify_program(const Plan *plan, PlanFacts facts) {
    Arena *arena = plan->builder->arena;
    Verifier verifier = {.plan = plan, .arena = arena, .facts = facts, .inputs.arena = arena, .written.arena = arena};
    FOR_EACH (input, plan->graph->inputs)
        map_put(&verifier.inputs, input->tensor, input);
    for (verifier.phase = 0; verifier.phase < PHASE_COUNT; verifier.phase++)
        verify_commands(&verifier, plan->program->phases[verifier.phase]);
    verifier.command = NULL;
    verifier.phase = PHASE_BACKWARD;
    FOR_EACH (result, plan->results)
        verify_read(&verifier, *result);
    if (!(facts & HAS_BUFFERS) || verifier.problem)
        return verifier.problem;
    require(&verifier, verifier.launches == plan->program->kernels.count, "a listed kernel is never launched");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        for (Side side = 0; side < SIDE_COUNT; side++) {
            verifier.residents[side].count = 0;
            verifier.overwritten[side] = (Map){.arena = arena};
        }
        follow_commands(&verifier, plan->program->phases[phase], false);
    }
    return verifier.problem;
}
