/* Numbers the operations in order, and finds where each virtual register starts, is used and ends. */
#include "codegen/x86/machine.h"

/* Returns whether the operations hold a loop. */
static bool give_positions(Operations operations, int *position) {
    bool holds_loop = false;
    FOR_EACH (operation, operations) {
        Region *region = operation->region;
        operation->position = ++*position;
        if (!region)
            continue;
        region->start = *position;
        region->holds_loop = give_positions(region->otherwise, position);
        region->middle = ++*position;
        region->holds_loop |= give_positions(region->body, position);
        region->finish = ++*position;
        holds_loop |= region->holds_loop || operation->kind == OPERATION_LOOP;
    }
    return holds_loop;
}

typedef struct Enclosing {
    const Region *loop;
    const struct Enclosing *outer;
} Enclosing;

static void start_at(Virtual *virtual, int position) {
    virtual->start = virtual->end = position;
}

static void use_at(Arena *arena, Virtual *virtual, int position, const Enclosing *loops) {
    if (!virtual->uses.count || virtual->uses.items[virtual->uses.count - 1] != position)
        PUSH(arena, &virtual->uses, position);
    for (; loops && loops->loop->start > virtual->start; loops = loops->outer)
        position = loops->loop->finish;
    if (position > virtual->end)
        virtual->end = position;
}

static void find_uses(Arena *arena, Operations operations, const Enclosing *loops);

static void find_uses_in_branch(Arena *arena, const Region *region, const Enclosing *loops) {
    find_uses(arena, region->otherwise, loops);
    FOR_EACH (phi, region->phis)
        use_at(arena, phi->second, region->middle, loops);
    find_uses(arena, region->body, loops);
    FOR_EACH (phi, region->phis) {
        use_at(arena, phi->first, region->finish, loops);
        start_at(phi->result, region->finish);
    }
}

static void find_uses_in_loop(Arena *arena, const Region *region, const Enclosing *loops) {
    Enclosing inside = {region, loops};
    FOR_EACH (phi, region->phis) {
        use_at(arena, phi->first, region->start, loops);
        start_at(phi->result, region->start);
    }
    find_uses(arena, region->body, &inside);
    FOR_EACH (phi, region->phis) {
        use_at(arena, phi->second, region->finish, &inside);
        start_at(phi->exit, region->finish);
    }
    if (region->end.base)
        use_at(arena, region->end.base, region->finish, &inside);
}

static void find_uses(Arena *arena, Operations operations, const Enclosing *loops) {
    FOR_EACH (operation, operations) {
        if (operation->kind == OPERATION_IF)
            find_uses_in_branch(arena, operation->region, loops);
        if (operation->kind == OPERATION_LOOP)
            find_uses_in_loop(arena, operation->region, loops);
        Virtual *inputs[MOST_INPUTS];
        for (int n = list_inputs(operation, inputs); n--;)
            use_at(arena, inputs[n], operation->position, loops);
        if (operation->defines)
            start_at(operation->operands[0].base, operation->position);
    }
}

void number_operations(Machine *machine) {
    give_positions(machine->operations, &machine->position_count);
    find_uses(machine->arena, machine->operations, NULL);
}
