#include "program/command.h"

#include "ir/print.h"

#include <string.h>

Command launch_of(Arena *arena, Stage *stage, Span span) {
    Kernel *kernel = NEW(arena, Kernel);
    PUSH(arena, &kernel->stages, stage);
    if (span.source)
        PUSH(arena, &kernel->spans, span);
    return (Command){.kind = COMMAND_LAUNCH, .kernel = kernel};
}

Command launch_for(Arena *arena, Stage *stage, const Command *origin) {
    Command command = launch_of(arena, stage, NOWHERE);
    kernel_add_spans(arena, command.kernel, origin->kernel);
    return command;
}

Stage *only_stage(const Command *command) {
    const Kernel *kernel = command->kernel;
    return kernel && kernel->stages.count == 1 && !kernel->loops.count ? kernel->stages.items[0] : NULL;
}

Exprs indices_around(Arena *arena, const Kernel *kernel, int stage) {
    Exprs indices = exprs_copy(arena, kernel->shared);
    FOR_EACH (loop, kernel->loops)
        if (loop->first <= stage && stage < loop->end)
            PUSH(arena, &indices, loop->index);
    return indices;
}

Tensors scratch_tensors(Arena *arena, const Kernel *kernel) {
    Tensors tensors = {0};
    FOR_EACH (stage, kernel->stages)
        FOR_EACH (store, (*stage)->stores)
            if (store->target->tensor->scope == SCOPE_THREAD && tensors_find(tensors, store->target->tensor) < 0)
                PUSH(arena, &tensors, store->target->tensor);
    return tensors;
}

void kernel_add_spans(Arena *arena, Kernel *kernel, const Kernel *other) {
    enum { LONGEST_REASON = 400 };
    if (!kernel->reason)
        kernel->reason = other->reason;
    else if (other->reason && !strstr(kernel->reason, other->reason) && strlen(kernel->reason) < LONGEST_REASON)
        kernel->reason = format_string(arena, "%s; %s", kernel->reason, other->reason);
    FOR_EACH (span, other->spans) {
        bool is_new = true;
        FOR_EACH (known, kernel->spans)
            is_new &= known->source != span->source || known->start != span->start;
        if (is_new)
            PUSH(arena, &kernel->spans, *span);
    }
}

/* A list of distinct tensors. A long one, as for a whole loop, also keeps them in a set. */
typedef struct {
    Tensors list;
    Map set;
} Distinct;

static void include(Distinct *tensors, Tensor *tensor) {
    enum { LONG_LIST = 32 };
    if (tensor->scope != SCOPE_GLOBAL)
        return;
    bool is_long = tensors->list.count >= LONG_LIST;
    for (int n = 0; is_long && n < LONG_LIST && tensors->set.count < LONG_LIST; n++)
        map_add(&tensors->set, tensors->list.items[n]);
    if (is_long ? map_add(&tensors->set, tensor) : tensors_find(tensors->list, tensor) < 0)
        PUSH(tensors->set.arena, &tensors->list, tensor);
}

static void add_effects(const Command *command, Distinct *reads, Distinct *writes) {
    LOCAL_ARENA(scratch, reads->set.arena);
    Exprs loads = {0};
    if (command->node)
        node_collect_loads(scratch, command->node, &loads);
    if (command->kernel && command->kernel->kind == KERNEL_TRANSFER) {
        include(reads, command->kernel->parameters.items[0]);
        include(writes, command->kernel->parameters.items[0]);
    } else if (command->kernel && command->kernel->kind == KERNEL_OPERATOR) {
        const VendorCall *vendor = command->kernel->vendor;
        for (int n = 0; n < vendor->operands.count; n++)
            include(n ? reads : writes, vendor->operands.items[n].tensor);
    } else if (command->kernel) {
        FOR_EACH (stage, command->kernel->stages) {
            Exprs own = stage_loads(scratch, *stage);
            loads = loads.count ? exprs_join(scratch, loads, own) : own;
            FOR_EACH (store, (*stage)->stores) {
                include(writes, store->target->tensor);
                if (store->reducer != OP_NONE)
                    include(reads, store->target->tensor);
            }
        }
    }
    FOR_EACH (load, loads)
        include(reads, (*load)->tensor);
    FOR_EACH (inner, command->body)
        add_effects(inner, reads, writes);
}

Effects command_effects(Arena *arena, const Command *command) {
    Distinct reads = {.set.arena = arena}, writes = {.set.arena = arena};
    add_effects(command, &reads, &writes);
    return (Effects){reads.list, writes.list};
}

