/* Chooses the instructions for each value in order. A load, a comparison or a negation with one user waits for that
 * user, which can often take it in. */
#include "codegen/x86/selector.h"

#include <assert.h>

enum { PARAMETER_BUFFERS, PARAMETER_INTEGERS, PARAMETER_SCRATCH, PARAMETER_PART, PARAMETER_PARTS };

/* Deferring. */

static bool can_take_in(const Selector *selector, const Value *user, const Value *value) {
    switch (value->op) {
    case V_LOAD:
        return !operand_of(value, ACCESS_MASK);
    case V_SPLAT: /* AVX-512 broadcasts an operand from memory. */
        return selector->has_avx512 && is_in_memory(selector, value->operands.items[0]) &&
               (user->op == V_FMA || user->op == V_ADD || user->op == V_MULTIPLY || user->op == V_SUBTRACT) &&
               dtype_is_float(user->type.dtype);
    case V_NEGATE:
        return user->op == V_FMA;
    case V_TO_HALF:
        return user->op == V_STORE;
    case V_XOR: /* Not. */
        return user->op == V_IF && is_constant_of(value->operands.items[1], true);
    default:
        return has_flag(value, V_COMPARES) && value->type.lanes == 1;
    }
}

/* No value waits past a write, a branch or a loop. `stretches` numbers the runs of values between those. */
static void find_deferred(Selector *selector, const Block *block, int *stretches, int *stretch) {
    ++*stretch;
    FOR_EACH (item, block->values) {
        const Value *user = *item;
        stretches[user->id] = *stretch;
        FOR_EACH (operand, user->operands)
            if (*operand && (*operand)->uses == 1 && stretches[(*operand)->id] == *stretch && user->op != V_LOOP)
                selector->is_deferred[(*operand)->id] = can_take_in(selector, user, *operand);
        if (user->body)
            find_deferred(selector, user->body, stretches, stretch);
        if (user->otherwise)
            find_deferred(selector, user->otherwise, stretches, stretch);
        *stretch += user->body || (has_flag(user, V_EFFECT) && user->op != V_PREFETCH);
    }
}

/* Values. */

static Operand select_offset(Selector *selector, const Value *value) {
    const Value *distance = value->operands.items[1];
    Operand pointer = register_for(selector, value->operands.items[0]);
    int size = dtype_bytes(value->type.dtype);
    if (distance->op == V_CONSTANT && distance->numbers[0] > INT32_MIN / 8 && distance->numbers[0] < INT32_MAX / 8)
        return UPDATE(selector, pointer, M(ADD), immediate(distance->numbers[0] * size));
    Operand sum = {OPERAND_MEMORY,  8, pointer.base, register_for(selector, distance).base, .scale = (uint8_t)size,
                   .index_bytes = 8};
    return DEFINE(selector, shape_like(pointer), M(LEA), sum);
}

static Operand select_parameter(Selector *selector, const Value *value) {
    Shape shape = register_shape(selector, value->type);
    if (value->op == V_SCRATCH)
        return UPDATE(selector, selector->parameters[PARAMETER_SCRATCH], M(ADD),
                      source_or_immediate(selector, value->operands.items[0]));
    if (value->op == V_PART || value->op == V_PARTS)
        return DEFINE(selector, shape, M(MOVSXD),
                      view(selector->parameters[value->op == V_PART ? PARAMETER_PART : PARAMETER_PARTS], 4));
    Operand list = selector->parameters[value->op == V_BUFFER ? PARAMETER_BUFFERS : PARAMETER_INTEGERS];
    return DEFINE(selector, shape, M(MOV),
                  (Operand){OPERAND_MEMORY, 8, list.base, .number = 8 * value->number, .array = value->name});
}

Operand select_value(Selector *selector, const Value *value) {
    if (has_flag(value, V_COMPARES))
        return select_comparison(selector, value);
    if (value->op == V_MASK_BITS || (value->type.dtype == DTYPE_BOOL && value->type.lanes > 1))
        return select_on_masks(selector, value);
    switch (value->op) {
    case V_BUFFER:
    case V_SCRATCH:
    case V_INTEGER:
    case V_PART:
    case V_PARTS:
        return select_parameter(selector, value);
    case V_OFFSET:
        return select_offset(selector, value);
    case V_FMA:
        return select_fma(selector, value);
    case V_DOT:
        return select_dot(selector, value);
    case V_CALL:
        return select_call(selector, value);
    case V_SELECT:
        return select_choice(selector, value);
    case V_CONVERT:
    case V_BITCAST:
    case V_FROM_HALF:
    case V_TO_HALF:
        return select_conversion(selector, value);
    case V_SPLAT:
    case V_PACK:
    case V_EXTRACT:
    case V_HALF:
    case V_JOIN:
        return select_across_lanes(selector, value);
    case V_SHUFFLE:
        return select_shuffle(selector, value);
    case V_LOOKUP:
        return select_lookup(selector, value);
    case V_LOAD:
        return select_load(selector, value);
    case V_GATHER:
        return select_gather(selector, value);
    default:
        return select_arithmetic(selector, value);
    }
}

