/* Checks that each value is defined before its uses and in sight of them, and that its types suit its operation. */
#include "vector/vector.h"

typedef struct {
    Arena *arena;
    const VectorKernel *kernel;
    bool *is_in_sight;
    const char *fault;
} Verifier;

static void require(Verifier *verifier, const Value *value, bool holds, const char *what) {
    if (!holds && !verifier->fault)
        verifier->fault =
            format_string(verifier->arena, "%%%d = %s %s", value->id, vector_op_info[value->op].name, what);
}

static bool is_integer(Type type) {
    return !type.is_pointer && (type.dtype == DTYPE_I32 || type.dtype == DTYPE_I64);
}

static bool has_right_access(const Value *access) {
    const Value *index = operand_of(access, ACCESS_INDEX), *mask = operand_of(access, ACCESS_MASK),
                *value = operand_of(access, ACCESS_VALUE);
    Type moved = value ? value->type : access->type;
    bool is_scattered = access->op == V_GATHER || access->op == V_SCATTER;
    if (!operand_of(access, ACCESS_POINTER)->type.is_pointer || (is_scattered && !index))
        return false;
    if (index && (!is_integer(index->type) || index->type.lanes != (is_scattered ? moved.lanes : 1)))
        return false;
    if (mask && !types_equal(mask->type, with_dtype(moved, DTYPE_BOOL)))
        return false;
    return access->op == V_PREFETCH || (moved.dtype == register_dtype(access->stored) && moved.dtype != DTYPE_BOOL);
}

static bool operands_have_type(const Value *value, int first, Type type) {
    for (int n = first; n < value->operands.count; n++)
        if (!types_equal(value->operands.items[n]->type, type))
            return false;
    return true;
}

static bool has_right_types(const Value *value) {
    if (has_flag(value, V_ACCESSES))
        return has_right_access(value);
    if (!value->operands.count || value->op == V_INTRINSIC || value->op == V_READ)
        return true;
    Type type = value->type, first = value->operands.items[0]->type;
    if (has_flag(value, V_ON_FLOATS | V_ON_INTEGERS) && dtype_is_float(first.dtype) != has_flag(value, V_ON_FLOATS))
        return false;
    if (has_flag(value, V_COMPARES))
        return operands_have_type(value, 1, first) && first.dtype != DTYPE_BOOL &&
               types_equal(type, with_dtype(first, DTYPE_BOOL));
    switch (value->op) {
    case V_SCRATCH:
        return is_integer(first);
    case V_OFFSET:
        return first.is_pointer && types_equal(type, first) && is_integer(value->operands.items[1]->type);
    case V_SELECT:
        return types_equal(first, with_dtype(type, DTYPE_BOOL)) && operands_have_type(value, 1, type);
    case V_CONVERT:
    case V_FROM_HALF:
    case V_TO_HALF:
        return first.lanes == type.lanes && first.dtype != type.dtype && first.dtype != DTYPE_BOOL;
    case V_BITCAST:
        return first.lanes == type.lanes && dtype_bytes(first.dtype) == dtype_bytes(type.dtype);
    case V_DOT:
        return types_equal(first, type) && operands_have_type(value, 1, with_dtype(type, DTYPE_I32));
    case V_SPLAT:
    case V_PACK:
        return operands_have_type(value, 0, scalar_type(type.dtype));
    case V_EXTRACT:
        return types_equal(type, scalar_type(first.dtype)) && value->number < first.lanes;
    case V_LOOKUP:
        return types_equal(first, type) && operands_have_type(value, 1, with_dtype(type, DTYPE_I32));
    case V_HALF:
        return first.dtype == type.dtype && first.lanes == 2 * type.lanes;
    case V_JOIN:
        return operands_have_type(value, 0, (Type){type.dtype, type.lanes / 2, false});
    case V_MASK_BITS:
    case V_IF:
        return first.dtype == DTYPE_BOOL && (first.lanes == 1) == (value->op == V_IF);
    case V_LOOP:
        return types_equal(first, value->phis.items[0]->type);
    default:
        return operands_have_type(value, 0, type);
    }
}

static void require_in_sight(Verifier *verifier, const Value *user, const Value *operand) {
    bool is_anywhere = !operand || operand->op == V_CONSTANT || (operand->op == V_CELL && !operand->operands.count);
    require(verifier, user, is_anywhere || verifier->is_in_sight[operand->id], "uses a value that is out of sight");
}

static void check_types(Verifier *verifier, const Value *value) {
    Type type = value->type;
    bool is_held = !type.lanes || type.is_pointer || type.dtype == register_dtype(type.dtype);
    bool fits = type.lanes <= 1 || verifier->kernel->block_threads ||
                type.lanes * dtype_bytes(type.dtype) <= verifier->kernel->register_bytes;
    require(verifier, value, is_held && fits, "has a type that no register holds");
    require(verifier, value, has_right_types(value), "has operands of the wrong types");
}

/* The phis take their operand at `position` from the end of the block. */
static void check_block(Verifier *verifier, const Block *block, Values phis, int position) {
    FOR_EACH (item, block->values) {
        const Value *value = *item;
        check_types(verifier, value);
        if (value->op != V_MERGE && value->op != V_EXIT)
            FOR_EACH (operand, value->operands)
                require_in_sight(verifier, value, *operand);
        if (value->op == V_IF) {
            check_block(verifier, value->body, value->phis, 0);
            check_block(verifier, value->otherwise, value->phis, 1);
        }
        if (value->op == V_LOOP) {
            FOR_EACH (carry, value->phis) {
                check_types(verifier, *carry);
                require_in_sight(verifier, *carry, (*carry)->operands.items[0]);
                verifier->is_in_sight[(*carry)->id] = true;
            }
            check_block(verifier, value->body, value->phis, 1);
            FOR_EACH (carry, value->phis)
                verifier->is_in_sight[(*carry)->id] = false;
        }
        verifier->is_in_sight[value->id] = true;
    }
    FOR_EACH (phi, phis)
        require_in_sight(verifier, *phi, (*phi)->operands.items[position]);
    FOR_EACH (value, block->values)
        verifier->is_in_sight[(*value)->id] = false;
}

const char *verify_vector_kernel(Arena *arena, const VectorKernel *kernel) {
    Verifier verifier = {arena, kernel, NEW_ARRAY(arena, bool, kernel->value_count), NULL};
    check_block(&verifier, kernel->body, (Values){0}, 0);
    return verifier.fault;
}