Tensors effects_tensors(Arena *arena, Effects effects) {
    Tensors all = {0};
    FOR_EACH (tensor, effects.reads)
        PUSH(arena, &all, *tensor);
    FOR_EACH (tensor, effects.writes)
        if (tensors_find(all, *tensor) < 0)
            PUSH(arena, &all, *tensor);
    return all;
}

static bool intersect(Tensors first, Tensors second) {
    FOR_EACH (tensor, first)
        if (tensors_find(second, *tensor) >= 0)
            return true;
    return false;
}

bool effects_conflict(Effects first, Effects second) {
    return intersect(first.writes, second.reads) || intersect(first.reads, second.writes) ||
           intersect(first.writes, second.writes);
}

static void collect_commands(Arena *arena, Commands commands, CommandList *all) {
    FOR_EACH (command, commands) {
        PUSH(arena, all, command);
        collect_commands(arena, command->body, all);
    }
}

CommandList all_commands(Arena *arena, const Program *program) {
    CommandList all = {0};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        collect_commands(arena, program->phases[phase], &all);
    return all;
}

bool conflicts_with(Arena *arena, Effects effects, const Command *command) {
    LOCAL_ARENA(scratch, arena);
    return effects_conflict(effects, command_effects(scratch, command));
}

void insert_early(Arena *arena, Commands *block, Command command) {
    Effects effects = command_effects(arena, &command);
    int place = block->count;
    while (place > 0 && !conflicts_with(arena, effects, &block->items[place - 1]))
        place--;
    place = place ? place : block->count;
    PUSH(arena, block, command);
    memmove(&block->items[place + 1], &block->items[place], sizeof command * (size_t)(block->count - 1 - place));
    block->items[place] = command;
}

Program *program_within(Context *context, const Program *program) {
    Arena *arena = &context->arena;
    Graph *graph = arena_copy(arena, program->graph, sizeof *graph);
    graph->builder = builder_within(context, program->graph->builder);
    Program *copy = arena_copy(arena, program, sizeof *copy);
    copy->graph = graph;
    return copy;
}

static void print_kernel(Text *text, const Kernel *kernel) {
    if (kernel->kind == KERNEL_TRANSFER) {
        text_format(text, "%s %s\n", kernel->on_device ? "send" : "fetch", kernel->parameters.items[0]->name);
        return;
    }
    text_add(text, kernel->on_device ? "device kernel" : "kernel");
    if (kernel->vendor) {
        text_format(text, " %s:", kernel->vendor->name);
        FOR_EACH (operand, kernel->vendor->operands)
            text_format(text, " %s", operand->tensor->name);
    }
    FOR_EACH (index, kernel->shared) {
        text_format(text, " for %s < ", (*index)->name);
        print_expr(text, (*index)->extent);
    }
    text_add(text, "\n");
    for (int n = 0; n < kernel->stages.count; n++) {
        FOR_EACH (loop, kernel->loops)
            if (loop->first == n) {
                text_format(text, "  loop over %d stages, %s < ", loop->end - n, loop->index->name);
                print_expr(text, loop->index->extent);
                text_add(text, "\n");
            }
        text_add(text, "  ");
        print_stage(text, kernel->stages.items[n]);
    }
    if (kernel->schedule)
        text_add(text, kernel->schedule);
}

void print_command(Text *text, const Command *command) {
    if (command->kind == COMMAND_LAUNCH) {
        print_kernel(text, command->kernel);
    } else if (command->kind == COMMAND_CHECK) {
        print_node(text, command->node);
    } else {
        text_format(text, "loop %s < ", command->node->counter->name);
        print_expr(text, command->node->counter->extent);
        if (command->node->proceeds) {
            text_add(text, " while ");
            print_expr(text, command->node->proceeds);
        }
        text_add(text, "\n");
        FOR_EACH (inner, command->body)
            print_command(text, inner);
        text_add(text, "end of loop\n");
    }
}

void print_program(Text *text, const Program *program) {
    static const char *const names[PHASE_COUNT] = {"prepare", "forward", "backward"};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        text_format(text, "# %s\n", names[phase]);
        FOR_EACH (command, program->phases[phase])
            print_command(text, command);
    }
}

Map count_users(const Plan *plan) {
    Arena *arena = plan->builder->arena;
    Map users = {.arena = arena};
    CommandList commands = all_commands(arena, plan->program);
    FOR_EACH (command, commands) {
        LOCAL_ARENA(scratch, arena);
        Tensors tensors = effects_tensors(
            scratch, command_effects(scratch, &(Command){.kernel = (*command)->kernel, .node = (*command)->node}));
        FOR_EACH (tensor, tensors)
            map_count(&users, *tensor);
    }
    FOR_EACH (result, plan->results)
        map_count(&users, *result);
    return users;
}