/* Branches and loops. */

static void select_block(Selector *selector, const Block *block, Operations *operations);

static Virtual *virtual_like(Selector *selector, const Value *value) {
    Shape shape = register_shape(selector, value->type);
    return new_virtual(selector->machine, shape.bank, shape.bytes);
}

static void select_branch(Selector *selector, const Value *branch) {
    Region *region = NEW(selector->arena, Region);
    region->condition = set_flags(selector, branch->operands.items[0]);
    region->is_rare = branch->body->is_rare;
    select_block(selector, branch->body, &region->body);
    select_block(selector, branch->otherwise, &region->otherwise);
    FOR_EACH (item, branch->phis) {
        const Value *merge = *item;
        Phi phi = {virtual_like(selector, merge), register_for(selector, merge->operands.items[0]).base,
                   register_for(selector, merge->operands.items[1]).base, NULL};
        selector->virtuals[merge->id] = phi.result;
        PUSH(selector->arena, &region->phis, phi);
    }
    append(selector, (Operation){OPERATION_IF, .region = region});
}

static void select_loop(Selector *selector, const Value *loop) {
    Region *region = NEW(selector->arena, Region);
    region->end = source_or_immediate(selector, loop->operands.items[0]);
    region->end.bytes = register_shape(selector, loop->operands.items[0]->type).bytes;
    FOR_EACH (carry, loop->phis) {
        Phi phi = {virtual_like(selector, *carry), register_for(selector, (*carry)->operands.items[0]).base,
                   .exit = virtual_like(selector, *carry)};
        selector->virtuals[(*carry)->id] = phi.result;
        PUSH(selector->arena, &region->phis, phi);
    }
    select_block(selector, loop->body, &region->body);
    for (int n = 0; n < loop->phis.count; n++)
        region->phis.items[n].second = register_for(selector, loop->phis.items[n]->operands.items[1]).base;
    for (int n = 0; n < loop->phis.count; n++) /* Only its EXIT uses a carry from here on. */
        selector->virtuals[loop->phis.items[n]->id] = region->phis.items[n].exit;
    append(selector, (Operation){OPERATION_LOOP, .region = region, .note = loop->name});
}

static void select_statement(Selector *selector, const Value *value) {
    switch (value->op) {
    case V_IF:
        select_branch(selector, value);
        return;
    case V_LOOP:
        select_loop(selector, value);
        return;
    case V_EXIT:
        selector->virtuals[value->id] = selector->virtuals[value->operands.items[0]->id];
        return;
    case V_STORE:
        select_store(selector, value);
        return;
    case V_SCATTER:
        select_scatter(selector, value);
        return;
    case V_PREFETCH:
        APPEND(selector, M(PREFETCHT1), memory_for(selector, value, 1));
        return;
    default:
        assert(!has_flag(value, V_EFFECT));
        if (!selector->is_deferred[value->id])
            register_for(selector, value);
    }
}

static void select_block(Selector *selector, const Block *block, Operations *operations) {
    Operations *outer = selector->operations;
    selector->operations = operations;
    selector->remembered_count = 0;
    FOR_EACH (value, block->values)
        select_statement(selector, *value);
    selector->remembered_count = 0;
    selector->operations = outer;
}

void select_instructions(Machine *machine, const VectorKernel *kernel) {
    static const int passed_in[] = {RDI, RSI, RDX, RCX, R8};
    Selector selector = {machine, machine->arena, machine->has_avx512, &machine->operations,
                         .mnemonics.arena = machine->arena};
    selector.virtuals = NEW_ARRAY(machine->arena, Virtual *, kernel->value_count);
    selector.is_deferred = NEW_ARRAY(machine->arena, bool, kernel->value_count);
    find_deferred(&selector, kernel->body, NEW_ARRAY(machine->arena, int, kernel->value_count), &(int){0});
    reserve_general(&selector, 1 << RDI | 1 << RSI | 1 << RDX | 1 << RCX | 1 << R8);
    for (int n = 0; n < COUNT_OF(passed_in); n++)
        selector.parameters[n] = DEFINE(&selector, ((Shape){BANK_GENERAL, 8}), M(MOV),
                                        real_register(machine, BANK_GENERAL, passed_in[n], 8));
    reserve_general(&selector, 0);
    select_block(&selector, kernel->body, &machine->operations);
}
