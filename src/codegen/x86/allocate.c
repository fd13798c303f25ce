/* Gives registers to the operands of plain operations, and spills values to make room. */
#include "codegen/x86/allocator.h"

#include <assert.h>
#include <limits.h>

/* Values. */

int register_in(const Holdings *holdings, const Virtual *virtual) {
    Virtual *const *holders = holdings->holders[virtual->bank];
    if (virtual->number < 0 || holders[virtual->number] == virtual)
        return virtual->number;
    for (int number = 0; number < MOST_REGISTERS; number++)
        if (holders[number] == virtual)
            return number;
    return -1;
}

void hold(Holdings *holdings, Virtual *virtual, int number, bool is_stored) {
    holdings->holders[virtual->bank][number] = virtual;
    holdings->is_stored[virtual->bank] &= ~(1u << number);
    holdings->is_stored[virtual->bank] |= (uint32_t)is_stored << number;
    virtual->number = number;
}

void drop_dead(Holdings *holdings, int position) {
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++)
            if (holdings->holders[bank][number] && holdings->holders[bank][number]->end <= position)
                holdings->holders[bank][number] = NULL;
}

int next_use(const Allocator *allocator, const Virtual *virtual) {
    int low = 0, high = virtual->uses.count;
    while (low < high)
        if (virtual->uses.items[(low + high) / 2] < allocator->position)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    int next = low < virtual->uses.count ? virtual->uses.items[low] : INT_MAX;
    return virtual->wanted_until >= allocator->position && virtual->wanted_until < next ? virtual->wanted_until : next;
}

void give_slot(Allocator *allocator, Virtual *virtual, int start) {
    for (int n = 0; n < allocator->slots.count && !virtual->slot; n++)
        if (allocator->slots.items[n]->bytes == virtual->bytes && allocator->slots.items[n]->busy_until < start)
            virtual->slot = allocator->slots.items[n];
    if (!virtual->slot) {
        int *frame_bytes = &allocator->machine->frame_bytes;
        virtual->slot = NEW(allocator->arena, Slot);
        *virtual->slot = (Slot){(*frame_bytes + virtual->bytes - 1) / virtual->bytes * virtual->bytes, virtual->bytes,
                                0};
        *frame_bytes = virtual->slot->offset + virtual->bytes;
        PUSH(allocator->arena, &allocator->slots, virtual->slot);
    }
    if (virtual->slot->busy_until < virtual->end)
        virtual->slot->busy_until = virtual->end;
}

Operand home_of(Allocator *allocator, Virtual *virtual, int bytes) {
    if (virtual->constant)
        return in_pool(allocator->machine, virtual, bytes);
    if (!virtual->slot)
        give_slot(allocator, virtual, virtual->start);
    return in_frame(allocator->machine, virtual->slot->offset, bytes);
}

Operand place_of(Allocator *allocator, Virtual *virtual, int bytes) {
    int number = register_in(&allocator->now, virtual);
    return number < 0 ? home_of(allocator, virtual, bytes)
                      : real_register(allocator->machine, virtual->bank, number, bytes);
}

/* Registers. */

static bool is_stored(const Allocator *allocator, Bank bank, int number) {
    return allocator->now.is_stored[bank] >> number & 1;
}

static bool is_free(const Allocator *allocator, Bank bank, int number) {
    return number >= 0 && !allocator->now.holders[bank][number] &&
           !((allocator->reserved[bank] | allocator->locked[bank]) >> number & 1);
}

static int free_register(const Allocator *allocator, Bank bank) {
    for (int n = 0; n < allocator->counts[bank]; n++)
        if (is_free(allocator, bank, allocator->orders[bank][n]))
            return allocator->orders[bank][n];
    return -1;
}

static void evict(Allocator *allocator, Bank bank, int number) {
    Virtual *virtual = allocator->now.holders[bank][number];
    if (!is_stored(allocator, bank, number))
        move_between(allocator, bank, home_of(allocator, virtual, virtual->bytes),
                     real_register(allocator->machine, bank, number, virtual->bytes));
    allocator->now.holders[bank][number] = NULL;
}

static int take_register(Allocator *allocator, Bank bank, int hint) {
    int taken = is_free(allocator, bank, hint) ? hint : free_register(allocator, bank);
    if (taken >= 0)
        return taken;
    int64_t farthest = -1;
    for (int n = 0; n < allocator->counts[bank]; n++) {
        int number = allocator->orders[bank][n];
        if ((allocator->reserved[bank] | allocator->locked[bank]) >> number & 1)
            continue;
        int64_t distance = next_use(allocator, allocator->now.holders[bank][number]) - allocator->position;
        distance *= is_stored(allocator, bank, number) ? 2 : 1; /* Dropping it takes a load, but no store. */
        if (distance > farthest) {
            farthest = distance;
            taken = number;
        }
    }
    assert(taken >= 0);
    evict(allocator, bank, taken);
    return taken;
}

