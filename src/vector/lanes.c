/* The operations that move values between lanes. */
#include "vector/build.h"

bool is_wide(const VectorBuilder *code, Type type) {
    return type.lanes > 1 && !code->can.is_grid && type.lanes * dtype_bytes(type.dtype) > code->can.register_bytes;
}

Value *build_half(VectorBuilder *code, Value *x, int half) {
    Type type = {x->type.dtype, x->type.lanes / 2, false};
    switch (x->op) {
    case V_CONSTANT:
        return build_constant(code, type, x->numbers + half * type.lanes);
    case V_JOIN:
        return x->operands.items[half];
    case V_SPLAT:
        return build_splat(code, x->operands.items[0], type.lanes);
    default:
        return build_value(code, (Value){V_HALF, type, OPERANDS(x), .number = half});
    }
}

Value *build_join(VectorBuilder *code, Value *low, Value *high) {
    return build_value(code, (Value){V_JOIN, {low->type.dtype, 2 * low->type.lanes, false}, OPERANDS(low, high)});
}

Value *build_splat(VectorBuilder *code, Value *x, int lanes) {
    Type type = {x->type.dtype, lanes, false};
    if (x->type.lanes == lanes)
        return x;
    if (x->op == V_CONSTANT)
        return build_integer(code, type, x->numbers[0]);
    if (x->op == V_BITCAST && dtype_is_float(type.dtype))
        return build_bitcast(code, build_splat(code, x->operands.items[0], lanes), type.dtype);
    if (!is_wide(code, type))
        return build_value(code, (Value){V_SPLAT, type, OPERANDS(x)});
    Value *half = build_splat(code, x, lanes / 2);
    return build_join(code, half, half);
}

Value *build_pack(VectorBuilder *code, int lanes, Value *const *scalars) {
    Type type = {scalars[0]->type.dtype, lanes, false};
    if (lanes == 1)
        return scalars[0];
    if (!is_wide(code, type))
        return build_value(code, (Value){V_PACK, type, .operands = {(Value **)scalars, lanes, 0}});
    Value *low = build_pack(code, lanes / 2, scalars);
    return build_join(code, low, build_pack(code, lanes / 2, scalars + lanes / 2));
}

static Value *mask_bits(VectorBuilder *code, Value *mask) {
    return build_value(code, (Value){V_MASK_BITS, scalar_type(DTYPE_I32), OPERANDS(mask)});
}

Value *build_extract(VectorBuilder *code, Value *x, int lane) {
    Type type = scalar_type(x->type.dtype);
    if (x->type.lanes == 1)
        return x;
    switch (x->op) {
    case V_CONSTANT:
        return build_integer(code, type, x->numbers[lane]);
    case V_SPLAT:
        return x->operands.items[0];
    case V_PACK:
        return x->operands.items[lane];
    case V_JOIN:
        return build_extract(code, x->operands.items[2 * lane / x->type.lanes], lane % (x->type.lanes / 2));
    default:
        if (type.dtype != DTYPE_BOOL)
            return build_value(code, (Value){V_EXTRACT, type, OPERANDS(x), .number = lane});
        return build_with_integer(code, V_NOT_EQUAL, build_with_integer(code, V_AND, mask_bits(code, x), 1 << lane), 0);
    }
}

Value *build_any(VectorBuilder *code, Value *mask) {
    if (mask->type.lanes == 1)
        return mask;
    if (mask->op == V_JOIN)
        return build_any(code, build_binary(code, V_OR, mask->operands.items[0], mask->operands.items[1]));
    return build_with_integer(code, V_NOT_EQUAL, mask_bits(code, mask), 0);
}

/* Takes lanes from four vectors side by side: from the first two, from the last two, and then from both results. */
static Value *shuffle_four(VectorBuilder *code, Value *const *sources, const int *picks) {
    int lanes = sources[0]->type.lanes, early[MOST_LANES] = {0}, late[MOST_LANES] = {0}, both[MOST_LANES] = {0};
    int first = picks[0] / lanes, second = first, distinct = 1;
    for (int n = 0; n < lanes; n++) {
        int source = picks[n] / lanes;
        if (source != first && source != second) {
            second = source;
            distinct++;
        }
        bool is_early = source < 2;
        early[n] = is_early ? picks[n] : n;
        late[n] = is_early ? n : picks[n] - 2 * lanes;
        both[n] = is_early ? n : n + lanes;
    }
    if (distinct > 2) {
        Value *from_early = build_shuffle(code, sources[0], sources[1], early);
        return build_shuffle(code, from_early, build_shuffle(code, sources[2], sources[3], late), both);
    }
    for (int n = 0; n < lanes; n++)
        both[n] = picks[n] % lanes + (picks[n] / lanes == first ? 0 : lanes);
    return build_shuffle(code, sources[first], sources[second], both);
}

Value *build_shuffle(VectorBuilder *code, Value *first, Value *second, const int *picks) {
    int lanes = first->type.lanes;
    bool uses_first = false, uses_second = false, moves = false;
    for (int n = 0; n < lanes; n++) {
        uses_first |= picks[n] < lanes;
        uses_second |= picks[n] >= lanes;
        moves |= picks[n] % lanes != n;
    }
    if (!uses_first)
        first = second;
    if (!uses_second)
        second = first;
    if (first == second && (!moves || is_uniform_constant(first)))
        return first;
    if (is_wide(code, first->type)) {
        Value *quarters[4];
        for (int n = 0; n < 4; n++)
            quarters[n] = build_half(code, n < 2 ? first : second, n % 2);
        Value *low = shuffle_four(code, quarters, picks);
        return build_join(code, low, shuffle_four(code, quarters, picks + lanes / 2));
    }
    int64_t numbers[MOST_LANES] = {0};
    for (int n = 0; n < lanes; n++)
        numbers[n] = first == second ? picks[n] % lanes : picks[n];
    return build_value(code, (Value){V_SHUFFLE, first->type, OPERANDS(first, second), .numbers = numbers});
}
