/* Finds a value that has been made already, or else the place for a new one. */
#include "vector/build.h"

#include <string.h>

enum { FIRST_TABLE_SIZE = 512 };

VectorBuilder start_vector_kernel(Arena *arena, Abilities can) {
    VectorKernel *kernel = NEW(arena, VectorKernel);
    kernel->body = NEW(arena, Block);
    kernel->body->is_open = true;
    kernel->register_bytes = can.register_bytes;
    return (VectorBuilder){arena,
                           kernel,
                           can,
                           .block = kernel->body,
                           .table = NEW_ARRAY(arena, Value *, FIRST_TABLE_SIZE),
                           .table_size = FIRST_TABLE_SIZE};
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint64_t hash_of(const Value *value) {
    uint64_t hash =
        mix(mix(value->op * 1024u + value->type.dtype * 32u + (unsigned)value->type.lanes, (uint64_t)value->number),
            (uint64_t)value->version);
    FOR_EACH (operand, value->operands)
        hash = mix(hash, *operand ? (uint64_t)(*operand)->id : 0);
    for (int lane = 0; value->numbers && lane < value->type.lanes; lane++)
        hash = mix(hash, (uint64_t)value->numbers[lane]);
    return hash;
}

static bool are_equal(const Value *a, const Value *b) {
    if (a->op != b->op || !types_equal(a->type, b->type) || a->number != b->number || a->stored != b->stored ||
        a->version != b->version || a->never_wraps != b->never_wraps || a->instruction != b->instruction ||
        a->operands.count != b->operands.count)
        return false;
    for (int n = 0; n < a->operands.count; n++)
        if (a->operands.items[n] != b->operands.items[n])
            return false;
    return !a->numbers || memcmp(a->numbers, b->numbers, (size_t)a->type.lanes * sizeof *a->numbers) == 0;
}

static Value **find_entry(const VectorBuilder *code, const Value *value) {
    for (uint64_t place = hash_of(value);; place++) {
        Value **entry = &code->table[place & (uint64_t)(code->table_size - 1)];
        if (!*entry || are_equal(*entry, value))
            return entry;
    }
}

static void grow_table(VectorBuilder *code) {
    Value **old = code->table;
    int old_size = code->table_size;
    code->table = NEW_ARRAY(code->arena, Value *, code->table_size *= 4);
    code->table_count = 0;
    for (int n = 0; n < old_size; n++)
        if (old[n] && old[n]->block->is_open) {
            *find_entry(code, old[n]) = old[n];
            code->table_count++;
        }
}

static bool loop_writes(const Block *body, const Value *array) {
    FOR_EACH (written, body->written)
        if (*written == array)
            return true;
    return body->writes_all;
}

static bool can_leave(const Value *value, const Block *block) {
    if (block->is_loop)
        return !has_flag(value, V_ACCESSES) || !loop_writes(block, value->array);
    return !block->is_rare && !has_flag(value, V_GUARDED);
}

/* Just before the outermost loop that the value can leave. */
static Block *place_for(const VectorBuilder *code, const Value *value) {
    Block *place = code->block;
    if (code->can.is_grid || has_flag(value, V_ORDERED))
        return place;
    int depth = 0;
    FOR_EACH (operand, value->operands)
        if (*operand && (*operand)->block->depth > depth)
            depth = (*operand)->block->depth;
    for (Block *block = place; block->depth > depth && can_leave(value, block); block = block->parent)
        if (block->is_loop)
            place = block->parent;
    return place;
}

static Value *add_value(VectorBuilder *code, const Value *description) {
    Value *value = arena_copy(code->arena, description, sizeof *description);
    value->id = code->kernel->value_count++;
    value->operands.capacity = value->operands.count;
    if (value->operands.count)
        value->operands.items =
            arena_copy(code->arena, value->operands.items, (size_t)value->operands.count * sizeof(Value *));
    if (value->numbers)
        value->numbers = arena_copy(code->arena, value->numbers, (size_t)value->type.lanes * sizeof *value->numbers);
    bool is_anywhere = value->op == V_CONSTANT || (value->op == V_CELL && !value->operands.count);
    value->block = is_anywhere ? code->kernel->body : place_for(code, value);
    /* A region is listed as it closes, so that what leaves it comes first. */
    if (!is_anywhere && value->op != V_IF && value->op != V_LOOP && value->op != V_CARRY)
        PUSH(code->arena, &value->block->values, value);
    return value;
}

Value *build_value(VectorBuilder *code, Value description) {
    bool accesses = has_flag(&description, V_ACCESSES);
    if (accesses || description.op == V_OFFSET)
        description.array = description.operands.items[ACCESS_POINTER]->array;
    if (accesses && operand_of(&description, ACCESS_VALUE))
        description.array->version = ++code->last_version;
    if (description.op == V_INTRINSIC)
        code->intrinsic_version = ++code->last_version;
    if (has_flag(&description, V_ORDERED))
        return add_value(code, &description);
    if (accesses)
        description.version =
            description.array->version > code->intrinsic_version ? description.array->version : code->intrinsic_version;
    if (2 * code->table_count >= code->table_size)
        grow_table(code);
    Value **entry = find_entry(code, &description);
    code->table_count += !*entry;
    if (!*entry || !(*entry)->block->is_open)
        *entry = add_value(code, &description);
    return *entry;
}
