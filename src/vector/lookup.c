/* A function of four bits has 16 values, which fit one vector. Where a machine picks lanes by an index, the function is
 * computed on that table, and the lanes are looked up last. The results have the same bits.
 *   before: f32((byte >> 4) - 8) * scale
 *   after:  lookup([-8, -7, ..., 7] * scale, byte >> 4)
 * Both halves of a byte then share the table, and all of it that is constant folds. */
#include "vector/build.h"

enum {
    TABLE_LANES = 16,
    LONGEST_FUNCTION = 6, /* Operations between the bits and a float. A signed field takes five. */
};

static bool is_uniform(const Value *x) {
    return x->op == V_SPLAT || is_uniform_constant(x);
}

static bool is_number_between(const Value *x, int64_t least, int64_t most) {
    return is_uniform_constant(x) && x->numbers[0] >= least && x->numbers[0] <= most;
}

static bool keeps_low_bits(const Value *x) {
    return x->op == V_AND && is_number_between(x->operands.items[1], 0, TABLE_LANES - 1);
}

static bool is_top_of_byte(const Value *x) {
    const Value *byte = operand_of(x, 0);
    return (x->op == V_SHIFT_RIGHT || x->op == V_SHIFT_RIGHT_UNSIGNED) && byte->op == V_LOAD &&
           byte->stored == DTYPE_U8 && is_number_between(x->operands.items[1], 4, 7);
}

/* The only operand that differs from lane to lane, or NULL. */
static Value *varying_operand(const Value *x) {
    Value *varying = NULL;
    FOR_EACH (operand, x->operands) {
        if (is_uniform(*operand))
            continue;
        if (varying && varying != *operand)
            return NULL;
        varying = *operand;
    }
    return varying;
}

/* The vector whose low four bits decide each lane of `x`, or NULL. */
static Value *deciding_bits(Value *x, int depth) {
    if (x->type.lanes != TABLE_LANES || (x->type.dtype != DTYPE_I32 && x->type.dtype != DTYPE_F32))
        return NULL;
    if (x->op == V_LOOKUP)
        return x->operands.items[1];
    if (keeps_low_bits(x))
        return x->operands.items[0];
    if (is_top_of_byte(x))
        return x;
    Value *varying = depth > 0 && has_flag(x, V_LANEWISE) && x->op != V_CALL ? varying_operand(x) : NULL;
    return varying ? deciding_bits(varying, depth - 1) : NULL;
}

/* `x` for each value of its deciding bits. */
static Value *table_of(VectorBuilder *code, const Value *x) {
    if (x->op == V_LOOKUP)
        return x->operands.items[0];
    if (keeps_low_bits(x))
        return build_binary(code, V_AND, build_lane_numbers(code, x->type), x->operands.items[1]);
    if (is_top_of_byte(x))
        return build_lane_numbers(code, x->type);
    Value on_table = {x->op, x->type, .stored = x->stored}, *operands[3];
    for (int n = 0; n < x->operands.count; n++)
        operands[n] = is_uniform(x->operands.items[n]) ? x->operands.items[n] : table_of(code, x->operands.items[n]);
    on_table.operands = (Values){operands, x->operands.count, 0};
    return build_lanewise(code, on_table);
}

Value *as_lookup(VectorBuilder *code, Value *x) {
    if (!code->can.looks_up || x->type.dtype != DTYPE_F32)
        return NULL;
    Value *bits = deciding_bits(x, x->op == V_CONVERT ? LONGEST_FUNCTION : 1);
    return bits ? build_value(code, (Value){V_LOOKUP, x->type, OPERANDS(table_of(code, x), bits)}) : NULL;
}