static void reserve(Allocator *allocator, const Operation *operation) {
    for (Bank bank = 0; bank < BANK_COUNT; bank++) {
        allocator->reserved[bank] = operation->reserved[bank];
        for (int number = 0; number < MOST_REGISTERS; number++) {
            Virtual *virtual = allocator->now.holders[bank][number];
            if (!virtual || !(operation->reserved[bank] >> number & 1))
                continue;
            int other = free_register(allocator, bank);
            if (other < 0) {
                evict(allocator, bank, number);
                continue;
            }
            load_into(allocator, other, virtual, virtual->bytes);
            hold(&allocator->now, virtual, other, is_stored(allocator, bank, number));
            allocator->now.holders[bank][number] = NULL;
        }
    }
}

/* Arranging operands, so that a result overwrites a value that is dead and memory is read where it may be. */

static bool is_held(const Allocator *allocator, const Virtual *virtual) {
    return virtual->is_real || register_in(&allocator->now, virtual) >= 0;
}

static bool can_overwrite(const Allocator *allocator, const Virtual *virtual) {
    return virtual->end == allocator->position && is_held(allocator, virtual);
}

static void swap_virtuals(Virtual **first, Virtual **second) {
    Virtual *swapped = *first;
    *first = *second;
    *second = swapped;
}

static void arrange_pair(const Allocator *allocator, Operand *first, Operand *second) {
    if (second->kind == OPERAND_REGISTER && !is_held(allocator, first->base) && is_held(allocator, second->base))
        swap_virtuals(&first->base, &second->base);
}

static void arrange_fma(const Allocator *allocator, Operation *fma) {
    Operand *first = &fma->operands[1], *second = &fma->operands[2];
    arrange_pair(allocator, first, second);
    if (can_overwrite(allocator, fma->tied))
        return;
    if (!can_overwrite(allocator, first->base) && second->kind == OPERAND_REGISTER &&
        can_overwrite(allocator, second->base))
        swap_virtuals(&first->base, &second->base);
    if (!can_overwrite(allocator, first->base))
        return;
    swap_virtuals(&fma->tied, &first->base);
    fma->mnemonic = fma->fma_forms[0]; /* result * second + first */
    if (second->kind == OPERAND_REGISTER && is_held(allocator, second->base)) {
        swap_virtuals(&first->base, &second->base);
        fma->mnemonic = fma->fma_forms[1]; /* result * first + second */
    }
}

static void arrange(const Allocator *allocator, Operation *operation) {
    Operand *first = &operation->operands[1];
    if (operation->fma_forms)
        arrange_fma(allocator, operation);
    else if (operation->commutes && !operation->tied)
        arrange_pair(allocator, first, first + 1);
    else if (operation->commutes && first->kind == OPERAND_REGISTER && !can_overwrite(allocator, operation->tied) &&
             can_overwrite(allocator, first->base))
        swap_virtuals(&operation->tied, &first->base);
}

/* Plain operations. */

/* Loads an input if need be, and returns its real register. */
static Virtual *resolve(Allocator *allocator, Virtual *virtual) {
    if (!virtual || virtual->is_real)
        return virtual;
    int number = register_in(&allocator->now, virtual);
    if (number < 0) {
        number = take_register(allocator, virtual->bank, virtual->hint);
        load_into(allocator, number, virtual, virtual->bytes);
        hold(&allocator->now, virtual, number, true);
    }
    allocator->locked[virtual->bank] |= 1u << number;
    return &allocator->machine->real[virtual->bank][number];
}

static void resolve_inputs(Allocator *allocator, Operation *operation) {
    bool has_memory = false;
    for (int n = 0; n < MOST_OPERANDS; n++)
        has_memory |= operation->operands[n].kind == OPERAND_MEMORY;
    operation->mask = resolve(allocator, operation->mask);
    for (int n = operation->defines; n < MOST_OPERANDS; n++) {
        Operand *operand = &operation->operands[n];
        bool is_number = operand->base && operand->base->constant && operand->base->bank == BANK_GENERAL;
        if (operand->may_be_memory && !has_memory && !is_held(allocator, operand->base) && !is_number) {
            *operand = home_of(allocator, operand->base, operand->bytes);
            has_memory = true;
            continue;
        }
        operand->base = resolve(allocator, operand->base);
        operand->index = resolve(allocator, operand->index);
    }
}

