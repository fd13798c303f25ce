/* Adds operations, and finds the registers, memory and immediates that stand for values. */
#include "codegen/x86/selector.h"

#include <string.h>

Shape register_shape(const Selector *selector, Type type) {
    if (type.is_pointer)
        return (Shape){BANK_GENERAL, 8};
    if (type.dtype == DTYPE_BOOL && type.lanes > 1)
        return selector->has_avx512 ? (Shape){BANK_MASK, 2} : vector_shape(32);
    if (type.lanes > 1 || dtype_is_float(type.dtype))
        return vector_shape(type.lanes * dtype_bytes(type.dtype));
    return (Shape){BANK_GENERAL, type.dtype == DTYPE_I64 ? 8 : 4};
}

/* Operations. */

void append(Selector *selector, Operation operation) {
    for (int n = 0; n < MOST_OPERANDS; n++)
        if (operation.operands[n].array)
            operation.note = operation.operands[n].array;
    PUSH(selector->arena, selector->operations, operation);
}

Operand define(Selector *selector, Shape shape, Operation operation) {
    memmove(operation.operands + 1, operation.operands, (MOST_OPERANDS - 1) * sizeof(Operand));
    operation.operands[0] = in_register(new_virtual(selector->machine, shape.bank, shape.bytes), shape.bytes);
    operation.defines = true;
    append(selector, operation);
    return operation.operands[0];
}

static bool has_same_inputs(const Operation *defined, const Operation *wanted) {
    for (int n = 0; n + 1 < MOST_OPERANDS; n++) {
        const Operand *a = &defined->operands[n + 1], *b = &wanted->operands[n];
        if (a->kind != b->kind || a->bytes != b->bytes || a->base != b->base || a->number != b->number)
            return false;
    }
    return defined->mnemonic == wanted->mnemonic;
}

Operand define_once(Selector *selector, Shape shape, Operation operation) {
    for (int n = 0; n < selector->remembered_count && n < REMEMBERED_OPERATIONS; n++)
        if (has_same_inputs(&selector->remembered[n], &operation))
            return selector->remembered[n].operands[0];
    Operand result = define(selector, shape, operation);
    selector->remembered[selector->remembered_count++ % REMEMBERED_OPERATIONS] =
        selector->operations->items[selector->operations->count - 1];
    return result;
}

Operand update(Selector *selector, Operand first, Operation operation) {
    operation.tied = first.base;
    return define(selector, shape_like(first), operation);
}

void reserve_general(Selector *selector, uint32_t registers) {
    append(selector, (Operation){OPERATION_RESERVE, .reserved[BANK_GENERAL] = registers});
}

/* Constants. */

Operand constant_bytes(Selector *selector, Shape shape, const void *bytes) {
    Virtual *fresh = new_virtual(selector->machine, shape.bank, shape.bytes);
    FOR_EACH (known, selector->constants)
        if ((*known)->bank == shape.bank && (*known)->bytes == fresh->bytes &&
            memcmp((*known)->constant, bytes, (size_t)fresh->bytes) == 0)
            return in_register(*known, shape.bytes);
    fresh->constant = arena_copy(selector->arena, bytes, (size_t)fresh->bytes);
    PUSH(selector->arena, &selector->constants, fresh);
    return in_register(fresh, shape.bytes);
}

/* Code may be made on any machine, so this assumes no order of bytes. */
static void write_element(uint8_t *bytes, int position, int size, int64_t number) {
    for (int n = 0; n < size; n++)
        bytes[position * size + n] = (uint8_t)((uint64_t)number >> 8 * n);
}

Operand constant_of(Selector *selector, Shape shape, int element_bytes, int64_t number) {
    uint8_t bytes[64];
    for (int n = 0; n < 64 / element_bytes; n++)
        write_element(bytes, n, element_bytes, number);
    return constant_bytes(selector, shape, bytes);
}

static Operand constant_for(Selector *selector, const Value *value) {
    Shape shape = register_shape(selector, value->type);
    int lanes = value->type.lanes;
    if (lanes == 1)
        return constant_of(selector, shape, shape.bank == BANK_GENERAL ? 8 : shape.bytes, value->numbers[0]);
    uint8_t bytes[64] = {0};
    for (int n = 0; n < lanes; n++)
        if (shape.bank == BANK_MASK)
            bytes[n / 8] |= (uint8_t)(value->numbers[n] << n % 8);
        else
            write_element(bytes, n, shape.bytes / lanes,
                          value->type.dtype == DTYPE_BOOL ? -value->numbers[n] : value->numbers[n]);
    return constant_bytes(selector, shape, bytes);
}

/* Values. */

Operand register_for(Selector *selector, const Value *value) {
    Virtual **virtual = &selector->virtuals[value->id];
    if (!*virtual)
        *virtual = (value->op == V_CONSTANT ? constant_for(selector, value) : select_value(selector, value)).base;
    return in_register(*virtual, register_shape(selector, value->type).bytes);
}

bool is_pending(const Selector *selector, const Value *value, VectorOp op) {
    return value->op == op && selector->is_deferred[value->id] && !selector->virtuals[value->id];
}

bool is_in_memory(const Selector *selector, const Value *value) {
    if (is_pending(selector, value, V_SPLAT))
        return is_in_memory(selector, value->operands.items[0]);
    return is_pending(selector, value, V_LOAD) && dtype_bytes(value->stored) >= 4;
}

Operand memory_for(Selector *selector, const Value *access, int bytes) {
    const Value *pointer = operand_of(access, ACCESS_POINTER), *index = operand_of(access, ACCESS_INDEX);
    int size = dtype_bytes(pointer->type.dtype);
    Operand memory = {OPERAND_MEMORY, bytes, register_for(selector, pointer).base, .number = access->number * size,
                      .array = access->array->name};
    if (index) {
        Operand held = register_for(selector, index);
        memory.index = held.base;
        memory.index_bytes = (uint8_t)held.bytes;
        memory.scale = (uint8_t)size;
    }
    return memory;
}

Operand source_for(Selector *selector, const Value *value) {
    if (!is_in_memory(selector, value))
        return or_memory(register_for(selector, value));
    if (value->op == V_LOAD)
        return memory_for(selector, value, register_shape(selector, value->type).bytes);
    Operand element = source_for(selector, value->operands.items[0]);
    element.broadcast_lanes = (uint8_t)value->type.lanes;
    return element;
}

Operand source_or_immediate(Selector *selector, const Value *value) {
    if (value->op == V_CONSTANT && value->numbers[0] >= INT32_MIN && value->numbers[0] <= INT32_MAX)
        return immediate(value->numbers[0]);
    return source_for(selector, value);
}
