#include "codegen/x86/machine.h"

#include "base/math_calls.h"

#define FORMS(NAME)                                                                                                    \
    { M(J##NAME), M(SET##NAME), M(CMOV##NAME) }

const ConditionForms condition_forms[CONDITION_COUNT] = {
    FORMS(Z), FORMS(NZ), FORMS(L),   FORMS(NL), FORMS(LE), FORMS(NLE),
    FORMS(B), FORMS(NB), FORMS(NBE), FORMS(BE), FORMS(P),  FORMS(NP),
};

Virtual *new_virtual(Machine *machine, Bank bank, int bytes) {
    static const int least_bytes[BANK_COUNT] = {[BANK_GENERAL] = 8, [BANK_VECTOR] = 16, [BANK_MASK] = 2};
    Virtual *virtual = NEW(machine->arena, Virtual);
    virtual->bank = bank;
    virtual->bytes = bytes > least_bytes[bank] ? bytes : least_bytes[bank];
    virtual->number = virtual->hint = -1;
    return virtual;
}

static void pad_pool(Machine *machine, size_t alignment) {
    static const char zeros[64];
    text_append(&machine->pool, zeros, -machine->pool.length % alignment);
}

Operand in_pool(Machine *machine, Virtual *constant, int bytes) {
    if (!constant->pool_offset) {
        pad_pool(machine, (size_t)constant->bytes);
        constant->pool_offset = (int)machine->pool.length;
        text_append(&machine->pool, (const char *)constant->constant, (size_t)constant->bytes);
    }
    return (Operand){OPERAND_POOL, bytes, .number = constant->pool_offset};
}

int list_inputs(const Operation *operation, Virtual **inputs) {
    Virtual *candidates[MOST_INPUTS] = {operation->tied, operation->mask};
    int count = 0, listed = 2;
    for (int n = operation->defines; n < MOST_OPERANDS; n++) {
        candidates[listed++] = operation->operands[n].base;
        candidates[listed++] = operation->operands[n].index;
    }
    for (int n = 0; n < listed; n++)
        if (candidates[n] && !candidates[n]->is_real)
            inputs[count++] = candidates[n];
    return count;
}

MachineCode compile_for_x86(Context *context, Arena *arena, const Target *target, const VectorKernel *kernel) {
    Machine *machine = NEW(arena, Machine);
    *machine = (Machine){context, arena, target->vector_bytes == 64, target->vector_registers, .pool.arena = arena};
    for (Bank bank = 0; bank < BANK_COUNT; bank++)
        for (int number = 0; number < MOST_REGISTERS; number++)
            machine->real[bank][number] = (Virtual){bank, .is_real = true, .number = number};
    /* Room for a jump over the constants, and for the address that the loader fills in. */
    text_append(&machine->pool, (char[CALL_ON_LANES_OFFSET + sizeof(uint64_t)]){0},
                CALL_ON_LANES_OFFSET + sizeof(uint64_t));
    select_instructions(machine, kernel);
    number_operations(machine);
    allocate_registers(machine);
    pad_pool(machine, 32);
    return encode_operations(machine);
}