/* The register of the input that dies here and has lived longest, as a running total has; or -1. */
static int oldest_dying(const Allocator *allocator, Virtual *const *inputs, int count, const Virtual *result) {
    const Virtual *oldest = NULL;
    for (int n = 0; n < count; n++) {
        if (inputs[n]->bank != result->bank || !can_overwrite(allocator, inputs[n]))
            continue;
        if (register_in(&allocator->now, inputs[n]) == result->hint)
            return result->hint;
        if (!oldest || inputs[n]->start < oldest->start)
            oldest = inputs[n];
    }
    return oldest && !is_free(allocator, result->bank, result->hint) ? register_in(&allocator->now, oldest) : -1;
}

static int result_register(Allocator *allocator, const Operation *operation, Virtual *const *inputs, int count) {
    Virtual *result = operation->operands[0].base, *tied = operation->tied;
    int number = -1;
    if (tied && !operation->is_early && can_overwrite(allocator, tied))
        return register_in(&allocator->now, tied);
    if (!tied)
        number = oldest_dying(allocator, inputs, count, result);
    if (number < 0)
        number = take_register(allocator, result->bank, result->hint);
    if (tied)
        load_into(allocator, number, tied, result->bytes < tied->bytes ? result->bytes : tied->bytes);
    return number;
}

static void allocate_plain(Allocator *allocator, Operation operation) {
    Virtual *inputs[MOST_INPUTS], *result = operation.defines ? operation.operands[0].base : NULL;
    arrange(allocator, &operation);
    int count = list_inputs(&operation, inputs);
    for (int n = 0; n < count; n++)
        if (is_held(allocator, inputs[n]))
            resolve(allocator, inputs[n]);
    resolve_inputs(allocator, &operation);
    int number = result ? result_register(allocator, &operation, inputs, count) : -1;
    for (int n = 0; n < count; n++)
        if (can_overwrite(allocator, inputs[n]))
            allocator->now.holders[inputs[n]->bank][register_in(&allocator->now, inputs[n])] = NULL;
    if (result) {
        operation.operands[0].base = &allocator->machine->real[result->bank][number];
        if (result->end > allocator->position)
            hold(&allocator->now, result, number, false);
    }
    add_real(allocator, operation);
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        allocator->locked[bank] = 0;
}

void allocate_operations(Allocator *allocator, Operations operations) {
    FOR_EACH (operation, operations) {
        allocator->position = operation->position;
        if (operation->kind == OPERATION_IF)
            allocate_branch(allocator, operation);
        else if (operation->kind == OPERATION_LOOP)
            allocate_loop(allocator, operation);
        else if (operation->kind == OPERATION_RESERVE)
            reserve(allocator, operation);
        else
            allocate_plain(allocator, *operation);
    }
}

static int clamped(int number, int least, int most) {
    return number < least ? least : number > most ? most : number;
}

void allocate_registers(Machine *machine) {
    /* Those that a shift or a division needs come last. */
    static const int general[] = {RBX, RSI, RDI, R8, R9, R10, R11, RBP, R12, R13, R14, R15, RCX, RDX, RAX};
    enum { FEWEST_VECTORS = 5, FEWEST_GENERAL = 5, FEWEST_MASKS = 3, MASKS = 7 };
    Operations out = {0};
    Allocator allocator = {machine, machine->arena, .loop_finish = INT_MAX, .out = &out};
    allocator.counts[BANK_GENERAL] = clamped(machine->registers, FEWEST_GENERAL, COUNT_OF(general));
    allocator.counts[BANK_VECTOR] = clamped(machine->registers, FEWEST_VECTORS, machine->has_avx512 ? 32 : 16);
    allocator.counts[BANK_MASK] = clamped(machine->registers / 2, FEWEST_MASKS, MASKS);
    for (int n = 0; n < MOST_REGISTERS; n++) {
        allocator.orders[BANK_GENERAL][n] = general[n % COUNT_OF(general)];
        allocator.orders[BANK_VECTOR][n] = n;
        allocator.orders[BANK_MASK][n] = n + 1; /* k0 stands for no mask. */
    }
    allocator.pressures = NEW_ARRAY(machine->arena, int, machine->position_count + 2);
    machine->frame_bytes = FRAME_SLOTS;
    allocate_operations(&allocator, machine->operations);
    machine->operations = out;
    machine->rare_operations = allocator.rare;
}
