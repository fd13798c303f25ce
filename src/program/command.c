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
    return command->kernel && command->kernel->stages.count == 1 ? command->kernel->stages.items[0] : NULL;
}

void kernel_add_spans(Arena *arena, Kernel *kernel, const Kernel *other) {
    kernel->reason = kernel->reason ? kernel->reason : other->reason;
    FOR_EACH (span, other->spans) {
        bool is_new = true;
        FOR_EACH (known, kernel->spans)
            is_new &= known->source != span->source || known->start != span->start;
        if (is_new)
            PUSH(arena, &kernel->spans, *span);
    }
}

static void include(Arena *arena, Tensors *tensors, Tensor *tensor) {
    if (tensor->scope == SCOPE_GLOBAL && tensors_find(*tensors, tensor) < 0)
        PUSH(arena, tensors, tensor);
}

static void add_effects(Arena *arena, const Command *command, Effects *effects) {
    Exprs loads = {0};
    if (command->node)
        node_collect_loads(arena, command->node, &loads);
    if (command->kernel && command->kernel->kind == KERNEL_TRANSFER) {
        include(arena, &effects->reads, command->kernel->parameters.items[0]);
        include(arena, &effects->writes, command->kernel->parameters.items[0]);
    } else if (command->kernel && command->kernel->kind == KERNEL_OPERATOR) {
        const VendorCall *vendor = command->kernel->vendor;
        for (int n = 0; n < vendor->operands.count; n++)
            include(arena, n ? &effects->reads : &effects->writes, vendor->operands.items[n].tensor);
    } else if (command->kernel) {
        FOR_EACH (stage, command->kernel->stages) {
            loads = exprs_join(arena, loads, stage_loads(arena, *stage));
            FOR_EACH (store, (*stage)->stores) {
                include(arena, &effects->writes, store->target->tensor);
                if (store->reducer != OP_NONE)
                    include(arena, &effects->reads, store->target->tensor);
            }
        }
    }
    FOR_EACH (load, loads)
        include(arena, &effects->reads, (*load)->tensor);
    FOR_EACH (inner, command->body)
        add_effects(arena, inner, effects);
}

Effects command_effects(Arena *arena, const Command *command) {
    Effects effects = {0};
    add_effects(arena, command, &effects);
    return effects;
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

void insert_early(Arena *arena, Commands *block, Command command) {
    Effects effects = command_effects(arena, &command);
    int place = block->count;
    while (place > 0 && !effects_conflict(effects, command_effects(arena, &block->items[place - 1])))
        place--;
    place = place ? place : block->count;
    PUSH(arena, block, command);
    memmove(&block->items[place + 1], &block->items[place], sizeof command * (size_t)(block->count - 1 - place));
    block->items[place] = command;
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
    FOR_EACH (stage, kernel->stages) {
        text_add(text, "  ");
        print_stage(text, *stage);
    }
    if (kernel->schedule)
        text_add(text, kernel->schedule);
}

static void print_commands(Text *text, Commands commands) {
    FOR_EACH (command, commands) {
        if (command->kind == COMMAND_LAUNCH) {
            print_kernel(text, command->kernel);
        } else if (command->kind == COMMAND_CHECK) {
            print_node(text, command->node);
        } else {
            text_format(text, "loop %s < ", command->node->counter->name);
            print_expr(text, command->node->counter->extent);
            text_add(text, "\n");
            print_commands(text, command->body);
            text_add(text, "end of loop\n");
        }
    }
}

void print_program(Text *text, const Program *program) {
    static const char *const names[PHASE_COUNT] = {"prepare", "forward", "backward"};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        text_format(text, "# %s\n", names[phase]);
        print_commands(text, program->phases[phase]);
    }
}
